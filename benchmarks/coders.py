"""Each coder that a peer also has: one thread, float32, learned atoms."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import spams
from scipy import sparse
from sklearn.decomposition import sparse_encode
from sklearn.linear_model import orthogonal_mp_gram

import featcore as fc
from benchmarks.common import ALPHA, N_ATOMS, Folders, best_of, headlines, patches, squared_errors, table, timed

_TURNS = 9
_SLOW_ROWS = 2_000
"""scikit-learn's iterative coders are timed on this many rows, and every answer is compared on them."""

Peer = Callable[[np.ndarray], Any]


@dataclass
class Case:
    coder: Any
    spams: Peer | None = None
    sklearn: Peer | None = None
    mask: np.ndarray | None = None
    other_rule: str | None = None  # a peer that solves a different problem, so that only its time counts
    headline: str | None = None


def _spams_omp(D: np.ndarray, X: np.ndarray, L: int = 64, eps: float = 0.0, lambda1: float = 0.0) -> Any:
    return spams.omp(X.T, D.T, L=L, eps=eps, lambda1=lambda1, numThreads=1).T


def _spams_lasso(D: np.ndarray, alpha: float, X: np.ndarray, **options: Any) -> Any:
    return spams.lasso(X.T, D.T, lambda1=alpha, numThreads=1, **options).T


def _cases(D: np.ndarray, n_rows: int) -> list[Case]:
    mask = np.random.default_rng(0).permuted(np.tile(np.arange(64) < 48, (n_rows, 1)), axis=1)
    omp, lasso = partial(_spams_omp, D), partial(_spams_lasso, D, ALPHA)

    def masked_omp(X: np.ndarray) -> Any:
        return spams.ompMask(X.T, D.T, mask.T, L=10, eps=0.0, lambda1=0.0, numThreads=1).T

    def masked_lasso(X: np.ndarray) -> Any:  # SPAMS multiplies the penalty by the share that is observed
        return spams.lassoMask(X.T, D.T, mask.T, lambda1=ALPHA * 64 / 48, numThreads=1).T

    def omp_to_tol(X: np.ndarray) -> Any:
        return orthogonal_mp_gram(D @ D.T, D @ X.T, tol=0.1, norms_squared=np.square(X).sum(axis=1)).T

    def sklearn(algorithm: str, **options: Any) -> Peer:
        return partial(sparse_encode, dictionary=D, algorithm=algorithm, **options)

    return [
        _omp_case(D, 10),
        Case(fc.OMP(10, selection="residual"), partial(omp, L=10), headline="OMP by residual, 10 atoms"),
        Case(fc.OMP(tol=0.1), partial(omp, eps=0.1), omp_to_tol, other_rule="SPAMS"),
        Case(fc.OMP(penalty=0.005, selection="residual"), partial(omp, lambda1=0.005)),
        Case(fc.OMP(10, selection="residual"), masked_omp, mask=mask),
        Case(fc.Lasso(ALPHA), lasso, sklearn("lasso_cd", alpha=ALPHA), headline="Lasso"),
        Case(fc.Lasso(ALPHA, l2=0.1), partial(lasso, lambda2=0.1)),
        Case(fc.Lasso(ALPHA, positive=True), partial(lasso, pos=True), sklearn("lasso_cd", alpha=ALPHA, positive=True)),
        Case(fc.Lasso(ALPHA), masked_lasso, mask=mask),
        Case(fc.SoftThreshold(ALPHA), sklearn=sklearn("threshold", alpha=ALPHA)),
    ]


def _omp_case(D: np.ndarray, count: int) -> Case:
    sklearn = partial(sparse_encode, dictionary=D, algorithm="omp", n_nonzero_coefs=count)
    return Case(
        fc.OMP(count), partial(_spams_omp, D, L=count), sklearn, other_rule="SPAMS", headline=f"OMP, {count} atoms"
    )


def _objective(case: Case, X: np.ndarray, D: np.ndarray, codes: Any) -> float:
    codes, mask = sparse.csr_array(codes)[:_SLOW_ROWS], 1 if case.mask is None else case.mask[:_SLOW_ROWS]
    codes.eliminate_zeros()
    errors = squared_errors(X[:_SLOW_ROWS], D, codes, mask)
    return float(errors.sum() / 2 + case.coder.cost(codes).sum()) / _SLOW_ROWS


def _gemm_rate() -> float:
    """Float32 operations a second."""
    square = np.random.default_rng(0).random((2, 2_048, 2_048), np.float32)
    return 2 * 2_048**3 / min(timed(lambda: square[0] @ square[1])[0] for _ in range(10))


