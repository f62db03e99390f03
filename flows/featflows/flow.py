"""The Prefect flow. Each stage is a Prefect task, and Dask does the work inside it."""

from collections.abc import Callable
from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from featpipe._cluster import process_cluster
from featpipe._run import Job


@flow(name="featcore-run", persist_result=False)
def run_flow(run_file: str, workers: int | None = None, scheduler: str | None = None) -> dict[str, Any]:
    """Learn and publish what a run file describes, and return its metrics.

    The work goes to the Dask cluster at ``scheduler``, or else to ``workers`` new processes: one a core by default.
    """
    return Job(run_file).execute(process_cluster(workers, scheduler), _as_task)


def _as_task(name: str, stage: Callable[[], None]) -> None:
    @task(name=name, cache_policy=NO_CACHE, persist_result=False)
    def run_stage() -> None:
        stage()

    run_stage()
