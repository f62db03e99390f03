"""Parquet: a column for each feature, or one column of lists. Each row group is a part."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from featcore import _files
from featcore._base import Hint, InputError
from featpipe._base import AmbiguousFileError, abbreviate, reporting_damage
from featpipe._config import ReadOptions
from featpipe._data.formats.base import Reader
from featpipe._data.formats.parquet_unread import FEW_FLOATS, is_real, rival_columns
from featpipe._data.formats.table import (
    BATCH_BYTES,
    RowBatch,
    StoredTable,
    as_labels,
    choose_columns,
    refuse_counters,
    refuse_text,
)

_FLAT = "a row is one flat list of numbers"


@dataclass(frozen=True)
class ParquetTable(StoredTable):
    """Reads a Parquet file as rows. Its ``columns`` and its ``label`` are names."""

    columns: tuple[str, ...]
    groups: tuple[int, ...]  # rows in each

    def parts(self) -> Sequence[tuple[int, int]]:
        return [(number, count * self.width * self.dtype.itemsize) for number, count in enumerate(self.groups)]

    def batches(self, part: int) -> Iterator[RowBatch]:
        start, size = sum(self.groups[:part]), max(BATCH_BYTES // (self.width * 8), 1)
        size = size if self.label is None else min(size, 1_024)  # a label may be a whole document
        wanted = [*self.columns, *([] if self.label is None else [self.label])]
        with reporting_damage(self.path), _opened(self.path) as file:
            for batch in file.iter_batches(size, [part], wanted, use_threads=False):
                labels = None if self.label is None else as_labels(batch[self.label].to_pylist())
                yield RowBatch(self._values(batch, start), labels, start)
                start += len(batch)

    def _values(self, batch: Any, start: int) -> np.ndarray:
        if self.names:
            return np.column_stack([_numbers(batch[name]) for name in self.columns])
        lists = _plain(batch[self.columns[0]])
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        if len(odd := np.flatnonzero(lengths != self.width)):
            raise InputError(
                f"{self.path} has a list of {lengths[odd[0]]:,} values in row {start + odd[0]:,} (counted from 0), "
                f"and of {self.width:,} in its first row; all rows must be equally wide"
            )
        return _numbers(lists.flatten()).reshape(len(batch), self.width)


def _plain(column: Any) -> Any:
    """Take a column of an extension type, such as Arrow's tensors, as it is stored."""
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _numbers(column: Any) -> np.ndarray:
    """Convert a column to NumPy. A null becomes NaN."""
    column = _plain(column)
    if column.null_count or not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False)


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    with _files.open_file(path, 2**16) as stream:  # with a buffer, a huge row group is not read whole
        yield pq.ParquetFile(stream, buffer_size=2**18, pre_buffer=False, page_checksum_verification=True)


def _is_number(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return any(
        test(kind) for test in (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    )


def _is_list(kind: Any) -> bool:
    lists = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return lists and _is_number(kind.value_type)


def _dtype(kinds: list[Any]) -> np.dtype:
    plain = all(pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in kinds)
    return np.result_type(*{kind.to_pandas_dtype() for kind in kinds}) if plain else np.dtype(np.float64)


def describe(path: str, options: ReadOptions) -> list[StoredTable]:
    with _opened(path) as file:
        schema, about = file.schema_arrow, file.metadata
        if not (n_rows := about.num_rows):
            return []
        index = [*(schema.pandas_metadata or {}).get("index_columns", ()), "Unnamed: 0"]
        aside = [at for at, name in enumerate(schema.names) if name in index or name.startswith("__index_level_")]
        chosen, label = choose_columns(path, schema.names, options, aside)
        kinds = {field.name: getattr(field.type, "storage_type", field.type) for field in map(schema.field, chosen)}
        vectors = _list_column(path, kinds, options)
        wanted = [vectors] if vectors else [name for name, kind in kinds.items() if pa.types.is_integer(kind)]
        head = next(file.iter_batches(16, columns=wanted, use_threads=False)) if wanted else {}
        if vectors:
            if not (width := len(_plain(head[vectors])[0].as_py() or ())):
                raise InputError(f"{path} has no values in the first row of its column {vectors!r}")
            _refuse_rivals(path, file, kinds, vectors, width)
    groups = tuple(about.row_group(number).num_rows for number in range(about.num_row_groups))
    label_name = None if label is None else schema.names[label]
    if vectors:
        return [
            ParquetTable(path, n_rows, width, _dtype([kinds[vectors].value_type]), (vectors,), None, label_name, groups)
        ]
    if nested := [name for name, kind in kinds.items() if pa.types.is_nested(kind)]:
        ignore = [*(options.ignore or ()), *nested]
        hint = Hint("rows", f"if the other columns are the data, set ignore = {ignore!r} in [rows]")
        raise InputError(
            f"the column {nested[0]!r} of {path} holds {kinds[nested[0]]}; {_FLAT}",
            path=path,
            hint=hint if any(map(_is_number, kinds.values())) else None,
        )
    text = [name for name, kind in kinds.items() if not _is_number(kind)]
    refuse_text(path, [*text], text and f"values of the type {kinds[text[0]]}", options)
    refuse_counters(path, {name: _numbers(head[name]) for name in wanted}, options)
    names = tuple(kinds)
    return [ParquetTable(path, n_rows, len(names), _dtype([*kinds.values()]), names, names, label_name, groups)]


def _list_column(path: str, kinds: dict[str, Any], options: ReadOptions) -> str | None:
    """Find the column that holds the rows, if they are lists. A list of floats outweighs a few floats beside it."""
    lists = [name for name, kind in kinds.items() if _is_list(kind)]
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


def _refuse_rivals(path: str, file: Any, kinds: dict[str, Any], chosen: str, width: int) -> None:
    """Refuse to take a list, such as of token ids, because the column that may be the data is not read."""
    others = [name for name, kind in kinds.items() if name != chosen and not _is_number(kind)]
    if others and (rivals := rival_columns(file, others, width, is_real(kinds[chosen].value_type))):
        # No `AmbiguousFileError`, whose guess `init` would adopt: that list is likely not the data.
        raise InputError(
            f"{path} has {abbreviate([f'{name} ({kinds[name]})' for name in rivals])} beside the list {chosen!r}; "
            f"{_FLAT}, so save the data as one",
            path=path,
            hint=Hint("rows", f"if {chosen!r} is the data, set columns = [{chosen!r}] in [rows]"),
        )


PARQUET = Reader("Parquet", describe, "tables")
