"""Stages as they go: a bar on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

_LINE_SECONDS = 10

_log = logging.getLogger("featpipe")


class Meter:
    """One stage's progress."""

    def __init__(self, name: str, bar: Progress) -> None:
        self._name, self._bar, self._task = name, bar, bar.add_task(name, total=None)
        self._done, self._total, self._said_at = 0, 0, time.monotonic()

    def set(self, done: int, total: int) -> None:
        self._done, self._total = min(done, total), total
        self._bar.update(self._task, completed=self._done, total=total)
        if self._bar.disable and total and time.monotonic() - self._said_at >= _LINE_SECONDS:
            self._said_at = time.monotonic()
            _log.info("%s: %s of %s (%d%%)", self._name, f"{self._done:,}", f"{total:,}", 100 * self._done // total)

    def advance(self, amount: int) -> None:
        self.set(self._done + amount, self._total)


@contextmanager
def stage_meter(name: str, seconds: dict[str, float]) -> Iterator[Meter]:
    """Show a stage, and note in ``seconds`` how long it took."""
    shown = _log.isEnabledFor(logging.INFO) and sys.stderr.isatty()
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    if not shown:
        _log.info("%s: started", name)
    start = time.monotonic()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not shown) as bar:
        yield Meter(name, bar)
    seconds[name] = round(time.monotonic() - start, 3)
    _log.info("%s: done in %.1f s", name, seconds[name])
