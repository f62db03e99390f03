"""PCA of few, wide, sparse and incomplete rows, on one thread."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

import featcore as fc
from benchmarks.common import Folders, best_of, peak_mib, table, timed


def _ours(X: object, count: int) -> np.ndarray:
    return fc.PCA(count, n_jobs=1).fit(X).explained_variance_  # type: ignore[arg-type]


def _svd(X: np.ndarray, count: int) -> np.ndarray:
    return np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[1][:count] ** 2 / (len(X) - 1)


def _sparse() -> tuple[tuple[float, np.ndarray], float, tuple[float, np.ndarray]]:
    X = sparse.random_array((200_000, 50_000), density=0.001, format="csr", rng=0)
    with threadpool_limits(1):
        ours, peak = timed(partial(_ours, X, 50)), peak_mib()
        return ours, peak, timed(lambda: PCA(50).fit(X).explained_variance_)


def run(folders: Folders) -> bool:
    random = np.random.default_rng(0)
    row = table("PCA of other shapes", "Rows", "Seconds", "Peer", "Its seconds", "Variances differ by")

    def compare(name: str, ours: tuple[float, np.ndarray], peer: str, theirs: tuple[float, np.ndarray]) -> bool:
        row(name, f"{ours[0]:.2f}", peer, f"{theirs[0]:.2f}", f"{(error := np.abs(ours[1] / theirs[1] - 1).max()):.0e}")
        return error < 1e-5

    X = random.standard_normal((100, 200_000))
    found = best_of(3, {each: partial(timed, partial(each, X, 10)) for each in (_ours, _svd)})
    right = (
        compare("10 of 100×200,000", found[_ours], "NumPy's SVD", found[_svd]) and found[_ours][0] < 2 * found[_svd][0]
    )

    X = (random.standard_normal((6_000, 200)) / np.arange(1, 201)) @ random.standard_normal((200, 20_000))
    X += 0.05 * random.standard_normal(X.shape)
    theirs = timed(lambda: PCA(20, svd_solver="randomized", random_state=0).fit(X).explained_variance_)
    right &= compare("20 of 6,000×20,000", timed(partial(_ours, X, 20)), "scikit-learn, randomized", theirs)

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        ours, peak, theirs = fresh.submit(_sparse).result()
    right &= (
        compare(f"50 of 200,000×50,000, 0.1% filled, in {peak:,.0f} MiB", ours, "scikit-learn", theirs) and peak < 2_048
    )

    row = table(
        "PCA with a fifth of the values missing",
        "Rows",
        "Seconds",
        "Degrees off",
        "With all values",
        "With means filled in",
    )
    for n_rows, width, rank in ((2_000, 50, 5), (20_000, 768, 10), (200, 5_000, 5)):
        basis = random.standard_normal((rank, width))
        X = random.standard_normal((n_rows, rank)) @ basis + 0.3 * random.standard_normal((n_rows, width))
        observed = random.random(X.shape) > 0.2
        seconds, pca = timed(partial(fc.PCA(rank, n_jobs=1).fit, X, mask=observed))
        others = (fc.PCA(rank).fit(each) for each in (X, np.where(observed, X, X.mean(axis=0, where=observed))))
        degrees = [np.degrees(subspace_angles(each.components_.T, basis.T).max()) for each in (pca, *others)]
        row(f"{rank} of {n_rows:,}×{width:,}", f"{seconds:.2f}", *(f"{each:.2f}" for each in degrees))
        right &= degrees[0] < 2
    return bool(right)
