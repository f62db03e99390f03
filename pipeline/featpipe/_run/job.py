"""A run: hold the output, see whether anything is new, and try until a version is published."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from distributed import Client

from featcore import _files
from featcore._base import DamagedFileError, InputError, warn_of
from featcore._torch import using_device
from featpipe._base import AmbiguousFileError, DamagedLineError
from featpipe._cluster import ClusterProvider, check_workers, reporting_cluster_faults
from featpipe._config import Gate, Settings, as_settings, extensions_of, learner_of, whitening_of
from featpipe._report import rejection
from featpipe._resume import Retries, WorkFolder
from featpipe._run.pipeline import run_stages
from featpipe._run.planning import Digests, RunInputs, check_estimators, plan_run
from featpipe._run.stages import StageRunner, Supervisor, unsupervised
from featpipe._storage import PUBLISHED, blaming_changes, check_output, output_lock
from featpipe._versions import Publisher, Version

_BAD_INPUT = (InputError, DamagedFileError, DamagedLineError, AmbiguousFileError)
"""Exactly these types say that the data or the settings must change. Others, such as an unfit worker, pass."""


def run(
    settings: Settings | str | os.PathLike[str],
    client: Client | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    fresh: bool = False,
) -> dict[str, Any]:
    """Learn a model and publish it in the output folder. Returns what its version's ``metrics.json`` holds.

    It goes on from where a stopped run was. If a version has been made from the same data and settings, nothing
    is done, and that version's metrics come back with ``unchanged`` and the number of the ``current`` one.
    A model that fails the gate gives a warning.

    Parameters
    ----------
    settings
        The path of a run file, or a `Settings`.
    client
        Any Dask client whose workers see the source and the output. It is left open.
    workers
        Without a client: start this many worker processes, which, as always in Python, needs the
        calling script's ``if __name__ == "__main__":``. By default, threads in this process do the work.
    scheduler
        Without a client: the address of a cluster, which is joined again if its scheduler restarts.
    fresh
        Use no earlier work, and start from no earlier model.
    """
    job = Job(settings, fresh)
    metrics = job.execute(ClusterProvider(client, workers, scheduler, job.settings.slurm))
    warn_of([rejection(metrics)])
    return metrics


class Job:
    """Holds the output and tries a run until it gets through. Making one checks all that needs no workers."""

    def __init__(self, settings: Settings | str | os.PathLike[str], fresh: bool = False, patient: bool = False) -> None:
        """Check the run. A ``patient`` one waits even for a store or a scheduler that has never answered."""
        self.settings = settings = as_settings(settings)
        self.output, self._fresh, self._new_salt = settings.output, fresh, ""
        self._retries = Retries(settings.retry_minutes, patient or "retry_minutes" in settings.model_fields_set)
        self._unused_inputs: RunInputs | None = self._retries.call(self._open_inputs)
        self._work, self._has_earlier_try = WorkFolder(self.output), False

    def unchanged(self) -> dict[str, Any] | None:
        """Return what `execute` would return, if that needs no workers."""
        if self._fresh or not self._retries.call(lambda: _files.kind_of(_files.join(self.output, PUBLISHED))):
            return None
        with self._holding() as check_lock:
            return self._retries.call(lambda: self._finished(*self._take_stock(check_lock)[1:]))

    def execute(self, provider: ClusterProvider, supervise: Supervisor = unsupervised) -> dict[str, Any]:
        # The cluster ends first, so that its tasks have ended when a refused run's work is cleared away.
        device = using_device(self.settings.device, here=False)
        with device, self._holding() as check_lock, self._clearing_if_refused(), closing(provider):
            return self._retries.call(
                partial(self._try, check_lock, provider, supervise), lambda: self._work.has_advanced
            )

    def _open_inputs(self) -> RunInputs:
        """Read a few headers, and check all that can be checked without the output's lock or workers."""
        with _files.reporting_outage():
            inputs = RunInputs.open(self.settings)
            with blaming_changes(inputs.states):
                check_estimators(inputs.main, whitening_of(self.settings), learner_of(self.settings))
            check_output(self.output)
        return inputs

    @contextmanager
    def _holding(self) -> Iterator[Callable[[], None]]:
        try:
            with ExitStack() as stack:
                yield self._retries.call(lambda: stack.enter_context(output_lock(self.output)))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise OSError(
                f"the disk of {error.filename or self.output} is full; make room and run again, "
                "which goes on from the last checkpoint"
            ) from error

    @contextmanager
    def _clearing_if_refused(self) -> Iterator[None]:
        """Leave no trace of a first run whose first stage met bad input, since no later run can use its work."""
        had_work = self._retries.call(partial(_files.kind_of, self._work.folder))
        try:
            yield
        except InputError as error:
            if type(error) in _BAD_INPUT and not (had_work or self._has_earlier_try or self._work.has_finished_a_stage):
                with suppress(OSError, InputError):
                    self._work.discard(self._work.folder)
            raise

    def _take_stock(self, check_lock: Callable[[], None]) -> tuple[RunInputs, Publisher, Digests]:
        """Look at the sources and the output as they are now, and finish what a killed run began."""
        self._has_earlier_try |= self._work.has_advanced  # in an earlier try, which met no bad input
        self._work = WorkFolder(self.output, check_lock)
        inputs, self._unused_inputs = self._unused_inputs or self._open_inputs(), None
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
                workers = provider.ready(check_lock)
                workers = check_workers(workers, [*inputs.first_files, self._work.begin()], digests.extensions)
            limit = workers.gram_limit if self.settings.gram_limit is None else self.settings.gram_limit
            workers = replace(workers, gram_limit=self._work.gram_limit(plan.keys["learning"], limit))
            self._retries.wait_from_now_on()
            metrics = run_stages(plan, StageRunner(plan, workers, self._work, supervise), publisher)
            publisher.tidy(self.settings.keep_versions)
        return metrics


def _was_judged_by(gate: Gate | None, version: Version) -> bool:
    """Compare limits with a version's, which has the default for any key that it does not record."""
    if (recorded := version.settings.get("gate")) is None or gate is None:
        return recorded is gate
    return Gate().model_dump() | recorded == gate.model_dump()
