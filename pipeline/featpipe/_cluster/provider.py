"""Choosing where the work goes, and starting a local Dask cluster if that is the choice."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Any

import dask
from distributed import Client, KilledWorker, LocalCluster
from distributed.client import ClosedClientError, FutureCancelledError
from distributed.comm import CommClosedError
from distributed.system import MEMORY_LIMIT

from featcore import _files
from featcore._base import InputError, check_count, thread_count
from featpipe._base import ClusterClosedError
from featpipe._cluster.credentials import private_config
from featpipe._cluster.forking import children_left_to_the_driver, start_method
from featpipe._cluster.gpus import gpu_environments, threads_beside_gpu, wants_gpus
from featpipe._cluster.joining import join_scheduler, reporting_cut_handshakes
from featpipe._cluster.slurm import slurm_cluster
from featpipe._cluster.workers import WAIT_SECONDS, Workers
from featpipe._config import Slurm


class ClusterProvider:
    """Provides the given client's workers, a scheduler's, new processes, SLURM's, or else threads in this process."""

    def __init__(
        self, client: Client | None, workers: int | None, scheduler: str | None, slurm: Slurm | None = None
    ) -> None:
        check_count("workers", workers, optional=True)
        if (n_given := sum(choice is not None for choice in (client, workers, scheduler))) > 1:
            raise InputError("give either a number of workers to start, or a cluster to join, not both")
        self._given, self._count, self._scheduler, self._slurm = client, workers, scheduler, None if n_given else slurm
        self._client: Client | None = None
        self._stack = ExitStack()

    def ready(self, check_lock: Callable[[], None] = lambda: None) -> Workers:
        """Return the workers.

        The first call starts or joins the cluster, and a later one does so only if it was lost.
        """
        if self._client is None or self._client.status != "running":
            self.close()
            # A step carries the atoms to each task, and Dask would warn of that once they pass 10 MB.
            self._stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "4GB"}))
            self._client = self._given or self._stack.enter_context(self._open())
        if self._client.status == "closed":
            raise ClusterClosedError("the Dask client is closed, or has lost its scheduler; run again with a new one")
        return Workers(self._client, 60 * self._slurm.wait_minutes if self._slurm else WAIT_SECONDS, check_lock)

    def close(self) -> None:
        self._client = None
        self._stack.close()

    def _open(self) -> AbstractContextManager[Client]:
        if self._scheduler:
            return join_scheduler(self._scheduler)
        return slurm_cluster(self._slurm) if self._slurm else local_cluster(self._count)


@contextmanager
def cluster(
    client: Client | None = None, workers: int | None = None, scheduler: str | None = None
) -> Iterator[Workers]:
    """Start or join a cluster, for a command that makes one try."""
    with closing(ClusterProvider(client, workers, scheduler)) as provider, reporting_cluster_faults():
        yield provider.ready()


@contextmanager
def reporting_cluster_faults() -> Iterator[None]:
    """Raise Dask's and the network's faults as errors of one line."""
    try:
        with _files.reporting_outage(), reporting_cut_handshakes():
            yield
    except KilledWorker as error:
        raise ChildProcessError("a task killed every worker that tried it, which may need more memory") from error
    except (FutureCancelledError, CommClosedError, ClosedClientError) as error:
        raise ConnectionError("the Dask scheduler was lost, or it cancelled the work") from error


def process_cluster(workers: int | None, scheduler: str | None, slurm: Slurm | None) -> ClusterProvider:
    """Make the command's provider, which starts one process for each core by default."""
    return ClusterProvider(None, workers if slurm else process_count(workers, scheduler), scheduler, slurm)


def process_count(workers: int | None, scheduler: str | None) -> int | None:
    return thread_count(None) if workers is None and scheduler is None else workers


@contextmanager
def local_cluster(processes: int | None, **options: Any) -> Iterator[Client]:
    """Start a cluster of processes, or of threads, that takes no client but the one that is returned.

    If GPUs are wanted, there is at most one process for each.
    """
    size: dict[str, Any] = {"n_workers": processes, "threads_per_worker": 1, **options}
    environments: list[dict[str, str]] = []
    if processes is None:
        size = {"n_workers": 1, "threads_per_worker": thread_count(None), "processes": False, "memory_limit": None}
    elif environments := gpu_environments(processes) if wants_gpus() else []:
        share = MEMORY_LIMIT // len(environments)
        size |= {"n_workers": 0, "threads_per_worker": threads_beside_gpu(len(environments)), "memory_limit": share}
    with ExitStack() as stack:
        config = private_config() | {"distributed.worker.multiprocessing-method": start_method()}
        with dask.config.set(config), children_left_to_the_driver():
            local = LocalCluster(
                host="127.0.0.1",
                protocol="tls://",
                security=True,  # a new certificate, which stays in memory
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                worker_dashboard_address=None,
                silence_logs=logging.CRITICAL,  # a task's error reaches the user once, through the driver
                **size,
            )
            stack.enter_context(local)
            for number, environment in enumerate(environments):
                local.worker_spec[number] = local.new_spec | {
                    "options": local.new_spec["options"] | {"env": environment}
                }
            if environments:
                local.scale(len(environments))
                local.wait_for_workers(len(environments), WAIT_SECONDS)
        yield stack.enter_context(Client(local, set_as_default=False, direct_to_workers=True))