def _operations(case: Case, D: np.ndarray, codes: Any) -> float:
    """For a row: its correlations, and a search's update of them from the Gram matrix after each atom that it keeps."""
    counts = np.diff(codes.indptr) * (not isinstance(case.coder, fc.SoftThreshold))
    return 2 * D.size + len(D) * float(np.mean(counts * (counts + 1.0)))


def _compare(case: Case, X: np.ndarray, D: np.ndarray, rate: float, row: Callable[..., None]) -> bool:
    slow = X if isinstance(case.coder, fc.SoftThreshold) else X[:_SLOW_ROWS]
    ours: Peer = partial(fc.encode, atoms=D, coder=case.coder, mask=case.mask, n_jobs=1)
    entries = {"featcore": (ours, X), "SPAMS": (case.spams, X), "scikit-learn": (case.sklearn, slow)}
    with warnings.catch_warnings(action="ignore"):
        works = {name: partial(timed, partial(code, rows)) for name, (code, rows) in entries.items() if code}
        # scikit-learn is so much slower that one turn tells enough.
        found = best_of(1, {name: works.pop(name) for name in ["scikit-learn"] if name in works and slow is not X})
        found = best_of(_TURNS if len(D) <= N_ATOMS else 3, dict(works)) | found
    times = {name: 1e6 * seconds / len(entries[name][1]) for name, (seconds, _) in found.items()}
    objectives = {name: _objective(case, X, D, codes) for name, (_, codes) in found.items()}
    share = _operations(case, D, found["featcore"][1]) / (times["featcore"] / 1e6) / rate
    size, mine, right = f"{D.shape[1]}×{len(D)}", objectives.pop("featcore"), True
    label = f"`{case.coder}`{'' if case.mask is None else ', 25% masked'}"
    for name, theirs in objectives.items():
        verdict = " (another rule)" if name == case.other_rule else ""
        if not verdict and abs(mine - theirs) > 1e-4 * theirs:
            verdict, right = (" (worse)", right) if theirs > mine else (" (BETTER THAN OURS)", False)
        ratio = times[name] / times["featcore"]
        peer = name, f"{times[name]:.1f}", f"{theirs:.6f}{verdict}", f"{ratio:.1f}×"
        row(size, label, f"{times['featcore']:.2f}", f"{share:.0%}", f"{mine:.6f}", *peer)
        if case.headline and name == "SPAMS":
            headlines.append((f"{case.headline}, {size}", name, ratio))
    return right


def run(folders: Folders) -> bool:
    def learned(size: tuple[int, int], n_atoms: int, coder: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        train, X = patches(folders.photos, size)
        return X, fc.DictionaryLearning(n_atoms, coder=coder, max_epochs=1, random_state=0).fit(
            train[:n_rows]
        ).components_

    small = learned((8, 8), N_ATOMS, fc.Lasso(ALPHA), 200_000)
    medium = learned((16, 16), 1_024, fc.Lasso(ALPHA / 2), 200_000)
    large = learned((24, 32), 4_096, fc.OMP(32), 100_000)
    lasso = Case(fc.Lasso(ALPHA / 2), partial(_spams_lasso, medium[1], ALPHA / 2), headline="Lasso")
    cases = [(case, small) for case in _cases(small[1], len(small[0]))]
    cases += [(_omp_case(medium[1], 16), medium), (lasso, medium), (_omp_case(large[1], 32), large)]
    rate, peer = _gemm_rate(), ("Peer", "Its µs", "Its objective", "Ratio")
    row = table(
        f"Coders, where GEMM reaches {rate / 1e9:.0f} GFLOP/s",
        "Size",
        "Coder",
        "µs a row",
        "Of GEMM",
        "Objective",
        *peer,
    )
    right = [_compare(case, *problem, rate, row) for case, problem in cases]
    row = table("Coding a million rows on two threads", "Coder", "One thread, s", "Two threads", "Same bits")
    for coder in (fc.OMP(10), fc.Lasso(ALPHA)):
        encode = partial(fc.encode, patches(folders.photos)[0], small[1], coder)
        (one, codes), (two, again) = best_of(5, {n: partial(timed, partial(encode, n_jobs=n)) for n in (1, 2)}).values()
        right.append((codes != again).nnz == 0)
        row(f"`{coder}`", f"{one:.2f}", f"{one / two:.2f}×", right[-1])
    return all(right)
