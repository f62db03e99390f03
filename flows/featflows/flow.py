"""The Prefect flow. Each stage is a Prefect task, and Dask does the work inside it."""

import hashlib
import os
import re
from collections.abc import Callable
from typing import Any

from prefect import flow, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from featflows._describe import as_markdown
from featpipe._cluster import process_cluster
from featpipe._run import Job


@flow(name="featcore-run", persist_result=False)
def run_flow(run_file: str, workers: int | None = None, scheduler: str | None = None) -> dict[str, Any]:
    """Learn and publish what a run file describes, and return its metrics.

    The work goes to the Dask cluster at ``scheduler``, or else to ``workers`` new processes: one a core by default.
    """
    job = Job(run_file)
    metrics = job.execute(process_cluster(workers, scheduler), _as_task)
    create_markdown_artifact(as_markdown(job.output, metrics), _key(job.output), "The report's summary")
    return metrics


def _key(output: str) -> str:
    """One for each output, so that Prefect shows its runs as versions. Keys are lower case with dashes."""
    words = re.findall("[a-z0-9]+", os.path.basename(output).lower()[:40])
    return "-".join(["featcore", *words, hashlib.sha256(os.fsencode(output)).hexdigest()[:6]])


def _as_task(name: str, stage: Callable[[], None]) -> None:
    @task(name=name, cache_policy=NO_CACHE, persist_result=False)
    def run_stage() -> None:
        stage()

    run_stage()
