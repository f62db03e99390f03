"""What a learner takes of a worker's memory, in the parts that several learners share. All figures are bytes."""

from typing import NamedTuple

from featcore._coding import Coder
from featcore._engine import MIXED_BLOCKS, Rows, Sample, all_blocks, block_rows

_WAITING_SUMS = 8
"""Partial sums that a worker may hold before it merges them."""


class Footprint(NamedTuple):
    """Says what a run needs for a learner beside its `Estimator.memory_needed`. Zero stands for unknown."""

    per_thread: int = 0  # to turn a block that has been read into statistics
    n_atoms: int = 0  # of the model
    n_nonzero: int = 0  # in a row's code
    coder: Coder | None = None


def rows_bytes(n_rows: int, rows: Rows) -> int:
    """Return the size of so many rows, or of all if there are fewer."""
    return min(n_rows, rows.shape[0]) * rows.shape[1] * rows.dtype.itemsize


def block_height(rows: Rows) -> int:
    return min(block_rows(rows.shape[1]), rows.shape[0])


def sample_bytes(sample: Sample, rows: Rows, working: int = 0) -> int:
    """Estimate the memory for a sample, which is held twice while it is gathered, and then beside a job's own."""
    size = rows_bytes(sample.size, rows)
    return size + max(size, working)


def window_bytes(rows: Rows) -> int:
    """Estimate the memory for the longest `BlockWindow`, which is held twice too."""
    return 2 * rows_bytes(3 * MIXED_BLOCKS // 2 * block_height(rows), rows)


def sums_bytes(each: int, rows: Rows) -> int:
    """Estimate the memory for the statistics of a `reduce`, as they wait, merge and are sent."""
    return each * (min(len(all_blocks(rows.shape)), _WAITING_SUMS) + 2)


def covariance_bytes(rows: Rows) -> int:
    """Estimate the memory for summing the rows' covariance."""
    return sums_bytes(8 * rows.shape[1] ** 2, rows)


def moments_bytes(rows: Rows, diagonal: bool = False) -> int:
    """Estimate one thread's memory for a block's moments, in float64."""
    return 8 * rows.shape[1] * (block_height(rows) + (0 if diagonal else rows.shape[1]))
