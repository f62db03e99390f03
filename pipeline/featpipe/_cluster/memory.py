"""What a stage needs of a worker's memory, and what a worker has. All figures are bytes."""

from typing import NamedTuple

from featcore._engine import Rows, RowsView, all_blocks, block_rows
from featcore._model import AffineRows, ContrastNormalizedRows

IDLE_BYTES = 200 * 2**20
"""What a worker takes with its libraries loaded."""

_SLACK_BYTES = 160 * 2**20
"""What a stage adds beside its arrays: compiled kernels, BLAS's buffers, and freed memory that malloc keeps."""

_USABLE = 0.95
"""Dask kills a worker at this share of its limit."""


class WorkerSize(NamedTuple):
    memory: int
    threads: int


class MemoryNeed(NamedTuple):
    """Holds what work takes once on a worker, and what each of its tasks takes while it runs."""

    shared: int
    per_task: int = 0
    n_tasks: int = 1

    @classmethod
    def of_pass(cls, rows: Rows, shared: int, per_task: int, height: int | None = None) -> "MemoryNeed":
        """Estimate a stage that reads these rows, a block or ``height`` at a time, and takes so much more."""
        height = height or min(block_rows(rows.shape[1]), rows.shape[0])
        shared, per_task = shared + _SLACK_BYTES, per_task + _reading_bytes(rows, height)
        margin = round((shared + IDLE_BYTES) / _USABLE) - IDLE_BYTES
        return cls(margin, round(per_task / _USABLE), len(all_blocks(rows.shape)))

    def on(self, threads: int) -> int:
        """Return all that a worker with so many threads needs."""
        return IDLE_BYTES + self.shared + self.per_task * min(threads, self.n_tasks)


def _reading_bytes(rows: Rows, height: int) -> int:
    """Estimate the most that reading so many rows takes. A view may be much narrower than what it reads."""
    n_values, size = height * rows.shape[1], rows.dtype.itemsize
    if not isinstance(rows, RowsView):
        return n_values * (size + max(size, rows.stored_dtype.itemsize))
    below = _reading_bytes(rows.source, height)
    if isinstance(rows, ContrastNormalizedRows):
        return max(below, n_values * (size + 2 * 8))
    if isinstance(rows, AffineRows):  # each task has its own matrices, as a message and as arrays
        return below + n_values * size + 2 * (rows.affine.forward.nbytes + rows.affine.backward.nbytes)
    return below + n_values * size
