"""Rows in one or several files: read where they are if a block is quick to find there, and otherwise copied once."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, Self

import numpy as np

from featcore._blocks import merge_tree
from featcore._checks import warn_of
from featcore._rows import checked
from featcore._storage import join
from featpipe._dataset import LABELS
from featpipe._formats import ZARR, describe
from featpipe._formats.array_rows import ArrayTable, as_table
from featpipe._formats.base import Options, Unreadable
from featpipe._formats.table import Table
from featpipe._journal import each_once
from featpipe._spool import Piece, Spool, Writer
from featpipe._survey import Skipped, skip_or_raise
from featpipe._workers import Workers

_MOST_IN_PLACE = 1_024
"""Shards. Every task carries the header of each."""

_TASK_BYTES = 2**26


@dataclass(frozen=True)
class ShardRows:
    tables: tuple[ArrayTable, ...]
    edges: tuple[int, ...]
    dtype: np.dtype
    stored_dtype: np.dtype
    holes: bool

    @classmethod
    def of(cls, tables: list[Any], dtype: np.dtype, holes: bool) -> Self:
        edges = (0, *accumulate(table.n_rows for table in tables))
        return cls(tuple(tables), edges, dtype, coarsest(tables), holes)

    @classmethod
    def of_dataset(cls, location: str, holes: bool, has_labels: bool = False) -> Self:
        look = partial(describe, location, ZARR)
        table = as_table(look(Options())[0], Options(), look)
        if has_labels:
            table = replace(table, label=describe(join(location, LABELS), ZARR, Options())[0])
        return cls.of([table], table.dtype, holes)

    @property
    def shape(self) -> tuple[int, int]:
        return self.edges[-1], self.tables[0].width

    @property
    def has_labels(self) -> bool:
        return self.tables[0].label is not None

    def read(self, start: int, stop: int) -> np.ndarray:
        parts = [checked(t.read(a, b), self.dtype, t.path, a, self.holes) for t, a, b in self._parts(start, stop)]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty((0, self.shape[1]), self.dtype), *parts])

    def labels(self, start: int, stop: int) -> list[str]:
        return [label for table, first, last in self._parts(start, stop) for label in table.labels(first, last)]

    def _parts(self, start: int, stop: int) -> Iterator[tuple[ArrayTable, int, int]]:
        while start < stop:
            number = bisect_right(self.edges, start) - 1
            first, end = self.edges[number], min(self.edges[number + 1], stop)
            yield self.tables[number], start - first, end - first
            start = end


def coarsest(tables: list[Table]) -> np.dtype:
    """The type that says how much of a value may be rounding."""
    floats = [table.dtype for table in tables if table.dtype.kind == "f"]
    return min(floats, key=lambda dtype: dtype.itemsize, default=tables[0].dtype)


def can_stay(tables: list[Table], options: Options) -> bool:
    """Damage shows only when a file is read, so skipping needs a pass before any row has its number."""
    seekable = all(isinstance(table, ArrayTable) and table.seekable for table in tables)
    return seekable and len(tables) <= _MOST_IN_PLACE and not options.skip_unreadable


@dataclass(frozen=True)
class Range:
    """Of each feature, as stored."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, start: int = 0) -> "Range":
        return cls(np.fmin.reduce(rows).astype(np.float64), np.fmax.reduce(rows).astype(np.float64))

    def __add__(self, other: "Range") -> "Range":
        return Range(np.fmin(self.low, other.low), np.fmax(self.high, other.high))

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
class Copied:
    pieces: list[Piece]
    counts: list[tuple[str, int]]  # for each part that was read, its file and its rows
    skipped: Skipped
    range: list[Range]  # one, unless there were no rows

    def __add__(self, other: "Copied") -> "Copied":
        both = self.range + other.range
        return Copied(
            self.pieces + other.pieces,
            self.counts + other.counts,
            self.skipped | other.skipped,
            both and [merge_tree(both)],
        )


def spool_rows(workers: Workers, tables: list[Table], spool: Spool, options: Options, n_tasks: int) -> Copied:
    """Its progress is in bytes."""
    parts = [(table, part, size) for table in tables for part, size in table.parts()]
    budget = min(sum(size for *_, size in parts) / n_tasks, _TASK_BYTES)
    groups: list[list[tuple[Table, Any]]] = []
    sizes: list[int] = []
    for table, part, size in parts:
        if not groups or sizes[-1] + size > budget:
            groups.append([])
            sizes.append(0)
        groups[-1].append((table, part))
        sizes[-1] += size
    calls = [partial(_copy, spool, group, number, options) for number, group in enumerate(groups)]
    return merge_tree(each_once(workers, f"copy-{spool.name}", calls, sizes))


def _copy(spool: Spool, parts: list[tuple[Table, Any]], number: int, options: Options) -> Copied:
    writer, key = Writer(spool, number), number << 40
    counts, skipped, ranges = [], Skipped(), list[Range]()
    for table, part in parts:
        first = key
        try:
            for values, labels, first_row in table.batches(part):
                rows = checked(values, spool.dtype, table.path, first_row, options.mask_nan)
                writer.add(np.arange(key, key := key + len(rows)), rows, labels=labels)
                ranges = [merge_tree([*ranges, Range.of(values)])]
        except Unreadable as error:
            skip_or_raise(table.path, error, skipped if options.skip_unreadable else None)
        counts.append((table.path, key - first))
    return Copied(writer.finish(), counts, skipped, ranges)
