"""Parquet: a column for each feature, or one column of lists. Each row group is a part."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from featcore._checks import InputError
from featcore._storage import open_file
from featpipe._formats.base import Options, Unclear, reading, some
from featpipe._formats.table import BATCH_BYTES, Batch, Table, as_labels, choose_columns, refuse_counter, refuse_text


@dataclass(frozen=True)
class ParquetTable(Table):
    """Its ``columns`` and its ``label`` are names."""

    columns: tuple[str, ...]
    groups: tuple[int, ...]  # rows in each

    def parts(self) -> Sequence[tuple[int, int]]:
        return [(number, count * self.width * self.dtype.itemsize) for number, count in enumerate(self.groups)]

    def batches(self, part: int) -> Iterator[Batch]:
        start, size = sum(self.groups[:part]), max(BATCH_BYTES // (self.width * 8), 1)
        wanted = [*self.columns, *([] if self.label is None else [self.label])]
        with reading(self.path), _opened(self.path) as file:
            for batch in file.iter_batches(size, [part], wanted, use_threads=False):
                labels = None if self.label is None else as_labels(batch[self.label].to_pylist())
                yield Batch(self._values(batch, start), labels, start)
                start += len(batch)

    def _values(self, batch: Any, start: int) -> np.ndarray:
        if self.names:
            return np.column_stack([_numbers(batch[name]) for name in self.columns])
        lists = batch[self.columns[0]]
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        if len(odd := np.flatnonzero(lengths != self.width)):
            raise InputError(
                f"{self.path} has a list of {lengths[odd[0]]:,} values in row {start + odd[0]:,} (counted from 0), "
                f"and of {self.width:,} in its first row; all rows must be equally wide"
            )
        return _numbers(lists.flatten()).reshape(len(batch), self.width)


def _numbers(column: Any) -> np.ndarray:
    """A null becomes NaN."""
    if column.null_count or not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False)


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    with open_file(path, 2**16) as stream:  # with a buffer, a huge row group is not read whole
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


def describe(path: str, options: Options) -> list[Table]:
    with _opened(path) as file:
        schema, about = file.schema_arrow, file.metadata
        names, kinds, n_rows = schema.names, schema.types, about.num_rows
        index = [*(schema.pandas_metadata or {}).get("index_columns", ()), "Unnamed: 0"]
        aside = [at for at, name in enumerate(names) if name in index or name.startswith("__index_level_")]
        chosen, label = choose_columns(path, names, options, aside)
        lists = [at for at in chosen if _is_list(kinds[at])]
        if len(lists) > 1 or (lists and options.columns and len(chosen) > 1):
            best = max(lists, key=lambda at: pa.types.is_floating(kinds[at].value_type))
            advice = f"in [rows], name one, such as columns = [{names[best]!r}]"
            among = some([names[at] for at in (lists if len(lists) > 1 else chosen)], 8)
            raise Unclear(
                f"{path} has several columns that could be the rows: {among}; {advice}", {"columns": [names[best]]}
            )
        first = names[(lists or chosen)[0]]
        head = next(file.iter_batches(16, columns=[first], use_threads=False))[first] if n_rows else None
    groups = tuple(about.row_group(number).num_rows for number in range(about.num_row_groups))
    label_name = None if label is None else names[label]
    if lists:
        width, dtype = len(head[0].as_py() or ()) if head else 0, _dtype([kinds[lists[0]].value_type])
        if n_rows and not width:
            raise InputError(f"{path} has no values in the first row of its column {first!r}")
        return [ParquetTable(path, n_rows, width, dtype, (first,), None, label_name, groups)]
    text = [at for at in chosen if not _is_number(kinds[at])]
    refuse_text(path, [names[at] for at in text], text and f"values of the type {kinds[text[0]]}", options)
    if head:
        refuse_counter(path, first, _numbers(head), options)
    features = tuple(names[at] for at in chosen)
    dtype = _dtype([kinds[at] for at in chosen])
    return [ParquetTable(path, n_rows, len(chosen), dtype, features, features, label_name, groups)]
