"""Giving tasks to a Dask cluster, and waiting for them."""

import math
import time
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any, TypeVar

from distributed import Client, Future, get_worker
from distributed.protocol.pickle import dumps

from featcore import _files
from featcore._base import InputError, serial_blas
from featcore._coding import limiting_gram
from featcore._torch import using_device, wanted_device
from featpipe._cluster.limits import exhausted_limit
from featpipe._cluster.memory import MemoryNeed, WorkerSize
from featpipe._cluster.requirements import WorkerRequirements

S = TypeVar("S")
T = TypeVar("T")

WAIT_SECONDS = 120
"""For a cluster that has no worker."""

_POLL_SECONDS = 2
_TASKS_PER_THREAD = 2
MAX_TASK_BLOCKS = 64
"""In one task, so that progress shows and a lost task is soon done again."""
HEAVY_BYTES = 2**19
FAN_OUT = 4
"""Workers that fetch something heavy from each one that has it."""


@dataclass(frozen=True)
class Workers:
    """Gives tasks to a Dask client's workers, and waits for them. `check_workers` fills in the last three fields."""

    client: Client
    patience: float = WAIT_SECONDS
    check_lock: Callable[[], None] = lambda: None  # called while waiting; it raises if the run has lost its output
    requirements: WorkerRequirements | None = None  # which a worker that joins later checks for itself
    sizes: tuple[WorkerSize, ...] = ()
    gram_limit: int | None = None  # the same on all, since codes depend on it in their last bits

    @property
    def count(self) -> int:
        return len(self.sizes)

    @property
    def _n_threads(self) -> int:
        return max(sum(self.threads_by_worker().values()), 1)

    @property
    def n_tasks(self) -> int:
        """The number of tasks that keeps every thread busy."""
        return _TASKS_PER_THREAD * self._n_threads

    def check_connected(self) -> None:
        if self.client.status != "running":
            raise ConnectionError("the Dask scheduler was lost")

    def threads_by_worker(self) -> dict[str, int]:
        self.check_connected()
        return self.client.nthreads()

    def check_memory(self, need: MemoryNeed | int, what: str) -> None:
        """Refuse work that some worker has no room for. A number is the bytes that it takes once."""
        need = need if isinstance(need, MemoryNeed) else MemoryNeed(need)
        for memory, threads in sorted(self.sizes):
            if (needed := need.on(threads)) > memory:
                fewer_threads = f", or fewer than {threads} threads in each" * (need.on(1) <= memory)
                raise InputError(
                    f"{what} needs at least {needed / 2**30:,.2f} GiB on a worker, and one has {memory / 2**30:,.2f}; "
                    f"use fewer or larger workers{fewer_threads}"
                )

    def group_size(self, n_items: int, most: int, n_tasks: int | None = None) -> int:
        """Choose how many items a task should take: a power of two that keeps every thread busy."""
        return 1 << (min(max(n_items // (n_tasks or self.n_tasks), 1), most).bit_length() - 1)

    def share(self, n_blocks: int) -> int:
        """Choose the blocks in a task: the largest power of two with which the threads still end nearly together."""
        threads, size = self._n_threads, MAX_TASK_BLOCKS
        while size > 1 and math.ceil(n_blocks / size / threads) * size > 1.15 * math.ceil(n_blocks / threads):
            size //= 2
        return size

    def submit(self, name: str, calls: Sequence[Callable[..., T]], *inputs: Future) -> list[Future]:
        tasks = [WorkerTask(call, self.requirements, self.gram_limit) for call in calls]
        return self.client.map(WorkerTask.run, tasks, *([each] * len(tasks) for each in inputs), key=name, pure=False)

    def submit_on(self, call: Callable[..., Any], *inputs: Future, **options: Any) -> Future:
        return self.client.submit(
            WorkerTask.run, WorkerTask(call, self.requirements, self.gram_limit), *inputs, pure=False, **options
        )

    def map(self, name: str, function: Callable[[Any], T], items: Sequence[Any]) -> list[Future]:
        """Submit a task for each item. Either all items are futures, which stand for their results, or none is.

        A heavy function crosses the scheduler once. Workers hand it on, and each one's tasks share its copy.
        """
        are_held = bool(items) and isinstance(items[0], Future)
        if len(items) < 2 or pickled_size(function) < HEAVY_BYTES or not (threads := self.threads_by_worker()):
            if are_held:
                return [self.submit_on(function, item) for item in items]
            return self.submit(name, [partial(function, item) for item in items])
        slots = [address for address, count in threads.items() for _ in range(count)][: len(items)]
        near: dict[str, dict[str, Any]] = {
            address: {"workers": [address], "allow_other_workers": True} for address in slots
        }
        copies: list[Future] = []
        for number, where in enumerate(near.values()):
            source = (_itself, copies[(number - 1) // FAN_OUT]) if copies else (partial(_itself, function),)
            copies.append(self.submit_on(*source, priority=2, **where))
        copy_at = dict(zip(near, copies, strict=True))
        calls = [(_apply, item) if are_held else (partial(_apply, item),) for item in items]
        return [
            self.submit_on(*call, copy_at[at], key=f"{name}-{uuid.uuid4().hex}", **near[at])
            for call, at in zip(calls, cycle(slots))
        ]

    def mapped(self, function: Callable[[S], T], items: Sequence[S]) -> list[T]:
        """Return what the tasks of `map` give."""
        with self.failing_cleanly(futures := self.map("parts", function, items)):
            return [self.result(future) for future in futures]

    def wait_for_a_worker(self) -> None:
        began = time.monotonic()
        while not self.threads_by_worker():
            if time.monotonic() - began > self.patience:
                raise ConnectionError(f"no worker joined the Dask scheduler within {self.patience:,.0f} seconds")
            self.check_lock()
            time.sleep(_POLL_SECONDS / 10)

    def wait_for(self, future: Future) -> None:
        """Wait for a task, and raise what it raised.

        Dask alone would wait for ever once all workers have left, or for a task that its client never got to send.
        """
        while future.status in ("pending", "lost"):
            with suppress(TimeoutError):
                future.exception(_POLL_SECONDS)  # which waits, and fetches no result
                break
            self.check_lock()
            self.wait_for_a_worker()
        if future.status != "finished":
            future.result()

    def result(self, future: Future) -> Any:
        with self.failing_cleanly([future]):
            self.wait_for(future)
            return future.result()

    def each(self, name: str, calls: Sequence[Callable[..., T]], *common: Any) -> Generator[T, None, None]:
        """Run the calls as tasks, and yield their results in order.

        Each is called with the ``common`` arguments. If those are heavy, a worker's tasks share one copy of them.
        """
        if pickled_size(common) < HEAVY_BYTES:
            futures = self.submit(name, [partial(OpaqueResult, call, *common) for call in calls])
        else:
            held = [self.submit_on(partial(_itself, each)) for each in common]
            futures = self.submit(name, [partial(OpaqueResult, call) for call in calls], *held)
        with self.failing_cleanly(futures):
            for future in futures:
                yield self.result(future).value
                future.release()

    @contextmanager
    def failing_cleanly(self, futures: list[Future]) -> Iterator[None]:
        """Leave no task behind on a cluster that outlives this run."""
        try:
            yield
        except BaseException:
            for future in futures:
                future.release()
            raise


class WorkerTask:
    """Wraps a call that Dask passes on whole. It would search a list, a dict or a tuple for tasks of its own.

    It runs on the device that was wanted when it was made.
    """

    def __init__(
        self, call: Callable[..., Any], requirements: WorkerRequirements | None, gram_limit: int | None
    ) -> None:
        self._call, self._requirements, self._gram_limit = call, requirements, gram_limit
        self._device = wanted_device()

    def run(self, *inputs: Any) -> Any:
        with _reporting_limits(), serial_blas(), _files.reporting_outage(), limiting_gram(self._gram_limit):
            if self._requirements:
                self._requirements.check_here(get_worker().address)
            with using_device(self._device):
                return self._call(*inputs)


@contextmanager
def _reporting_limits() -> Iterator[None]:
    """Raise a `MemoryError` for a thread or a library that a worker had no room for."""
    try:
        yield
    except (RuntimeError, ImportError, SystemError) as error:
        if limit := exhausted_limit():
            raise MemoryError(f"on a worker, {limit}") from error
        raise


class OpaqueResult:
    """Wraps a result so that it is pickled whole. Dask would send a dict or a list an item at a time, which is slow."""

    def __init__(self, call: Callable[..., Any], *arguments: Any) -> None:
        self.value = call(*arguments)


def pickled_size(value: object) -> int:
    buffers: list[Any] = []
    return len(dumps(value, buffer_callback=buffers.append)) + sum(memoryview(each).nbytes for each in buffers)


def _itself(value: T) -> T:
    return value


def _apply(item: S, function: Callable[[S], T]) -> T:
    return function(item)
