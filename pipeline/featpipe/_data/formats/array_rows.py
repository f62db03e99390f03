"""A 2-D array as rows, or a vector as one row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from featcore._base import InputError
from featcore._engine import block_rows, check_layout
from featpipe._base import shape_text
from featpipe._config import ReadOptions
from featpipe._data.formats.base import StoredArray, read_box
from featpipe._data.formats.missing import as_integers
from featpipe._data.formats.table import BATCH_BYTES, RowBatch, StoredTable, as_labels, choose_columns

_BAND_BYTES = 2**27
"""The most that a task holds to read tall chunks only once, unless one chunk is larger."""


@dataclass(frozen=True)
class ArrayTable(StoredTable):
    """Reads an array as rows. Its ``label`` is a column's number, or another array."""

    n_rows: int
    stored: StoredArray
    transposed: bool

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._features(self._all_columns(start, stop))

    def labels(self, start: int, stop: int, values: np.ndarray | None = None) -> list[str]:
        if not isinstance(self.label, StoredArray):
            return as_labels((self._all_columns(start, stop) if values is None else values)[:, self.label])
        box = tuple(slice(start, stop) if length == self.n_rows else slice(0, 1) for length in self.label.shape)
        return as_labels(read_box(self.label, box).ravel())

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
        labels = None if self.label is None else self.labels(part.start, part.stop, values)
        for at in range(0, len(part), size):
            yield RowBatch(self._features(values[at : at + size]), labels and labels[at : at + size], part.start + at)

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
        return max(min(wanted, max(_BAND_BYTES, self.stored.chunk_bytes) // self._row_bytes), 1)

    def _all_columns(self, start: int, stop: int) -> np.ndarray:
        if len(self.stored.shape) == 1:
            return read_box(self.stored, self.stored.whole)[None]
        box = slice(start, stop), self.stored.whole[not self.transposed]
        values = read_box(self.stored, box[::-1] if self.transposed else box, f" in rows {start:,} to {stop - 1:,}")
        return values.T if self.transposed else values

    def _features(self, values: np.ndarray) -> np.ndarray:
        return values if self.columns is None else values[:, self.columns]


def as_table(
    stored: StoredArray, options: ReadOptions, describe: Callable[[ReadOptions], list[StoredArray]]
) -> ArrayTable:
    """Take an array as rows. ``describe`` finds other arrays in the same file."""
    if len(stored.shape) not in (1, 2):
        raise InputError(
            f"{stored.path} must have the shape (rows, features), not {stored.shape}; "
            "to cut it into patches, add a [patches] section to the run file"
        )
    n_rows, width = stored.shape[:: -1 if options.transpose else 1] if len(stored.shape) == 2 else (1, *stored.shape)
    check_layout((n_rows, width), stored.dtype, stored.path)
    transposed = options.transpose and len(stored.shape) == 2
    label: StoredArray | int | None = None
    columns = None
    if isinstance(options.labels, str):
        label = describe(replace(options, array=options.labels))[0]
        if label == stored:
            raise InputError(f"{stored.path} holds one array, so [rows] labels must be the number of a column")
        if sorted(label.shape) not in ([n_rows], [1, n_rows]):
            raise InputError(
                f"{stored.path} has {n_rows:,} rows, but its labels have the shape {shape_text(label.shape)}"
            )
        label, options = as_integers(label), replace(options, labels=None)  # a float would round a long id
    if options.columns or options.ignore or options.labels is not None:
        chosen, number = choose_columns(stored.path, [""] * width, options)
        columns, width, label = tuple(chosen), len(chosen), label or number
    dtype = as_integers(stored).dtype  # whose values have no rounding, though they come as floats
    return ArrayTable(stored.path, n_rows, width, dtype, columns, None, label, stored, transposed)
