"""Stages as they go: a bar on a terminal, plain lines in a log."""

import logging
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from featcore._base import FeatcoreWarning, ProgressText
from featpipe._base import SourceChangedError, log

_LINE_SECONDS = 10


class ProgressMeter:
    """Shows one stage's progress. A stage may have several parts, each with its own count and unit."""

    def __init__(self, name: str, bar: Progress) -> None:
        self._name, self._bar, self._task = name, bar, bar.add_task(name, total=None, unit="", outlook="")
        self._text, self._done = ProgressText(), 0

    @classmethod
    def hidden(cls) -> "ProgressMeter":
        return cls("", Progress(disable=True))

    def begin(self, total: int, unit: str) -> None:
        """Start a part of the stage. ``unit`` says what is counted, such as ``"rows coded"``."""
        self._text = ProgressText(unit)
        self.set(0, total)

    def set(self, done: int, total: int, objective: float | None = None, phase: str = "") -> None:
        self._done = done
        (text := self._text).update(done, total, objective, phase)
        outlook = ", ".join(text.outlook(text.first_total))
        self._bar.update(self._task, completed=text.done, total=total, unit=text.unit, outlook=outlook)

    def advance(self, amount: int) -> None:
        self.set(self._done + amount, self._text.total)

    def log_until(self, ended: threading.Event) -> None:
        """Log the progress every few seconds, so that a stage which has stalled shows as one."""
        while not ended.wait(_LINE_SECONDS):
            log.info("%s: %s", self._name, self._text.next_line())

    def conclusion(self) -> str:
        """Word the last objective, and a total that was not the planned one."""
        return "".join(f", {part}" for part in self._text.outlook(self._text.first_total))


@contextmanager
def stage_meter(name: str) -> Iterator[ProgressMeter]:
    """Show a stage's start, its progress and its end."""
    shown = log.isEnabledFor(logging.INFO) and sys.stderr.isatty()
    columns = (
        TextColumn("{task.description}"),
        BarColumn(20),
        TaskProgressColumn(),
        TextColumn("{task.fields[unit]}"),
        TimeElapsedColumn(),
        TextColumn("{task.fields[outlook]}"),
    )
    if not shown:
        log.info("%s: started", name)
    start = time.monotonic()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, disable=not shown)
    with bar if shown else nullcontext():  # older versions of rich end even a disabled bar with an empty line
        meter, ended = ProgressMeter(name, bar), threading.Event()
        if not shown:
            threading.Thread(target=meter.log_until, args=[ended], daemon=True).start()
        try:
            yield meter
        finally:
            ended.set()
    log.info("%s: done in %.1f s%s", name, time.monotonic() - start, meter.conclusion())


@contextmanager
def noting_warnings(notes: list[str]) -> Iterator[list[warnings.WarningMessage]]:
    """Keep our warnings for the metrics, where a run that nobody watched can still be asked for them.

    It gives those so far, and shows them when the block ends, unless that is because a source has changed.
    """
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", FeatcoreWarning)
            yield caught
    except SourceChangedError:
        caught.clear()
        raise
    finally:
        for warning in caught:
            if issubclass(warning.category, FeatcoreWarning):
                notes.append(str(warning.message))
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
