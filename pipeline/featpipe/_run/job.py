"""A run: hold the output, see whether anything is new, and try until a version is published."""

import os
from collections.abc import Callable
from typing import Any

from distributed import Client

from featcore import _files
from featcore._base import warn_of
from featpipe._cluster import ClusterProvider, reporting_cluster_faults
from featpipe._config import Gate, Settings, as_settings, extensions_of, learner_of, whitening_of
from featpipe._report import rejection
from featpipe._run.attempts import RetriedJob
from featpipe._run.pipeline import run_stages
from featpipe._run.planning import Digests, RunInputs, check_estimators, plan_run
from featpipe._run.stages import StageRunner, Supervisor
from featpipe._storage import PUBLISHED, blaming_changes, check_output
from featpipe._versions import Publisher, Version


def run(
    settings: Settings | str | os.PathLike[str],
    client: Client | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    fresh: bool = False,
) -> dict[str, Any]:
    """Train a model as a run file describes, and publish it as a new version in the output folder.

    An interrupted run resumes where it stopped. If a version already exists for the same data and settings, nothing is
    trained. A model that fails the gate (the run file's quality check) causes a warning.

    Parameters
    ----------
    settings
        The path of a run file, or a `Settings`.
    client
        A Dask client whose workers can reach the source and the output. It is left open.
    workers
        The number of local worker processes to start, instead of using a client. As with ``multiprocessing``, the
        calling script then needs an ``if __name__ == "__main__":`` guard. By default the work runs on threads in this
        process.
    scheduler
        The address of a Dask scheduler to connect to, instead of using a client. The run reconnects if the scheduler
        restarts.
    fresh
        Start from scratch: reuse no earlier work, and do not warm-start from an earlier model.

    Returns
    -------
    The contents of the version's ``metrics.json``, as a dict. If the version already existed, the dict also has
    ``unchanged``, which is True, and ``current``, the number of the current version.
    """
    job = Job(settings, fresh)
    metrics = job.execute(ClusterProvider(client, workers, scheduler, job.settings.slurm))
    warn_of([rejection(metrics)])
    return metrics


class Job(RetriedJob):
    """Takes a run to a published version, unless one has been made from the same data and settings."""

    def __init__(self, settings: Settings | str | os.PathLike[str], fresh: bool = False, patient: bool = False) -> None:
        super().__init__(as_settings(settings), fresh, patient)
        self._new_salt = ""

    def unchanged(self) -> dict[str, Any] | None:
        """Return what `execute` would return, if that needs no workers."""
        if self._fresh or not self._retries.call(lambda: _files.kind_of(_files.join(self.output, PUBLISHED))):
            return None
        with self._holding() as check_lock:
            return self._retries.call(lambda: self._finished(*self._take_stock(check_lock)[1:]))

    def _check_estimators(self, inputs: RunInputs) -> None:
        check_estimators(inputs.main, whitening_of(self.settings), learner_of(self.settings))

    def _check_output(self) -> None:
        check_output(self.output)

    def _take_stock(self, check_lock: Callable[[], None]) -> tuple[RunInputs, Publisher, Digests]:
        """Look at the sources and the output as they are now, and finish what a killed run began."""
        inputs = self._begin_try(check_lock)
        with _files.reporting_outage():
            publisher = Publisher(self.output, check_lock, self._work)
            publisher.recover()
            extensions = extensions_of(self.settings) | inputs.extensions
            return inputs, publisher, Digests(self.settings, inputs.states, self._salt(publisher), extensions)

    def _salt(self, publisher: Publisher) -> str:
        """Choose the salt of the run's keys.

        A fresh run's is new, or that of one which was stopped. Other runs go on with the latest version's.
        """
        usual = latest.keys.get("salt", "") if (latest := publisher.latest) else ""
        if self._fresh and not self._new_salt:
            self._new_salt = self._work.salt(renew=self._work.salt() in ("", usual))
        return self._new_salt or usual

    def _finished(self, publisher: Publisher, digests: Digests) -> dict[str, Any] | None:
        current = publisher.pointer.current
        for version in map(publisher.versions.get, publisher.pointer.standing):
            if not version or version.keys.get("request") != digests.request:
                continue
            if self._fresh and version.keys.get("salt") != digests.salt:
                continue
            if version.version == current:
                if not publisher.is_whole(version):
                    return None
            elif not self._is_kept_out(version, publisher):
                continue
            if metrics := publisher.versions.metrics(version.version):
                if version.version != current:
                    publisher.check_current()
                publisher.tidy(self.settings.keep_versions)
                return {**metrics, "unchanged": True, "current": current}
        return None

    def _is_kept_out(self, version: Version, publisher: Publisher) -> bool:
        """Say whether a rollback or this run's gate keeps a version out. Otherwise it is lost, or is judged anew."""
        if version.passed:
            return version.version in publisher.pointer.withdrawn
        return _was_judged_by(self.settings.gate, version)

    def _try(self, check_lock: Callable[[], None], provider: ClusterProvider, supervise: Supervisor) -> dict[str, Any]:
        """Make one try at the whole run."""
        inputs, publisher, digests = self._take_stock(check_lock)
        with reporting_cluster_faults():
            if metrics := self._finished(publisher, digests):
                return metrics
            with blaming_changes(inputs.states):
                plan = plan_run(self.settings, inputs, digests, publisher, self._fresh)
                publisher.stores.check_ours(publisher.current, True, plan.keys["rows"] if inputs.cuts_patches else None)
            workers = self._ready_workers(provider, check_lock, plan, plan.keys["learning"])
            metrics = run_stages(plan, StageRunner(plan, workers, self._work, supervise), publisher)
            publisher.tidy(self.settings.keep_versions)
        return metrics


def _was_judged_by(gate: Gate | None, version: Version) -> bool:
    """Compare limits with a version's, which has the default for any key that it does not record."""
    if (recorded := version.settings.get("gate")) is None or gate is None:
        return recorded is gate
    return Gate().model_dump() | recorded == gate.model_dump()
