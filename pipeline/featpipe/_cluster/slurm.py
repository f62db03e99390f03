"""Workers as SLURM jobs, through dask-jobqueue."""

import logging
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Client

from featcore._base import InputError
from featpipe._base import log
from featpipe._cluster.credentials import private_config, shared_credentials
from featpipe._cluster.gpus import wants_gpus, with_a_gpu
from featpipe._config import Slurm


@contextmanager
def slurm_cluster(slurm: Slurm) -> Iterator[Client]:
    """Start SLURM jobs. The scheduler is in this process, and takes only those who have this run's own certificate."""
    try:
        from dask_jobqueue import SLURMCluster
    except ImportError:
        raise InputError("[slurm] needs the hpc extra: pip install '.[hpc]'") from None
    if not shutil.which("sbatch"):
        raise InputError("[slurm] needs sbatch on the PATH; to work on this machine instead, give --workers")
    shared = Path(slurm.folder)
    shared.mkdir(parents=True, exist_ok=True)
    dask.config.set(settings := private_config(), config=(config := dict[str, Any]()))
    inherited = f"export DASK_INTERNAL_INHERIT_CONFIG={dask.config.serialize(config)}"
    with ExitStack() as stack:
        security = stack.enter_context(shared_credentials(shared))
        try:
            with dask.config.set(settings):
                jobs = SLURMCluster(
                    **slurm.model_dump(include={"cores", "memory", "walltime", "queue", "account", "interface"}),
                    processes=1 if wants_gpus() else slurm.cores,
                    job_name="featcore",
                    job_script_prologue=[inherited, *slurm.prologue],
                    job_extra_directives=with_a_gpu(slurm.directives) if wants_gpus() else slurm.directives,
                    log_directory=str(shared),
                    security=security,
                    scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                    worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
                    silence_logs=logging.CRITICAL,
                )
        except (ValueError, RuntimeError) as error:
            raise InputError(f"[slurm] {' '.join(str(error).split())}") from None
        stack.enter_context(jobs)
        _try_submitting(jobs.job_script())
        log.info("asking SLURM for %s jobs; their logs go to %s", slurm.jobs, shared)
        jobs.adapt(minimum_jobs=slurm.jobs, maximum_jobs=slurm.jobs)  # so that a job which ends is replaced
        yield stack.enter_context(Client(jobs, set_as_default=False))


def _try_submitting(script: str) -> None:
    """Ask SLURM whether it would take the job.

    dask-jobqueue would keep SLURM's refusal to itself, and the run would wait for workers.
    """
    tried = subprocess.run(["sbatch", "--test-only"], input=script, capture_output=True, text=True)
    if tried.returncode:
        raise InputError(f"[slurm] the job is refused: {' '.join(tried.stderr.split())}")
