"""Starting local workers quickly, as forks of one process that has imported all that they need.

That process starts beside the driver's own imports, so this module loads no library.
"""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import forkserver, resource_tracker

MALLOC_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": 2**23, "MALLOC_TRIM_THRESHOLD_": 2**25}
"""With Dask's own, glibc maps every block's arrays afresh, and page faults take nearly half of the time."""

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), 1)
_QUIET_TRACKER = "ignore:::multiprocessing.resource_tracker"
_PRELOADED = ["featpipe._run.preloading"]

_started: list[int] = []


@contextmanager
def forking_workers() -> Iterator[None]:
    """Let local clusters fork their workers. It is for a program that owns its process, since there is one server."""
    multiprocessing.set_forkserver_preload(_PRELOADED)
    with children_left_to_the_driver(), suppress(OSError):  # such as a temporary folder too deep for a socket
        os.environ.update({name: str(value) for name, value in (MALLOC_SETTINGS | _ONE_THREAD).items()})
        forkserver.ensure_running()
        _started.append(vars(vars(forkserver)["_forkserver"])["_forkserver_pid"])
    try:
        yield
    finally:
        while _started:  # it would end by itself, but only after its imports
            with suppress(ProcessLookupError):
                os.kill(_started.pop(), signal.SIGKILL)


def start_method() -> str:
    return "forkserver" if _started else "spawn"


@contextmanager
def children_left_to_the_driver() -> Iterator[None]:
    """Start processes that ignore Ctrl-C and a hang-up. Those go to the whole group, and the driver stops them."""
    environment = dict(os.environ)
    os.environ["PYTHONSAFEPATH"] = "1"  # or a signal.py in the current folder would stand in for Python's own
    # The tracker frees a killed driver's semaphores, which is no cause for a warning.
    os.environ["PYTHONWARNINGS"] = f"{environment.get('PYTHONWARNINGS', '')},{_QUIET_TRACKER}".lstrip(",")
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        resource_tracker.ensure_running()  # first, because it unblocks SIGINT when it starts
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        yield
    finally:
        for name in os.environ.keys() - environment.keys():  # Dask leaves OMP_NUM_THREADS=1 behind
            del os.environ[name]
        os.environ.update(environment)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
