"""Starting a Dask cluster, or joining one, and checking that it can do the work."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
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
from featcore._storage import reaching
from featpipe._joining import join_scheduler
from featpipe._needs import WORKER_CONFIG, Needs
from featpipe._retries import Unreachable
from featpipe._sections import Slurm
from featpipe._slurm import slurm_cluster
from featpipe._workers import Workers

_log = logging.getLogger("featpipe")


class Team:
    """The given client's workers, a scheduler's, that many new processes, SLURM's, or else threads in this process."""

    def __init__(
        self, client: Client | None, workers: int | None, scheduler: str | None, slurm: Slurm | None = None
    ) -> None:
        check_count("workers", workers, optional=True)
        if (n_given := sum(choice is not None for choice in (client, workers, scheduler))) > 1:
            raise InputError("give either a number of workers to start, or a cluster to join, not both")
        self._given, self._count, self._scheduler, self._slurm = client, workers, scheduler, None if n_given else slurm
        self._client: Client | None = None
        self._stack = ExitStack()

    def ready(self) -> Workers:
        """Nothing is started before the first call. A later one starts or joins anew only if the cluster was lost."""
        if self._client is None or self._client.status != "running":
            self.close()
            # A step carries the atoms to each task, and Dask would warn of that once they pass 10 MB.
            self._stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "4GB"}))
            self._client = self._given or self._stack.enter_context(self._open())
        if self._client.status == "closed":
            raise Unreachable("the Dask client is closed, or has lost its scheduler; run again with a new one")
        return Workers(self._client, 60 * self._slurm.wait_minutes if self._slurm else None)

    def close(self) -> None:
        self._client = None
        self._stack.close()

    def _open(self) -> AbstractContextManager[Client]:
        if self._scheduler:
            return join_scheduler(self._scheduler)
        return slurm_cluster(self._slurm) if self._slurm else _start(self._count)


@contextmanager
def cluster(
    client: Client | None = None, workers: int | None = None, scheduler: str | None = None
) -> Iterator[Workers]:
    """A `Team`, for a command that makes one try."""
    with closing(Team(client, workers, scheduler)) as team, plain_faults():
        yield team.ready()


@contextmanager
def plain_faults() -> Iterator[None]:
    """Dask's and the network's, as one line each."""
    try:
        with reaching():
            yield
    except KilledWorker as error:
        raise ChildProcessError("a task killed every worker that tried it, which may need more memory") from error
    except (FutureCancelledError, CommClosedError, ClosedClientError) as error:
        raise ConnectionError("the Dask scheduler was lost, or it cancelled the work") from error


def process_team(workers: int | None, scheduler: str | None, slurm: Slurm | None) -> Team:
    """With one process for each core by default."""
    return Team(None, workers if slurm else process_count(workers, scheduler), scheduler, slurm)


def process_count(workers: int | None, scheduler: str | None) -> int | None:
    return CPU_COUNT if workers is None and scheduler is None else workers


@contextmanager
def _start(processes: int | None, **options: Any) -> Iterator[Client]:
    size: dict[str, Any] = {"n_workers": processes, "threads_per_worker": 1, **options}
    if processes is None:
        size = {"n_workers": 1, "threads_per_worker": CPU_COUNT, "processes": False, "memory_limit": None}
    with ExitStack() as stack:
        with dask.config.set(WORKER_CONFIG), _deaf_children():
            local = LocalCluster(
                host="127.0.0.1",
                protocol="tcp://",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                worker_dashboard_address=None,
                silence_logs=logging.CRITICAL,  # a task's error reaches the user once, through the driver
                **size,
            )
            stack.enter_context(local)
        yield stack.enter_context(Client(local, set_as_default=False, direct_to_workers=True))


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
    # At first only functions of the standard library are sent, since a machine may lack this package.
    found = None
    with suppress(PackageNotFoundError):
        found = client.run_on_scheduler(call, version, "featcore")
    _check_version("the scheduler", found)
    if not client.nthreads():
        _log.info("waiting for a worker to join the scheduler")
    workers.wait_until_manned()
    for address, found in _answers(client, call, version, "featcore").items():
        _check_version(f"the worker at {address}", found)
    workers.needs = Needs(tuple(paths))
    limits = _answers(client, _check_here, workers.needs)
    for limit in limits.values():
        if isinstance(limit, Exception):
            raise limit
    workers.memory = min(limits.values(), default=None)
    return len(limits)


def _answers(client: Client, *function_and_arguments: Any) -> dict[str, Any]:
    """Of the workers that have not left meanwhile."""
    answers = client.run(*function_and_arguments, on_error="return")
    present = client.nthreads()
    return {at: each for at, each in answers.items() if at in present and not isinstance(each, CommClosedError)}


def _check_version(who: str, found: object) -> None:
    if found != featcore.__version__:
        has = f"featcore {found}" if isinstance(found, str) else "no featcore"
        raise InputError(f"{who} has {has}, and this is featcore {featcore.__version__}")


def _check_here(needs: Needs, dask_worker: Any) -> int:
    """Returns the worker's memory."""
    needs.check_here(dask_worker.address)
    return dask_worker.memory_manager.memory_limit or MEMORY_LIMIT
