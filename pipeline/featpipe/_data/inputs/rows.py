"""A source that already is rows: shards in any format, or patches that were cut before."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from string import digits
from typing import Self

import numpy as np

from featcore import _files
from featcore._base import InputError, warn_of
from featpipe._base import abbreviate
from featpipe._cluster import DaskEngine, StageContext
from featpipe._config import Patches, ReadSettings
from featpipe._data.formats import ArrayTable, CsvTable, FlattenedArray, SeekableTable, StoredArray, StoredTable
from featpipe._data.inputs.base import UNKNOWN_ROWS, Dataset, Input, PatchSpec, write_once
from featpipe._data.rows import (
    FeatureRange,
    ShardRows,
    Spool,
    StratifiedDraw,
    can_stay,
    coarsest,
    count_rows,
    pack,
    scratch_for,
    spool_rows,
)
from featpipe._data.sources import Headers, Source
from featpipe._storage import FileCounts, check_notes


@dataclass(frozen=True)
class RowInput(Input):
    """Takes a source's files as rows: in place if a block is quick to find there, and otherwise through one copy."""

    patches: Patches | None  # for patches that were cut before: how their mean and contrast are to be treated
    column_order: tuple[tuple[str, ...], str] | None = None  # names, and whose they are

    @classmethod
    def open(cls, source: Source, reading: ReadSettings, patches: Patches | None, at_once: bool = False) -> Self:
        """Read and check the first headers, or with ``at_once`` all of them."""
        return cls(source, reading, Headers.first(source, reading.options, True, at_once), patches)

    @property
    def stage_name(self) -> str | None:
        if not can_stay(self._tables, self.reading.options):
            return "copying"
        return "checking" if self._is_narrowed else None

    @cached_property
    def patch_spec(self) -> PatchSpec | None:
        specs = [_spec_of(table, self.patches) for table in self._with_rows]
        for table, spec in zip(self._with_rows, specs, strict=True):
            if _sort(spec) != _sort(specs[0]):
                raise InputError(f"{self._with_rows[0].path} and {table.path} do not hold the same sort of patches")
        return specs[0] if specs else None

    @property
    def columns(self) -> list[str]:
        return next((list(table.names) for table in self._tables if table.names), [])

    def in_column_order(self, columns: Sequence[str], whose: str) -> Self:
        return replace(self, column_order=(tuple(columns), whose) if columns else None)

    @property
    def tables(self) -> list[StoredTable]:
        """Its files that have rows, in the order of their rows."""
        return self._tables

    def rows_at_hand(self) -> ShardRows | None:
        """Return the rows as they lie in their files, even if a block is slow to find. None if they have no places."""
        if all(
            isinstance(table, SeekableTable) and table.n_rows and getattr(table, "edges", True)
            for table in self._tables
        ):
            return ShardRows.of(self._tables, self.reading.dtype, self.reading.options.mask_nan)
        return None

    def load(self, context: StageContext, target: str, elsewhere: Sequence[str] = ()) -> Dataset:
        if not can_stay(self._tables, self.reading.options):
            return self._copy(context, target)
        rows = ShardRows.of(self._tables, self.reading.dtype, self.reading.options.mask_nan)
        if self._is_narrowed:
            context.progress.begin(rows.shape[0], "rows")
            stored = DaskEngine(context, replace(rows, dtype=np.dtype(np.float64))).reduce(FeatureRange.of)
            if stored.overflows_float32:
                DaskEngine(context, rows).reduce(FeatureRange.of)  # whose refusal names the row
            stored.check_cast()
        paths, counts = [table.path for table in self._tables], [table.n_rows or 0 for table in self._tables]
        return self._dataset(rows, FileCounts(paths, counts))

    @cached_property
    def _with_rows(self) -> list[StoredTable]:
        return [table for table in self.headers.found if table.n_rows != 0]

    @cached_property
    def _tables(self) -> list[StoredTable]:
        """The tables that have rows, with their named columns in one order."""
        named = ((table.names, table.path) for table in self._with_rows if table.names)
        order = self.column_order or next(named, ((), ""))
        return [table.in_order_of(*order) for table in self._with_rows]

    @property
    def _is_narrowed(self) -> bool:
        """Whether some values lose precision on their way to the run's type."""
        exact = all(np.can_cast(table.dtype, np.float32) for table in self._tables)
        return self.reading.dtype == np.float32 and not exact

    def _check_headers(self) -> tuple[int, int] | None:
        if not self._with_rows:
            if self.has_all_headers:
                raise self._no_rows()
            return None
        first = self._with_rows[0]
        if odd := next((table for table in self._with_rows if table.width != first.width), None):
            raise InputError(
                f"the rows of {first.path} have {first.width:,} features, and those of {odd.path} have {odd.width:,}; "
                "all must be equally wide"
            )
        if odd := next((table for table in self._with_rows if table.origin_width != first.origin_width), None):
            raise InputError(
                f"{first.path} has {first.origin_width + 1} axes, and {odd.path} has {odd.origin_width + 1}; "
                "with [rows] flatten, all must have as many"
            )
        counts, _ = [table.n_rows for table in self._tables], self.patch_spec  # each refuses files that are not alike
        return sum(filter(None, counts)) if self.has_all_headers and None not in counts else UNKNOWN_ROWS, first.width

    def _no_rows(self) -> InputError:
        files = self.source.files
        return InputError(f"{files[0].path if len(files) == 1 else 'the source'} {self._why_idle(files[0].path)}")

    def _why_idle(self, path: str) -> str:
        options = self.reading.options
        return "has no rows" + " that are neither masked nor skipped" * bool(options.mask or options.skip_positions)

    def _copy(self, context: StageContext, target: str) -> Dataset:
        given, (options, dtype), n_tasks = self, self.reading, context.planned_tasks()
        while True:
            tables, scratch = given._tables, scratch_for(target, n_tasks, list(given.headers.skipped))
            largest = max(tables, key=lambda table: table.peak_bytes)
            context.workers.check_memory(largest.peak_bytes, f"reading {largest.path}")
            spool = Spool(scratch, tables[0].width, dtype, tables[0].origin_width, len(tables[0].label_keys))
            spool.begin(sum(table.n_rows or 0 for table in tables), context.checkpoints.is_resumed)
            context.progress.begin(sum(size for table in tables for _, size in table.parts()), "bytes read")
            copied = spool_rows(context, tables, spool, options, n_tasks)
            if not copied.skipped:
                break
            _files.remove(spool.folder)
            given = given._without(copied.skipped)
        if not (n_rows := count_rows(copied.pieces)):
            raise given._no_rows()
        context.progress.begin(n_rows, "rows stored")

        def write() -> FileCounts:
            pack(context, spool, copied.pieces, StratifiedDraw(n_rows, n_rows, 0), target)
            counts = Counter[str]()
            for path, count in copied.counts:
                counts[path] += count
            return FileCounts(list(+counts), list((+counts).values()))  # without files that are wholly masked

        location, files = write_once(context.checkpoints, write, target)
        rows = ShardRows.of_dataset(location, options.mask_nan, tables[0].label_names, spool.origin_width > 0)
        if given._is_narrowed:
            copied.range[0].check_cast()
        return given._dataset(replace(rows, stored_dtype=coarsest(tables)), files)

    def _dataset(self, rows: ShardRows, files: FileCounts) -> Dataset:
        summary = self._summarize(rows, files) | ({"columns": self.columns} if self.columns else {})
        _warn_of_mixed_arrays(
            [table.stored for table in self._tables if isinstance(table, ArrayTable | FlattenedArray)]
        )
        if cut := [table.path for table in self._tables if isinstance(table, CsvTable) and table.may_be_cut]:
            warn_of(
                [
                    f"{abbreviate(cut)} may be cut short: the last number is shorter than those above it, and no line "
                    "break follows it. If the file is whole, add one."
                ]
            )
        return Dataset(rows, files, self.patch_spec, self.columns, summary, self.source.is_cut)


