"""A run: hold the output, see whether anything is new, and try until a version is published."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any

from distributed import Client

from featcore import _storage
from featcore._checks import InputError, warn_of
from featcore._storage import join, kind_of
from featpipe._attempt import Attempt, Supervisor
from featpipe._cluster import Team, check_workers, plain_faults
from featpipe._guarded import Overtaken
from featpipe._lock import Busy, held
from featpipe._output import PUBLISHED, check_output, check_stores
from featpipe._plan import Plan
from featpipe._publisher import Publisher
from featpipe._report.summary import rejection
from featpipe._retries import Retries
from featpipe._settings import Settings
from featpipe._work import Work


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
    metrics = job.execute(Team(client, workers, scheduler, job.settings.slurm))
    warn_of([rejection(metrics)])
    return metrics


def _just_run(name: str, stage: Callable[[], None]) -> None:
    stage()


class Job:
    """Making one checks all that can be checked without workers, so that most refusals come at once."""

    def __init__(self, settings: Settings | str | os.PathLike[str], fresh: bool = False, patient: bool = False) -> None:
        """A ``patient`` one waits even for a store or a scheduler that has never answered."""
        self.settings = settings = Settings._of(settings)
        self.output, self._fresh, self._new_salt = settings.output, fresh, ""
        self._retries = Retries(settings.retry_minutes, patient or "retry_minutes" in settings.model_fields_set)
        self._unused: Attempt | None = self._retries.call(self._new_attempt)
        self._work = Work(self.output)

    def unchanged(self) -> dict[str, Any] | None:
        """What `execute` would return, if that needs no workers."""
        if self._fresh or not self._retries.call(lambda: kind_of(join(self.output, PUBLISHED))):
            return None
        with self._holding() as check_hold:
            return self._retries.call(lambda: self._finished(*self._take_stock(check_hold)[1:]))

    def execute(self, team: Team, supervise: Supervisor = _just_run) -> dict[str, Any]:
        # The cluster ends first, so that its tasks have ended when a refused run's work is cleared away.
        with self._holding() as check_hold, self._clearing_if_refused(), closing(team):
            return self._retries.call(partial(self._try, check_hold, team, supervise), lambda: self._work.has_advanced)

    def _new_attempt(self) -> Attempt:
        with _storage.reaching():
            attempt = Attempt(self.settings)
            check_output(self.output)
        return attempt

    @contextmanager
    def _holding(self) -> Iterator[Callable[[], None]]:
        try:
            with ExitStack() as stack:
                yield self._retries.call(lambda: stack.enter_context(held(self.output)))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise OSError(
                f"the disk of {error.filename or self.output} is full; make room and run again, "
                "which goes on from the last checkpoint"
            ) from error

    @contextmanager
    def _clearing_if_refused(self) -> Iterator[None]:
        had_work = self._retries.call(partial(kind_of, self._work.folder))
        try:
            yield
        except InputError as error:
            if not (had_work or isinstance(error, Busy | Overtaken)):
                with suppress(OSError):
                    self._work.discard(self._work.folder)
            raise

    def _take_stock(self, check_hold: Callable[[], None]) -> tuple[Attempt, Publisher, Plan]:
        self._work = Work(self.output)
        attempt, self._unused = self._unused or self._new_attempt(), None
        with _storage.reaching():
            publisher = Publisher(self.output, check_hold, self._work)
            publisher.recover()
            check_stores(self.output, attempt.data.cuts_patches)
            return attempt, publisher, Plan(self.settings, attempt.data.fingerprints(), self._salt(publisher))

    def _salt(self, publisher: Publisher) -> str:
        """A fresh run's is new, or that of one which was stopped. Other runs go on with the latest version's."""
        usual = latest.keys.get("salt", "") if (latest := publisher.latest) else ""
        if self._fresh and not self._new_salt:
            self._new_salt = self._work.salt(renew=self._work.salt() in ("", usual))
        return self._new_salt or usual

    def _finished(self, publisher: Publisher, plan: Plan) -> dict[str, Any] | None:
        current, gate = publisher.pointer.current, self.settings.model_dump()["gate"]
        for version in map(publisher.versions.get, publisher.pointer.standing):
            if not version or version.keys.get("request") != plan.request:
                continue
            if self._fresh and version.keys["salt"] != plan.salt:
                continue
            if version.version == current:
                if not publisher.is_whole(version):
                    return None
            elif not version.passed and version.settings["gate"] != gate:
                continue
            if metrics := publisher.versions.metrics(version.version):
                publisher.tidy(self.settings.keep_versions)
                return {**metrics, "unchanged": True, "current": current}
        return None

    def _try(self, check_hold: Callable[[], None], team: Team, supervise: Supervisor) -> dict[str, Any]:
        attempt, publisher, plan = self._take_stock(check_hold)
        with plain_faults():
            if metrics := self._finished(publisher, plan):
                return metrics
            attempt.prepare(publisher, plan, self._fresh)
            workers = team.ready()
            workers.on_wait = check_hold
            n_workers = check_workers(workers, [*attempt.data.first_files, self._work.begin()])
            self._retries.is_on = True
            metrics = attempt.execute(workers, n_workers, supervise)
            publisher.tidy(self.settings.keep_versions)
        return metrics
