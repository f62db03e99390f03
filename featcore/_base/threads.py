"""Parallelism that leaves results unchanged: BLAS on one thread, our own threads over fixed pieces."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

from threadpoolctl import OpenBLASController, ThreadpoolController

from featcore._base.errors import InputError
from featcore._base.forking import hold_across_forks

S = TypeVar("S")
T = TypeVar("T")

_lock = threading.RLock()
_users: dict[object, int] = {}
"""The thread of each `serial_blas` that has not ended."""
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
    global _limit
    user = object()
    with _lock:
        if not _users:
            with _in_control():
                _limit = _blas().limit(limits=1)
        _users[user] = threading.get_ident()
    try:
        yield
    finally:
        _leave([user])


def _leave(users: list[object]) -> None:
    with _lock:
        was_limited = bool(_users)
        for user in users:
            _users.pop(user, None)
        if was_limited and not _users:
            with _in_control():
                _limit.restore_original_limits()


def _leave_for_lost_threads() -> None:
    """In a forked child, end what the parent's other threads had begun."""
    _leave([user for user, thread in _users.items() if thread != threading.get_ident()])


hold_across_forks(_lock)
os.register_at_fork(after_in_child=_leave_for_lost_threads)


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
    with _lock:  # a child that is forked during an import would wait for it forever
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
                waiting.append(pool.submit(copy_context().run, function, item))
                if len(waiting) > 2 * threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
