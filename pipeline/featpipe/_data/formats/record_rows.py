"""Each record of a Parquet or Arrow file as a row: a column for each feature, or one column of lists."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from featcore._base import Hint, InputError
from featpipe._base import AmbiguousFileError, abbreviate, reporting_damage
from featpipe._config import ReadOptions
from featpipe._data.formats.parquet_unread import FEW_FLOATS, is_real
from featpipe._data.formats.record_sequences import sequence_table
from featpipe._data.formats.records import (
    Records,
    dtype_of,
    is_number,
    is_vector,
    lengths_of,
    numbers,
    plain,
    plain_type,
)
from featpipe._data.formats.table import (
    BATCH_BYTES,
    RowBatch,
    SequencesError,
    StoredTable,
    as_labels,
    choose_columns,
    refuse_counters,
    refuse_text,
)
from featpipe._data.formats.tensor_columns import holds_sequences, value_type_of

_FLAT = "a row is one flat list of numbers"


@dataclass(frozen=True)
class RecordTable(StoredTable):
    """Reads records as rows. Its ``columns`` and its ``label_keys`` are names."""

    columns: tuple[str, ...]
    records: Records
    guessed_rows: int
    is_tensor: bool = False  # whether each row is a matrix, which may be a sequence

    @property
    def estimated_rows(self) -> int:
        return self.guessed_rows

    def parts(self) -> Sequence[tuple[Any, int]]:
        n_bytes = self.guessed_rows * self.width * self.dtype.itemsize
        return [(part, round(share * n_bytes)) for part, share in self.records.parts()]

    def batches(self, part: Any) -> Iterator[RowBatch]:
        size = max(BATCH_BYTES // (self.width * 8), 1)
        size = min(size, 1_024) if self.label_keys else size  # a label may be a whole document
        with reporting_damage(self.path):
            for start, batch in self.records.batches(part, [*self.columns, *self.label_keys], size):
                labels = [as_labels(batch[name].to_pylist()) for name in self.label_keys]
                yield RowBatch(self._values(batch, start), labels, start)

    def _values(self, batch: Any, start: int) -> np.ndarray:
        if self.names:
            return np.column_stack([numbers(batch[name]) for name in self.columns])
        lengths = lengths_of(lists := plain(batch[self.columns[0]]))
        if len(odd := np.flatnonzero(lengths != self.width)):
            raise InputError(
                f"{self.path} has a list of {lengths[odd[0]]:,} values in row {start + odd[0]:,} (counted from 0), "
                f"and of {self.width:,} in its first row; all rows must be equally wide"
            )
        return numbers(lists.flatten()).reshape(len(batch), self.width)


def record_table(records: Records, schema: Any, options: ReadOptions) -> StoredTable:
    """Choose the columns of a file that has records."""
    path, index = records.path, [*(schema.pandas_metadata or {}).get("index_columns", ()), "Unnamed: 0"]
    aside = [at for at, name in enumerate(schema.names) if name in index or name.startswith("__index_level_")]
    chosen, label_columns = choose_columns(path, schema.names, options, aside)
    labels, fields = tuple(schema.names[at] for at in label_columns), [schema.field(at) for at in chosen]
    if options.flatten:
        return sequence_table(records, schema, fields, labels, options)
    kinds = {field.name: plain_type(field.type) for field in fields}
    sequences = {field.name: value_type_of(field) for field in fields if holds_sequences(field)}
    if nested := [name for name in sequences if not is_vector(kinds[name]) and is_real(sequences[name])]:
        _refuse_sequences(records, kinds, nested, options)
    if vectors := _list_column(path, kinds, options):
        if not (width := int(lengths_of(plain(next(records.heads([vectors]))[vectors]))[0])):
            raise InputError(f"{path} has no values in the first row of its column {vectors!r}")
        _refuse_rivals(records, kinds, vectors, width)
        about = width, dtype_of([kinds[vectors].value_type]), (vectors,), None, labels, labels, records
        n_rows = records.count or records.values_in(vectors) // width
        return RecordTable(path, records.count, *about, n_rows, vectors in sequences)
    if nested := [name for name, kind in kinds.items() if pa.types.is_nested(kind)]:
        raise InputError(
            f"the column {nested[0]!r} of {path} holds {kinds[nested[0]]}; {_FLAT}",
            path=path,
            hint=_hint_to_ignore(kinds, nested, options),
        )
    text = [name for name, kind in kinds.items() if not is_number(kind)]
    refuse_text(path, [*text], text and f"values of the type {kinds[text[0]]}", options)
    if integers := [name for name, kind in kinds.items() if pa.types.is_integer(kind)]:
        head = next(records.heads(integers))
        refuse_counters(path, {name: numbers(head[name]) for name in integers}, options)
    names = tuple(kinds)
    dtype, n_rows = dtype_of([*kinds.values()]), records.count or records.values_in(names[0])
    return RecordTable(path, records.count, len(names), dtype, names, names, labels, labels, records, n_rows)


def _hint_to_ignore(kinds: dict[str, Any], nested: list[str], options: ReadOptions) -> Hint | None:
    advice = f"if the other columns are the data, set ignore = {[*(options.ignore or ()), *nested]!r} in [rows]"
    return Hint("rows", advice) if any(map(is_number, kinds.values())) else None


def _list_column(path: str, kinds: dict[str, Any], options: ReadOptions) -> str | None:
    """Find the column that holds the rows, if they are lists. A list of floats outweighs a few floats beside it."""
    lists = [name for name, kind in kinds.items() if is_vector(kind)]
    if not lists:
        return None
    best = max(lists, key=lambda name: is_real(kinds[name].value_type))
    floats = [name for name, kind in kinds.items() if is_real(kind)]
    if floats and (len(floats) > FEW_FLOATS or not is_real(kinds[best].value_type)):
        raise AmbiguousFileError(
            f"{path} has both columns of numbers ({abbreviate(floats)}) and lists ({abbreviate(lists)})",
            path,
            Hint("rows", f"in [rows], set either ignore = {lists!r} or columns = [{best!r}]"),
            {"ignore": [*(options.ignore or ()), *lists]},
        )
    if len(among := list(kinds) if options.columns else lists) > 1:
        raise AmbiguousFileError(
            f"{path} has several columns that could be the rows: {abbreviate(among, 8)}",
            path,
            Hint("rows", f"in [rows], name one, such as columns = [{best!r}]"),
            {"columns": [best]},
        )
    return best


def _refuse_sequences(records: Records, kinds: dict[str, Any], nested: list[str], options: ReadOptions) -> None:
    """Ask for ``flatten``, unless a list of floats beside the sequences holds more values."""
    lists = [name for name, kind in kinds.items() if is_vector(kind)]
    name = max(nested, key=records.values_in)
    if any(is_real(kinds[each].value_type) and records.values_in(each) > records.values_in(name) for each in lists):
        return
    advice = "if each position is a row, set flatten = true in [rows], and name any mask there"
    message = f"the column {name!r} of {records.path} holds {kinds[name]}; {_FLAT}"
    if lists:
        best = max(lists, key=lambda each: is_real(kinds[each].value_type))
        message = f"{records.path} has {name} ({kinds[name]}) beside the list {best!r}; {_FLAT}"
        advice += f"; if {best!r} is the data, set columns = [{best!r}] in [rows]"
    elif hint := _hint_to_ignore(kinds, nested, options):
        advice += f"; {hint.text}"
    raise SequencesError(message, records.path, Hint("rows", advice), may_be_masked=bool(lists))


def _refuse_rivals(records: Records, kinds: dict[str, Any], chosen: str, width: int) -> None:
    """Refuse to take a list, such as of token ids, because the column that may be the data is not read."""
    others = [name for name, kind in kinds.items() if name != chosen and not is_number(kind)]
    if others and (rivals := records.rival_columns(others, width, is_real(kinds[chosen].value_type))):
        # No `AmbiguousFileError`, whose guess `init` would adopt: that list is likely not the data.
        raise InputError(
            f"{records.path} has {abbreviate([f'{name} ({kinds[name]})' for name in rivals])} beside the list "
            f"{chosen!r}; {_FLAT}, so save the data as one",
            path=records.path,
            hint=Hint("rows", f"if {chosen!r} is the data, set columns = [{chosen!r}] in [rows]"),
        )
