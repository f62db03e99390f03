"""Parquet. Each row group is a part."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow.parquet as pq

from featcore import _files
from featpipe._config import ReadOptions
from featpipe._data.formats.base import Reader
from featpipe._data.formats.parquet_unread import leaves_by_column, rival_columns
from featpipe._data.formats.record_rows import record_table
from featpipe._data.formats.records import Records
from featpipe._data.formats.table import StoredTable


@dataclass(frozen=True)
class ParquetRecords(Records):
    groups: tuple[int, ...]  # records in each

    def parts(self) -> Sequence[tuple[int, float]]:
        total = sum(self.groups)
        return [(number, count / total) for number, count in enumerate(self.groups)]

    def batches(self, part: int, columns: Sequence[str], size: int) -> Iterator[tuple[int, Any]]:
        start = sum(self.groups[:part])
        with _opened(self.path) as file:
            for batch in file.iter_batches(size, [part], list(columns), use_threads=False):
                yield start, batch
                start += len(batch)

    def values_in(self, column: str) -> int:
        with _opened(self.path) as file:
            return round(sum(self.groups) * max(count for _, count, _ in leaves_by_column(file)[column]))

    def rival_columns(self, names: Sequence[str], width: int, beside_reals: bool) -> list[str]:
        with _opened(self.path) as file:
            return rival_columns(file, names, width, beside_reals)


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    with _files.open_file(path, 2**16) as stream:  # with a buffer, a huge row group is not read whole
        yield pq.ParquetFile(stream, buffer_size=2**18, pre_buffer=False, page_checksum_verification=True)


def describe(path: str, options: ReadOptions) -> list[StoredTable]:
    with _opened(path) as file:
        schema, about = file.schema_arrow, file.metadata
    groups = tuple(about.row_group(number).num_rows for number in range(about.num_row_groups))
    return [record_table(ParquetRecords(path, about.num_rows, groups), schema, options)] if about.num_rows else []


PARQUET = Reader("Parquet", describe, "tables")
