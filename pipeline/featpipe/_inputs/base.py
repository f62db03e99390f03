"""What a source of rows and a source of patches have in common."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from featcore import _storage
from featcore._checks import InputError, warn_of
from featpipe._dataset import Files
from featpipe._formats.base import some
from featpipe._progress import Meter, stage_meter
from featpipe._sections import Patches, Reading
from featpipe._shards import ShardRows
from featpipe._sources import Source
from featpipe._survey import Skipped, headers, survey
from featpipe._workers import Workers

MAX_FEATURES = 2**20

UNKNOWN_ROWS = 1_000_000
"""Stands in for the number of rows in the checks that come before it is known."""

_FEW = 32
"""The headers of so many files are read at once, so that most refusals need no workers."""

log = logging.getLogger("featpipe")


@dataclass(frozen=True)
class Outline:
    """Rows that do not exist yet."""

    shape: tuple[int, int]
    dtype: np.dtype
    stored_dtype: np.dtype
    holes: bool

    def read(self, start: int, stop: int) -> np.ndarray:
        raise NotImplementedError("an outline has no values")


@dataclass(frozen=True)
class Form:
    """What a row is a patch of."""

    shape: tuple[int, ...]  # with the channels last, if there are several
    channels: int
    patches: Patches
    sample_rate: int | None = None

    def described(self) -> dict[str, Any]:
        """As a model's settings hold it."""
        rate = {"sample_rate": self.sample_rate} if self.sample_rate else {}
        return {"shape": list(self.shape), "channels": self.channels, **rate}


class Input:
    """It is made on the driver; then `survey` runs unless it `is_surveyed`, and then `load`."""

    as_rows: bool
    rows: ShardRows
    files: Files
    form: Form | None = None

    def __init__(self, source: Source, reading: Reading, at_once: bool) -> None:
        """``at_once`` reads all headers here."""
        self.source, self.options, self.dtype = source, reading.options, reading.dtype
        self.found: dict[str, Any] = {}  # for the metrics
        self.is_surveyed = at_once or len(source.files) <= _FEW
        self._shape: tuple[int, int] | None = None
        self._headers, self._skipped = headers(source.files[: None if at_once else _FEW], self.options, self.as_rows)
        self._look()

    @property
    def outline(self) -> Outline | None:
        """None until a file has been readable."""
        return self._shape and Outline(self._shape, self.dtype, self.dtype, self.options.mask_nan)

    @property
    def stage(self) -> str | None:
        """The name of what `load` does, unless that takes no time."""
        raise NotImplementedError

    def survey(self, workers: Workers, meter: Meter) -> None:
        meter.set(_FEW, len(self.source.files))
        more, skipped = survey(workers, self.source.files[_FEW:], self.options, self.as_rows)
        self._headers, self._skipped, self.is_surveyed = self._headers + more, self._skipped | skipped, True
        self._look()

    def load(self, workers: Workers, meter: Meter, target: str, *elsewhere: str) -> None:
        """Set `rows` and `files`. Rows that need writing go to ``target``, unless they are there or ``elsewhere``."""
        raise NotImplementedError

    def survey_and_load(self, workers: Workers, target: str) -> None:
        """Both, each shown as a stage."""
        if not self.is_surveyed:
            with stage_meter("headers", {}) as meter:
                workers.on_progress = meter.advance
                self.survey(workers, meter)
        with stage_meter(self.stage, {}) if self.stage else nullcontext(Meter.hidden()) as meter:
            workers.on_progress = meter.advance
            self.load(workers, meter, target)
            self.report()

    def first_files(self) -> Files:
        """As `files`, but for patches that were cut before, the files that they were cut from."""
        return self.files

    def first_paths(self) -> list[str]:
        """Of `first_files`, before anything is loaded."""
        paths = [file.path for file in self.source.files]
        return [inner for path in paths for inner in Files.load(path).paths] if self.source.is_cut else paths

    def report(self) -> None:
        """Say what was left out, and note it in `found`."""
        others, skipped = self.source.passed_over, self._skipped
        self.found |= {"rows": self.rows.shape[0], "features": self.rows.shape[1], "files": len(set(self.files.paths))}
        self.found |= {"other_files": len(others), "skipped": [{"file": f, "reason": r} for f, r in skipped.items()]}
        if others:
            log.info("passing over %s files of other kinds, such as %s", f"{len(others):,}", others[0])
        if skipped:
            warn_of([f"{len(skipped):,} unreadable files were skipped; the metrics list them: {some(list(skipped))}"])

    def _examine(self) -> tuple[int, int] | None:
        """Check the headers that are known. Returns the shape of the rows, as far as they tell."""
        raise NotImplementedError

    def _stored(self, workers: Workers, write: Callable[[], Files], target: str, *elsewhere: str) -> str:
        """Where the dataset is, once ``write`` has made it, now or in an earlier run. Sets `files`."""
        if not (found := workers.checkpoints.sealed(target, *elsewhere)):
            found = target, write()
            workers.checkpoints.seal(*found)
        _storage.remove(f"{target}-scratch")
        location, self.files = found
        return location

    def _look(self) -> None:
        if self.is_surveyed and not self._headers and self._skipped:
            path, reason = next(iter(self._skipped.items()))
            raise InputError(f"none of the source's files can be read; the first, {path}, {reason}")
        self._shape = self._examine()
        if self._shape and self._shape[1] > MAX_FEATURES:
            raise InputError(f"a row would have {self._shape[1]:,} features, and the limit is {MAX_FEATURES:,}")

    def _skip(self, skipped: Skipped) -> None:
        """Go on as if these files were not there."""
        self._skipped |= skipped
        self._headers = [header for header in self._headers if header.path not in skipped]
        self._look()
