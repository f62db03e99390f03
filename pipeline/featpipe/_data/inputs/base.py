"""What a source of rows and a source of patches have in common."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from featcore import _files
from featcore._base import InputError, warn_of
from featcore._convolution import TileRows
from featcore._engine import Rows
from featcore._model import ChannelNormalization, ContrastNormalization
from featpipe._base import abbreviate, log
from featpipe._cluster import StageContext, Workers, shown_stage
from featpipe._config import Patches, ReadSettings
from featpipe._data.rows import ShardRows
from featpipe._data.sources import Headers, Skipped, Source
from featpipe._resume import Checkpoints
from featpipe._storage import FileCounts

MAX_FEATURES = 2**20

UNKNOWN_ROWS = 1_000_000
"""Stands in for the number of rows in the checks that come before it is known."""


@dataclass(frozen=True)
class PlannedRows:
    """Gives the shape and the type of rows that do not exist yet."""

    shape: tuple[int, int]
    dtype: np.dtype
    stored_dtype: np.dtype
    has_missing: bool

    def read(self, start: int, stop: int) -> np.ndarray:
        raise NotImplementedError("these rows do not exist yet, so only their shape and type can be used")


@dataclass(frozen=True)
class PatchSpec:
    """Says what a row is a patch of."""

    shape: tuple[int, ...]  # with the channels last, if there are several
    channels: int
    patches: Patches
    sample_rate: int | None = None
    channel_names: tuple[str, ...] = ()  # each with its unit, if the files give them

    def __post_init__(self) -> None:
        if self.patches.remove_mean == "channels" and math.prod(self.shape) == self.channels:
            raise InputError('[patches] remove_mean = "channels" would leave nothing of a patch of one pixel')

    def contrast(self, epsilon: float | None) -> ContrastNormalization:
        """Return the normalisation that takes away the mean which ``[patches]`` names."""
        if self.patches.remove_mean == "channels" and self.channels > 1:
            return ChannelNormalization(True, epsilon, self.channels)
        return ContrastNormalization(bool(self.patches.remove_mean), epsilon)

    def described(self) -> dict[str, Any]:
        """Return it as a model's settings hold it."""
        rate = {"sample_rate": self.sample_rate} if self.sample_rate else {}
        names = {"channel_names": list(self.channel_names)} if self.channel_names else {}
        return {"shape": list(self.shape), "channels": self.channels, **rate, **names}


@dataclass(frozen=True)
class Dataset:
    """Holds a source's rows once they can be read a block at a time, and says what they are."""

    rows: ShardRows | TileRows
    files: FileCounts
    patch_spec: PatchSpec | None
    columns: list[str]  # empty unless the files name them
    summary: dict[str, Any]  # what the metrics hold under ``source``
    is_cut_before: bool = False  # whether its files are datasets of patches

    def original_files(self) -> FileCounts:
        """Return `files`, or for patches that were cut before, the files that they were cut from."""
        if not self.is_cut_before:
            return self.files
        parts = [FileCounts.load(name) for name in self.files.names]
        return FileCounts([name for part in parts for name in part.names], [n for part in parts for n in part.counts])


