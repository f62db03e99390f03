"""A Dask array of 8 GB on two workers of 1 GiB: PCA against dask-ml's, a dictionary, and its codes written lazily."""

import logging
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, KilledWorker
from scipy import sparse

import featcore as fc
from benchmarks.common import Folders, peak_mib, table, timed

_SHAPE, _CHUNK_ROWS, _COMPONENTS = (7_812_500, 256), 100_000, 32

_PART_ROWS = 200_000
"""dask-ml's PCA gathers its whole array in one task, so it is also given a part that fits in a worker."""


def _chunk(log: Path, block_info: Any = None) -> np.ndarray:
    number = block_info[None]["chunk-location"][0]
    with log.open("a") as file:
        file.write(f"{number}\n")
    return np.load(log.with_name(f"{number}.npy"))


def _store(folder: Path) -> np.ndarray:
    """Write the chunks, and return the exact variances of the part and of the whole."""
    random, (n_rows, width) = np.random.default_rng(0), _SHAPE
    mixing = (random.standard_normal((width, width)) / np.arange(1, width + 1)[:, None]).astype(np.float32)
    sums, products, exact = np.zeros(width), np.zeros((width, width)), []
    for number, start in enumerate(range(0, n_rows, _CHUNK_ROWS)):
        rows = random.standard_normal((min(_CHUNK_ROWS, n_rows - start), width), np.float32) @ mixing + 1
        np.save(folder / f"{number}.npy", rows)
        sums += (wide := rows.astype(np.float64)).sum(axis=0)
        products += wide.T @ wide
        if (count := start + len(rows)) in (_PART_ROWS, n_rows):
            exact.append(np.linalg.eigvalsh((products - np.outer(sums, sums) / count) / (count - 1)))
    return np.array(exact)[:, : -_COMPONENTS - 1 : -1]


def _write_codes(codes: da.Array, folder: Path) -> int:
    def write(chunk: sparse.csr_array, number: int) -> int:
        sparse.save_npz(folder / f"codes-{number}.npz", chunk, compressed=False)
        return chunk.shape[0]

    return sum(dask.compute(*map(dask.delayed(write), codes.to_delayed().ravel(), range(codes.numblocks[0]))))


def _measure(folder: Path) -> bool:
    (exact_of_part, exact), log = np.load(folder / "exact.npy"), folder / "computed"
    chunks = da.core.normalize_chunks((_CHUNK_ROWS, -1), _SHAPE)
    X = da.map_blocks(partial(_chunk, log), chunks=chunks, meta=np.empty((0, 0), np.float32))
    row = table(
        "A Dask array", "Work", "Seconds", "Result", "Most computations of a chunk", "Driver, MiB", "Worker, MiB"
    )
    local: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with Client(n_workers=2, threads_per_worker=1, memory_limit="1GiB", **local) as client:

        def measured(name: str, work: Any, describe: Any) -> tuple[float, Any]:
            log.write_text("")
            seconds, result = timed(work)
            most = np.bincount(np.loadtxt(log, int)).max()
            row(
                name,
                f"{seconds:.1f}",
                describe(result),
                most,
                *(f"{each:.0f}" for each in (peak_mib(), max(client.run(peak_mib).values()))),
            )
            return seconds, result

        def fit_pca(name: str, pca: Any, rows: da.Array) -> tuple[float, float]:
            def error() -> float:
                return np.abs(pca.fit(rows).explained_variance_ / (exact if rows is X else exact_of_part) - 1).max()

            return measured(name, error, "variances within {:.0e}".format)

        ours = fit_pca("PCA", fc.PCA(_COMPONENTS), X)
        learner = fc.DictionaryLearning(512, coder=fc.OMP(8), max_epochs=1, tol=None, random_state=0)
        measured("512 atoms, one pass", partial(learner.fit, X), lambda found: f"{found.n_iter_} steps")
        write = partial(_write_codes, learner.to_model().encode(X, lazy=True), folder)
        right = measured("Codes, written lazily", write, "{:,} rows".format)[1] == _SHAPE[0]
        right &= peak_mib() < 500 and ours[1] < 1e-5
        from dask_ml.decomposition import PCA, IncrementalPCA  # only now, since they would count as the driver's memory

        part, name = X[:_PART_ROWS], f"{_PART_ROWS:,} rows"
        on_part = fit_pca(f"PCA of {name}", fc.PCA(_COMPONENTS), part)
        peers = [
            (f"dask-ml's PCA of {name}, randomized", PCA(_COMPONENTS, svd_solver="randomized"), part, on_part),
            (f"dask-ml's PCA of {name}, full", PCA(_COMPONENTS, svd_solver="full"), part, on_part),
            ("dask-ml's IncrementalPCA", IncrementalPCA(_COMPONENTS, batch_size=_CHUNK_ROWS), X, ours),
            ("dask-ml's PCA", PCA(_COMPONENTS), X, ours),
        ]
        for name, pca, rows, (seconds, error) in peers:
            try:
                theirs = fit_pca(name, pca, rows)
                right &= seconds <= theirs[0] and error <= theirs[1]
            except (KilledWorker, MemoryError):
                row(name, "", "too large for a worker", "", "", "")
    return bool(right)


def run(folders: Folders) -> bool:
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as driver:
        np.save((folder := Path(name)) / "exact.npy", _store(folder))
        return driver.submit(_measure, folder).result()
