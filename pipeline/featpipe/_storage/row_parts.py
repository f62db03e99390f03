"""One part of the rows that `write_rows` stores: a Zarr group of ``rows``, and an array of text for each label."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np

from featcore import _files
from featcore._base import InputError, check_version
from featcore._engine import block_rows
from featpipe._base import abbreviate, reporting_damage
from featpipe._storage.dataset import create_beside, create_rows
from featpipe._storage.zarr_stores import attributes_of, create_group, open_to_read, open_to_write

FORMAT_VERSION = 1

_ATTRIBUTE, _ROWS = "featcore_rows", "rows"

_CHUNK_BLOCKS = 4

_LABEL_NAME = re.compile(r"(?!__|attempt-|rows$)\w[\w -]*", re.IGNORECASE)
"""Each label is a folder, whose name must mean nothing else to Zarr or to the search for a source's files."""


class LabelledRows(NamedTuple):
    values: np.ndarray
    labels: dict[str, np.ndarray]  # of text, one for each row
    columns: tuple[str, ...] = ()  # the features' names, if a data frame gave them

    def part(self, start: int, stop: int) -> "LabelledRows":
        labels = {name: each[start:stop] for name, each in self.labels.items()}
        return LabelledRows(self.values[start:stop], labels, self.columns)


@dataclass(frozen=True)
class RowSchema:
    """Says what all rows of a folder have in common."""

    width: int
    labels: tuple[str, ...]
    columns: tuple[str, ...]

    @classmethod
    def of(cls, rows: LabelledRows) -> Self:
        for name in rows.labels:
            if not (isinstance(name, str) and _LABEL_NAME.fullmatch(name)):
                raise InputError(f"a label cannot be named {name!r}; use letters, digits and _, but not 'rows'")
        return cls(rows.values.shape[1], tuple(sorted(rows.labels)), rows.columns)

    @classmethod
    def load(cls, part: str) -> Self:
        with reporting_damage(part):
            notes = attributes_of(part)[_ATTRIBUTE]
            check_version(part, notes["format_version"], FORMAT_VERSION)
            return cls(notes["width"], tuple(notes["labels"]), tuple(notes["columns"]))

    def check(self, new: "RowSchema", whose: str) -> None:
        """Refuse rows that cannot follow these, which are ``whose``."""
        if new.width != self.width:
            raise InputError(f"{whose} have {self.width:,} features, and these have {new.width:,}")
        for what, mine, theirs in (("labels", self.labels, new.labels), ("columns", self.columns, new.columns)):
            if mine != theirs and (what == "labels" or (mine and theirs)):
                had, has = (
                    f"the {what} {abbreviate(list(each), 8)}" if each else "no labels" for each in (mine, theirs)
                )
                raise InputError(f"{whose} have {had}, and these have {has}")

    def matched(self, rows: LabelledRows, whose: str) -> LabelledRows:
        """Return rows with their named columns in this order, or refuse them."""
        if rows.columns != self.columns and sorted(rows.columns) == sorted(self.columns):
            places = {name: at for at, name in enumerate(rows.columns)}
            rows = LabelledRows(rows.values[:, [places[name] for name in self.columns]], rows.labels, self.columns)
        self.check(RowSchema.of(rows), whose)
        return rows


def in_blocks(batches: Iterable[LabelledRows]) -> Iterator[LabelledRows]:
    """Regroup batches of one schema and type into whole blocks, and then the rest.

    Each batch is copied before the next is asked for, since its maker may fill the same array again.
    """
    block, filled = None, 0
    for batch in batches:
        (count, width), used = batch.values.shape, 0
        size = block_rows(width)
        while used < count:
            if block is None:
                labels: dict[str, np.ndarray] = {name: np.empty(size, np.dtypes.StringDType()) for name in batch.labels}
                block = LabelledRows(np.empty((size, width), batch.values.dtype), labels, batch.columns)
            some = batch.part(used, used + size - filled)
            place = slice(filled, filled := filled + len(some.values))
            block.values[place], used = some.values, used + len(some.values)
            for name, each in some.labels.items():
                block.labels[name][place] = each
            if filled == size:
                yield block
                block, filled = None, 0
    if block is not None:
        yield block.part(0, filled)


def write_part(part: str, schema: RowSchema, blocks: Iterator[LabelledRows]) -> None:
    """Write a part from `in_blocks`, which must give at least one."""
    first = next(blocks)
    create_group(part, {_ATTRIBUTE: {"format_version": FORMAT_VERSION, **asdict(schema)}})

    def create_arrays(n_rows: int) -> None:
        create_rows(_files.join(part, _ROWS), (n_rows, schema.width), first.values.dtype.name)
        for name in schema.labels:
            create_beside(part, name, (n_rows, schema.width), (), str)

    # The length is known only at the end. Until then, any will do that is enough and gives the same chunks.
    create_arrays(2**48 if len(first.values) == block_rows(schema.width) else len(first.values))
    arrays, n_rows = {name: open_to_write(_files.join(part, name)) for name in (_ROWS, *schema.labels)}, 0
    for block in chain([first], blocks):
        place = slice(n_rows, n_rows := n_rows + len(block.values))
        for name, values in {_ROWS: block.values, **block.labels}.items():
            arrays[name][place] = values
    create_arrays(n_rows)


def read_parts(parts: list[str]) -> Iterator[LabelledRows]:
    """Yield the rows of several parts, in a type that holds them all."""
    with reporting_damage(os.path.dirname(parts[0])):
        dtype = np.result_type(*{open_to_read(_files.join(part, _ROWS)).dtype for part in parts})
    for part in parts:
        schema = RowSchema.load(part)
        with reporting_damage(part):
            rows, *labels = (open_to_read(_files.join(part, name)) for name in (_ROWS, *schema.labels))
            for start in range(0, rows.shape[0], size := block_rows(schema.width)):
                texts = (np.asarray(each[start : start + size]) for each in labels)
                values = np.asarray(rows[start : start + size], dtype)
                yield LabelledRows(values, dict(zip(schema.labels, texts, strict=True)), schema.columns)


def rows_of_part(part: str) -> da.Array:
    """Open a part's rows lazily. Each task opens the store for itself, so no credentials travel with it."""
    RowSchema.load(part)
    with reporting_damage(part):
        rows = open_to_read(location := _files.join(part, _ROWS))
    chunks = da.core.normalize_chunks((_CHUNK_BLOCKS * block_rows(rows.shape[1]), -1), rows.shape)
    return da.map_blocks(_read_chunk, location, chunks=chunks, meta=np.empty((0, 0), rows.dtype))


def _read_chunk(location: str, block_info: Any = None) -> np.ndarray:
    with reporting_damage(location):
        return np.asarray(open_to_read(location)[slice(*block_info[None]["array-location"][0])])
