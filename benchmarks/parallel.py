"""One pass of learning over 20 million rows: in memory and from Zarr on Dask, on one core and on two."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

import featcore as fc
import featpipe
from benchmarks.common import ALPHA, N_ATOMS, Folders, best_of, patches, stored, table, timed
from featpipe._cluster import cluster

_CODERS = {
    fc.OMP(10): {"method": "omp", "n_nonzero": 10},
    fc.Lasso(ALPHA): {"method": "lasso", "alpha": ALPHA},
}


def _in_memory(X: np.ndarray, coder: Any, threads: int) -> tuple[float, np.ndarray]:
    learner = fc.DictionaryLearning(N_ATOMS, coder=coder, max_epochs=1, random_state=0, n_jobs=threads)
    return timed(lambda: learner.fit(X).components_)


def _on_dask(source: Path, coder: Any, n_workers: int) -> tuple[float, np.ndarray]:
    """The seconds are those of a run's learning stage, with its checkpoints."""
    common = {"source": source, "output": source.with_name("out"), "codes": False, "coder": _CODERS[coder]}
    with cluster(workers=n_workers) as workers:
        for epochs in (0.03, 1):  # the first loads the kernels
            settings = featpipe.Settings(learner={"n_components": N_ATOMS, "max_epochs": epochs}, **common)
            seconds = featpipe.run(settings, workers.client, fresh=True)["seconds"]["learning"]
    return seconds, fc.load(settings.output).atoms


def run(folders: Folders) -> bool:
    columns = (
        "One thread, s",
        "Two threads",
        "One worker, of the speed in memory",
        "Two workers, of that",
        "Two workers",
    )
    row, right = table("Two cores", "Coder", *columns, "Same bits"), True
    with stored(patches(folders.photos)[0], 20) as source:
        X = np.asarray(zarr.open_array(source, mode="r")[:])
        for coder in _CODERS:
            works = {("memory", n): partial(_in_memory, X, coder, n) for n in (1, 2)}
            found = best_of(2, {**works, **{("dask", n): partial(_on_dask, source, coder, n) for n in (1, 2)}})
            (one, atoms), (two, _), (worker, _), (pair, _) = found.values()
            right &= (same := all(np.array_equal(atoms, each) for _, each in found.values()))
            ratios = f"{one / two:.2f}×", f"{one / worker:.0%}", f"{two / pair:.0%}", f"{worker / pair:.2f}×"
            row(f"`{coder}`", f"{one:.1f}", *ratios, same)
    return right
