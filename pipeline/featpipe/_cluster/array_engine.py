"""The block protocol over a user's Dask array.

A whole pass is one graph, in which each chunk is computed once. A learner that takes blocks from all over the data
would compute a chunk again for each of its blocks, so for it the array is first staged on the workers' disks.
"""

import uuid
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from featcore._base import thread_count
from featcore._engine import Engine, Gathered, Rows, Selection, Task, ThreadEngine, block_rows, merge_tree
from featpipe._cluster.dask_engine import FAN_IN
from featpipe._cluster.staging import StagedEngine, StagedRows, check_room, stage
from featpipe._cluster.workers import Workers

S = TypeVar("S")
T = TypeVar("T")


class ChunkedRows(Rows, Protocol):
    """Stands for `DaskRows`."""

    @property
    def workers(self) -> Workers | None: ...

    def as_task(self, call: Callable[..., T]) -> Callable[..., T]: ...

    def bands(self, unit: int) -> da.Array: ...

    def span(self, start: int, stop: int) -> da.Array: ...

    def in_chunks(self, heights: int) -> da.Array: ...


class DaskArrayEngine(Engine):
    rows: ChunkedRows

    def __init__(self, rows: ChunkedRows, n_jobs: int | None) -> None:
        self.rows, self._threads, self._height = rows, thread_count(n_jobs), block_rows(rows.shape[1])
        self._has_taken_some = False

    def reduce(self, task: Task[S], blocks: Sequence[int] | None = None) -> S:
        """Sum through the graph, until the array is staged. One sum over some blocks, such as a pilot, does not."""
        is_whole = blocks is None or list(blocks) == list(self.blocks)
        if "_staged" in vars(self) or (self._has_taken_some and not is_whole):
            return self._staged.reduce(task, blocks)
        if blocks is None or is_whole:
            bands = self.rows.bands(self._height)
            parts, starts = bands.to_delayed().ravel(), np.cumsum([0, *bands.chunks[0][:-1]]).tolist()
        else:
            self._has_taken_some, starts = True, [block * self._height for block in blocks]
            parts = [self.rows.span(start, start + self._height) for start in starts]
        over = shared(self.rows.as_task(partial(_sum_band, task, self._height)))
        sums = [over(part, start, pure=False) for part, start in zip(parts, starts, strict=True)]
        while len(sums) > 1:
            sums = [dask.delayed(merge_tree, pure=False)(sums[at : at + FAN_IN]) for at in range(0, len(sums), FAN_IN)]
        return sums[0].compute()

    def on_selection(self, selection: Selection, job: Callable[[np.ndarray, int], T]) -> T:
        return self._staged.on_selection(selection, job)

    def _gathered(self, selection: Selection) -> Gathered:
        return self._staged._gathered(selection)

    @cached_property
    def _staged(self) -> Engine:
        check_room(workers := self.rows.workers, self.rows)
        blocks = stage(self.rows.in_chunks(self._height))
        if workers:
            return StagedEngine(workers, self.rows, workers.client.compute(blocks))
        return ThreadEngine(StagedRows(self.rows, dask.compute(*blocks)), self._threads)


def shared(value: Any) -> Delayed:
    """Put a value in a graph once, for all tasks that use it. Dask neither hashes it nor looks inside."""
    return dask.delayed(value, name=f"shared-{uuid.uuid4().hex}", traverse=False)


def _sum_band(task: Task[S], height: int, band: np.ndarray, start: int) -> S:
    return merge_tree(task(band[at : at + height], start + at) for at in range(0, len(band), height))
