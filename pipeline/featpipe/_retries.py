"""Which faults pass by themselves, and how long a run waits for that."""

import errno
import logging
import time
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from featpipe._checkpoints import DamagedWork

T = TypeVar("T")

FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 15.0

_MOST_TIMES = {DamagedWork: 4, ChildProcessError: 1}
"""Waiting does not mend these, so they are tried again at once. A task that kills its workers may do so every time."""

_NETWORK_DISK = (errno.ESTALE, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH)

_log = logging.getLogger("featpipe")


class Unreachable(ConnectionError):
    """Lost, with no way to reach it again."""


def is_passing(error: BaseException) -> bool:
    if isinstance(error, ConnectionError | TimeoutError):
        return not isinstance(error, Unreachable)
    return isinstance(error, OSError) and error.errno in _NETWORK_DISK


class Retries:
    def __init__(self, minutes: float, is_on: bool) -> None:
        self.is_on = is_on
        """Until everything has answered once, a fault is more likely a wrong address."""
        self._minutes, self._times = minutes, Counter[type]()

    def call(self, act: Callable[[], T], has_advanced: Callable[[], bool] = lambda: False) -> T:
        """The time allowed starts again whenever a try has got further than those before it."""
        since, pause = None, FIRST_PAUSE
        while True:
            try:
                return act()
            except OSError as error:
                self._times[kind := type(error)] += 1
                if self._times[kind] <= _MOST_TIMES.get(kind, 0):
                    _log.warning("warning: %s; that work is done again", error)
                    continue
                if not (self.is_on and self._minutes and is_passing(error)):
                    raise
                if since is None or has_advanced():
                    since, pause = time.monotonic(), FIRST_PAUSE
                if time.monotonic() - since > 60 * self._minutes:
                    raise ConnectionError(f"{error}; gave up after retry_minutes = {self._minutes:g}") from error
                _log.warning("warning: %s; trying again in %.0f s", error, pause)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
