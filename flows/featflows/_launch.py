"""Starting a run from the command line: directly, or as a Prefect flow with a server to report to."""

import logging
import os
from pathlib import Path
from typing import Any

from featflows._server import prefect_server
from featflows._summaries import GateRejectedError
from featpipe._cluster import process_cluster
from featpipe._run import Job

_log = logging.getLogger("featpipe")


def launch(
    run_file: Path, workers: int | None, scheduler: str | None, direct: bool, fresh: bool
) -> tuple[str, dict[str, Any]]:
    job = Job(run_file, fresh)  # refuses what it can before anything is started
    if direct:
        return job.output, job.execute(process_cluster(workers, scheduler, job.settings.slurm))
    # Prefect's records still reach its server. Here they would repeat each refusal, with a traceback.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from prefect.settings import get_current_settings

    if not get_current_settings().api.url:
        if metrics := job.unchanged():
            return job.output, metrics
        _log.info("starting a Prefect server for this run; --direct runs without one")
    with prefect_server():
        from featflows.flow import run_flow

        try:
            return job.output, run_flow(str(run_file.absolute()), workers, scheduler, fresh)
        except GateRejectedError as rejected:
            return rejected.output, rejected.metrics
