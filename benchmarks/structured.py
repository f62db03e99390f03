"""The group lasso and simultaneous OMP against SPAMS: one thread, float32, learned atoms. And unmixing Samson."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import spams
from scipy import sparse
from scipy.optimize import linear_sum_assignment

import featcore as fc
from benchmarks.common import ALPHA, N_ATOMS, Folders, best_of, headlines, patches, squared_errors, table, timed

_TURNS = 3
_GROUP_ROWS, _GROUP_ATOMS = 500, 4
_CLOSE = 1e-4
"""SPAMS gets the loosest tolerance under which its mean objective is within this share of ours."""


def _objective(X: np.ndarray, D: np.ndarray, coder: fc.Coder, codes: Any) -> float:
    return float(np.mean(squared_errors(X, D, codes) / 2 + coder.cost(sparse.csr_array(codes))))


def _fista(X: np.ndarray, D: np.ndarray, coder: fc.GroupLasso, tol: float) -> np.ndarray:
    return spams.fistaFlat(
        np.asfortranarray(X.T),
        np.asfortranarray(D.T),
        np.zeros((len(D), len(X)), X.dtype, order="F"),
        loss="square",
        regul="group-lasso-l2",
        size_group=_GROUP_ATOMS,
        lambda1=coder.alpha,
        compute_gram=True,
        max_it=2_000,
        it0=10,
        tol=tol,
        numThreads=1,
    ).T


def _group_lasso(train: np.ndarray, X: np.ndarray) -> bool:
    columns = "alpha", "Non-zeros", "µs a row", "Objective", "SPAMS's tol", "Its µs", "Its objective", "Ratio"
    row, right = table(f"Group lasso against `fistaFlat`, 64×{N_ATOMS} in groups of {_GROUP_ATOMS}", *columns), True
    learner = fc.DictionaryLearning(
        N_ATOMS, coder=fc.GroupLasso(0.2, groups=_GROUP_ATOMS), max_epochs=1, random_state=0
    )
    D = learner.set_params(n_jobs=1).fit(train[:30_000]).components_
    for alpha in (0.3, ALPHA, 0.05):
        coder = fc.GroupLasso(alpha, groups=_GROUP_ATOMS)
        ours = partial(fc.encode, X, D, coder, n_jobs=1)
        mine = _objective(X, D, coder, codes := ours())
        for tol in (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 1e-4, 1e-5):
            if (theirs := _objective(X, D, coder, _fista(X, D, coder, tol))) <= mine * (1 + _CLOSE):
                break
        works = {"featcore": ours, "SPAMS": partial(_fista, X, D, coder, tol)}
        (fast, _), (slow, _) = best_of(_TURNS, {name: partial(timed, work) for name, work in works.items()}).values()
        right &= mine <= theirs * (1 + 1e-6) and theirs <= mine * (1 + _CLOSE)
        own = alpha, f"{codes.nnz / len(X):.0f}", f"{1e6 * fast / len(X):.1f}", f"{mine:.6f}"
        row(*own, tol, f"{1e6 * slow / len(X):.0f}", f"{theirs:.6f}", f"{slow / fast:.1f}×")
        if alpha == ALPHA:
            headlines.append((f"Group lasso, 64×{N_ATOMS}", "SPAMS", slow / fast))
    return right


def _simultaneous_omp(train: np.ndarray, X: np.ndarray) -> bool:
    columns = "Rows in a group", "µs a row", "Squared error", "SPAMS's µs", "Its error", "Same atoms", "Ratio"
    row, right = table(f"Simultaneous OMP against `somp`, 64×{N_ATOMS}, 10 atoms", *columns), True
    D = fc.DictionaryLearning(N_ATOMS, coder=fc.OMP(10), max_epochs=1, random_state=0).fit(train[:100_000]).components_
    coder = fc.OMP(10, selection="residual")  # which is SPAMS's rule
    for size in (2, 8, 32):
        starts = np.arange(0, len(X), size, dtype=np.int32)
        works = {
            "featcore": partial(fc.encode, X, D, coder, row_groups=np.arange(len(X)) // size, n_jobs=1),
            "SPAMS": partial(spams.somp, X.T, D.T, starts, L=10, eps=0.0, numThreads=1),
        }
        (fast, codes), (slow, peer) = best_of(
            _TURNS, {name: partial(timed, each) for name, each in works.items()}
        ).values()
        mine, theirs = (squared_errors(X, D, each).mean() for each in (codes, peer.T))
        same = np.mean(((codes != 0) != (sparse.csr_array(peer.T) != 0)).sum(axis=1) == 0)
        right &= bool(abs(mine - theirs) <= _CLOSE * theirs and same > 0.99)
        own = size, f"{1e6 * fast / len(X):.2f}", f"{mine:.6f}"
        row(*own, f"{1e6 * slow / len(X):.2f}", f"{theirs:.6f}", f"{same:.2%}", f"{slow / fast:.1f}×")
        if size == 8:
            headlines.append((f"Simultaneous OMP, 64×{N_ATOMS}", "SPAMS", slow / fast))
    return right


def _unmixing(file: Path) -> bool:
    scene, worst = scipy.io.loadmat(file), []
    X, reference = scene["Y"].T.astype(np.float32), scene["GT"] / np.linalg.norm(scene["GT"], axis=1, keepdims=True)
    row = table(
        "Samson's spectra: the mean angle to the reference, over ten seeds",
        "Coder",
        "init",
        "Best",
        "Worst",
        "Under 4°",
    )
    for coder, init in [
        (fc.Lasso(positive=True), "extremes"),
        (fc.Lasso(positive=True), "rows"),
        (fc.Lasso(positive=True, sum_to_one=True), "extremes"),
    ]:
        means = []
        for seed in range(10):
            D = (
                fc.DictionaryLearning(3, coder=coder, positive_atoms=True, init=init, random_state=seed, n_jobs=1)
                .fit(X)
                .components_
            )
            angles = np.degrees(np.arccos(np.minimum(reference @ D.T / np.linalg.norm(D, axis=1), 1)))
            means.append(angles[linear_sum_assignment(angles)].mean())
        worst.append(max(means))
        row(f"`{coder}`", init, f"{min(means):.1f}°", f"{max(means):.1f}°", sum(mean < 4 for mean in means))
    return worst[0] < 4


def run(folders: Folders) -> bool:
    train, X = patches(folders.photos)
    right = [_group_lasso(train, X[:_GROUP_ROWS]), _simultaneous_omp(train, X)]
    return all([*right, not folders.samson or _unmixing(folders.samson)])
