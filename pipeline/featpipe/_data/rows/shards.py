"""Rows in one or several files, read where they are."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, Self

import numpy as np

from featcore import _files
from featcore._base import Hint, InputError, add_hint
from featcore._engine import checked, rounding_of
from featpipe._config import ReadOptions
from featpipe._data.formats import ZARR, SeekableTable, StoredArray, StoredTable, array_table, read_headers
from featpipe._storage import ORIGINS, label_arrays

MOST_IN_PLACE = 1_024
"""Shards. Every task carries the header of each."""


@dataclass(frozen=True)
class ShardRows:
    tables: tuple[SeekableTable, ...]
    edges: tuple[int, ...]
    dtype: np.dtype
    stored_dtype: np.dtype
    has_missing: bool

    @classmethod
    def of(cls, tables: list[Any], dtype: np.dtype, has_missing: bool) -> Self:
        edges = (0, *accumulate(table.n_rows for table in tables))
        return cls(tuple(tables), edges, dtype, coarsest(tables), has_missing)

    @classmethod
    def of_dataset(
        cls, location: str, has_missing: bool, label_names: Sequence[str] = (), has_origins: bool = False
    ) -> Self:
        """Open one of our own datasets, and perhaps the labels and the origins in its folder."""
        labels = tuple(_headers(_files.join(location, name))[0] for name in label_arrays(len(label_names)))
        origins = _headers(_files.join(location, ORIGINS))[0] if has_origins else None
        table = array_table(_headers(location)[0], ReadOptions(), _headers)
        table = replace(table, label_keys=labels, label_names=tuple(label_names), stored_origins=origins)
        return cls.of([table], table.dtype, has_missing)

    @property
    def shape(self) -> tuple[int, int]:
        return self.edges[-1], self.tables[0].width

    @property
    def label_names(self) -> tuple[str, ...]:
        return self.tables[0].label_names

    @property
    def origin_width(self) -> int:
        return self.tables[0].origin_width

    def read(self, start: int, stop: int) -> np.ndarray:
        parts = [
            checked_rows(table, table.read(a, b), a, partial(table.origins, a, b), self.dtype, self.has_missing)
            for table, a, b in self._parts(start, stop)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty((0, self.shape[1]), self.dtype), *parts])

    def labels(self, start: int, stop: int, column: int = 0) -> list[str]:
        return [label for table, a, b in self._parts(start, stop) for label in table.labels(a, b, column)]

    def origins(self, start: int, stop: int) -> np.ndarray:
        """Return each row's sequence and position in its file."""
        return np.concatenate([table.origins(a, b) for table, a, b in self._parts(start, stop)])

    def _parts(self, start: int, stop: int) -> Iterator[tuple[SeekableTable, int, int]]:
        while start < stop:
            number = bisect_right(self.edges, start) - 1
            first, end = self.edges[number], min(self.edges[number + 1], stop)
            yield self.tables[number], start - first, end - first
            start = end


def _headers(location: str, options: ReadOptions | None = None) -> list[StoredArray]:
    return read_headers(location, ZARR, options or ReadOptions())


def checked_rows(
    table: StoredTable,
    values: np.ndarray,
    first_row: int,
    origins: Callable[[], np.ndarray],
    dtype: np.dtype,
    has_missing: bool,
) -> np.ndarray:
    """Convert a table's values as `checked` does. If its rows are positions, a refusal gives the index in the file."""
    try:
        return checked(values, dtype, table.path, first_row, has_missing)
    except InputError as error:
        if table.origin_width:
            is_bad = (np.abs(values) > np.finfo(dtype).max) | (np.isnan(values) & (not has_missing))
            index = origins()[is_bad.any(axis=1).argmax()].tolist()
            add_hint(error, Hint("rows", f"that is at {index} in the file; if it is padding, name a mask in [rows]"))
        if not has_missing and np.isnan(values).any():
            add_hint(error, Hint("mask_nan", "mask_nan = true takes NaN as missing"))
        raise


def coarsest(tables: list[StoredTable]) -> np.dtype:
    """Return the least precise of the tables' types, which says how much of a value may be rounding."""
    return max((table.stored_dtype for table in tables), key=rounding_of)


def can_stay(tables: list[StoredTable], options: ReadOptions) -> bool:
    """Say whether the tables can be read in place.

    Damage shows only when a file is read, so skipping needs a pass before any row has its number.
    """
    seekable = all(isinstance(table, SeekableTable) and table.seekable for table in tables)
    return seekable and len(tables) <= MOST_IN_PLACE and not options.skip_unreadable
