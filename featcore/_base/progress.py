"""Progress in words: how much is done, the objective, and the time left."""

import math
import time
from dataclasses import dataclass, field

_LEAST_SECONDS = 1.0
"""Of work, before its pace says anything of the rest."""


@dataclass
class ProgressText:
    """Follows one piece of work, and words where it stands. If its total moves, the next line says so."""

    unit: str = ""
    done: int = 0
    total: int = 0
    objective: float | None = None
    phase: str = ""
    first_total: int = field(default=0, init=False)
    _said_total: int = field(default=0, init=False)
    _first_work: tuple[float, int] | None = field(default=None, init=False)  # when, and how much
    _advanced_at: float = field(default=0.0, init=False)

    def update(self, done: int, total: int, objective: float | None = None, phase: str = "") -> None:
        """Take new counts. The count of an unchanged total never goes back, though an earlier one was rounded up."""
        done = min(max(done, self.done) if total == self.total else done, total)
        self._advanced_at = time.monotonic() if done != self.done else self._advanced_at
        self.done, self.total, self.phase = done, total, phase
        self.objective = self.objective if objective is None else objective
        self.first_total, self._said_total = self.first_total or total, self._said_total or total
        if self._first_work is None and done:
            self._first_work = self._advanced_at, done

    def seconds_left(self) -> float | None:
        """Go by the pace since the first work was done, which leaves out compiling, and what an earlier run did."""
        since, before = self._first_work or (math.inf, 0)
        if (seconds := self._advanced_at - since) < _LEAST_SECONDS or not before < self.done < self.total:
            return None
        return seconds * (self.total - self.done) / (self.done - before)

    def outlook(self, earlier_total: int) -> list[str]:
        """Word the phase, the objective, the time left, and how the total differs from an earlier one."""
        parts = [self.phase] if self.phase else []
        if self.objective is not None:
            parts.append(f"objective {self.objective:.5g}")
        if (left := self.seconds_left()) is not None:
            parts.append(f"about {duration_text(left)} left")
        # In shares, since a learner's count has no unit that its user knows.
        if self.done == self.total < earlier_total:
            parts.append(f"finished early, after {max(100 * self.total // earlier_total, 1)}% of the planned work")
        elif earlier_total and self.total != earlier_total:
            change = math.ceil(100 * abs(self.total - earlier_total) / earlier_total)
            parts.append(f"{change:,}% {'more' if self.total > earlier_total else 'less'} work than planned")
        return parts

    def next_line(self) -> str:
        if not self.total:
            return "working"
        count = f"{self.done:,} of {self.total:,}{' ' * bool(self.unit)}{self.unit} ({100 * self.done // self.total}%)"
        said, self._said_total = self._said_total, self.total
        return ", ".join([count, *self.outlook(said)])


def duration_text(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds), 1)} s"
    return f"{round(seconds / 60)} min" if seconds < 5_400 else f"{seconds / 3_600:.1f} h"


class ProgressPrinter:
    """Prints a fit's progress: at the start of each phase, at its end, and in between once in so many seconds."""

    def __init__(self, name: str, seconds: float) -> None:
        self._name, self._seconds, self._text, self._printed_at = name, seconds, ProgressText(), -math.inf

    def __call__(self, done: int, total: int, objective: float | None, phase: str = "") -> None:
        is_new = phase != self._text.phase
        self._text.update(done, total, objective, phase)
        if is_new or done >= total or time.monotonic() - self._printed_at >= self._seconds:
            print(f"{self._name}: {self._text.next_line()}", flush=True)
            self._printed_at = time.monotonic()
