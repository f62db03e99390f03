"""One task: read a tile, and cut the patches that were drawn in it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from featcore._base import DamagedFileError, Hint, InputError
from featcore._images import intensities
from featpipe._data.formats import read_box
from featpipe._data.patches.tiles import Tile
from featpipe._data.rows import Spool, SpoolFile, SpoolWriter, StratifiedDraw
from featpipe._data.sources import Skipped, fetch_each, skip_or_raise

_BATCH_VALUES = 2**17
"""Few enough that the steps on a batch stay in the cache."""


@dataclass(frozen=True)
class CutOptions:
    """Holds what all tasks share."""

    draw: StratifiedDraw
    spool: Spool
    keep_blank: bool
    has_missing: bool
    skip_unreadable: bool


@dataclass(frozen=True)
class TileResult:
    pieces: list[SpoolFile]
    skipped: Skipped
    largest: tuple[float, str]  # among values that have no full scale, with its file


def cut_tile(cut: CutOptions, tile: Tile, number: int) -> TileResult:
    writer, skipped, largest = SpoolWriter(cut.spool, number), Skipped(), (0.0, "")
    drawn = _TilePositions(cut.draw, tile, cut.spool.origin_width - 1)
    # With skipping, all are read, so that one round finds every damaged file.
    wanted = np.flatnonzero(drawn.touches | cut.skip_unreadable).tolist()
    pixels = _TileReader(tile, wanted, skipped if cut.skip_unreadable else None)
    for draws, origins, offsets in drawn.batches(max(_BATCH_VALUES // cut.spool.width, 1)):
        parts = pixels.cut(origins[:, 0], offsets)
        if skipped:  # all will be cut again, without those files
            break
        rows, at = np.empty((len(draws), cut.spool.width), cut.spool.dtype), 0
        for (white, is_photo, mix, *_), alike in groupby(parts, itemgetter(0)):
            stored = np.concatenate([patches for _, patches in alike])
            part = rows[at : at + len(stored)]
            part.reshape(*stored.shape[:2], -1)[...] = intensities(stored, white, is_photo, mix, rows.dtype)
            if white == 1 or stored.dtype.kind == "f":  # which scaled integers are, where some may be missing
                _check_finite(part, origins[at:], tile, cut.has_missing)
            if white == 1:
                peaks = np.fmax.reduce(np.abs(part), axis=1, initial=0)
                largest = max(largest, (float(peaks.max()), tile.arrays[origins[at + peaks.argmax(), 0]].path))
            at += len(stored)
        origins[:, 0] += tile.first_array
        if not cut.keep_blank and (blank := _is_blank(rows, tile.layouts[0].channels, cut.has_missing)).any():
            draws, rows, origins = draws[~blank], rows[~blank], origins[~blank]
        writer.add(draws, rows, origins)
    pixels.read_up_to(wanted[-1] if wanted else -1)
    return TileResult(writer.finish(), skipped, largest)


class _TilePositions:
    """Finds where a tile's patches are. It works on many arrays at once, since a small photo gives only a few."""

    def __init__(self, draw: StratifiedDraw, tile: Tile, depth: int) -> None:
        self._draw, self._is_part = draw, tile.places is not None
        self._edges = edges = tile.first_position + np.cumsum([0] + [each.n_positions for each in tile.layouts])
        starts, stops = _lines(tile) if self._is_part else (edges[:-1], edges[1:])
        first, self._past = draw.below(starts), draw.below(stops)  # the draws in each run of positions
        self._ends = np.cumsum(self._past - first)
        self.touches = self._ends[-1:] > 0 if self._is_part else self._past > first  # for each array

        def table(rows: Iterable[tuple[int, ...]], fill: int = 1) -> np.ndarray:
            return np.array([(fill,) * (depth - len(row)) + row for row in rows])

        self._grids, self._strides = (
            table(each.grid for each in tile.layouts),
            table(each.stride for each in tile.layouts),
        )
        area = tile.area(tile.layouts[0])
        self._corner = table([tuple(part.start for part in area)], 0)[0]
        sizes = (
            [tuple(part.stop - part.start for part in area)]
            if self._is_part
            else [each.extent for each in tile.layouts]
        )
        self._sizes = table(sizes)

    def batches(self, size: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the draws' numbers; their arrays and first pixels; and those pixels' offsets in the tile."""
        for start in range(0, self._ends[-1], size):
            ranks = np.arange(start, min(start + size, self._ends[-1]))
            runs = np.searchsorted(self._ends, ranks, "right")
            draws, owners = self._past[runs] - (self._ends[runs] - ranks), runs * (not self._is_part)
            origins = np.empty((len(draws), len(self._corner) + 1), np.int64)
            origins[:, 0], left = owners, self._draw.at(draws) - self._edges[owners]
            offsets, step = np.zeros_like(draws), np.ones_like(draws)
            for axis in reversed(range(len(self._corner))):
                left, place = np.divmod(left, self._grids[owners, axis])
                origins[:, axis + 1] = place * self._strides[owners, axis]
                offsets += (origins[:, axis + 1] - self._corner[axis]) * step
                step *= self._sizes[owners, axis]
            yield draws, origins, offsets


def _lines(tile: Tile) -> tuple[np.ndarray, np.ndarray]:
    """Return the tile's positions, as runs of consecutive numbers."""
    assert tile.places is not None
    grid = tile.layouts[0].grid
    cut = max((axis for axis, count in enumerate(grid) if len(tile.places[axis]) < count), default=0)
    starts = np.zeros(1, np.int64)
    for axis in range(cut):
        starts = np.add.outer(starts * grid[axis], np.array(tile.places[axis])).ravel()
    step, places = math.prod(grid[cut + 1 :]), tile.places[cut]
    starts = tile.first_position + (starts * grid[cut] + places.start) * step
    return starts, starts + len(places) * step


class _TileReader:
    """Reads a tile's arrays in order, and holds one at a time."""

    def __init__(self, tile: Tile, wanted: list[int], skipped: Skipped | None) -> None:
        # No method of its own reads: through that cycle, a finished tile would stay until the garbage collector ran.
        self._tile, read = tile, partial(_read, tile, skipped)
        self._coming = zip(wanted, fetch_each(read, wanted, tile.arrays[0].path), strict=True)
        self._number, self._how = -1, tuple[Any, ...]()
        self._windows: np.ndarray | None = None

    def cut(self, owners: np.ndarray, offsets: np.ndarray) -> list[tuple[tuple[Any, ...], np.ndarray]]:
        """Cut patches.

        Returns, for each array, what decides how its values are converted and (patches, pixels, channels).
        """
        numbers, starts = (found.tolist() for found in np.unique(owners, return_index=True))
        parts: list[tuple[tuple[Any, ...], np.ndarray]] = []
        for number, start, stop in zip(numbers, starts, [*starts[1:], None], strict=True):
            self.read_up_to(number)
            if self._windows is not None:
                patches = self._windows[offsets[start:stop]]
                parts.append((self._how, patches.reshape(len(patches), -1, patches.shape[-1])))
        return parts

    def read_up_to(self, number: int) -> None:
        while self._number < number:
            self._windows = None
            self._number, pixels = next(self._coming)
            if pixels is not None:
                stored, layout = self._tile.arrays[self._number], self._tile.layouts[self._number]
                self._how = stored.white, layout.is_photo, layout.mix, pixels.dtype, pixels.shape[-1]
                self._windows = _windows(pixels, layout.size)


def _read(tile: Tile, skipped: Skipped | None, number: int) -> np.ndarray | None:
    """Read a tile's part of one array in C order, with the channels last."""
    stored, layout = tile.arrays[number], tile.layouts[number]
    box, axis = tile.area(layout), layout.channel_axis
    try:
        if axis is None:
            return np.ascontiguousarray(read_box(stored, box))[..., None]
        pixels = read_box(stored, (*box[:axis], slice(0, stored.shape[axis]), *box[axis:]))
        return np.ascontiguousarray(pixels if axis == len(box) else np.moveaxis(pixels, axis, -1))
    except DamagedFileError as error:
        skip_or_raise(stored.path, error, skipped)
        return None


def _windows(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Return a view of the patch that starts at each pixel. Those that would wrap round an edge are never asked for."""
    shape, strides = _window_steps(pixels.shape, pixels.itemsize, size)
    return np.ndarray(shape, pixels.dtype, pixels, 0, strides)


@lru_cache(maxsize=256)
def _window_steps(shape: tuple[int, ...], itemsize: int, size: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    steps = [math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape))]
    reach = sum((span - 1) * step for span, step in zip(size, steps, strict=False))
    return ((math.prod(shape) * itemsize - reach) // steps[-2], *size, shape[-1]), (steps[-2], *steps)


def _is_blank(rows: np.ndarray, channels: int, has_missing: bool) -> np.ndarray:
    """Say whether all of a patch's pixels are the same; for a single pixel, all of its channels."""
    step = channels if rows.shape[1] > channels else 1
    if has_missing:
        values = rows.reshape(len(rows), -1, step)
        return ~(np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)).any(axis=1) & (rows.shape[1] > 1)
    blank = (rows[:, 0] == rows[:, -step]) & (rows.shape[1] > 1)
    blank[blank] = (rows[blank, step:] == rows[blank, :-step]).all(axis=1)
    return blank


def _check_finite(rows: np.ndarray, origins: np.ndarray, tile: Tile, has_missing: bool) -> None:
    if (bad := np.isinf(rows) if has_missing else ~np.isfinite(rows)).any():
        row = bad.any(axis=1).argmax()
        owner, *position = origins[row].tolist()
        where = f"in the patch at {position[-len(tile.layouts[owner].extent) :]}"
        if np.isinf(rows[row]).any():
            raise InputError(f"{tile.arrays[owner].path} has infinity, or a value too large for {rows.dtype}, {where}")
        hint = Hint("mask_nan", "mask_nan = true takes it as a missing value")
        raise InputError(f"{tile.arrays[owner].path} has NaN {where}, or a value that it marks as missing", hint=hint)
