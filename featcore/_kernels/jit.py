"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from featcore._base import hold_across_forks

hold_across_forks(global_compiler_lock)  # which a thread holds while it compiles a kernel, or loads one

# Kernels allocate nothing, so they can do without reference counts, which cost an atomic
# operation for every array that is handed to a helper.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:12]


def part(function: Callable[..., Any]) -> Any:
    """Compile a helper that is compiled into the kernels that call it."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point that releases the GIL and is cached on disk."""
    # Numba checks only the kernel's own file for changes, and names the cache after the function.
    # With the digest in that name, a change to a helper in another file is noticed too.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable, so each process compiles for itself
        return numba.njit(**_OPTIONS)(function)
