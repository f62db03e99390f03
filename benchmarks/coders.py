"""Each coder that a peer also has: one thread, float32, 64 features, 256 learned atoms."""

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
from benchmarks.common import ALPHA, N_ATOMS, Folders, patches, squared_errors, table, timed

_ROUNDS = 5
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


def _cases(D: np.ndarray, n_rows: int) -> list[Case]:
    mask = np.random.default_rng(0).permuted(np.tile(np.arange(64) < 48, (n_rows, 1)), axis=1)

    def omp(X: np.ndarray, L: int = 64, eps: float = 0.0, lambda1: float = 0.0) -> Any:
        return spams.omp(X.T, D.T, L=L, eps=eps, lambda1=lambda1, numThreads=1).T

    def lasso(X: np.ndarray, **options: Any) -> Any:
        return spams.lasso(X.T, D.T, lambda1=ALPHA, numThreads=1, **options).T

    def masked_omp(X: np.ndarray) -> Any:
        return spams.ompMask(X.T, D.T, mask.T, L=10, eps=0.0, lambda1=0.0, numThreads=1).T

    def masked_lasso(X: np.ndarray) -> Any:  # SPAMS multiplies the penalty by the share that is observed
        return spams.lassoMask(X.T, D.T, mask.T, lambda1=ALPHA * 64 / 48, numThreads=1).T

    def omp_to_tol(X: np.ndarray) -> Any:
        return orthogonal_mp_gram(D @ D.T, D @ X.T, tol=0.1, norms_squared=np.square(X).sum(axis=1)).T

    def sklearn(algorithm: str, **options: Any) -> Peer:
        return partial(sparse_encode, dictionary=D, algorithm=algorithm, **options)

    return [
        Case(fc.OMP(10), partial(omp, L=10), sklearn("omp", n_nonzero_coefs=10), other_rule="SPAMS"),
        Case(fc.OMP(10, selection="residual"), partial(omp, L=10)),
        Case(fc.OMP(tol=0.1), partial(omp, eps=0.1), omp_to_tol, other_rule="SPAMS"),
        Case(fc.OMP(penalty=0.005, selection="residual"), partial(omp, lambda1=0.005)),
        Case(fc.OMP(10, selection="residual"), masked_omp, mask=mask),
        Case(fc.Lasso(ALPHA), lasso, sklearn("lasso_cd", alpha=ALPHA)),
        Case(fc.Lasso(ALPHA, l2=0.1), partial(lasso, lambda2=0.1)),
        Case(fc.Lasso(ALPHA, positive=True), partial(lasso, pos=True), sklearn("lasso_cd", alpha=ALPHA, positive=True)),
        Case(fc.Lasso(ALPHA), masked_lasso, mask=mask),
        Case(fc.SoftThreshold(ALPHA), sklearn=sklearn("threshold", alpha=ALPHA)),
    ]


def _objective(case: Case, X: np.ndarray, D: np.ndarray, codes: Any) -> float:
    codes, mask = sparse.csr_array(codes)[:_SLOW_ROWS], 1 if case.mask is None else case.mask[:_SLOW_ROWS]
    codes.eliminate_zeros()
    errors = squared_errors(X[:_SLOW_ROWS], D, codes, mask)
    return float(errors.sum() / 2 + case.coder._penalty(codes.data)) / _SLOW_ROWS


def run(folders: Folders) -> bool:
    train, X = patches(folders.photos)
    learner = fc.DictionaryLearning(N_ATOMS, coder=fc.Lasso(ALPHA), max_epochs=1, random_state=0)
    D, right = learner.fit(train[:200_000]).components_, True
    row = table("Coders", "Coder", "µs a row", "Objective", "Peer", "Its µs", "Its objective", "Ratio")
    for case in _cases(D, len(X)):
        slow = X if isinstance(case.coder, fc.SoftThreshold) else X[:_SLOW_ROWS]
        ours: Peer = partial(fc.encode, atoms=D, coder=case.coder, mask=case.mask, n_jobs=1)
        entries = {"featcore": (ours, X), "SPAMS": (case.spams, X), "scikit-learn": (case.sklearn, slow)}
        times, objectives = dict.fromkeys(entries, np.inf), {}
        for _ in range(_ROUNDS):  # taking turns, so that a busy moment does not fall on one side alone
            for name, (code, rows) in entries.items():
                if code:
                    with warnings.catch_warnings(action="ignore"):
                        seconds, codes = timed(partial(code, rows))
                    times[name] = min(times[name], 1e6 * seconds / len(rows))
                    objectives[name] = _objective(case, X, D, codes)
        mine, label = objectives.pop("featcore"), f"`{case.coder}`{'' if case.mask is None else ', 25% masked'}"
        for name, theirs in objectives.items():
            verdict = " (another rule)" if name == case.other_rule else ""
            if not verdict and abs(mine - theirs) > 1e-4 * theirs:
                verdict, right = (" (worse)", right) if theirs > mine else (" (BETTER THAN OURS)", False)
            ratio = f"{times[name] / times['featcore']:.1f}×"
            row(
                label,
                f"{times['featcore']:.2f}",
                f"{mine:.6f}",
                name,
                f"{times[name]:.1f}",
                f"{theirs:.6f}{verdict}",
                ratio,
            )
    return right
