"""The memory that this process may use."""

import os
import resource
from contextlib import suppress
from functools import cache
from pathlib import Path

from featcore._base.errors import InputError

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


@cache
def usable_memory() -> int:
    """Return the machine's bytes, or fewer under a container's limit or ``ulimit``. What is free now does not count."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_RSS)]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limit for limit in limits if limit > 0)


def check_own_memory(needed: int, what: str) -> None:
    """Refuse work that this process has no room for, before it begins."""
    if needed > (memory := usable_memory()):
        raise InputError(
            f"{what} need about {needed / 2**30:,.1f} GiB in the process that updates them, "
            f"and this one may use {memory / 2**30:,.1f}; learn fewer"
        )
