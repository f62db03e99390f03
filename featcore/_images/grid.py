"""The patches of an array of any number of axes: where they lie, cutting them out, and averaging them back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Self

import numpy as np
from scipy import ndimage

from featcore._base import cached_property, threaded_map
from featcore._images.arrays import Box
from featcore._kernels import gather_patches, scatter_patches

Estimate = Callable[[np.ndarray], tuple[np.ndarray, ...]]
"""From the starts of some patches to those that count, their new values, and their weights."""

_BATCH_VALUES = 2**18


def whole(extent: Sequence[int]) -> Box:
    return tuple(slice(0, length) for length in extent)


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def within(inner: Box, outer: Box) -> Box:
    """Return where one box lies in an array that holds the other."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))


def tile_shape(extent: Sequence[int], most: int) -> tuple[int, ...]:
    """Choose a tile of at most so many values, as near to a cube as can be.

    A side is a power of two, or the whole axis.
    """
    sides = [1 << (length - 1).bit_length() for length in extent]
    while math.prod(map(min, sides, extent)) > max(most, 1):
        sides[int(np.argmax(sides))] //= 2
    return tuple(map(min, sides, extent))


def tiles(extent: Sequence[int], tile: Sequence[int]) -> list[Box]:
    """Cover an array with tiles, in C order."""
    axes = [
        [slice(start, min(start + side, length)) for start in range(0, length, side)]
        for length, side in zip(extent, tile, strict=True)
    ]
    return list(product(*axes))


def patch_means(values: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Return, at each place, the mean of the patch that starts there."""
    return ndimage.uniform_filter(values, size, origin=[-(side // 2) for side in size])


@dataclass(frozen=True, eq=False)
class PatchGrid:
    """Patches of one ``size`` that start at each combination of ``places``. Its arrays hold just its `box`."""

    places: tuple[np.ndarray, ...]
    size: tuple[int, ...]

    @classmethod
    def touching(cls, box: Box, extent: Sequence[int], size: Sequence[int], stride: Sequence[int] = ()) -> Self:
        """Select those of the whole array's patches that reach into a box.

        Whatever the stride, the last ends at the edge.
        """
        places = []
        for part, length, side, step in zip(box, extent, size, stride or [1] * len(size), strict=True):
            every = np.arange(max(part.start - side + 1, 0), min(part.stop, length - side + 1))
            places.append(every[(every % step == 0) | (every == length - side)])
        return cls(tuple(places), tuple(size))

    @cached_property
    def box(self) -> Box:
        return tuple(slice(int(at[0]), int(at[-1]) + side) for at, side in zip(self.places, self.size, strict=True))

    @cached_property
    def starts(self) -> np.ndarray:
        """The start of each patch, in the flat array."""
        return self._flat([at - at[0] for at in self.places])

    def batches(self) -> list[slice]:
        """Split the `starts` into batches of few enough patches to stay in the cache."""
        count = max(_BATCH_VALUES // math.prod(self.size), 512)
        return [slice(at, at + count) for at in range(0, len(self.starts), count)]

    def cut(self, values: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Cut one patch a row, from an array in C order."""
        patches = np.empty((len(starts), math.prod(self.size)), values.dtype)
        gather_patches(values.reshape(-1), starts, self._runs, patches)
        return patches

    def sums(self, estimate: Estimate, taper: float, dtype: np.dtype, threads: int) -> np.ndarray:
        """Return, for each value, the weighted sum of its estimates and the sum of their weights.

        A patch counts less towards its edges, by a Kaiser window with this ``taper``. The first axis is the channels.
        """
        windows = [np.ones(self.size[0]), *(np.kaiser(side, taper) for side in self.size[1:])]
        window = reduce(np.multiply.outer, windows).ravel().astype(dtype)
        sums = np.zeros((2, *shape_of(self.box)), dtype)
        batches = [self.starts[batch] for batch in self.batches()]
        for starts, patches, weights in threaded_map(estimate, batches, threads):
            scatter_patches(patches, weights.astype(dtype), window, starts, self._runs, sums.reshape(2, -1))
        return sums

    def averages(self, estimate: Estimate, dtype: np.dtype, threads: int) -> np.ndarray:
        """Return each value's mean estimate, or NaN where it has none."""
        totals, counts = self.sums(estimate, 0, dtype, threads)
        return totals / np.where(counts > 0, counts, np.nan)

    @cached_property
    def _runs(self) -> np.ndarray:
        return self._flat([*map(np.arange, self.size[:-1]), np.arange(1)])

    def _flat(self, indices: list[np.ndarray]) -> np.ndarray:
        return np.ravel_multi_index(np.ix_(*indices), shape_of(self.box)).ravel()
