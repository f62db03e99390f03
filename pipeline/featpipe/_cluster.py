"""Starting a Dask cluster on this machine, or joining one, and checking that it can do the work."""

import logging
import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.metadata import version
from multiprocessing import resource_tracker
from operator import call
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, LocalCluster
from distributed.client import ClosedClientError, FutureCancelledError
from distributed.comm import CommClosedError
from distributed.system import MEMORY_LIMIT

import featcore
from featcore._checks import InputError, check_count
from featcore._storage import is_url, kind_of, reaching, refuse_secret
from featpipe._engine import Workers

_CONNECT_SECONDS = 10
_WAIT_SECONDS = 120

_MALLOC = {
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**22,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**25,
}
"""With Dask's own setting, glibc maps every block's arrays afresh, and page faults take nearly half of the time."""

_NO_PROFILER = {"distributed.worker.profile.enabled": False}
"""It samples with ``sys._current_frames``, which can deadlock Python 3.11 if the garbage collector runs inside it."""

_log = logging.getLogger("featpipe")


@contextmanager
def cluster(
    client: Client | None = None, workers: int | None = None, scheduler: str | None = None
) -> Iterator[Workers]:
    """The given client's workers, a scheduler's, that many new processes, or else threads in this process."""
    check_count("workers", workers, optional=True)
    if sum(choice is not None for choice in (client, workers, scheduler)) > 1:
        raise InputError("give either a number of workers to start, or a cluster to join, not both")
    with ExitStack() as stack:
        # A step carries the atoms to each task, and Dask would warn of that once they pass 10 MB.
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "4GB"}))
        if client is None:
            client = stack.enter_context(_join(scheduler) if scheduler else _start(workers))
        try:
            with reaching():
                yield Workers(client)
        except KilledWorker as error:
            raise ChildProcessError("a task killed every worker that tried it; give each more memory") from error
        except (FutureCancelledError, CommClosedError, ClosedClientError) as error:
            raise ConnectionError("the Dask scheduler was lost, or it cancelled the work; run again") from error


def process_cluster(workers: int | None, scheduler: str | None) -> AbstractContextManager[Workers]:
    """As `cluster`, with one process for each core by default."""
    return cluster(None, process_count(workers, scheduler), scheduler)


def process_count(workers: int | None, scheduler: str | None) -> int | None:
    return CPU_COUNT if workers is None and scheduler is None else workers


def _join(address: str) -> Client:
    refuse_secret(address)
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None


@contextmanager
def _start(processes: int | None) -> Iterator[Client]:
    size: dict[str, Any] = {"n_workers": processes, "threads_per_worker": 1}
    if processes is None:
        size = {"n_workers": 1, "threads_per_worker": CPU_COUNT, "processes": False, "memory_limit": None}
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="featcore-dask-", ignore_cleanup_errors=True))
        with dask.config.set({**_MALLOC, **_NO_PROFILER}), _deaf_children():
            local = LocalCluster(
                host="127.0.0.1",
                protocol="tcp://",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                worker_dashboard_address=None,
                local_directory=scratch,
                silence_logs=logging.CRITICAL,  # a task's error reaches the user once, through the driver
                **size,
            )
            stack.enter_context(local)
        yield stack.enter_context(Client(local, set_as_default=False))


@contextmanager
def _deaf_children() -> Iterator[None]:
    """Ctrl-C goes to the whole process group. Workers started in here ignore it, and the driver stops them."""
    environment = dict(os.environ)
    os.environ["PYTHONSAFEPATH"] = "1"  # or a signal.py in the current folder would stand in for Python's own
    resource_tracker.ensure_running()  # first, because it unblocks the signal when it starts
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        for name in os.environ.keys() - environment.keys():  # Dask leaves OMP_NUM_THREADS=1 behind
            del os.environ[name]
        os.environ.update(environment)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def check_workers(workers: Workers, paths: list[str]) -> int:
    """Refuse a cluster that would hang, or would fail only after minutes. Returns the number of workers."""
    client = workers.client
    if not client.nthreads():
        _log.info("waiting for a worker to join the scheduler")
    try:
        client.wait_for_workers(1, timeout=_WAIT_SECONDS)
    except TimeoutError:
        raise InputError(f"no worker joined the Dask scheduler within {_WAIT_SECONDS} seconds") from None
    # Only functions of the standard library are sent, since a worker may lack this package.
    versions = client.run(call, version, "featcore", on_error="return")
    for address, found in versions.items():
        if found != featcore.__version__:
            has = f"featcore {found}" if isinstance(found, str) else "no featcore"
            raise InputError(f"the worker at {address} has {has}, and this is featcore {featcore.__version__}")
    for path in paths:
        for address, seen in client.run(kind_of, path, on_error="return").items():
            if not isinstance(seen, str):
                fix = (
                    "give each worker the store's credentials"
                    if is_url(path)
                    else "put it on a file system that all share"
                )
                raise InputError(f"the worker at {address} cannot see {path}{f' ({seen})' if seen else ''}; {fix}")
    workers.memory = min(client.run(_memory_limit).values())
    return len(versions)


def _memory_limit(dask_worker: Any) -> int:
    return dask_worker.memory_manager.memory_limit or MEMORY_LIMIT
