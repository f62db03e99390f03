"""Living within ``ulimit``, and one line when that fails."""

import ctypes
import errno
import os
from contextlib import suppress

from featpipe._cluster import exhausted_limit, memory_limit

_LEAST_BYTES = {"ulimit -v": 2**30, "ulimit -d": 2**29}
"""What the libraries and a cluster's threads map. With less, OpenBLAS or LLVM may end the process themselves."""

_M_ARENA_MAX, _ARENAS = -8, 2


def fit_within_limits(uses_cluster: bool) -> None:
    """Keep the libraries from reserving what they will not use. Call it before NumPy is imported."""
    # Every BLAS call runs on one thread, but OpenBLAS would start one for each core, with a buffer of its own.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if not (limit := memory_limit()):
        return
    if uses_cluster and limit.allowed < (least := _LEAST_BYTES[limit.name]):
        raise MemoryError(f"this command needs at least {least / 2**30:.2f} GiB")
    if "MALLOC_ARENA_MAX" not in os.environ:  # glibc reserves 64 MiB for each thread's arena
        os.environ["MALLOC_ARENA_MAX"] = str(_ARENAS)
        with suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, _ARENAS)


def out_of_memory(error: Exception) -> str | None:
    """Word an error that comes from a lack of memory or of threads. Returns None for any other."""
    cause = " ".join(str(error).split())
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        limit: object = memory_limit()
    elif getattr(error, "errno", None) not in (None, errno.EAGAIN) or not (limit := exhausted_limit()):
        return None
    return "out of memory" + f": {cause}" * bool(cause) + f" ({limit})" * bool(limit)
