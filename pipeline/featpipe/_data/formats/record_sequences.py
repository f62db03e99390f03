"""Each record of a Parquet or Arrow file as a sequence, with a row for each of its positions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from featcore._base import Hint, InputError
from featpipe._base import AmbiguousFileError, abbreviate, reporting_damage
from featpipe._config import ReadOptions
from featpipe._data.formats.positions import STRETCH_POSITIONS, SequenceTable, kept_positions, unmasked
from featpipe._data.formats.records import Records, dtype_of, is_list, is_vector, lengths_of, numbers, plain, plain_type
from featpipe._data.formats.table import BATCH_BYTES, RowBatch, as_labels
from featpipe._data.formats.tensor_columns import holds_sequences, positions_of, tensor_width, value_type_of


class KeptPositions(NamedTuple):
    """Holds a batch of records, and which of their positions give rows."""

    batch: Any
    first: int  # the number of its first record
    lengths: np.ndarray
    vectors: Any  # for each position
    kept: np.ndarray

    def only(self, rows: slice) -> "KeptPositions":
        return self._replace(kept=self.kept[rows])

    @property
    def sequences(self) -> np.ndarray:
        return np.searchsorted(np.cumsum(self.lengths), self.kept, "right")

    @property
    def origins(self) -> np.ndarray:
        starts, sequences = np.cumsum(self.lengths) - self.lengths, self.sequences
        return np.column_stack([self.first + sequences, self.kept - starts[sequences]])


@dataclass(frozen=True)
class NestedTable(SequenceTable):
    """Reads one column of sequences. Its ``label_keys`` name columns, of lists or of a value for each sequence."""

    records: Records
    column: str
    mask: str | None
    length: int  # of a sequence at the file's start
    guessed_rows: int
    lists: tuple[str, ...]  # all columns that have an entry for each position
    stretches: tuple[tuple[int, int, int, int], ...] = ()  # a batch, a range of its records, and the first's number

    @property
    def origin_width(self) -> int:
        return 2

    @property
    def seekable(self) -> bool:
        return self.records.is_mapped

    @property
    def estimated_rows(self) -> int:
        return self.guessed_rows if self.n_rows is None else self.n_rows

    @property
    def peak_bytes(self) -> int:
        return 2 * max(BATCH_BYTES, self.length * self.width * self.dtype.itemsize)

    def parts(self) -> Sequence[tuple[Any, int]]:
        n_bytes = self.guessed_rows * self.width * self.dtype.itemsize
        return [(part, round(share * n_bytes)) for part, share in self.records.parts()]

    def batches(self, part: Any) -> Iterator[RowBatch]:
        size, start = max(min(BATCH_BYTES // (self.width * 8), STRETCH_POSITIONS) // self.length, 1), 0
        with reporting_damage(self.path):
            for first, batch in self.records.batches(part, self._wanted(*self.label_keys), size):
                if len((found := self._kept_of(batch, first)).kept):
                    labels = [self._labels_of(found, name) for name in self.label_keys]
                    yield RowBatch(self._values_of(found), labels, start, found.origins)
                    start += len(found.kept)

    def counted(self) -> "NestedTable":
        """Return the table with its rows counted if the file is mapped, and else estimated from its first masks."""
        if not self.records.is_mapped:
            head = self._kept_of(next(self.records.heads(self._wanted())), 0)
            return replace(self, guessed_rows=self.guessed_rows * (len(head.kept) + 1) // (len(head.vectors) + 1))
        size, stretches, counts = max(STRETCH_POSITIONS // self.length, 1), [], []
        with self.records.slicing() as read:
            for number, (count, end) in enumerate(zip(read.counts, accumulate(read.counts), strict=True)):
                for start in range(0, count, size):
                    stop, first = min(start + size, count), end - count + start
                    stretches.append((number, start, stop, first))
                    counts.append(len(self._kept_of(read(number, start, stop, self._wanted()), first).kept))
        return replace(self, n_rows=sum(counts), edges=(0, *accumulate(counts)), stretches=tuple(stretches))

    def _values_in(self, stretch: int, rows: slice) -> np.ndarray:
        with reporting_damage(self.path):
            return self._values_of(self._kept_in(stretch).only(rows))

    def _labels_in(self, stretch: int, rows: slice, column: int) -> list[str]:
        with reporting_damage(self.path):
            return self._labels_of(self._kept_in(stretch, name := self.label_keys[column]).only(rows), name)

    def _origins_in(self, stretch: int, rows: slice) -> np.ndarray:
        with reporting_damage(self.path):
            return self._kept_in(stretch).only(rows).origins

    def _wanted(self, *labels: str) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.column, self.mask, *labels])))

    def _kept_in(self, stretch: int, *labels: str) -> KeptPositions:
        number, start, stop, first = self.stretches[stretch]
        with self.records.slicing() as read:
            found = self._kept_of(read(number, start, stop, self._wanted(*labels)), first)
        if len(found.kept) != self.edges[stretch + 1] - self.edges[stretch]:
            raise ValueError("it changed while it was being read")
        return found

    def _kept_of(self, batch: Any, first: int) -> KeptPositions:
        lengths, vectors = positions_of(batch[self.column], self.width)
        found, present = KeptPositions(batch, first, lengths, vectors, np.arange(0)), np.ones(len(vectors), bool)
        if self.mask:
            present = unmasked(numbers(self._by_position(found, self.mask)), self.path)
        return found._replace(kept=kept_positions(present, lengths, self.skip_positions))

    def _values_of(self, found: KeptPositions) -> np.ndarray:
        widths = lengths_of(vectors := found.vectors.take(found.kept))
        if len(odd := np.flatnonzero(widths != self.width)):
            sequence, position = found.origins[odd[0]]
            raise InputError(
                f"{self.path} has {widths[odd[0]]:,} values at position {position:,} of sequence {sequence:,} "
                f"(counted from 0), and {self.width:,} at its first; all rows must be equally wide"
            )
        return numbers(vectors.flatten()).reshape(len(vectors), self.width)

    def _labels_of(self, found: KeptPositions, name: str) -> list[str]:
        if name in self.lists:
            return as_labels(self._by_position(found, name).take(found.kept).to_pylist())
        labels = as_labels(found.batch[name].to_pylist())
        return [labels[sequence] for sequence in found.sequences]

    def _by_position(self, found: KeptPositions, name: str) -> Any:
        lengths = lengths_of(lists := plain(found.batch[name]))
        if len(odd := np.flatnonzero(lengths != found.lengths)):
            raise InputError(
                f"sequence {found.first + odd[0]:,} of {self.path} (counted from 0) has {found.lengths[odd[0]]:,} "
                f"positions in {self.column!r}, and {lengths[odd[0]]:,} in {name!r}",
                path=self.path,
            )
        return lists.flatten()


def sequence_table(
    records: Records, schema: Any, fields: list[Any], labels: tuple[str, ...], options: ReadOptions
) -> NestedTable:
    """Take the one column of sequences among the chosen ``fields``."""
    path, field = records.path, _sequence_column(records.path, fields, options)
    lists = tuple(each.name for each in schema if is_list(plain_type(each.type)) and not holds_sequences(each))
    mask = None if options.mask is None else _mask_column(path, schema, options.mask)
    known = tensor_width(path, field)
    width, length = known or 1, 1
    for batch in records.heads([field.name]):
        lengths, vectors = positions_of(batch[field.name], known)
        if (widths := lengths_of(vectors)).any():
            width, length = int(widths[widths > 0][0]), max(int(lengths.mean()), 1)
            break
    else:
        records = replace(records, count=0)
    about = width, dtype_of([value_type_of(field)]), None, None, labels, labels, (), tuple(options.skip_positions or ())
    sizes = length, records.values_in(field.name) // width
    table = NestedTable(path, 0 if records.count == 0 else None, *about, records, field.name, mask, *sizes, lists)
    return table if records.count == 0 else table.counted()


def _sequence_column(path: str, fields: list[Any], options: ReadOptions) -> Any:
    if options.transpose:
        raise InputError(f"[rows] transpose is for arrays; save the sequences of {path} as (position, feature)")
    if not (found := [field for field in fields if holds_sequences(field)]):
        has = abbreviate([f"{field.name} ({field.type})" for field in fields])
        raise InputError(f"[rows] flatten needs a column of (position, feature), and {path} has {has}", path=path)
    floats = [field for field in found if dtype_of([value_type_of(field)]).kind == "f"]  # unlike a token's offsets
    if len(names := [field.name for field in floats or found]) > 1:
        raise AmbiguousFileError(
            f"{path} has several columns of sequences: {abbreviate(names, 8)}",
            path,
            Hint("rows", f"in [rows], name one, such as columns = [{names[0]!r}]"),
            {"columns": names[:1]},
        )
    return (floats or found)[0]


def _mask_column(path: str, schema: Any, name: str) -> str:
    if name not in schema.names:
        has = abbreviate(list(map(repr, schema.names)), 8)
        raise InputError(f"[rows] mask names the column {name!r}, which {path} lacks; its columns are {has}")
    if holds_sequences(field := schema.field(name)) or not is_vector(plain_type(field.type)):
        raise InputError(f"the mask {name!r} in {path} holds {field.type}, and must be a list of numbers", path=path)
    return name
