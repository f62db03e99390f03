"""An array of (batch, position, feature) as rows: one for each vector along its last axis."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from featcore._base import DamagedFileError, InputError
from featcore._engine import block_rows, check_layout
from featcore._images import Box
from featpipe._base import shape_text
from featpipe._config import ReadOptions
from featpipe._data.formats.base import StoredArray, read_box
from featpipe._data.formats.companions import Describe, companion_of
from featpipe._data.formats.missing import as_integers
from featpipe._data.formats.positions import STRETCH_POSITIONS, SequenceTable, kept_positions, unmasked
from featpipe._data.formats.table import BAND_BYTES, BATCH_BYTES, RowBatch, as_labels, choose_columns

_COUNTED_POSITIONS = 2**20
"""Of a mask at once, while its rows are counted."""


@dataclass(frozen=True)
class FlattenedArray(SequenceTable):
    """Reads the positions of an array in C order. Its ``label_keys`` are arrays, for each position or each sequence."""

    n_rows: int
    stored: StoredArray
    transposed: bool  # so that the features are along the first axis
    mask: StoredArray | None

    @property
    def grid(self) -> tuple[int, ...]:
        """The shape of the positions."""
        return self.stored.shape[self._axes]

    @property
    def origin_width(self) -> int:
        return len(self.grid)

    @property
    def stored_dtype(self) -> np.dtype:
        return as_integers(self.stored).stored_dtype

    @property
    def seekable(self) -> bool:
        beside = [each for each in (self.mask, *self.label_keys) if each]
        is_fine = self._chunk_positions <= 4 * block_rows(self.width)
        return is_fine and self.stored.opens_quickly and all(each.chunk_bytes <= BATCH_BYTES for each in beside)

    @property
    def peak_bytes(self) -> int:
        return 2 * min(self._stretch, math.prod(self.grid)) * self._row_bytes + self.stored.chunk_bytes

    def parts(self) -> Sequence[tuple[int, int]]:
        return [(number, int(count) * self._row_bytes) for number, count in enumerate(np.diff(self.edges)) if count]

    def batches(self, part: int) -> Iterator[RowBatch]:
        kept, size = self._kept_in(part), max(BATCH_BYTES // self._row_bytes, 1)
        values, origins = self._values_at(kept), self._origins_at(kept)
        labels = [self._labels_at(kept, column) for column in range(len(self.label_keys))]
        for at in range(0, len(kept), size):
            rows = slice(at, at + size)
            yield RowBatch(values[rows], [each[rows] for each in labels], self.edges[part] + at, origins[rows])

    def counted(self) -> "FlattenedArray":
        """Read the mask, and return the table with its rows counted."""
        total, counts = math.prod(self.grid), list[int]()
        step = self._stretch * max(_COUNTED_POSITIONS // self._stretch, 1)
        for start in range(0, total, step):
            stop = min(start + step, total)
            bounds = [*range(start, stop, self._stretch), stop]
            counts += np.diff(np.searchsorted(self._kept_between(start, stop), bounds)).tolist()
        return replace(self, n_rows=sum(counts), edges=(0, *accumulate(counts)))

    def is_kept(self, box: Box) -> np.ndarray:
        """Say which positions in a box of the `grid` give rows."""
        lead = box[0] if len(self.grid) > 1 else slice(0, self.grid[0])  # skipping goes by whole sequences
        start, stop = (end * math.prod(self.grid[1:]) for end in (lead.start, lead.stop))
        kept = np.zeros(stop - start, bool)
        kept[self._kept_between(start, stop) - start] = True
        return kept.reshape(-1, *self.grid[1:])[:, *box[1:]] if len(self.grid) > 1 else kept[box]

    def _values_in(self, stretch: int, rows: slice) -> np.ndarray:
        return self._values_at(self._kept_in(stretch)[rows])

    def _labels_in(self, stretch: int, rows: slice, column: int) -> list[str]:
        return self._labels_at(self._kept_in(stretch)[rows], column)

    def _origins_in(self, stretch: int, rows: slice) -> np.ndarray:
        return self._origins_at(self._kept_in(stretch)[rows])

    def _values_at(self, kept: np.ndarray) -> np.ndarray:
        values = _read_range(self.stored, self._axes, int(kept[0]), int(kept[-1]) + 1)
        values = values if len(values) == len(kept) else values[kept - kept[0]]
        return values if self.columns is None else values[:, self.columns]

    def _labels_at(self, kept: np.ndarray, column: int) -> list[str]:
        labels = self.label_keys[column]
        at = kept // (math.prod(self.grid) // math.prod(labels.shape))  # a sequence's label is each position's
        return as_labels(_read_range(labels, slice(None), int(at[0]), int(at[-1]) + 1)[at - at[0], 0])

    def _origins_at(self, kept: np.ndarray) -> np.ndarray:
        return np.column_stack(np.unravel_index(kept, self.grid))

    def _kept_in(self, stretch: int) -> np.ndarray:
        kept = self._kept_between(stretch * self._stretch, min((stretch + 1) * self._stretch, math.prod(self.grid)))
        if len(kept) != self.edges[stretch + 1] - self.edges[stretch]:
            raise DamagedFileError(self.path, "has a mask that changed while it was being read")
        return kept

    def _kept_between(self, start: int, stop: int) -> np.ndarray:
        present = np.ones(stop - start, bool)
        if self.mask:
            present = unmasked(_read_range(self.mask, slice(None), start, stop)[:, 0], self.mask.path)
        lengths = np.full((stop - start) // self.grid[-1], self.grid[-1])
        return start + kept_positions(present, lengths, self.skip_positions)

    @property
    def _axes(self) -> slice:
        return _position_axes(self.transposed)

    @property
    def _row_bytes(self) -> int:
        return self.stored.shape[0 if self.transposed else -1] * self.stored.dtype.itemsize

    @property
    def _chunk_positions(self) -> int:
        """How many neighbouring positions one chunk reaches across."""
        chunks = map(min, self.stored.chunks[self._axes], self.grid)
        return next((n * math.prod(self.grid[axis + 1 :]) for axis, n in enumerate(chunks) if n > 1), 1)

    @property
    def _stretch(self) -> int:
        """The positions in a stretch: whole chunks if they fit, and whole sequences if positions are skipped."""
        chunk, unit = self._chunk_positions, self.grid[-1] if self.skip_positions else 1
        wanted = chunk * max(min(BATCH_BYTES // self._row_bytes, STRETCH_POSITIONS) // chunk, 1)
        return unit * max(min(wanted, max(BAND_BYTES, self.stored.chunk_bytes) // self._row_bytes) // unit, 1)


def flattened(stored: StoredArray, options: ReadOptions, describe: Describe) -> FlattenedArray:
    """Take each position of an array as a row. A 2-D array is one sequence."""
    path, grid = stored.path, stored.shape[_position_axes(options.transpose)]
    if not grid:
        raise InputError(f"[rows] flatten needs (batch, position, feature), and {path} has the shape {stored.shape}")
    if options.skip_positions and len(grid) > 2:
        raise InputError(f"[rows] skip_positions needs (batch, position, feature), and {path} is {stored.shape}")
    check_layout((math.prod(grid), width := stored.shape[0 if options.transpose else -1]), stored.dtype, path)

    def beside(key: str, name: str | int, *shapes: tuple[int, ...]) -> StoredArray:
        if isinstance(name, int):
            raise InputError(f"with flatten, [rows] {key} must be the name of an array, not {name}")
        found = companion_of(stored, key, name, options, describe)
        if _squeezed(found.shape) not in map(_squeezed, shapes):
            fitting = " or ".join(map(shape_text, dict.fromkeys(shapes)))
            raise InputError(
                f"{path} is {shape_text(stored.shape)}, so its {key} must be {fitting}, "
                f"and {name!r} is {shape_text(found.shape) or 'one value'}",
                path=path,
            )
        return found

    mask = None if options.mask is None else beside("mask", options.mask, grid)
    labels = tuple(beside("labels", name, grid, grid[:-1] or (1,), grid[:1]) for name in options.label_list)
    columns = None
    if options.columns or options.ignore:
        columns = tuple(choose_columns(path, [""] * width, replace(options, labels=None))[0])
    about = len(columns) if columns else width, as_integers(stored).dtype, columns, None
    names, skipped = tuple(map(str, options.label_list)), tuple(options.skip_positions or ())
    table = FlattenedArray(path, 0, *about, labels, names, (0,), skipped, stored, options.transpose, mask)
    return table.counted() if math.prod(grid) else table


def _position_axes(transposed: bool) -> slice:
    return slice(1, None) if transposed else slice(0, -1)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _read_range(stored: StoredArray, axes: slice, start: int, stop: int) -> np.ndarray:
    """Read a range of the positions along some axes, in C order, as one row each. Any other axis is read whole."""
    parts = []
    for box, wanted in _boxes_over(stored.shape[axes], start, stop):
        whole = list(stored.whole)
        whole[axes] = box
        values = read_box(stored, tuple(whole))
        values = np.moveaxis(values, 0, -1) if axes.start else values
        parts.append(values.reshape(math.prod(values.shape[: len(box)]), -1)[wanted])
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _boxes_over(shape: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[Box, slice]]:
    """Cover a range of flat indices with few boxes, of at most three times its size. Yields the wanted part of each."""
    size = math.prod(shape[1:])
    first, last = start // size, -(-stop // size)
    if size <= stop - start:
        box = (slice(first, last), *(slice(0, length) for length in shape[1:]))
        yield box[: len(shape)], slice(start - first * size, stop - first * size)
        return
    for at in range(first, last):
        for box, wanted in _boxes_over(shape[1:], max(start - at * size, 0), min(stop - at * size, size)):
            yield (slice(at, at + 1), *box), wanted
