"""The data, the clock and the tables that the benchmarks share."""

import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import zarr
from scipy import sparse

import featpipe
from featflows._demo import sample_photos

T = TypeVar("T")

N_TRAIN, N_TEST, N_ATOMS, ALPHA = 1_000_000, 50_000, 256, 0.15


class Folders(NamedTuple):
    photos: Path | None
    speech: Path | None
    denoising: Path | None
    texts: Path | None


@cache
def patches(photos: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled 8×8 patches with their means removed, at unit norm, in float32: for training, and for testing."""
    with tempfile.TemporaryDirectory() as folder:
        keys = {"count": int(1.1 * (N_TRAIN + N_TEST))}
        found = featpipe.write_patches(featpipe.Settings(source=photos or sample_photos(), output=folder, patches=keys))
        rows = np.asarray(zarr.open_array(found["path"], mode="r")[:])
    rows -= rows.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    kept = np.random.default_rng(0).permutation(np.flatnonzero(norms > 1e-3))
    rows = rows[kept] / norms[kept]
    return rows[N_TEST : N_TEST + N_TRAIN], rows[:N_TEST]


def timed(work: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def peak_mib() -> float:
    """This process's peak resident memory, on Linux. ``getrusage`` would count its parent's too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def squared_errors(X: np.ndarray, atoms: np.ndarray, codes: Any, mask: Any = 1) -> np.ndarray:
    return np.square((X - sparse.csr_array(codes).astype(np.float64) @ atoms) * mask).sum(axis=1)


def table(title: str, *columns: str) -> Callable[..., None]:
    """Start a Markdown table. Returns the function that prints a row."""

    def row(*cells: object) -> None:
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))
    return row
