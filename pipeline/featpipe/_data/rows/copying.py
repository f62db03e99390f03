"""Copying tables that cannot be read in place into a spool, and noting the range of each feature on the way."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from featcore._base import DamagedFileError, warn_of
from featcore._engine import merge_tree
from featpipe._cluster import StageContext, run_resumable
from featpipe._config import ReadOptions
from featpipe._data.formats import StoredTable
from featpipe._data.rows.shards import checked_rows
from featpipe._data.rows.spool import Spool, SpoolFile, SpoolWriter
from featpipe._data.sources import Skipped, skip_or_raise

_TASK_BYTES = 2**26


@dataclass(frozen=True)
class FeatureRange:
    """Holds the least and the greatest value of each feature, as stored."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, start: int = 0) -> "FeatureRange":
        return cls(np.fmin.reduce(rows).astype(np.float64), np.fmax.reduce(rows).astype(np.float64))

    def __add__(self, other: "FeatureRange") -> "FeatureRange":
        return FeatureRange(np.fmin(self.low, other.low), np.fmax(self.high, other.high))

    @property
    def overflows_float32(self) -> bool:
        return bool((np.fmax(-self.low, self.high) > np.finfo(np.float32).max).any())

    def check_cast(self) -> None:
        """Warn of features whose whole range float32 would cover in a few steps."""
        single, spread = np.finfo(np.float32), self.high - self.low
        step = np.maximum(float(single.eps) * np.maximum(np.abs(self.low), np.abs(self.high)), float(single.tiny))
        if len(erased := np.flatnonzero((spread > 0) & (spread < 64 * step))):
            first = erased[0]
            warn_of(
                [
                    f"float32 erases the variation of {len(erased)} features; column {first} lies within "
                    f'{spread[first]:.3g} of {self.low[first]:.9g}. Set dtype = "float64" in the run file.'
                ]
            )


@dataclass(frozen=True)
class CopyResult:
    pieces: list[SpoolFile]
    counts: list[tuple[str, int]]  # for each part that was read, its file and its rows
    skipped: Skipped
    range: list[FeatureRange]  # one, unless there were no rows

    def __add__(self, other: "CopyResult") -> "CopyResult":
        both = self.range + other.range
        return CopyResult(
            self.pieces + other.pieces,
            self.counts + other.counts,
            self.skipped | other.skipped,
            both and [merge_tree(both)],
        )


def spool_rows(
    context: StageContext, tables: list[StoredTable], spool: Spool, options: ReadOptions, n_tasks: int
) -> CopyResult:
    """Copy tables into a spool, on the workers. Its progress is in bytes."""
    parts = [(table, part, size) for table in tables for part, size in table.parts()]
    budget = min(sum(size for *_, size in parts) / n_tasks, _TASK_BYTES)
    groups: list[list[tuple[StoredTable, Any]]] = []
    sizes: list[int] = []
    for table, part, size in parts:
        if not groups or sizes[-1] + size > budget:
            groups.append([])
            sizes.append(0)
        groups[-1].append((table, part))
        sizes[-1] += size
    calls = [partial(_copy, spool, group, number, options) for number, group in enumerate(groups)]
    return merge_tree(run_resumable(context, f"copy-{spool.name}", calls, sizes))


def _copy(spool: Spool, parts: list[tuple[StoredTable, Any]], number: int, options: ReadOptions) -> CopyResult:
    writer, key = SpoolWriter(spool, number), number << 40
    counts, skipped, ranges = [], Skipped(), list[FeatureRange]()
    for table, part in parts:
        first = key
        try:
            for values, labels, first_row, origins in table.batches(part):
                rows = checked_rows(table, values, first_row, partial(np.array, origins), spool.dtype, options.mask_nan)
                writer.add(np.arange(key, key := key + len(rows)), rows, 0 if origins is None else origins, labels)
                ranges = [merge_tree([*ranges, FeatureRange.of(values)])]
        except DamagedFileError as error:
            skip_or_raise(table.path, error, skipped if options.skip_unreadable else None)
        counts.append((table.path, key - first))
    return CopyResult(writer.finish(), counts, skipped, ranges)
