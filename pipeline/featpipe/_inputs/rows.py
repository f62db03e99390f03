"""A source that already is rows: shards in any format, or patches that were cut before."""

import os
from collections import Counter
from dataclasses import replace
from string import digits
from typing import Any

import numpy as np

from featcore import _storage
from featcore._blocks import all_blocks
from featcore._checks import InputError, warn_of
from featpipe._dataset import Files, check_notes
from featpipe._draw import Draw
from featpipe._engine import DaskEngine
from featpipe._formats.array_rows import ArrayTable
from featpipe._formats.table import Table
from featpipe._inputs.base import UNKNOWN_ROWS, Form, Input
from featpipe._journal import planned_tasks
from featpipe._progress import Meter
from featpipe._sections import Patches, Reading
from featpipe._shards import Range, ShardRows, can_stay, coarsest, spool_rows
from featpipe._sources import Source
from featpipe._spool import Spool, count_rows, pack, scratch_for
from featpipe._workers import Workers


class RowInput(Input):
    as_rows = True

    def __init__(self, source: Source, reading: Reading, patches: Patches | None, at_once: bool = False) -> None:
        self._patches = patches
        self._tables: list[Table] = []
        self._order: tuple[tuple[str, ...], str] | None = None
        super().__init__(source, reading, at_once)

    @property
    def stage(self) -> str | None:
        return "copying" if not can_stay(self._tables, self.options) else "checking" if self._is_narrowed else None

    def load(self, workers: Workers, meter: Meter, target: str, *elsewhere: str) -> None:
        if not can_stay(self._tables, self.options):
            return self._copy(workers, meter, target)
        self.rows = ShardRows.of(self._tables, self.dtype, self.options.mask_nan)
        self.files = Files([table.path for table in self._tables], [table.n_rows or 0 for table in self._tables])
        if self._is_narrowed:
            meter.set(0, self.rows.shape[0])
            exact = replace(self.rows, dtype=np.dtype(np.float64))
            DaskEngine(workers, exact).reduce(Range.of, all_blocks(exact.shape)).check_cast()

    def first_files(self) -> Files:
        if not self.source.is_cut:
            return self.files
        parts = [Files.load(name) for name in self.files.names]
        return Files([name for part in parts for name in part.names], [n for part in parts for n in part.counts])

    def report(self) -> None:
        super().report()
        if self.columns:
            self.found["columns"] = list(self.columns)
        firsts: dict[str, Any] = {}
        for stored in (table.stored for table in self._tables if isinstance(table, ArrayTable)):
            first = firsts.setdefault(os.path.splitext(stored.path)[1], stored)
            mine, theirs = (getattr(each, "inner", "") for each in (stored, first))
            if mine.rstrip(digits) != theirs.rstrip(digits):
                warn_of([f"The rows come from {theirs!r} in {first.path}, but from {mine!r} in {stored.path}."])
                break

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The features' names, if a shard gives them."""
        return next((table.names for table in self._tables if table.names), None)

    def follow(self, columns: tuple[str, ...] | None, whose: str) -> None:
        """Take named columns in this order."""
        self._order = (columns, whose) if columns else None
        self._look()

    @property
    def _is_narrowed(self) -> bool:
        return self.dtype == np.float32 and not all(np.can_cast(table.dtype, np.float32) for table in self._tables)

    def _examine(self) -> tuple[int, int] | None:
        tables: list[Table] = [table for table in self._headers if table.n_rows != 0]
        if not tables:
            if self.is_surveyed:
                raise InputError(f"{self._described} has no rows")
            return None
        first = tables[0]
        if odd := next((table for table in tables if table.width != first.width), None):
            raise InputError(
                f"the rows of {first.path} have {first.width:,} features, and those of {odd.path} have {odd.width:,}; "
                "all must be equally wide"
            )
        order = self._order or next(((table.names, table.path) for table in tables if table.names), ((), ""))
        self._tables, self.form = [table.in_order_of(*order) for table in tables], self._form(tables)
        counts = [table.n_rows for table in tables]
        return sum(filter(None, counts)) if self.is_surveyed and None not in counts else UNKNOWN_ROWS, first.width

    @property
    def _described(self) -> str:
        return self.source.files[0].path if len(self.source.files) == 1 else "the source"

    def _form(self, tables: list[Table]) -> Form | None:
        forms = [_form_of(table, self._patches) for table in tables]
        if odd := [table for table, form in zip(tables, forms, strict=True) if _sort(form) != _sort(forms[0])]:
            raise InputError(f"{tables[0].path} and {odd[0].path} do not hold the same sort of patches")
        return forms[0]

    def _copy(self, workers: Workers, meter: Meter, target: str) -> None:
        n_tasks = planned_tasks(workers)
        while True:
            tables, scratch = self._tables, scratch_for(target, n_tasks, list(self._skipped))
            largest = max(tables, key=lambda table: table.peak_bytes)
            workers.check_memory(largest.peak_bytes, f"reading {largest.path}")
            spool = Spool(scratch, tables[0].width, self.dtype, has_labels=tables[0].label is not None)
            spool.begin(sum(table.n_rows or 0 for table in tables), workers.checkpoints.is_resumed)
            meter.set(0, sum(size for table in tables for _, size in table.parts()))
            copied = spool_rows(workers, tables, spool, self.options, n_tasks)
            if not copied.skipped:
                break
            _storage.remove(spool.folder)
            self._skip(copied.skipped)
        meter.set(0, n_rows := count_rows(copied.pieces))

        def write() -> Files:
            pack(workers, spool, copied.pieces, Draw(n_rows, n_rows, 0), target)
            counts = Counter[str]()
            for path, count in copied.counts:
                counts[path] += count
            return Files(list(counts), list(counts.values()))

        rows = ShardRows.of_dataset(self._stored(workers, write, target), self.options.mask_nan, spool.has_labels)
        self.rows = replace(rows, stored_dtype=coarsest(tables))
        if self._is_narrowed:
            copied.range[0].check_cast()


def _form_of(table: Table, asked: Patches | None) -> Form | None:
    """A run may treat stored patches' means and contrast in its own way. It cannot cut them anew."""
    notes: dict[str, Any] = getattr(getattr(table, "stored", None), "notes", {})
    check_notes(table.path, notes)
    if "patch_shape" not in notes or table.columns is not None or getattr(table, "transposed", False):
        return None
    shape, stored = tuple(notes["patch_shape"]), notes.get("patches", {})
    changes = asked.model_dump(exclude_unset=True) if asked else {}
    for key, value in changes.items():
        if key not in Patches.LEVELLING and value != stored.get(key):
            was = f"no {key}" if stored.get(key) is None else f"{key} = {stored[key]!r}"
            raise InputError(f"{table.path} was cut with {was}; take {key} out of [patches], or cut from the files")
    channels = notes.get("channels", 3 if len(shape) == 3 else 1)
    return Form(shape, channels, Patches(**stored | changes), notes.get("sample_rate"))


def _sort(form: Form | None) -> object:
    return form and (
        form.shape,
        form.channels,
        form.sample_rate,
        form.patches.model_dump(include=set(Patches.LEVELLING)),
    )
