"""The Prefect flows. Each stage is a Prefect task, and Dask does the work inside it."""

import contextvars
import hashlib
import logging
import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from prefect import flow, get_run_logger, runtime, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import CancelledRun, FailedRun
from prefect.states import Cancelled, Failed

from featcore._base import InputError
from featflows._logs import logging_to
from featflows._summaries import GateRejectedError, as_markdown, outcome, summary, sweep_as_markdown
from featflows._text import printable
from featpipe._base import OutputBusyError
from featpipe._cluster import process_cluster
from featpipe._report import rejection
from featpipe._run import Job, SweepJob

T = TypeVar("T")

_log = logging.getLogger("featpipe")

_EXPECTED = (InputError, OSError, MemoryError, GateRejectedError)
"""Errors whose one line says all that there is to say."""


@flow(name="featcore-run", persist_result=False)
def run_flow(run_file: str, workers: int | None = None, scheduler: str | None = None, fresh: bool = False) -> Any:
    """Learn and publish what a run file describes, and return its metrics. It fails if the model fails the gate.

    The work goes to the Dask cluster at ``scheduler``, or else to ``workers`` new processes: one a core by default.
    With ``fresh``, it uses no earlier work and no earlier model.
    """
    if runtime.deployment.id is None:
        return _run(run_file, workers, scheduler, fresh, patient=False)
    # Nobody catches what a scheduled run raises, and Prefect would log it with a traceback.
    logging.getLogger("prefect.flow_runs").addFilter(_is_no_echo)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # as in any run; Prefect's handler would show it all
    try:
        return _run(run_file, workers, scheduler, fresh, patient=True)
    except OutputBusyError as error:
        return Cancelled(name="Skipped", message=printable(str(error)))
    except _EXPECTED as error:
        return Failed(message=printable(str(error)))


@flow(name="featcore-sweep", persist_result=False)
def sweep_flow(
    run_file: str,
    grid: dict[str, list[Any]],
    output: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    fresh: bool = False,
) -> Any:
    """Run `featpipe.sweep` as one flow on one cluster, with a task for each stage. The rest is as for `run_flow`."""
    with _logging_to_prefect():
        job = SweepJob(run_file, grid, output, fresh)
        results = job.execute(process_cluster(workers, scheduler, job.settings.slurm), _as_task)
    create_markdown_artifact(sweep_as_markdown(results), key_for(job.output), "The sweep's trials")
    return results


def _is_no_echo(record: logging.LogRecord) -> bool:
    """Drop the traceback with which Prefect raises a final state again, whose message it has just logged."""
    return not (record.exc_info and isinstance(record.exc_info[1], FailedRun | CancelledRun))


def _run(run_file: str, workers: int | None, scheduler: str | None, fresh: bool, patient: bool) -> dict[str, Any]:
    with _logging_to_prefect():
        job = Job(run_file, fresh, patient)
        metrics = job.execute(process_cluster(workers, scheduler, job.settings.slurm), _as_task)
    if not metrics.get("unchanged"):
        create_markdown_artifact(as_markdown(job.output, metrics), key_for(job.output), "The report's summary")
        get_run_logger().info("%s", summary(metrics))
    if rejection(metrics):
        raise GateRejectedError(job.output, metrics)
    get_run_logger().info("%s", outcome(job.output, metrics))
    return metrics


def key_for(output: str) -> str:
    """Make an output's artifact key, so that Prefect shows its runs as versions. Keys are lower case with dashes."""
    words = re.findall("[a-z0-9]+", os.path.basename(output).lower()[:40])
    return "-".join(["featcore", *words, hashlib.sha256(os.fsencode(output)).hexdigest()[:6]])


class _ToRunLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._run_log, self._context = get_run_logger(), contextvars.copy_context()

    def emit(self, record: logging.LogRecord) -> None:
        # Progress comes from a thread of its own, where Prefect would lack this run's settings, and start a server.
        self._context.copy().run(self._run_log.log, record.levelno, "%s", printable(record.getMessage()))


def _logging_to_prefect() -> AbstractContextManager[None]:
    return logging_to(_ToRunLog(), _log.level or logging.INFO)


def _as_task(name: str, stage: Callable[[], T]) -> T:
    """Run a stage as a Prefect task. Its result goes around Prefect, which would search and keep it."""
    results: list[T] = []
    errors: list[Exception] = []

    @task(name=name, cache_policy=NO_CACHE, persist_result=False)
    def run_stage() -> Any:
        try:
            results.append(stage())
        except _EXPECTED as error:
            errors.append(error)
            return Failed(message=printable(str(error)))
        return None

    state = run_stage(return_state=True)
    if errors:
        raise errors[0]
    state.result()  # which raises any other error
    return results[0]
