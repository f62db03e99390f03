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

from featcore._base import FeatcoreWarning
from featpipe._base import SourceChangedError, log

_LINE_SECONDS = 10


class ProgressMeter:
    """Shows one stage's progress."""

    def __init__(self, name: str, bar: Progress) -> None:
        self._name, self._bar, self._task = name, bar, bar.add_task(name, total=None)
        self._done = self._total = 0

    @classmethod
    def hidden(cls) -> "ProgressMeter":
        return cls("", Progress(disable=True))

    def set(self, done: int, total: int) -> None:
        self._done, self._total = min(done, total), total
        self._bar.update(self._task, completed=self._done, total=total)

    def log_until(self, ended: threading.Event) -> None:
        """Log the progress every few seconds, so that a stage which has stalled shows as one."""
        while not ended.wait(_LINE_SECONDS):
            share = 100 * self._done // max(self._total, 1)
            log.info(
                "%s: %s", self._name, f"{self._done:,} of {self._total:,} ({share}%)" if self._total else "working"
            )

    def advance(self, amount: int) -> None:
        self.set(self._done + amount, self._total)


@contextmanager
def stage_meter(name: str) -> Iterator[ProgressMeter]:
    """Show a stage's start, its progress and its end."""
    shown = log.isEnabledFor(logging.INFO) and sys.stderr.isatty()
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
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
    log.info("%s: done in %.1f s", name, time.monotonic() - start)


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