def _warn_of_mixed_arrays(arrays: list[StoredArray]) -> None:
    """Warn if files of one format give arrays of unlike names, which may hold unlike things."""
    firsts: dict[str, StoredArray] = {}
    for stored in arrays:
        first = firsts.setdefault(os.path.splitext(stored.path)[1], stored)
        mine, theirs = stored.inner_name, first.inner_name
        if mine.rstrip(digits) != theirs.rstrip(digits):
            warn_of([f"The rows come from {theirs!r} in {first.path}, but from {mine!r} in {stored.path}."])
            return


def _spec_of(table: StoredTable, asked: Patches | None) -> PatchSpec | None:
    """Say what a table's rows are patches of.

    A run may treat stored patches' means and contrast in its own way. It cannot cut them anew.
    """
    if not isinstance(table, ArrayTable):
        return None
    check_notes(table.path, notes := table.stored.dataset_notes)
    if "patch_shape" not in notes or table.columns is not None or table.transposed:
        return None
    shape, stored = tuple(notes["patch_shape"]), notes.get("patches", {})
    changes = asked.model_dump(exclude_unset=True) if asked else {}
    for key, value in changes.items():
        if key not in Patches.CONTRAST_KEYS and value != stored.get(key):
            was = f"no {key}" if stored.get(key) is None else f"{key} = {stored[key]!r}"
            raise InputError(f"{table.path} was cut with {was}; take {key} out of [patches], or cut from the files")
    channels = notes.get("channels", 3 if len(shape) == 3 else 1)
    names = tuple(notes.get("channel_names", ()))
    return PatchSpec(shape, channels, Patches(**stored | changes), notes.get("sample_rate"), names)


def _sort(spec: PatchSpec | None) -> object:
    return spec and (
        spec.shape,
        spec.channels,
        spec.sample_rate,
        spec.patches.model_dump(include=set(Patches.CONTRAST_KEYS)),
    )
