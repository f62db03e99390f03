"""A run's estimate of a worker's memory, against the worker's peak."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

from benchmarks.common import Folders, table
from tests.peaks import peak_and_estimate


def _dictionary(n_atoms: int, n_epochs: int = 1, **coder: Any) -> dict[str, Any]:
    return {"learner": {"n_components": n_atoms, "max_epochs": n_epochs}, "coder": {"method": "omp", **coder}}


def _top_k(n_units: int) -> dict[str, Any]:
    return {"learner": {"method": "autoencoder", "penalty": "topk", "k": 8, "n_components": n_units, "max_epochs": 1}}


_JOBS = [
    ((200_000, 64), "float32", "256 atoms, `OMP(10)`", _dictionary(256, n_nonzero=10)),
    ((30_000, 768), "float32", "2,048 atoms, `OMP(10)`", _dictionary(2_048, n_nonzero=10)),
    ((1_000, 30_000), "float32", "16 atoms, `OMP(3)`", _dictionary(16, n_nonzero=3)),
    ((70_000, 256), "float32", "24,576 atoms, `OMP(3, rounds=1)`", _dictionary(24_576, n_nonzero=3, rounds=1)),
    # Its peak is in a review of the atoms, which one pass does not reach.
    ((40_000, 16), "float32", "1,024 atoms, dense codes", _dictionary(1_024, 3, method="soft_threshold", alpha=0.01)),
    ((2_100, 1_536), "float64", "PCA", {"learner": {"method": "pca", "n_components": 4}}),
    ((100_000, 128), "float32", "ICA", {"learner": {"method": "ica", "max_iter": 10}}),
    ((50_000, 64), "float32", "top-k autoencoder, 2,048 units", _top_k(2_048)),
    ((40_000, 512), "float32", "top-k autoencoder, 16,384 units", _top_k(16_384)),
]


def run(folders: Folders) -> bool:
    row, right = table("Memory estimates", "Rows × features", "Type", "Learner", "Peak, MiB", "Estimate, MiB"), True
    for shape, dtype, name, sections in _JOBS:
        # Random rows hold nothing to learn, and the runs say so.
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            peak, estimate = peak_and_estimate(shape, dtype, sections, Path(folder))
        row(f"{shape[0]:,} × {shape[1]:,}", dtype, name, f"{peak / 2**20:,.0f}", f"{estimate / 2**20:,.0f}")
        right &= peak < estimate < 2 * peak
    return right
