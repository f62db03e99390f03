"""What a stage works with: the workers, its own progress meter, and its own checkpoints."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from featcore import _files
from featpipe._cluster.progress import ProgressMeter, stage_meter
from featpipe._cluster.workers import Workers
from featpipe._resume import Checkpoints

T = TypeVar("T")


@dataclass(frozen=True)
class StageContext:
    """Belongs to one stage. By default it shows no progress and keeps no checkpoints."""

    workers: Workers
    progress: ProgressMeter = field(default_factory=ProgressMeter.hidden)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)

    def path(self, name: str) -> str:
        """Return a place in the stage's folder."""
        return _files.join(self.checkpoints.folder or "", name)

    def planned_tasks(self) -> int:
        """Return `Workers.n_tasks`, as it was when this stage's work was first shared out."""
        return self.checkpoints.once("tasks", lambda: self.workers.n_tasks)

    def each(self, name: str, calls: Sequence[Callable[..., T]], amounts: Sequence[int], *common: Any) -> Iterator[T]:
        """Run the calls as `Workers.each` does. Each adds its amount to the progress."""
        with closing(self.workers.each(name, calls, *common)) as results:
            for result, amount in zip(results, amounts, strict=True):
                yield result
                self.progress.advance(amount)

    @contextmanager
    def with_checkpoints(self, checkpoints: Checkpoints) -> Iterator[Self]:
        """Give a context like this one that writes these checkpoints."""
        with checkpoints.writing():
            yield replace(self, checkpoints=checkpoints)


@contextmanager
def shown_stage(workers: Workers, name: str | None) -> Iterator[StageContext]:
    """Give a context that shows its progress under this name, if there is one."""
    with stage_meter(name) if name else nullcontext(ProgressMeter.hidden()) as meter:
        yield StageContext(workers, meter)
