"""The block protocol over a user's Dask array.

A whole pass is one graph, in which each chunk is computed once. A learner that takes blocks from all over the data
would compute a chunk again for each of its blocks, so for it the array is first staged on the workers' disks.
"""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from featcore._base import thread_count
from featcore._engine import Engine, Gathered, Part, Rows, Selection, Task, ThreadEngine, block_rows, merge_tree
from featpipe._cluster.dask_engine import FAN_IN, DaskEngine
from featpipe._cluster.stage_context import StageContext
from featpipe._cluster.staging import (
    LostBandError,
    StagedBand,
    StagedRows,
    check_room,
    new_folder_name,
    remove_bands,
    write_band,
)
from featpipe._cluster.workers import Workers

S = TypeVar("S")
T = TypeVar("T")

_MOST_LOSSES = 5


class ChunkedRows(Rows, Protocol):
    """Stands for `DaskRows`."""

    @property
    def workers(self) -> Workers | None: ...

    def as_task(self, call: Callable[..., T]) -> Callable[..., T]: ...

    def bands(self, unit: int) -> da.Array: ...

    def span(self, start: int, stop: int) -> da.Array: ...


class DaskArrayEngine(Engine):
    rows: ChunkedRows

    def __init__(self, rows: ChunkedRows, n_jobs: int | None) -> None:
        self.rows, self._threads, self._height = rows, thread_count(n_jobs), block_rows(rows.shape[1])
        self._has_taken_some = False
        self._folder, self._bands = new_folder_name(), dict[int, StagedBand]()
        self._staged: Engine | None = None
        self._has_files = False

    def reduce(self, task: Task[S], blocks: Sequence[int] | None = None) -> S:
        """Sum through the graph, until the array is staged. One sum over some blocks, such as a pilot, does not."""
        is_whole = blocks is None or list(blocks) == list(self.blocks)
        if self._staged or (self._has_taken_some and not is_whole):
            return self.on_staged(lambda engine: engine.reduce(task, blocks))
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
        return self._computed(sums[0])[0]

    def on_selection(self, selection: Selection, job: Callable[[np.ndarray, int], T]) -> T:
        return self.on_staged(lambda engine: engine.on_selection(selection, job))

    def _gathered(self, selection: Selection) -> Gathered:
        if self.rows.workers:
            return _StagedSelection(self, selection)
        return self.on_staged(lambda engine: engine._gathered(selection))

    def on_staged(self, work: Callable[[Engine], T]) -> T:
        """Do work on the staged rows. If a worker has taken its bands with it, they are staged again."""
        for _ in range(_MOST_LOSSES):
            try:
                return work(self._staged or self._stage())
            except LostBandError as lost:
                owner, self._staged = self._bands[lost.args[0]].worker, None
                self._bands = {number: band for number, band in self._bands.items() if band.worker != owner}
        raise ConnectionError(f"workers were lost {_MOST_LOSSES} times in one step; they may have too little memory")

    def _stage(self) -> Engine:
        rows, workers, bands = self.rows, self.rows.workers, self.rows.bands(self._height)
        if not self._has_files:
            check_room(workers, rows)
        self._has_files, write = True, dask.delayed(partial(write_band, self._folder), pure=False)
        tasks = {at: write(band) for at, band in enumerate(bands.to_delayed().ravel()) if at not in self._bands}
        self._bands |= dict(zip(tasks, self._computed(*tasks.values()), strict=True))
        files = tuple(band for _, band in sorted(self._bands.items()))
        staged = StagedRows(files, bands.chunks[0][0], rows.shape, rows.dtype, rows.stored_dtype, rows.has_missing)
        self._staged = DaskEngine(StageContext(workers), staged) if workers else ThreadEngine(staged, self._threads)
        return self._staged

    def _computed(self, *tasks: Delayed) -> tuple[Any, ...]:
        if workers := self.rows.workers:
            workers.check_connected()  # or the client would hold the graph back, perhaps for ever
        return dask.compute(*tasks)

    def close(self) -> None:
        if self._has_files:
            remove_bands(self.rows.workers, self._folder)
        self._staged = None


@dataclass(frozen=True)
class _StagedSelection(Gathered):
    """Gathers its rows again if their bands have had to be staged again."""

    engine: DaskArrayEngine
    selection: Selection

    def run(self, job: Callable[[np.ndarray, int], T]) -> T:
        return self.engine.on_staged(lambda staged: staged._gathered(self.selection).run(job))

    def reduce(self, task: Callable[[np.ndarray], S], parts: Sequence[Part]) -> S:
        return self.engine.on_staged(lambda staged: staged._gathered(self.selection).reduce(task, parts))

    def map(self, function: Callable[[S], T], items: Sequence[S]) -> list[T]:
        return self.engine.on_staged(lambda staged: staged._gathered(self.selection).map(function, items))


def shared(value: Any) -> Delayed:
    """Put a value in a graph once, for all tasks that use it. Dask neither hashes it nor looks inside."""
    return dask.delayed(value, name=f"shared-{uuid.uuid4().hex}", traverse=False)


def _sum_band(task: Task[S], height: int, band: np.ndarray, start: int) -> S:
    return merge_tree(task(band[at : at + height], start + at) for at in range(0, len(band), height))