@dataclass(frozen=True)
class Input(ABC):
    """Holds a source and its headers, which are checked when it is made. Once it has all of them, it can `load`."""

    source: Source
    reading: ReadSettings
    headers: Headers

    def __post_init__(self) -> None:
        if self.has_all_headers and not self.headers.found and self.headers.skipped:
            path, reason = next(iter(self.headers.skipped.items()))
            raise InputError(f"none of the source's files can be read; the first, {path}, {reason}")
        if (planned := self.planned_rows) and planned.shape[1] > MAX_FEATURES:
            raise InputError(f"a row would have {planned.shape[1]:,} features, and the limit is {MAX_FEATURES:,}")

    @property
    def has_all_headers(self) -> bool:
        return not self.headers.unread

    @property
    def first_file(self) -> str:
        """The first file that could be read, which every worker must see."""
        return next((header.path for header in self.headers.found), self.source.files[0].path)

    @cached_property
    def planned_rows(self) -> PlannedRows | None:
        """The rows' shape and type, as far as the headers tell. None until a file has been readable."""
        shape, (options, dtype) = self._check_headers(), self.reading
        return shape and PlannedRows(shape, dtype, dtype, options.mask_nan)

    @property
    @abstractmethod
    def patch_spec(self) -> PatchSpec | None:
        """The shape and the treatment of the patches that the rows are, if they are patches."""

    @property
    @abstractmethod
    def stage_name(self) -> str | None:
        """The name of what `load` does, unless that takes no time."""

    @property
    def columns(self) -> list[str]:
        """The features' names, if a file gives them."""
        return []

    def in_column_order(self, columns: Sequence[str], whose: str) -> Self:
        """Return this input with its named columns in this order. ``whose`` says, for messages, where that is from."""
        return self

    def cut_like(self, other: "Input") -> Self:
        """Return this input with rows that are cut as another's, where that depends on the files."""
        return self

    def with_all_headers(self, context: StageContext) -> Self:
        """Read the remaining headers on the workers, and check them."""
        return self if self.has_all_headers else replace(self, headers=self.headers.completed(context))

    @abstractmethod
    def load(self, context: StageContext, target: str, elsewhere: Sequence[str] = ()) -> Dataset:
        """Make the rows readable. Those that need writing go to ``target``, unless they are there or ``elsewhere``."""

    def original_paths(self) -> list[str]:
        """Return the paths of `Dataset.original_files`, before anything is loaded."""
        paths = [file.path for file in self.source.files]
        return [inner for path in paths for inner in FileCounts.load(path).paths] if self.source.is_cut else paths

    @abstractmethod
    def _check_headers(self) -> tuple[int, int] | None:
        """Check the headers that are known, and return the shape of the rows, as far as they tell."""

    def _without(self, skipped: Skipped) -> Self:
        return replace(self, headers=self.headers.without(skipped))

    def _why_idle(self, path: str) -> str:
        """Say why a file that could be read gives no rows."""
        return "has no rows"

    def _summarize(self, rows: Rows, files: FileCounts) -> dict[str, Any]:
        """Tell the user what was left out, and return the part of the summary that every input has."""
        others, skipped = self.source.passed_over, self.headers.skipped
        if others:
            log.info("passing over %s files of other kinds, such as %s", f"{len(others):,}", others[0])
        if skipped:
            names = abbreviate(list(skipped))
            files_were = "file was" if len(skipped) == 1 else "files were"
            warn_of([f"{len(skipped):,} unreadable {files_were} skipped, as the metrics list: {names}"])
        if broken := [path for path in others if _is_lost_folder(path)]:
            warn_of([f"The source holds broken links, which may have led to data: {abbreviate(broken)}"])
        seen = {*files.paths, *skipped}
        if idle := {file.path: self._why_idle(file.path) for file in self.source.files if file.path not in seen}:
            log.info("no rows come from %s, as the metrics list", abbreviate(list(idle)))
        return {
            "rows": rows.shape[0],
            "features": rows.shape[1],
            "files": len(set(files.paths)),
            "other_files": len(others),
            "skipped": [{"file": file, "reason": reason} for file, reason in (skipped | idle).items()],
        }


def _is_lost_folder(path: str) -> bool:
    """Say whether a path is a broken link that is named as a folder or a store would be."""
    return os.path.splitext(path)[1].lower() in ("", ".zarr") and os.path.islink(path) and not os.path.exists(path)


def load_in_stages(given: Input, workers: Workers, target: str) -> Dataset:
    """Read an input's headers and load it, for a command that keeps no checkpoints."""
    with shown_stage(workers, None if given.has_all_headers else "headers") as context:
        given = given.with_all_headers(context)
    with shown_stage(workers, given.stage_name) as context:
        return given.load(context, target)


def write_once(
    checkpoints: Checkpoints, write: Callable[[], FileCounts], target: str, elsewhere: Sequence[str] = ()
) -> tuple[str, FileCounts]:
    """Write a dataset, unless an earlier run has. Returns where it is, and the files that it came from."""
    if not (found := checkpoints.sealed(target, *elsewhere)):
        found = target, write()
        checkpoints.seal(*found)
    _files.remove(f"{target}-scratch")
    return found
