"""The block protocol on Dask. Workers get a handle and block numbers, and return statistics."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np
from distributed import Client, Future, as_completed, get_worker

from featcore._blocks import Gathered, Selection, Task, block_rows, merge_tree, reduce_blocks
from featcore._checks import InputError
from featcore._rows import Rows
from featcore._storage import reaching
from featcore._threads import serial_blas

S = TypeVar("S")
T = TypeVar("T")

_TASKS_PER_THREAD = 2
_MOST_BLOCKS = 64
"""In one task, so that progress shows and a lost task is soon done again."""
_IDLE_BYTES = 200 * 2**20
"""What a worker takes with its libraries loaded."""
_FAN_IN = 8
"""Partial sums that one task merges, and the most that reach the driver. A power of two, to fit the tree."""


class Workers:
    """A Dask client, and the few ways in which a run uses it."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.on_progress: Callable[[int], None] = lambda amount: None
        self.memory: int | None = None  # of the smallest worker, once they have been checked

    @property
    def n_tasks(self) -> int:
        """Enough to keep every thread busy."""
        return _TASKS_PER_THREAD * max(sum(self.client.nthreads().values()), 1)

    def check_memory(self, n_bytes: int, what: str) -> None:
        if self.memory and (needed := n_bytes + _IDLE_BYTES) > self.memory:
            raise InputError(
                f"{what} needs at least {needed / 2**30:,.2f} GiB on a worker, and one has {self.memory / 2**30:,.2f}; "
                "use fewer or larger workers"
            )

    def group_size(self, n_items: int, most: int) -> int:
        """How many items a task should take: a power of two that keeps every thread busy."""
        return 1 << (min(max(n_items // self.n_tasks, 1), most).bit_length() - 1)

    def submit(self, name: str, calls: Sequence[Callable[[], T]]) -> list[Future]:
        return self.client.map(_Job.run, [_Job(call) for call in calls], key=name, pure=False)

    def each(self, name: str, calls: Sequence[Callable[[], T]], amounts: Sequence[int]) -> Iterator[T]:
        """The calls' results, in order. Each one that ends adds its amount to the progress."""
        futures = self.submit(name, [partial(_Result, call) for call in calls])
        with self.failing_cleanly(futures):
            for future, amount in zip(futures, amounts, strict=True):
                yield future.result().value
                future.release()
                self.on_progress(amount)

    @contextmanager
    def failing_cleanly(self, futures: list[Future]) -> Iterator[None]:
        """Leave no task behind on a cluster that outlives this run."""
        try:
            yield
        except BaseException:
            for future in futures:
                future.release()
            raise


class DaskEngine:
    def __init__(self, workers: Workers, rows: Rows) -> None:
        self.rows, self._workers, self._client = rows, workers, workers.client
        self._gathered = Gathered()

    def reduce(self, task: Task[S], blocks: Sequence[int]) -> S:
        sums = self._partial_sums(partial(reduce_blocks, self.rows, task), blocks, self._workers.on_progress)
        return merge_tree(self._client.gather(sums))

    def on_selection(self, selection: Selection, job: Callable[[np.ndarray, int], T]) -> T:
        def gather() -> Future:
            parts = self._partial_sums(partial(_pick, self.rows, selection), selection.blocks(), lambda amount: None)
            return self._client.submit(_Job.run, _Job(partial(_arrange, selection)), *parts, pure=False)

        rows = self._gathered.get(selection, gather)
        future = self._client.submit(_Job.run, _Job(partial(_with_threads, job)), rows, pure=False)
        with self._workers.failing_cleanly([future]):
            return future.result()

    def _partial_sums(
        self, over: Callable[[Sequence[int]], S], blocks: Sequence[int], on_progress: Callable[[int], None]
    ) -> list[Future]:
        """A few futures that hold aligned subtrees of the merge tree, in order, once every block has been read."""
        size = self._workers.group_size(len(blocks), _MOST_BLOCKS)
        groups = [blocks[start : start + size] for start in range(0, len(blocks), size)]
        leaves = self._workers.submit("blocks", [partial(over, group) for group in groups])
        sums = leaves
        while len(sums) > _FAN_IN:  # merging goes first, so that few partial sums wait in memory
            starts = range(0, len(sums), _FAN_IN)
            sums = [self._client.submit(_merge, *sums[at : at + _FAN_IN], pure=False, priority=1) for at in starts]
        with self._workers.failing_cleanly(leaves + sums):
            for future in as_completed(leaves, loop=self._client.loop):
                if future.status != "finished":
                    future.result()
                if sums is not leaves:
                    future.release()
                on_progress(size * block_rows(self.rows.shape[1]))
        return sums


class _Job:
    """A call that Dask passes on whole. It would search a list, a dict or a tuple for tasks of its own."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def run(self, *inputs: Any) -> Any:
        with serial_blas(), reaching():
            return self._call(*inputs)


class _Result:
    """Pickled whole. Dask would send a dict or a list an item at a time, which can cost more than the task."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self.value = call()


def _merge(*parts: S) -> S:
    return merge_tree(parts)


def _pick(rows: Rows, selection: Selection, blocks: Sequence[int]) -> list[np.ndarray]:
    # Joined, because the pieces of a long dataset are small, and malloc keeps the memory of small pieces.
    return [np.concatenate(reduce_blocks(rows, selection.pick, blocks))]


def _arrange(selection: Selection, *parts: list[np.ndarray]) -> np.ndarray:
    return selection.arrange(merge_tree(parts))


def _with_threads(job: Callable[[np.ndarray, int], T], rows: np.ndarray) -> T:
    return job(rows, get_worker().state.nthreads)
