"""Rows in one or several files, read where they are."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, Self

import numpy as np

from featcore import _files
from featcore._engine import checked, rounding_of
from featpipe._config import ReadOptions
from featpipe._data.formats import ZARR, ArrayTable, StoredTable, as_table, read_headers
from featpipe._storage import LABELS

_MOST_IN_PLACE = 1_024
"""Shards. Every task carries the header of each."""


@dataclass(frozen=True)
class ShardRows:
    tables: tuple[ArrayTable, ...]
    edges: tuple[int, ...]
    dtype: np.dtype
    stored_dtype: np.dtype
    has_missing: bool

    @classmethod
    def of(cls, tables: list[Any], dtype: np.dtype, has_missing: bool) -> Self:
        edges = (0, *accumulate(table.n_rows for table in tables))
        return cls(tuple(tables), edges, dtype, coarsest(tables), has_missing)

    @classmethod
    def of_dataset(cls, location: str, has_missing: bool, has_labels: bool = False) -> Self:
        look = partial(read_headers, location, ZARR)
        table = as_table(look(ReadOptions())[0], ReadOptions(), look)
        if has_labels:
            table = replace(table, label=read_headers(_files.join(location, LABELS), ZARR, ReadOptions())[0])
        return cls.of([table], table.dtype, has_missing)

    @property
    def shape(self) -> tuple[int, int]:
        return self.edges[-1], self.tables[0].width

    @property
    def has_labels(self) -> bool:
        return self.tables[0].label is not None

    def read(self, start: int, stop: int) -> np.ndarray:
        parts = [checked(t.read(a, b), self.dtype, t.path, a, self.has_missing) for t, a, b in self._parts(start, stop)]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty((0, self.shape[1]), self.dtype), *parts])

    def labels(self, start: int, stop: int) -> list[str]:
        return [label for table, first, last in self._parts(start, stop) for label in table.labels(first, last)]

    def _parts(self, start: int, stop: int) -> Iterator[tuple[ArrayTable, int, int]]:
        while start < stop:
            number = bisect_right(self.edges, start) - 1
            first, end = self.edges[number], min(self.edges[number + 1], stop)
            yield self.tables[number], start - first, end - first
            start = end


def coarsest(tables: list[StoredTable]) -> np.dtype:
    """Return the least precise of the tables' types, which says how much of a value may be rounding."""
    return max((table.stored_dtype for table in tables), key=rounding_of)


def can_stay(tables: list[StoredTable], options: ReadOptions) -> bool:
    """Say whether the tables can be read in place.

    Damage shows only when a file is read, so skipping needs a pass before any row has its number.
    """
    seekable = all(isinstance(table, ArrayTable) and table.seekable for table in tables)
    return seekable and len(tables) <= _MOST_IN_PLACE and not options.skip_unreadable
