"""Arrow's own files: the streams that Hugging Face's ``datasets`` writes, and Feather."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa

from featcore import _files
from featcore._base import InputError
from featpipe._config import ReadOptions
from featpipe._data.formats.giving_way import SecondaryReader
from featpipe._data.formats.parquet_unread import is_real, leaf_types
from featpipe._data.formats.record_rows import record_table
from featpipe._data.formats.records import Records, is_list
from featpipe._data.formats.table import StoredTable

_FILE_MAGIC = b"ARROW1"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


@dataclass(frozen=True)
class ArrowRecords(Records):
    """Describes an Arrow file. A stream has no index, so one task reads all of it, unless it can be mapped."""

    is_stream: bool
    is_raw: bool  # local, and not compressed
    sizes: dict[str, int]  # each column's values, estimated from the first batch

    def parts(self) -> Sequence[tuple[None, float]]:
        return [(None, 1.0)]

    def batches(self, part: None, columns: Sequence[str], size: int) -> Iterator[tuple[int, Any]]:
        start = 0
        with _opened(self.path) as file:
            for batch in _batches_in(file, self.is_stream):
                batch = _validated(batch.select(list(columns)))
                for at in range(0, len(batch), size):
                    yield start + at, batch.slice(at, size)
                start += len(batch)

    def values_in(self, column: str) -> int:
        return self.sizes[column]

    def rival_columns(self, names: Sequence[str], width: int, beside_reals: bool) -> list[str]:
        head = next(self.heads(names))
        with_reals = [name for name in names if any(map(is_real, leaf_types(head[name].type)))]
        return [name for name in with_reals if not beside_reals or _n_values(head[name]) >= width * len(head)]

    @property
    def is_mapped(self) -> bool:
        return self.is_raw

    @contextmanager
    def slicing(self) -> Iterator["MappedBatches"]:
        with _opened(self.path) as file:
            yield MappedBatches(_batches_in(file, self.is_stream))


class MappedBatches:
    """Slices a mapped file's batches. Passing over a batch reads only its metadata."""

    def __init__(self, batches: Iterator[Any]) -> None:
        self._unread, self._read = batches, list[Any]()

    @cached_property
    def counts(self) -> list[int]:
        self._read += self._unread
        return list(map(len, self._read))

    def __call__(self, batch: int, start: int, stop: int, columns: Sequence[str]) -> Any:
        self._read += islice(self._unread, max(batch + 1 - len(self._read), 0))
        return _validated(self._read[batch].select(list(columns)).slice(start, stop - start))


def _opened(path: str) -> Any:
    """Map a local file. It is mapped anew for each read, or all that was ever read would count as memory in use."""
    return _files.open_file(path) if _files.is_url(path) else pa.memory_map(path)


def _batches_in(file: Any, is_stream: bool) -> Iterator[Any]:
    if is_stream:
        yield from pa.ipc.open_stream(file)
    else:
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))


def _validated(batch: Any) -> Any:
    """Check a batch's offsets. The format has no checksum, and Arrow would follow a damaged one out of the file."""
    batch.validate(full=True)
    return batch


def _n_values(column: Any) -> int:
    """Count the values of a column's largest leaf."""
    if isinstance(column, pa.ExtensionArray):
        return _n_values(column.storage)
    if pa.types.is_struct(column.type):
        return max(map(_n_values, column.flatten()), default=0)
    return _n_values(column.flatten()) if is_list(column.type) else len(column)


def _lies_in(batch: Any, content: Any) -> bool:
    """Say whether a batch is a view of the mapped file, which it is not if it had to be decompressed."""
    buffers = [each for column in batch.columns for each in column.buffers() if each is not None and each.size]
    return all(content.address <= each.address < content.address + content.size for each in buffers)


def describe(path: str, options: ReadOptions) -> list[StoredTable]:
    with _files.open_file(path, 2**16) as file:
        is_stream, size = file.read(len(_FILE_MAGIC)) != _FILE_MAGIC, file.seek(0, 2)
        file.seek(max(size - len(_END_OF_STREAM), 0))
        if is_stream and file.read() != _END_OF_STREAM:  # a cut between two batches would not show otherwise
            raise ValueError("it is cut short, or it is no Arrow file")
    with _opened(path) as file:
        if (first := next(filter(len, _batches_in(file, is_stream)), None)) is None:
            return []
        file.seek(0)
        is_raw = not _files.is_url(path) and _lies_in(first, file.read_buffer())
    if first.schema.names == ["indices"] and first.schema.types == [pa.uint64()]:
        raise InputError(
            f"{path} holds the row numbers of a shuffled or filtered dataset, not its rows; write it with save_to_disk",
            path=path,
        )
    scale = max(size / max(_validated(first).nbytes, 1), 1)
    sizes = {
        name: int(scale * _n_values(column)) for name, column in zip(first.schema.names, first.columns, strict=True)
    }
    return [record_table(ArrowRecords(path, None, is_stream, is_raw, sizes), first.schema, options)]


ARROW = SecondaryReader("Arrow", describe, "tables")
