"""The block protocol on Dask. Workers get a handle and block numbers, and return statistics."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from distributed import Future, get_worker

from featcore._base import DamagedFileError
from featcore._engine import (
    Engine,
    Gathered,
    MergeTree,
    Part,
    Rows,
    Sample,
    Selection,
    SelectionCache,
    Task,
    block_rows,
    merge_tree,
    reduce_blocks,
)
from featpipe._cluster.memory import MemoryNeed
from featpipe._cluster.stage_context import StageContext
from featpipe._cluster.workers import Workers
from featpipe._resume import checkpoints, load_checkpoint, save_checkpoint
from featpipe._storage import digest

S = TypeVar("S")
T = TypeVar("T")

FAN_IN = 8
"""Partial sums that one task merges. A power of two, to fit the tree."""


class DaskEngine(Engine):
    """Runs a learner's work on Dask, with the progress and the checkpoints of one stage."""

    def __init__(self, context: StageContext, rows: Rows) -> None:
        self.rows, self._workers = rows, context.workers
        self._progress, self._checkpoints = context.progress, context.checkpoints
        self._selections = SelectionCache()

    def reduce(self, task: Task[S], blocks: Sequence[int] | None = None) -> S:
        """Sum over blocks. A long sum is checkpointed as it goes, as the partial sums of its first tasks."""
        blocks = self.blocks if blocks is None else blocks
        workers, (found, keep) = self._workers, self._checkpoints.next_sum()
        size, stack = found or (workers.share(len(blocks)), [])
        tree, kept_at, step = MergeTree[S](stack), time.monotonic(), size * block_rows(self.rows.shape[1])
        self._progress.advance(step * (n_done := sum(count for count, _ in stack)))

        def take(sums: list[tuple[int, Future]]) -> None:
            _add_fetched(workers, sums, tree)
            if sums:
                keep((size, tree.stack.copy()))
            sums.clear()

        sums: list[tuple[int, Future]] = []
        for _ in _sum_into(workers, sums, partial(reduce_blocks, self.rows, task), _groups(blocks, size), n_done):
            self._progress.advance(step)
            if self._checkpoints.folder and time.monotonic() - kept_at > checkpoints.INTERVAL:
                take(sums)
                kept_at = time.monotonic()
        take(sums)
        return tree.total()

    def on_selection(self, selection: Selection, job: Callable[[np.ndarray, int], T]) -> T:
        return self._gathered(selection).run(job)

    def _gathered(self, selection: Selection) -> Gathered:
        return _RowsOnAWorker(self._workers, self._selections.get(selection, partial(self._gather, selection)))

    def _gather(self, selection: Selection) -> Future:
        """Gather a selection on one worker.

        A sample takes a pass over the data. If that was slow, the sample is a checkpoint too.
        """
        workers, kept, blocks, began = self._workers, self._checkpoints, selection.blocks(), time.monotonic()
        if isinstance(selection, Sample):
            twice = 2 * selection.size * self.rows.shape[1] * self.rows.dtype.itemsize
            workers.check_memory(MemoryNeed.of_pass(self.rows, twice, 0), f"a sample of {selection.size:,} rows")
        file = kept.path(f"sample-{digest(repr(selection))}") if kept.folder and isinstance(selection, Sample) else None
        if file and kept.is_resumed:
            with suppress(FileNotFoundError, DamagedFileError):
                workers.wait_for(stored := workers.submit_on(partial(load_checkpoint, file)))
                return stored
        parts: list[tuple[int, Future]] = []
        size = workers.share(len(blocks))
        for _ in _sum_into(workers, parts, partial(_pick, self.rows, selection), _groups(blocks, size)):
            pass
        file = file if time.monotonic() - began > checkpoints.INTERVAL else None
        return workers.submit_on(partial(_arrange, selection, file), *(future for _, future in parts))


@dataclass(frozen=True)
class _RowsOnAWorker(Gathered):
    """Hands parts of one worker's rows straight to the others."""

    workers: Workers
    rows: Future

    def run(self, job: Callable[[np.ndarray, int], T]) -> T:
        return self.workers.result(self.workers.submit_on(partial(_with_threads, job), self.rows))

    def reduce(self, task: Callable[[np.ndarray], S], parts: Sequence[Part]) -> S:
        workers, tree = self.workers, MergeTree[S]()
        groups = _groups(parts, workers.share(len(parts)))
        sums: list[tuple[int, Future]] = []
        pieces = [workers.submit_on(partial(_copy_parts, group), self.rows, priority=3) for group in groups]
        for _ in _sum_into(workers, sums, partial(_sum_parts, task), pieces):
            pass
        _add_fetched(workers, sums, tree)
        return tree.total()

    def map(self, function: Callable[[S], T], items: Sequence[S]) -> list[T]:
        return self.workers.mapped(function, items)


def _groups(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[at : at + size] for at in range(0, len(items), size)]


def _sum_into(
    workers: Workers, sums: list[tuple[int, Future]], over: Callable[[Any], S], groups: Sequence[Any], n_done: int = 0
) -> Iterator[None]:
    """Submit a task for each group, and yield as each ends. ``sums`` are aligned subtrees of so many tasks."""
    leaves = workers.map("blocks", over, groups[n_done:])[::-1]
    with workers.failing_cleanly(leaves):
        while leaves:
            workers.wait_for(leaves[-1])
            sums.append((1, leaves.pop()))
            n_done, count = n_done + 1, 1
            while len(groups) > FAN_IN and n_done % (FAN_IN * count) == 0:
                if [each for each, _ in sums[-FAN_IN:]] != [count] * FAN_IN:
                    break
                count *= FAN_IN  # merging goes first, so that few partial sums wait in memory
                sums[-FAN_IN:] = [(count, workers.submit_on(_merge, *(f for _, f in sums[-FAN_IN:]), priority=1))]
            yield


def _add_fetched(workers: Workers, sums: list[tuple[int, Future]], tree: MergeTree[Any]) -> None:
    futures = [future for _, future in sums]
    parts: Iterable[Any] = map(workers.result, futures)
    if len(futures) <= FAN_IN:
        for future in futures:
            workers.wait_for(future)
        parts = workers.client.gather(futures)
    for (count, _), part in zip(sums, parts, strict=True):
        tree.add(part, count)


def _copy_parts(parts: Sequence[Part], rows: np.ndarray) -> list[np.ndarray]:
    return [rows[part] for part in parts]


def _sum_parts(task: Callable[[np.ndarray], S], parts: list[np.ndarray]) -> S:
    return merge_tree(map(task, parts))


def _merge(*parts: S) -> S:
    return merge_tree(parts)


def _pick(rows: Rows, selection: Selection, blocks: Sequence[int]) -> list[np.ndarray]:
    # Joined, because the pieces of a long dataset are small, and malloc keeps the memory of small pieces.
    return [np.concatenate(reduce_blocks(rows, selection.pick, blocks))]


def _arrange(selection: Selection, file: str | None, *parts: list[np.ndarray]) -> np.ndarray:
    rows = selection.arrange(merge_tree(parts))
    if file:
        save_checkpoint(file, rows)
    return rows


def _with_threads(job: Callable[[np.ndarray, int], T], rows: np.ndarray) -> T:
    return job(rows, get_worker().state.nthreads)
