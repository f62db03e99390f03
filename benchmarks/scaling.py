"""Time and peak memory of a whole run on two workers, at 2 and at 20 million rows. It needs 8 GB of disk."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import zarr

import featpipe
from benchmarks.common import N_ATOMS, patches, peak_mib, table
from featpipe._arrays import create_rows
from featpipe._cluster import cluster


def _measure(source: Path) -> tuple[float, float, float, float]:
    sections = {"whitening": {}, "learner": {"n_components": N_ATOMS, "max_epochs": 1}}
    coder = {"method": "omp", "n_nonzero": 10}
    settings = featpipe.Settings(source=source, output=source.with_name("out"), coder=coder, **sections)
    with cluster(workers=2) as workers:
        metrics = featpipe.run(settings, workers.client)
        worker = max(workers.client.run(peak_mib).values())
    return metrics["seconds"]["total"], peak_mib(), worker, metrics["held_out"]["explained_variance"]


def run(photos: Path | None) -> bool:
    X, found = patches(photos)[0], {}
    row = table("Scaling", "Rows", "Seconds", "Driver's peak MiB", "Largest worker's peak MiB", "Variance explained")
    for copies in (1, 2, 20):  # the first run only compiles the kernels
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder) / "rows.zarr"
            create_rows(source, (copies * len(X), X.shape[1]), "float32")
            array = zarr.open_array(source, mode="r+")
            for copy in range(copies):
                array[copy * len(X) : (copy + 1) * len(X)] = np.random.default_rng(copy).permutation(X)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as driver:
                found[copies] = seconds, ours, theirs, explained = driver.submit(_measure, source).result()
        if copies > 1:
            row(f"{copies * len(X):,}", f"{seconds:.1f}", f"{ours:.0f}", f"{theirs:.0f}", f"{explained:.3f}")
    return bool((np.divide(found[20], found[2])[:3] < [10, 1.2, 1.2]).all())
