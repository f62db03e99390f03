"""Parallelism that leaves results unchanged: BLAS on one thread, our own threads over fixed pieces."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

from threadpoolctl import OpenBLASController, ThreadpoolController

from featcore._base.errors import InputError

S = TypeVar("S")
T = TypeVar("T")

_lock = threading.Lock()
_users = 0
_limit: Any = None


@cache
def _blas() -> Any:
    import numpy  # noqa: F401  (its BLAS must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _in_control() -> Iterator[None]:
    """Let this thread set OpenBLAS's limit.

    threadpoolctl silently ignores a limit from any thread but the one that it holds to be in control.
    """
    OpenBLASController.clear_controlling_thread(force=True)
    yield
    OpenBLASController.clear_controlling_thread()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold NumPy's BLAS and LAPACK to one thread, since their last bits depend on the thread count.

    The setting belongs to the process, so it is put back only when the last thread leaves.
    """
    global _users, _limit
    with _lock:
        if _users == 0:
            with _in_control():
                _limit = _blas().limit(limits=1)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                with _in_control():
                    _limit.restore_original_limits()


def thread_count(n_jobs: int | None, n_tasks: int | None = None) -> int:
    """Turn ``n_jobs`` into a number of threads. None and -1 mean every core that this process may use, -2 all but one.

    A container's CPU quota counts. With ``n_tasks`` of 1 the cores are not counted, which spares a slow import.
    """
    if n_jobs is None:
        n_jobs = -1
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be a number of threads, or None or -1 for all cores, not {n_jobs!r}")
    if n_jobs > 0 or n_tasks == 1:
        return max(n_jobs, 1)
    from joblib import cpu_count

    return max(1, cpu_count() + 1 + n_jobs)


def threaded_map(function: Callable[[S], T], items: Sequence[S], threads: int) -> Iterator[T]:
    """Yield ``function`` of each item, in order, with only a few results waiting at any time."""
    with serial_blas():
        if threads == 1 or len(items) < 2:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(threads) as pool:
            waiting: deque[Future[T]] = deque()
            for item in items:
                waiting.append(pool.submit(function, item))
                if len(waiting) > 2 * threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
