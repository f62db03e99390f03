"""Refusing a cluster that would hang, or would fail only after minutes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from operator import call
from typing import Any

from distributed import Client
from distributed.comm import CommClosedError
from distributed.system import MEMORY_LIMIT

import featcore
from featcore._base import InputError
from featcore._coding import gram_limit_for
from featcore._torch import require_device, wanted_device
from featpipe._base import UnfitWorkerError, log
from featpipe._cluster.joining import is_cut_handshake
from featpipe._cluster.limits import memory_limit
from featpipe._cluster.memory import WorkerSize
from featpipe._cluster.requirements import WorkerRequirements, installed_version, packages
from featpipe._cluster.workers import Workers


def check_workers(workers: Workers, paths: Sequence[str], extensions: Mapping[str, str] | None = None) -> Workers:
    """Check that all workers have the driver's packages and see these paths. Returns them with their sizes.

    ``extensions`` are the versions of the other packages whose coders, learners or readers the work uses.
    """
    workers.check_connected()
    client, wanted = workers.client, {"featcore": featcore.__version__, **(extensions or {})}
    # At first only functions of the standard library are sent, since a machine may lack these packages.
    for name in wanted:
        found = None
        with suppress(PackageNotFoundError):
            found = client.run_on_scheduler(call, version, name)
        _check_version(client.scheduler.address, "scheduler", name, wanted[name], found)
    if not workers.threads_by_worker():
        log.info("waiting for a worker to join the scheduler")
    workers.wait_for_a_worker()
    for name in wanted:
        for address, found in _answers(client, call, version, name).items():
            _check_version(address, "worker", name, wanted[name], found)
    requirements = WorkerRequirements(tuple(paths), tuple((packages() | wanted).items()))
    limits = _answers(client, _check_here, requirements, wanted_device())
    for limit in limits.values():
        if isinstance(limit, Exception):
            raise limit
    sizes = tuple(WorkerSize(*each) for each in limits.values())
    gram_limit = gram_limit_for(min((size.memory for size in sizes), default=0))
    return replace(workers, requirements=requirements, sizes=sizes, gram_limit=gram_limit)


def _answers(client: Client, *function_and_arguments: Any) -> dict[str, Any]:
    """Call a function on each worker, and return the answers of those that have not left meanwhile."""
    answers = client.run(*function_and_arguments, on_error="return")
    present = client.nthreads()
    cut_off = {at for at, each in answers.items() if isinstance(each, CommClosedError) or is_cut_handshake(each)}
    return {at: each for at, each in answers.items() if at in present and at not in cut_off}


def _check_version(address: str, role: str, name: str, wanted: str, found: object) -> None:
    # An editable install keeps the number that it was installed with. `_check_here` compares the code itself.
    is_as_installed_here = name == "featcore" and found is not None and found == installed_version(name)
    if found != wanted and not is_as_installed_here:
        has = f"{name} {found}" if isinstance(found, str) else f"no {name}"
        raise UnfitWorkerError(address, f"has {has}, and this is {name} {wanted}", role)


def _check_here(requirements: WorkerRequirements, device: str, dask_worker: Any) -> tuple[int, int]:
    """Check the requirements on a worker, and return its memory and its threads."""
    requirements.check_here(dask_worker.address)
    try:
        require_device(device)
    except InputError as error:
        raise UnfitWorkerError(dask_worker.address, f"cannot do the work: {error}") from None
    memory = dask_worker.memory_manager.memory_limit or MEMORY_LIMIT
    if limit := memory_limit():
        memory = min(memory, limit.resident + limit.room)
    return memory, dask_worker.state.nthreads
