"""Running one stage: its progress, checkpoints, time and warnings, and damage to what earlier stages stored."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from featcore import _files
from featcore._base import DamagedFileError
from featcore._coding import limiting_gram
from featcore._torch import using_device
from featpipe._base import DamagedWorkError, SourceChangedError
from featpipe._cluster import StageContext, Workers, check_workers, noting_warnings, shown_stage
from featpipe._resume import SharedCopy, WorkFolder
from featpipe._run.planning import RunPlan
from featpipe._storage import SourceState, blaming_changes

P = ParamSpec("P")
T = TypeVar("T")

_FOLDERS = {"patches": "rows", "copying": "rows", "checking": "rows"}
"""The work folders that are not named as their stage is."""

_CHECK_SPACING = 20
"""So that a change ends a try early, files are listed between stages too, if so many listings' time has passed."""


class Supervisor(Protocol):
    """Runs one stage, given its name. Prefect's makes a task of it."""

    def __call__(self, name: str, stage: Callable[[], T]) -> T: ...


def unsupervised(name: str, stage: Callable[[], T]) -> T:
    return stage()


@dataclass(frozen=True)
class RunRecord:
    """Says how the stages went. The metrics hold its fields under these names."""

    seconds: dict[str, float]
    warnings: list[str]
    workers: int
    gram_limit: int | None


class StageRunner:
    """Runs the stages of one try, and keeps their times and their warnings for the metrics."""

    def __init__(self, plan: RunPlan, workers: Workers, work: WorkFolder, supervise: Supervisor) -> None:
        self.workers, self.supervise = workers, supervise
        self._plan, self._work, self._began = plan, work, time.monotonic()
        self._seconds: dict[str, float] = {}
        self._warnings: list[str] = []
        self._watched, self._checked_at = list(plan.inputs.states), self._began
        self._copy: SharedCopy | None = None

    def share(self, copy: SharedCopy) -> None:
        """Have the stage ``copying`` work in a copy that other runs use too, which all workers must see."""
        paths = [*(self.workers.requirements.paths if self.workers.requirements else ()), copy.used_file]
        checked = check_workers(self.workers, paths, self._plan.digests.extensions)
        self.workers, self._copy = replace(self.workers, requirements=checked.requirements), copy

    def switch_to(self, plan: RunPlan) -> None:
        """Go on with another plan for the same rows, whose stages have their own times and warnings."""
        self._plan, self._seconds, self._warnings = plan, {}, []

    def run(
        self,
        name: str | None,
        stage: Callable[Concatenate[StageContext, P], T],
        *arguments: P.args,
        **options: P.kwargs,
    ) -> T:
        """Call a stage with its context. One without a name is too short to be shown, timed or checkpointed."""

        def call() -> T:
            with self._context(name) as context:
                return stage(context, *arguments, **options)

        return self.supervise(name, call) if name else call()

    def check_sources(self) -> None:
        """Raise `SourceChangedError` if a file that is still in use has changed since the run began."""
        with self._discarding_damage():
            for state in self._watched:
                state.check()
        self._checked_at = time.monotonic()

    def finish_with(self, state: SourceState) -> None:
        """Check files for the last time. They have been copied, so a later change does this run no harm."""
        with self._discarding_damage():
            state.check()
        self._watched.remove(state)

    def record(self) -> RunRecord:
        """Return how the stages have gone so far."""
        seconds = {**self._seconds, "total": round(time.monotonic() - self._began, 3)}
        return RunRecord(seconds, list(self._warnings), self.workers.count, self.workers.gram_limit)

    @contextmanager
    def _context(self, name: str | None) -> Iterator[StageContext]:
        self.workers.check_lock()
        began, folder = time.monotonic(), _FOLDERS.get(name or "", name or "")
        with (
            noting_warnings(self._warnings) as caught,
            shown_stage(self.workers, name) as context,
            self._discarding_damage(),
            blaming_changes(self._watched),
            limiting_gram(self.workers.gram_limit),
            using_device(self._plan.settings.device, here=False),
        ):
            if self._copy and folder == "rows":
                with self._in_copy(context, self._copy) as checkpointed:
                    yield checkpointed
            elif name and (key := self._plan.keys.get(folder)):
                with context.with_checkpoints(self._work.open(folder, key, name)) as checkpointed:
                    yield checkpointed
            else:
                yield context
            if caught:  # a changed file may be their only cause
                self.check_sources()
        if name:
            self._seconds[name] = round(time.monotonic() - began, 3)
        if time.monotonic() - self._checked_at > _CHECK_SPACING * sum(state.seconds for state in self._watched):
            self.check_sources()

    @contextmanager
    def _in_copy(self, context: StageContext, copy: SharedCopy) -> Iterator[StageContext]:
        with copy.making():
            if copy.is_spoiled:  # while this run waited
                raise DamagedWorkError(copy.folder)
            with context.with_checkpoints(self._work.open_elsewhere("rows", copy.folder)) as checkpointed:
                yield checkpointed

    @contextmanager
    def _discarding_damage(self) -> Iterator[None]:
        """Discard stored rows that turn out damaged, so that the next try makes them again.

        What was learned from them stands, since each read is checked. If a source has changed, none of it does.
        """
        try:
            yield
        except SourceChangedError as error:
            states = self._plan.inputs.states
            spares_rows = error.path in (*states.validation.paths, *states.models.paths)
            for stage, key in self._plan.keys.items():
                if not (spares_rows and stage == "rows"):
                    self._work.discard(self._work.path(stage, key))
            if self._copy and not spares_rows:
                self._copy.spoil()
            raise
        except (DamagedFileError, DamagedWorkError) as error:
            if self._copy and _files.is_within(error.path, self._copy.folder):
                self._copy.spoil()
                raise DamagedWorkError(self._copy.folder) from None
            rows, split = (self._work.path(stage, self._plan.keys[stage]) for stage in ("rows", "splitting"))
            for place, folder in {split: split, **dict.fromkeys([rows, *self._plan.published_patches], rows)}.items():
                if _files.is_within(error.path, place):
                    self._work.discard(folder)
                    raise DamagedWorkError(place) from None
            raise
