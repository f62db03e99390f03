"""Starting a run from the command line: directly, or as a Prefect flow with a server to report to."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from featcore._base import importing_much
from featflows._server import configured_url, prefect_server, private_server

_log = logging.getLogger("featpipe")


def launch(
    run_file: Path, workers: int | None, scheduler: str | None, direct: bool, fresh: bool
) -> tuple[str, dict[str, Any]]:
    with _server_starting(direct) as connected:
        with importing_much():
            from featflows._summaries import GateRejectedError
            from featpipe._cluster import process_cluster
            from featpipe._run import Job

        job = Job(run_file, fresh)  # refuses what it can before any worker is started
        if direct:
            return job.output, job.execute(process_cluster(workers, scheduler, job.settings.slurm))
        if not configured_url() and (metrics := job.unchanged()):
            return job.output, metrics
        with connected() as flows:
            try:
                return job.output, flows.run_flow(str(run_file.absolute()), workers, scheduler, fresh)
            except GateRejectedError as rejected:
                return rejected.output, rejected.metrics


def launch_sweep(
    run_file: Path,
    assignments: list[str],
    output: str | None,
    workers: int | None,
    scheduler: str | None,
    direct: bool,
    fresh: bool,
) -> dict[str, Any]:
    with _server_starting(direct) as connected:
        with importing_much():
            from featpipe._cluster import process_cluster
            from featpipe._run import SweepJob, parse_grid

        job = SweepJob(run_file, grid := parse_grid(assignments), output, fresh)
        if direct:
            return job.execute(process_cluster(workers, scheduler, job.settings.slurm))
        with connected() as flows:
            return flows.sweep_flow(str(run_file.absolute()), grid, job.output, workers, scheduler, fresh)


@contextmanager
def _server_starting(direct: bool) -> Iterator[Callable[[], AbstractContextManager[ModuleType]]]:
    """Start a private server in the background. What this gives connects to a server, and gives the flows."""

    @contextmanager
    def connected() -> Iterator[ModuleType]:
        if url := configured_url():
            stack.close()
        else:
            _log.info("starting a Prefect server for this run; --direct runs without one")
        with importing_much():
            from featflows import flow
        with server.connected() if server and not url else prefect_server():
            yield flow

    if not direct:
        # Prefect's records still reach its server. Here they would repeat each refusal, with a traceback.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    with ExitStack() as stack:
        with importing_much():
            # It is the slowest to start, so it does not wait to learn whether Prefect's profile names another.
            server = None if direct or os.environ.get("PREFECT_API_URL") else stack.enter_context(private_server())
        yield connected
