"""A 2-D array as rows, or a vector as one row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from featcore._base import Hint, InputError
from featcore._engine import block_rows, check_layout
from featpipe._base import shape_text
from featpipe._config import ReadOptions
from featpipe._data.formats.array_sequences import flattened
from featpipe._data.formats.base import StoredArray, read_box
from featpipe._data.formats.companions import Describe, companion_of
from featpipe._data.formats.missing import as_integers
from featpipe._data.formats.table import (
    BAND_BYTES,
    BATCH_BYTES,
    RowBatch,
    SeekableTable,
    SequencesError,
    as_labels,
    choose_columns,
)


@dataclass(frozen=True)
class ArrayTable(SeekableTable):
    """Reads an array as rows. Each of its ``label_keys`` is a column's number, or another array."""

    n_rows: int
    stored: StoredArray
    transposed: bool
    stored_origins: StoredArray | None = None  # of a copy, whose rows were positions in sequences

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._features(self._all_columns(start, stop))

    def labels(self, start: int, stop: int, column: int = 0, values: np.ndarray | None = None) -> list[str]:
        if not isinstance(label := self.label_keys[column], StoredArray):
            return as_labels((self._all_columns(start, stop) if values is None else values)[:, label])
        box = tuple(slice(start, stop) if length == self.n_rows else slice(0, 1) for length in label.shape)
        return as_labels(read_box(label, box).ravel())

    def origins(self, start: int, stop: int) -> np.ndarray:
        if self.stored_origins is None:
            return np.empty((stop - start, 0), np.int64)
        return read_box(self.stored_origins, (slice(start, stop), slice(0, self.origin_width)))

    @property
    def origin_width(self) -> int:
        return self.stored_origins.shape[1] if self.stored_origins else 0

    @property
    def stored_dtype(self) -> np.dtype:
        return as_integers(self.stored).stored_dtype

    @property
    def seekable(self) -> bool:
        """Whether a block is read without decoding many times its size. Zarr's default chunks are too tall."""
        return self.stored.opens_quickly and self._chunk_rows <= 4 * block_rows(self.width)

    def parts(self) -> Sequence[tuple[range, int]]:
        starts = range(0, self.n_rows, self._band_rows)
        bands = [range(start, min(start + self._band_rows, self.n_rows)) for start in starts]
        return [(band, len(band) * self._row_bytes) for band in bands]

    def batches(self, part: range) -> Iterator[RowBatch]:
        values, size = self._all_columns(part.start, part.stop), max(BATCH_BYTES // self._row_bytes, 1)
        labels = [self.labels(part.start, part.stop, column, values) for column in range(len(self.label_keys))]
        for at in range(0, len(part), size):
            rows = slice(at, at + size)
            yield RowBatch(self._features(values[rows]), [each[rows] for each in labels], part.start + at)

    @property
    def peak_bytes(self) -> int:
        return min(self._band_rows, self.n_rows) * self._row_bytes + self.stored.chunk_bytes

    @property
    def _row_bytes(self) -> int:
        return self.stored.shape[0 if self.transposed else -1] * self.stored.dtype.itemsize

    @property
    def _chunk_rows(self) -> int:
        return max(min(self.stored.chunks[self.transposed], self.n_rows), 1)

    @property
    def _band_rows(self) -> int:
        wanted = self._chunk_rows * max(BATCH_BYTES // (self._chunk_rows * self._row_bytes), 1)
        return max(min(wanted, max(BAND_BYTES, self.stored.chunk_bytes) // self._row_bytes), 1)

    def _all_columns(self, start: int, stop: int) -> np.ndarray:
        if len(self.stored.shape) == 1:
            return read_box(self.stored, self.stored.whole)[None]
        box = slice(start, stop), self.stored.whole[not self.transposed]
        values = read_box(self.stored, box[::-1] if self.transposed else box, f" in rows {start:,} to {stop - 1:,}")
        return values.T if self.transposed else values

    def _features(self, values: np.ndarray) -> np.ndarray:
        return values if self.columns is None else values[:, self.columns]


def as_table(stored: StoredArray, options: ReadOptions, describe: Describe) -> SeekableTable:
    """Take an array as rows. ``describe`` finds its mask and its labels."""
    return (flattened if options.flatten else array_table)(stored, options, describe)


def array_table(stored: StoredArray, options: ReadOptions, describe: Describe) -> ArrayTable:
    if len(stored.shape) not in (1, 2):
        message = f"{stored.path} must have the shape (rows, features), not {stored.shape}"
        advice = "to cut it into patches, add a [patches] section to the run file"
        if not stored.shape:
            raise InputError(message)
        hint = Hint("rows", f"if each vector along its last axis is a row, set flatten = true in [rows]; {advice}")
        raise SequencesError(message, stored.path, hint)
    n_rows, width = stored.shape[:: -1 if options.transpose else 1] if len(stored.shape) == 2 else (1, *stored.shape)
    check_layout((n_rows, width), stored.dtype, stored.path)
    transposed = options.transpose and len(stored.shape) == 2
    found: dict[str | int, StoredArray | int] = {}
    for name in options.companions:
        found[name] = label = companion_of(stored, "labels", name, options, describe)
        if sorted(label.shape) not in ([n_rows], [1, n_rows]):
            raise InputError(
                f"{stored.path} has {n_rows:,} rows, but its labels have the shape {shape_text(label.shape)}"
            )
    columns, inside = None, [name for name in options.label_list if name not in found]
    if options.columns or options.ignore or inside:
        chosen, numbers = choose_columns(stored.path, [""] * width, replace(options, labels=inside))
        columns, width = tuple(chosen), len(chosen)
        found |= zip(inside, numbers, strict=True)
    dtype = as_integers(stored).dtype  # whose values have no rounding, though they come as floats
    labels = tuple(found[name] for name in options.label_list), tuple(map(str, options.label_list))
    return ArrayTable(stored.path, n_rows, width, dtype, columns, None, *labels, stored, transposed)
