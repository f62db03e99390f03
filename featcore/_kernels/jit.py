"""How kernels are compiled and cached."""

import fcntl
import hashlib
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

from featcore._base import hold_across_forks

hold_across_forks(global_compiler_lock)  # which a thread holds while it compiles a kernel, or loads one

# Kernels allocate nothing, so they can do without reference counts, which cost an atomic
# operation for every array that is handed to a helper.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}

_PATIENCE_SECONDS = 30
"""For another process that is compiling, and may have been suspended."""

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
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable, so each process compiles for itself
        return numba.njit(**_OPTIONS)(function)
    if not numba.config.DISABLE_JIT:
        compiled._cache = _SharedCache(function)
        compiled.compile = partial(compiled._cache.compile_in_turn, compiled.compile)
    return compiled


class _SharedCache(FunctionCache):
    """Lets one process compile a kernel while the others wait, and then load it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._turn_file, self._turn = (
            Path(self.cache_path, f"{function.__module__}.{function.__name__}.lock"),
            ExitStack(),
        )

    def compile_in_turn(self, compile_kernel: Callable[[Any], Any], signature: Any) -> Any:
        with global_compiler_lock, self._turn:
            return compile_kernel(signature)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (found := super().load_overload(signature, context)) is None:
            self._wait_for_turn()
            return super().load_overload(signature, context)
        return found

    def _wait_for_turn(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with suppress(OSError):  # without locks, each compiles for itself
            file = self._turn.enter_context(self._turn_file.open("a"))
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                time.sleep(0.05)
