"""Signals as rows, each of which is a tile with margins. So a convolutional learner runs on the same engines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np

from featcore._convolution.signals import SignalReader
from featcore._images import Box, within

_CORE, _WHOLE = 16, 24
"""In atoms' lengths: a tile's core, and the longest signal that is not cut along an axis."""

_MOST_VALUES = 2**18
"""In a tile's core, unless that would leave it under four atoms long."""


_READ_VALUES = 2**20


@dataclass(frozen=True)
class Tiling:
    """Says how a row is a tile: (channels, *shape), with NaN beyond the signal's ends. Its core is its own part."""

    size: tuple[int, ...]  # of an atom
    channels: int
    core: tuple[int, ...]
    is_cut: tuple[bool, ...]  # along each axis, so that it needs margins
    has_channels: bool  # whether the signals, and so the atoms, have an axis for them

    @classmethod
    def for_signals(cls, signals: Sequence[SignalReader], size: tuple[int, ...], has_channels: bool) -> Self:
        spans = [side for side in size if side > 1]
        extents = [[n for n, side in zip(each.extent, each.size, strict=True) if side > 1] for each in signals]
        longest = iter(np.max(extents, axis=0).tolist())
        lengths = [next(longest) if side > 1 else 1 for side in size]
        room = (_MOST_VALUES / signals[0].channels / math.prod(size)) ** (1 / len(spans))
        atoms = min(max(int(room), 4), _CORE)
        is_cut = tuple(n > side * atoms * _WHOLE // _CORE for n, side in zip(lengths, size, strict=True))
        core = tuple(side * atoms if cut else n for side, n, cut in zip(size, lengths, is_cut, strict=True))
        return cls(size, signals[0].channels, core, is_cut, has_channels)

    @property
    def before(self) -> tuple[int, ...]:
        """The margin before the core. That after it is twice as wide, since atoms reach forwards."""
        return tuple(side * cut for side, cut in zip(self.size, self.is_cut, strict=True))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(core + 3 * margin for core, margin in zip(self.core, self.before, strict=True))

    @property
    def width(self) -> int:
        return self.channels * math.prod(self.shape)

    @property
    def windows(self) -> float:
        """The number of atoms that would fill a core."""
        return math.prod(self.core) / math.prod(self.size)

    def unpacked(self, row: np.ndarray) -> tuple[np.ndarray, Box]:
        """Return the part of a row that lies within its signal, and where the core is in that."""
        tile = row.reshape(self.channels, *self.shape)
        known, core = [], []
        for axis, (margin, length) in enumerate(zip(self.before, self.core, strict=True)):
            line = tile[0][tuple(slice(None) if at == axis else first for at, first in enumerate(self.before))]
            first, last = np.flatnonzero(~np.isnan(line))[[0, -1]].tolist()
            known.append(slice(first, last + 1))
            core.append(slice(margin - first, min(margin + length, last + 1) - first))
        return tile[:, *known], tuple(core)


@dataclass(frozen=True, eq=False)
class TileRows:
    """Reads the tiles of some signals, in order, straight from where those are."""

    signals: tuple[SignalReader, ...]
    tiling: Tiling

    has_missing = True

    @cached_property
    def edges(self) -> list[int]:
        """The number of each signal's first row, and then of all rows."""
        return [0, *accumulate(math.prod(self._grid(signal)) for signal in self.signals)]

    @property
    def shape(self) -> tuple[int, int]:
        return self.edges[-1], self.tiling.width

    @property
    def dtype(self) -> np.dtype:
        return self.signals[0].dtype

    @property
    def stored_dtype(self) -> np.dtype:
        return self.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.full((stop - start, self.shape[1]), np.nan, self.dtype)
        while start < stop:
            number = int(np.searchsorted(self.edges, start, "right")) - 1
            signal, first, end = self.signals[number].held(), self.edges[number], min(self.edges[number + 1], stop)
            count = max(_READ_VALUES // self.shape[1], 1)
            for at in range(start, end, count):
                some = range(at - first, min(at + count, end) - first)
                self._fill(signal, some, rows[len(rows) - (stop - at) :][: len(some)])
            start = end
        return rows

    def core_of(self, row: int) -> tuple[int, tuple[int, ...]]:
        """Return the number of a row's signal, and where its core begins there."""
        number = int(np.searchsorted(self.edges, row, "right")) - 1
        at = np.unravel_index(row - self.edges[number], self._grid(signal := self.signals[number]))
        return number, tuple(np.multiply(at, self._along(signal, self.tiling.core, 1)).tolist())

    def _fill(self, signal: SignalReader, tiles: range, rows: np.ndarray) -> None:
        """Read neighbouring tiles: at once, unless their box would hold much else."""
        shape, before = self._along(signal, self.tiling.shape, 1), self._along(signal, self.tiling.before, 0)
        starts = (
            np.column_stack(np.unravel_index(tiles, self._grid(signal))) * self._along(signal, self.tiling.core, 1)
            - before
        )
        lows, highs = np.maximum(starts, 0), np.minimum(starts + shape, signal.extent)
        outer = tuple(map(slice, lows.min(axis=0).tolist(), highs.max(axis=0).tolist()))
        if len(tiles) > 1 and np.prod(highs.max(axis=0) - lows.min(axis=0)) > 2 * len(tiles) * shape.prod():
            for half in (slice(len(tiles) // 2), slice(len(tiles) // 2, None)):
                self._fill(signal, tiles[half], rows[half])
            return
        values = signal.read(outer)
        for row, start, low, high in zip(rows, starts.tolist(), lows.tolist(), highs.tolist(), strict=True):
            known, padded = tuple(map(slice, low, high)), tuple(map(slice, start, start + shape))
            row.reshape(-1, *shape)[:, *within(known, padded)] = values[:, *within(known, outer)]

    def _along(self, signal: SignalReader, lengths: tuple[int, ...], otherwise: int) -> np.ndarray:
        """Put a length for each of an atom's axes on a signal's, which may have more."""
        spanned = iter(length for length, side in zip(lengths, self.tiling.size, strict=True) if side > 1)
        return np.array([next(spanned) if side > 1 else otherwise for side in signal.size])

    def _grid(self, signal: SignalReader) -> tuple[int, ...]:
        """Count the tiles along each axis. Without margins, a last one that is shorter than an atom is left out."""
        lengths = np.where(self._along(signal, self.tiling.before, 0), signal.extent, signal.n_positions)
        return tuple((-(-lengths // self._along(signal, self.tiling.core, 1))).tolist())


def tiling_of(rows: Any) -> Tiling:
    """Return the tiling of `TileRows`, or of any view of them."""
    return rows.tiling if hasattr(rows, "tiling") else tiling_of(rows.source)
