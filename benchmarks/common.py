"""The data, the clock and the tables that the benchmarks share."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import zarr
from scipy import sparse

import featpipe
from featflows._demo import sample_photos
from featpipe._storage import create_rows

T = TypeVar("T")

N_TRAIN, N_TEST, N_ATOMS, ALPHA = 1_000_000, 50_000, 256, 0.15


class Folders(NamedTuple):
    photos: Path | None
    speech: Path | None
    denoising: Path | None
    texts: Path | None
    saelens: Path | None  # a Python that has it
    samson: Path | None
    camera: Path | None


headlines: list[tuple[str, str, float]] = []
"""For the chart: the work, the peer, and how many times as fast featcore was."""

_COUNTS = {(8, 8): (N_TRAIN, N_TEST), (16, 16): (400_000, 20_000), (24, 32): (100_000, 20_000)}


@cache
def patches(photos: Path | None, size: tuple[int, int] = (8, 8)) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled patches with their means removed, at unit norm, in float32: for training, and for testing."""
    n_train, n_test = _COUNTS[size]
    with tempfile.TemporaryDirectory() as folder:
        keys = {"count": int(1.1 * (n_train + n_test)), "size": list(size)}
        found = featpipe.write_patches(featpipe.Settings(source=photos or sample_photos(), output=folder, patches=keys))
        rows = np.asarray(zarr.open_array(found["path"], mode="r")[:])
    rows -= rows.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    kept = np.random.default_rng(0).permutation(np.flatnonzero(norms > 1e-3))
    rows = rows[kept] / norms[kept]
    return rows[n_test : n_test + n_train], rows[:n_test]


@contextmanager
def stored(X: np.ndarray, copies: int = 1) -> Iterator[Path]:
    """A Zarr dataset of shuffled copies of the rows, in a folder of its own."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "rows.zarr"
        create_rows(str(source), (copies * len(X), X.shape[1]), "float32")
        array = zarr.open_array(source, mode="r+")
        for copy in range(copies):
            array[copy * len(X) : (copy + 1) * len(X)] = X[np.random.default_rng(copy).permutation(len(X))]
        yield source


def timed(work: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def best_of(turns: int, works: dict[Any, Callable[[], tuple[float, T]]]) -> dict[Any, tuple[float, T]]:
    """Each one's least seconds, and its result. They take turns, so that a busy moment does not fall on one alone."""
    best: dict[Any, tuple[float, T]] = {}
    for _ in range(turns):
        for name, work in works.items():
            seconds, result = work()
            best[name] = min(seconds, best.get(name, (seconds,))[0]), result
    return best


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
