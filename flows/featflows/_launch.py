"""Starting a run from the command line: directly, or as a Prefect flow with a server to report to."""

import logging
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from featcore._base import importing_much
from featflows._server import configured_url, prefect_server, private_server

_log = logging.getLogger("featpipe")


def launch(
    run_file: Path, workers: int | None, scheduler: str | None, direct: bool, fresh: bool
) -> tuple[str, dict[str, Any]]:
    with ExitStack() as stack:
        with importing_much():
            # It is the slowest to start, so it does not wait to learn whether Prefect's profile names another.
            server = None if direct or os.environ.get("PREFECT_API_URL") else stack.enter_context(private_server())
            from featflows._summaries import GateRejectedError
            from featpipe._cluster import process_cluster
            from featpipe._run import Job

        job = Job(run_file, fresh)  # refuses what it can before any worker is started
        if direct:
            return job.output, job.execute(process_cluster(workers, scheduler, job.settings.slurm))
        # Prefect's records still reach its server. Here they would repeat each refusal, with a traceback.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        if url := configured_url():
            stack.close()
        else:
            if metrics := job.unchanged():
                return job.output, metrics
            _log.info("starting a Prefect server for this run; --direct runs without one")
        with importing_much():
            from featflows.flow import run_flow

        with server.connected() if server and not url else prefect_server():
            try:
                return job.output, run_flow(str(run_file.absolute()), workers, scheduler, fresh)
            except GateRejectedError as rejected:
                return rejected.output, rejected.metrics
