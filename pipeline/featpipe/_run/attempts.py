"""What a run and a sweep share: holding the output, starting workers, and trying again after a transient fault."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from featcore import _files
from featcore._base import DamagedFileError, InputError
from featcore._torch import using_device
from featpipe._base import AmbiguousFileError, DamagedLineError
from featpipe._cluster import ClusterProvider, Workers, check_workers
from featpipe._config import Settings
from featpipe._resume import Retries, WorkFolder
from featpipe._run.planning import RunInputs, RunPlan
from featpipe._run.stages import Supervisor, unsupervised
from featpipe._storage import blaming_changes, output_lock

_BAD_INPUT = (InputError, DamagedFileError, DamagedLineError, AmbiguousFileError)
"""Exactly these types say that the data or the settings must change. Others, such as an unfit worker, pass."""


class RetriedJob(ABC):
    """Holds the output and tries its work until it gets through. Making one checks all that needs no workers."""

    def __init__(self, settings: Settings, fresh: bool, patient: bool) -> None:
        """A ``patient`` one waits even for a store or a scheduler that has never answered."""
        self.settings, self.output, self._fresh = settings, settings.output, fresh
        self._retries = Retries(settings.retry_minutes, patient or "retry_minutes" in settings.model_fields_set)
        self._unused_inputs: RunInputs | None = self._retries.call(self._open_inputs)
        self._work, self._has_earlier_try = WorkFolder(self.output), False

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
                self._check_estimators(inputs)
            self._check_output()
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

    def _begin_try(self, check_lock: Callable[[], None]) -> RunInputs:
        """Look at the sources as they are now."""
        self._has_earlier_try |= self._work.has_advanced  # in an earlier try, which met no bad input
        self._work = WorkFolder(self.output, check_lock)
        inputs, self._unused_inputs = self._unused_inputs or self._open_inputs(), None
        return inputs

    def _ready_workers(
        self, provider: ClusterProvider, check_lock: Callable[[], None], plan: RunPlan, key: str
    ) -> Workers:
        """Start or join the workers, and check them. Work under one ``key`` keeps the Gram limit that it began with."""
        with blaming_changes(plan.inputs.states):
            workers = provider.ready(check_lock)
            workers = check_workers(workers, [*plan.inputs.first_files, self._work.begin()], plan.digests.extensions)
        limit = workers.gram_limit if self.settings.gram_limit is None else self.settings.gram_limit
        workers = replace(workers, gram_limit=self._work.gram_limit(key, limit))
        self._retries.wait_from_now_on()
        return workers

    @abstractmethod
    def _check_estimators(self, inputs: RunInputs) -> None: ...

    @abstractmethod
    def _check_output(self) -> None: ...

    @abstractmethod
    def _try(self, check_lock: Callable[[], None], provider: ClusterProvider, supervise: Supervisor) -> dict[str, Any]:
        """Make one try at the whole job."""
