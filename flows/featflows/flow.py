"""The Prefect flow. Each stage is a Prefect task, and Dask does the work inside it."""

import contextvars
import hashlib
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from prefect import flow, get_run_logger, runtime, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled

from featflows._describe import Rejected, as_markdown, outcome
from featflows._text import printable
from featpipe._cluster import process_team
from featpipe._lock import Busy
from featpipe._report.summary import rejection
from featpipe._run import Job

_log = logging.getLogger("featpipe")


@flow(name="featcore-run", persist_result=False)
def run_flow(run_file: str, workers: int | None = None, scheduler: str | None = None, fresh: bool = False) -> Any:
    """Learn and publish what a run file describes, and return its metrics. It fails if the model fails the gate.

    The work goes to the Dask cluster at ``scheduler``, or else to ``workers`` new processes: one a core by default.
    With ``fresh``, it uses no earlier work and no earlier model.
    """
    is_deployed = runtime.deployment.id is not None
    with _logging_to_prefect():
        job = Job(run_file, fresh, patient=is_deployed)
        try:
            metrics = job.execute(process_team(workers, scheduler, job.settings.slurm), _as_task)
        except Busy as error:
            if is_deployed:
                return Cancelled(name="Skipped", message=printable(str(error)))
            raise
    if not metrics.get("unchanged"):
        create_markdown_artifact(as_markdown(job.output, metrics), key_for(job.output), "The report's summary")
    if rejection(metrics):
        raise Rejected(job.output, metrics)
    get_run_logger().info("%s", outcome(job.output, metrics))
    return metrics


def key_for(output: str) -> str:
    """One for each output, so that Prefect shows its runs as versions. Keys are lower case with dashes."""
    words = re.findall("[a-z0-9]+", os.path.basename(output).lower()[:40])
    return "-".join(["featcore", *words, hashlib.sha256(os.fsencode(output)).hexdigest()[:6]])


class _ToRunLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._run_log, self._context = get_run_logger(), contextvars.copy_context()

    def emit(self, record: logging.LogRecord) -> None:
        # Progress comes from a thread of its own, where Prefect would lack this run's settings, and start a server.
        self._context.copy().run(self._run_log.log, record.levelno, "%s", printable(record.getMessage()))


@contextmanager
def _logging_to_prefect() -> Iterator[None]:
    handler, level, propagate = _ToRunLog(), _log.level, _log.propagate
    _log.addHandler(handler)
    _log.setLevel(level or logging.INFO)
    _log.propagate = False  # Prefect prints its own records
    try:
        yield
    finally:
        _log.removeHandler(handler)
        _log.setLevel(level)
        _log.propagate = propagate


def _as_task(name: str, stage: Callable[[], None]) -> None:
    @task(name=name, cache_policy=NO_CACHE, persist_result=False)
    def run_stage() -> None:
        stage()

    run_stage()
