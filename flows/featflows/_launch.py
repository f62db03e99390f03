"""Starting a run from the command line: directly, or as a Prefect flow with a server to report to."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from featcore._checks import InputError
from featflows._server import private_server
from featpipe._cluster import process_cluster
from featpipe._run import Job

_log = logging.getLogger("featpipe")


def launch(run_file: Path, workers: int | None, scheduler: str | None, direct: bool) -> tuple[str, dict[str, Any]]:
    job = Job(run_file)  # refuses what it can before anything is started
    if direct:
        return job.output, job.execute(process_cluster(workers, scheduler))
    # Prefect's records still reach its server. Here they would repeat each refusal, with a traceback.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    with _prefect_server():
        from featflows.flow import run_flow

        return job.output, run_flow(str(run_file.absolute()), workers, scheduler)


@contextmanager
def _prefect_server() -> Iterator[None]:
    from prefect.settings import get_current_settings

    if url := get_current_settings().api.url:
        _check_server(url)
        yield
        return
    _log.info("starting a Prefect server for this run; --direct runs without one")
    with private_server() as server:
        import featflows.flow  # noqa: F401  (seconds of importing, while the server starts)

        with server.connected():
            yield


def _check_server(url: str) -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise InputError(
                f"Prefect is configured for {url}, which does not answer ({error}); --direct runs without it"
            )
