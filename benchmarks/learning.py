"""How long each tool takes to reach the held-out objective of one pass of SPAMS, on one thread."""

import warnings
from functools import partial

import numpy as np
import spams
from sklearn.decomposition import MiniBatchDictionaryLearning

import featcore as fc
from benchmarks.common import ALPHA, N_ATOMS, Folders, best_of, headlines, patches, squared_errors, table, timed

_SHARES = 0.08, 0.1, 0.12, 0.14, 0.16, 0.2, 0.3, 0.5, 1
_BATCH = 512
_SKLEARN_ROWS = 20_000


def run(folders: Folders) -> bool:
    X, test = patches(folders.photos)
    row = table("Learning", "Tool", "Rows coded", "Seconds", "Held-out objective", "Ratio")

    def objective(atoms: np.ndarray) -> float:
        """SPAMS codes the test rows for every tool, so that ours does not mark its own work."""
        assert np.linalg.norm(atoms, axis=1).max() < 1 + 1e-5, "longer atoms would lower the objective unfairly"
        codes = spams.lasso(test.T, np.asfortranarray(atoms.T), lambda1=ALPHA, numThreads=1).T
        return float(squared_errors(test, atoms, codes).mean() / 2 + ALPHA * abs(codes).sum() / len(test))

    def ours(epochs: float) -> fc.DictionaryLearning:
        return fc.DictionaryLearning(N_ATOMS, coder=fc.Lasso(ALPHA), max_epochs=epochs, random_state=0, n_jobs=1).fit(X)

    options = {"K": N_ATOMS, "lambda1": ALPHA, "batchsize": _BATCH, "iter": len(X) // _BATCH}
    peer_fit = partial(spams.trainDL, X.T, numThreads=1, verbose=False, **options)
    limit, atoms = best_of(3, {"": partial(timed, peer_fit)})[""]
    target = objective(atoms.T)
    row("SPAMS `trainDL`, one pass", f"{len(X):,}", f"{limit:.1f}", f"{target:.5f}", "1×")

    def report(label: str, epochs: float, only_if_reached: bool) -> bool:
        seconds, model = best_of(3, {"": partial(timed, partial(ours, epochs))})[""]
        found = objective(model.components_)
        if found <= target or not only_if_reached:
            row(
                label, f"{model.history_['rows'][-1]:,.0f}", f"{seconds:.2f}", f"{found:.5f}", f"{limit / seconds:.1f}×"
            )
        if found <= target and only_if_reached:
            headlines.append(("Learning 256 atoms, to one objective", "SPAMS", limit / seconds))
        return found <= target

    ours(0.02)  # loads the compiled kernels
    # Each try is a whole fit from the start, timed by itself.
    reached = any(report("featcore, to that objective", share, True) for share in _SHARES)
    report("featcore, one pass", 1, False)

    peer = MiniBatchDictionaryLearning(
        N_ATOMS, alpha=ALPHA, batch_size=_BATCH, max_iter=1, fit_algorithm="cd", random_state=0
    )
    with warnings.catch_warnings(action="ignore"):
        seconds, _ = timed(partial(peer.fit, X[:_SKLEARN_ROWS]))
    row("scikit-learn, stopped early", f"{_SKLEARN_ROWS:,}", f"{seconds:.1f}", f"{objective(peer.components_):.5f}", "")
    return reached
