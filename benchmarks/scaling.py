"""Whole runs from Zarr on worker processes: time and peak memory as the rows grow. It needs 8 GB of disk."""

import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr

import featpipe
from benchmarks.common import N_ATOMS, Folders, patches, peak_mib, table
from featpipe._cluster import cluster
from featpipe._dataset import create_rows

_DICTIONARY = {"learner": {"n_components": N_ATOMS, "max_epochs": 1}, "coder": {"method": "omp", "n_nonzero": 10}}
_OTHERS: dict[str, dict[str, Any]] = {
    "ICA": {"method": "ica"},
    "RICA, 128 filters": {"method": "rica", "n_components": 128},
    "Top-k autoencoder": {
        "method": "autoencoder",
        "n_components": N_ATOMS,
        "penalty": "topk",
        "k": 10,
        "max_epochs": 1,
    },
}
_COLUMNS = "Rows", "Seconds", "Driver's peak MiB", "Largest worker's peak MiB", "Variance explained"


class Measured(NamedTuple):
    rows: int
    seconds: float
    driver: float
    worker: float
    explained: float
    model: str

    def cells(self) -> list[str]:
        return list(map(format, self[:5], (",", ".1f", ".0f", ".0f", ".3f")))

    def as_small_as(self, other: "Measured") -> bool:
        return self.driver < 1.2 * other.driver and self.worker < 1.2 * other.worker


def _drive(source: Path, sections: dict[str, Any], n_workers: int) -> Measured:
    settings = featpipe.Settings(source=source, output=source.with_name("out"), whitening={}, **sections)
    with cluster(workers=n_workers) as workers:
        metrics = featpipe.run(settings, workers.client, fresh=True)
        peaks = peak_mib(), max(workers.client.run(peak_mib).values())
    rows, explained = metrics["source"]["rows"], metrics["held_out"]["explained_variance"]
    return Measured(
        rows, metrics["seconds"]["total"] - metrics["seconds"]["report"], *peaks, explained, metrics["model"]
    )


def _measure(source: Path, sections: dict[str, Any], n_workers: int = 2) -> Measured:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as driver:  # for a peak of its own
        return driver.submit(_drive, source, sections, n_workers).result()


@contextmanager
def _stored(X: np.ndarray, copies: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "rows.zarr"
        create_rows(str(source), (copies * len(X), X.shape[1]), "float32")
        array = zarr.open_array(source, mode="r+")
        for copy in range(copies):
            array[copy * len(X) : (copy + 1) * len(X)] = np.random.default_rng(copy).permutation(X)
        yield source


def _dictionary(X: np.ndarray) -> bool:
    row, found = table("Scaling: the dictionary", *_COLUMNS), []
    for copies in (1, 2, 20):
        with _stored(X, copies) as source:
            found.append(_measure(source, _DICTIONARY))
    _, small, large = found  # the first run only compiles the kernels
    row(*small.cells())
    row(*large.cells())
    return large.as_small_as(small) and large.seconds < 10 * small.seconds


def _others(X: np.ndarray) -> bool:
    row, right = table("Scaling: other learners", "Learner", *_COLUMNS, "Same model on one worker"), True
    with _stored(X, 1) as few, _stored(X, 5) as many:
        for name, learner in _OTHERS.items():
            small, large, alone = (_measure(s, {"learner": learner}, n) for s, n in [(few, 2), (many, 2), (many, 1)])
            row(name, *small.cells(), "")
            row("", *large.cells(), f"{'yes' if alone.model == large.model else 'no'}, in {alone.seconds:.0f} s")
            right &= large.as_small_as(small) and alone.model == large.model
    return right


def run(folders: Folders) -> bool:
    X = patches(folders.photos)[0]
    return _dictionary(X) & _others(X)
