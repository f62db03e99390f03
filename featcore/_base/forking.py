"""Locks and caches that a forked child can use. Its parent's other threads are gone, and will release no lock."""

import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol


class _Lock(Protocol):
    def acquire(self) -> object: ...

    def release(self) -> None: ...


def hold_across_forks(lock: _Lock) -> None:
    """Make every fork wait for a re-entrant lock, so that a child never finds what it guards half changed."""
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class ProcessLocks:
    """Gives each process a re-entrant lock of its own, for work that a child can simply begin again."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def mine(self) -> "threading.RLock":
        return self._locks.setdefault(os.getpid(), threading.RLock())


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property:
        """Caches a property in its instance, without the lock that all instances share in Python 3.11."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
