"""The block protocol on Dask. Workers get a handle and block numbers, and return statistics."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np
from distributed import Client, Future, get_worker

from featcore._blocks import Gathered, Selection, Task, Tree, block_rows, merge_tree, reduce_blocks
from featcore._checks import InputError
from featcore._rows import Rows
from featcore._sampling import Sample
from featcore._storage import reaching
from featcore._threads import serial_blas
from featpipe import _checkpoints, _records
from featpipe._checkpoints import Checkpoints
from featpipe._needs import Needs
from featpipe._stamps import digest

S = TypeVar("S")
T = TypeVar("T")

WAIT_SECONDS = 120
"""For a cluster that has no worker."""

_POLL_SECONDS = 2
_TASKS_PER_THREAD = 2
_MOST_BLOCKS = 64
"""In one task, so that progress shows and a lost task is soon done again."""
_IDLE_BYTES = 200 * 2**20
"""What a worker takes with its libraries loaded."""
_FAN_IN = 8
"""Partial sums that one task merges. A power of two, to fit the tree."""


class Workers:
    """A Dask client, and the few ways in which a run uses it."""

    def __init__(self, client: Client, patience: float | None = None) -> None:
        self.client, self.patience = client, patience or WAIT_SECONDS
        self.on_progress: Callable[[int], None] = lambda amount: None
        self.on_wait: Callable[[], None] = lambda: None  # raises if the run must not go on
        self.checkpoints = Checkpoints()  # of the present stage
        self.needs: Needs | None = None  # which a worker that joins later checks for itself
        self.memory: int | None = None  # of the smallest worker, once they have been checked

    @property
    def n_tasks(self) -> int:
        """Enough to keep every thread busy."""
        return _TASKS_PER_THREAD * max(sum(self.client.nthreads().values()), 1)

    @contextmanager
    def keeping(self, checkpoints: Checkpoints) -> Iterator[None]:
        outer, self.checkpoints = self.checkpoints, checkpoints
        try:
            with checkpoints.writing():
                yield
        finally:
            self.checkpoints = outer

    def check_memory(self, n_bytes: int, what: str) -> None:
        if self.memory and (needed := n_bytes + _IDLE_BYTES) > self.memory:
            raise InputError(
                f"{what} needs at least {needed / 2**30:,.2f} GiB on a worker, and one has {self.memory / 2**30:,.2f}; "
                "use fewer or larger workers"
            )

    def group_size(self, n_items: int, most: int, n_tasks: int | None = None) -> int:
        """How many items a task should take: a power of two that keeps every thread busy."""
        return 1 << (min(max(n_items // (n_tasks or self.n_tasks), 1), most).bit_length() - 1)

    def submit(self, name: str, calls: Sequence[Callable[[], T]]) -> list[Future]:
        return self.client.map(_Job.run, [_Job(call, self.needs) for call in calls], key=name, pure=False)

    def submit_on(self, call: Callable[..., Any], *inputs: Future, priority: int = 0) -> Future:
        return self.client.submit(_Job.run, _Job(call, self.needs), *inputs, pure=False, priority=priority)

    def wait_until_manned(self) -> None:
        began = time.monotonic()
        while not self.client.nthreads():
            if time.monotonic() - began > self.patience:
                raise ConnectionError(f"no worker joined the Dask scheduler within {self.patience:,.0f} seconds")
            self.on_wait()
            time.sleep(_POLL_SECONDS / 10)

    def wait_for(self, future: Future) -> None:
        """Raises what its task did. Dask alone would wait for ever once all workers have left."""
        while future.status in ("pending", "lost"):
            with suppress(TimeoutError):
                future.exception(_POLL_SECONDS)  # which waits, and fetches no result
                break
            self.on_wait()
            self.wait_until_manned()
        if future.status != "finished":
            future.result()

    def result(self, future: Future) -> Any:
        with self.failing_cleanly([future]):
            self.wait_for(future)
            return future.result()

    def each(self, name: str, calls: Sequence[Callable[[], T]], amounts: Sequence[int]) -> Iterator[T]:
        """The calls' results, in order. Each one that ends adds its amount to the progress."""
        futures = self.submit(name, [partial(_Result, call) for call in calls])
        with self.failing_cleanly(futures):
            for future, amount in zip(futures, amounts, strict=True):
                yield self.result(future).value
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
        self.rows, self._workers = rows, workers
        self._gathered = Gathered()

    def reduce(self, task: Task[S], blocks: Sequence[int]) -> S:
        """A long one is checkpointed as it goes, as the partial sums of its first tasks."""
        workers, (found, keep) = self._workers, self._workers.checkpoints.next_sum()
        size, stack = found or (workers.group_size(len(blocks), _MOST_BLOCKS), [])
        tree, kept_at, step = Tree[S](stack), time.monotonic(), size * block_rows(self.rows.shape[1])
        workers.on_progress(step * (n_done := sum(count for count, _ in stack)))

        def take(sums: list[tuple[int, Future]]) -> None:
            for (count, _), part in zip(sums, self._fetched([future for _, future in sums]), strict=True):
                tree.add(part, count)
            if sums:
                keep((size, tree.stack.copy()))
            sums.clear()

        sums: list[tuple[int, Future]] = []
        for _ in self._sum_into(sums, partial(reduce_blocks, self.rows, task), blocks, size, n_done):
            workers.on_progress(step)
            if workers.checkpoints.folder and time.monotonic() - kept_at > _checkpoints.INTERVAL:
                take(sums)
                kept_at = time.monotonic()
        take(sums)
        return tree.total()

    def on_selection(self, selection: Selection, job: Callable[[np.ndarray, int], T]) -> T:
        rows = self._gathered.get(selection, partial(self._gather, selection))
        return self._workers.result(self._workers.submit_on(partial(_with_threads, job), rows))

    def _gather(self, selection: Selection) -> Future:
        """A sample takes a pass over the data. If that was slow, the sample is a checkpoint too."""
        workers, kept, blocks, began = self._workers, self._workers.checkpoints, selection.blocks(), time.monotonic()
        file = kept.path(f"sample-{digest(repr(selection))}") if kept.folder and isinstance(selection, Sample) else None
        if file and kept.is_resumed:
            with suppress(FileNotFoundError, ValueError):
                workers.wait_for(stored := workers.submit_on(partial(_records.load, file)))
                return stored
        parts: list[tuple[int, Future]] = []
        size = workers.group_size(len(blocks), _MOST_BLOCKS)
        for _ in self._sum_into(parts, partial(_pick, self.rows, selection), blocks, size):
            pass
        file = file if time.monotonic() - began > _checkpoints.INTERVAL else None
        return workers.submit_on(partial(_arrange, selection, file), *(future for _, future in parts))

    def _sum_into(
        self,
        sums: list[tuple[int, Future]],
        over: Callable[[Sequence[int]], S],
        blocks: Sequence[int],
        size: int,
        n_done: int = 0,
    ) -> Iterator[None]:
        """Yields as each task of ``size`` blocks ends. ``sums`` are aligned subtrees of so many tasks, in order."""
        workers, starts = self._workers, range(0, len(blocks), size)
        leaves = workers.submit("blocks", [partial(over, blocks[at : at + size]) for at in starts[n_done:]])[::-1]
        with workers.failing_cleanly(leaves):
            while leaves:
                workers.wait_for(leaves[-1])
                sums.append((1, leaves.pop()))
                n_done, count = n_done + 1, 1
                while len(starts) > _FAN_IN and n_done % (_FAN_IN * count) == 0:
                    if [each for each, _ in sums[-_FAN_IN:]] != [count] * _FAN_IN:
                        break
                    count *= _FAN_IN  # merging goes first, so that few partial sums wait in memory
                    sums[-_FAN_IN:] = [(count, workers.submit_on(_merge, *(f for _, f in sums[-_FAN_IN:]), priority=1))]
                yield

    def _fetched(self, futures: list[Future]) -> Iterable[Any]:
        if len(futures) > _FAN_IN:
            return map(self._workers.result, futures)
        for future in futures:
            self._workers.wait_for(future)
        return self._workers.client.gather(futures)


class _Job:
    """A call that Dask passes on whole. It would search a list, a dict or a tuple for tasks of its own."""

    def __init__(self, call: Callable[..., Any], needs: Needs | None) -> None:
        self._call, self._needs = call, needs

    def run(self, *inputs: Any) -> Any:
        with serial_blas(), reaching():
            if self._needs:
                self._needs.check_here(get_worker().address)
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


def _arrange(selection: Selection, file: str | None, *parts: list[np.ndarray]) -> np.ndarray:
    rows = selection.arrange(merge_tree(parts))
    if file:
        _records.save(file, rows)
    return rows


def _with_threads(job: Callable[[np.ndarray, int], T], rows: np.ndarray) -> T:
    return job(rows, get_worker().state.nthreads)
