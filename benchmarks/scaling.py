"""Whole runs from Zarr on workers of 1 GiB: time and peak memory as the rows grow, up to 45 GB of disk."""

import multiprocessing
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import featpipe
from benchmarks.common import N_ATOMS, Folders, patches, peak_mib, stored, table
from featpipe._cluster import local_cluster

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
_WORKER_MIB = 1_024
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
    with local_cluster(n_workers, memory_limit=_WORKER_MIB * 2**20) as client:
        processes = client.run(os.getpid)
        metrics = featpipe.run(settings, client, fresh=True)
        assert client.run(os.getpid) == processes, "a worker was killed"
        peaks = peak_mib(), max(client.run(peak_mib).values())
    rows, explained = metrics["source"]["rows"], metrics["held_out"]["explained_variance"]
    return Measured(
        rows, metrics["seconds"]["total"] - metrics["seconds"]["report"], *peaks, explained, metrics["model"]
    )


def _measure(source: Path, sections: dict[str, Any], n_workers: int = 2) -> Measured:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as driver:  # for a peak of its own
        return driver.submit(_drive, source, sections, n_workers).result()


def _dictionary(X: np.ndarray) -> bool:
    row, found = table("Scaling: the dictionary", *_COLUMNS), []
    room = shutil.disk_usage(tempfile.gettempdir()).free // int(1.5 * X.nbytes)  # with their codes
    for copies in (1, 2, 20, min(120, room)):
        with stored(X, copies) as source:
            found.append(_measure(source, _DICTIONARY))
        if copies > 1:  # the first run only compiles the kernels
            row(*found[-1].cells())
    return found[2].as_small_as(found[1]) and found[3].worker < _WORKER_MIB


def _others(X: np.ndarray) -> bool:
    row, right = table("Scaling: other learners", "Learner", *_COLUMNS, "Same model on one worker"), True
    with stored(X, 1) as few, stored(X, 5) as many:
        for name, learner in _OTHERS.items():
            small, large, alone = (_measure(s, {"learner": learner}, n) for s, n in [(few, 2), (many, 2), (many, 1)])
            row(name, *small.cells(), "")
            row("", *large.cells(), f"{'yes' if alone.model == large.model else 'no'}, in {alone.seconds:.0f} s")
            right &= large.as_small_as(small) and alone.model == large.model
    return right


def run(folders: Folders) -> bool:
    X = patches(folders.photos)[0]
    return _dictionary(X) & _others(X)
