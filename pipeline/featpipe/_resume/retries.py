"""Which faults pass by themselves, and how long a run waits for that."""

import errno
import time
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from featcore._base import add_context
from featpipe._base import ClusterClosedError, DamagedWorkError, SourceChangedError, log, reworded

T = TypeVar("T")

FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 15.0

_MOST_TIMES = {DamagedWorkError: 4, ChildProcessError: 1}
"""Waiting does not mend these, so they are tried again at once. A task that kills its workers may do so every time."""

_MOST_NEW_STARTS = 3
"""After a source has changed. One that is written to all the time would keep a run going for ever."""

_NETWORK_DISK = (errno.ESTALE, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH)


def is_transient(error: BaseException) -> bool:
    if isinstance(error, ConnectionError | TimeoutError):
        return not isinstance(error, ClusterClosedError)
    return isinstance(error, OSError) and error.errno in _NETWORK_DISK


class Retries:
    """Calls a function again after a transient fault, for up to so many minutes."""

    def __init__(self, minutes: float, waits: bool) -> None:
        self._minutes, self._waits, self._times = minutes, waits, Counter[type]()

    def wait_from_now_on(self) -> None:
        """Start to wait out faults. Until everything has answered once, a fault is more likely a wrong address."""
        self._waits = True

    def call(self, act: Callable[[], T], has_advanced: Callable[[], bool] = lambda: False) -> T:
        """Call until it gets through.

        The time allowed starts again whenever a try has got further than those before it.
        """
        since, pause = None, FIRST_PAUSE
        while True:
            try:
                return act()
            except SourceChangedError as error:
                self._times[SourceChangedError] += 1
                if (count := self._times[SourceChangedError]) > _MOST_NEW_STARTS:
                    add_context(error, f"gave up after starting over {_MOST_NEW_STARTS} times: ")
                    raise
                log.warning("warning: %s, so the run starts over", error)
                time.sleep(count * FIRST_PAUSE)  # for its writer to finish
                continue
            except OSError as error:
                self._times[kind := type(error)] += 1
                if self._times[kind] <= _MOST_TIMES.get(kind, 0):
                    log.warning("warning: %s; that work is done again", error)
                    continue
                if not (self._waits and self._minutes and is_transient(error)):
                    raise
                if since is None or has_advanced():
                    since, pause = time.monotonic(), FIRST_PAUSE
                if time.monotonic() - since > 60 * self._minutes:
                    raise reworded(error, f"{error}; gave up after retry_minutes = {self._minutes:g}") from error
                log.warning("warning: %s; trying again in %.0f s", error, pause)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
