"""The limits that ``ulimit`` sets on this process's memory and threads. It loads no library, which might not fit."""

import resource
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_LIMITS = {"ulimit -v": (resource.RLIMIT_AS, "VmPeak"), "ulimit -d": (resource.RLIMIT_DATA, "VmData")}
"""Each with the field of ``/proc/self/status`` that says how much of it has been used. Only Linux enforces them."""

_NEAR_BYTES = 200 * 2**20
"""The most that a library or a thread maps at once, so that a failure with more room than this has another cause."""


class MemoryLimit(NamedTuple):
    name: str
    allowed: int
    room: int  # what has not been used
    resident: int  # the part of the rest that is in memory

    def __str__(self) -> str:
        return f"{self.name} allows {self.allowed / 2**30:,.2f} GiB"


def memory_limit() -> MemoryLimit | None:
    """Return the limit that leaves this process the least room, if it has any."""
    found = []
    for name, (kind, field) in _LIMITS.items():
        if (allowed := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            with suppress(OSError):
                status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
                used, resident = (1024 * int(status[each].split()[0]) for each in (field, "VmHWM"))
                found.append(MemoryLimit(name, allowed, allowed - used, resident))
    return min(found, key=lambda limit: limit.room, default=None)


def exhausted_limit() -> str | None:
    """Name the limit that this process has reached, if any.

    A thread that cannot start, or a library that cannot be mapped, raises an error whose type does not tell.
    """
    if (limit := memory_limit()) and limit.room < _NEAR_BYTES:
        return str(limit)
    try:
        threading.Thread().start()
    except RuntimeError:
        return "no further thread can start; see ulimit -u and ulimit -v"
    return None
