"""A smooth surface through the observed values, for the middle of holes that no patch can bridge."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import ndimage

from featcore._images.arrays import Box
from featcore._images.tiled_image import TiledImage

_MOST_CELLS = 2**22
_SWEEPS = 20


@dataclass(frozen=True, eq=False)
class SmoothSurface:
    """Interpolates the observed values on a coarse grid.

    It is coarse enough to hold whole, so that every tile sees the same one.
    """

    cells: np.ndarray  # (channels, ...)
    side: int  # of a cell

    @classmethod
    def of(cls, tiled: TiledImage) -> Self:
        side = 2
        while np.prod(shape := [tiled.shape[0], *(-(-n // side) for n in tiled.shape[1:])]) > _MOST_CELLS:
            side *= 2
        sums = np.zeros((2, *shape), tiled.dtype)
        for box, part in tiled.each_tile(partial(_tile_sums, tiled, side)):
            sums[:, :, *(slice(at.start // side, -(-at.stop // side)) for at in box[1:])] += part
        return cls(np.array([_spread(*pair) for pair in sums.swapaxes(0, 1)]), side)

    def at(self, places: np.ndarray) -> np.ndarray:
        """Return the surface's values at ``places``, which is (axes, count) with the channel first."""
        cells = np.vstack([places[:1], (places[1:] + 0.5) / self.side - 0.5])
        return ndimage.map_coordinates(self.cells, cells, order=1, mode="nearest")


def _tile_sums(tiled: TiledImage, side: int, box: Box, threads: int) -> tuple[Box, np.ndarray]:
    values = tiled.read(box)
    return box, _pooled(np.array([np.nan_to_num(values), ~np.isnan(values)], values.dtype), side, 2)


def _pooled(values: np.ndarray, side: int, first_axis: int) -> np.ndarray:
    for axis in range(first_axis, values.ndim):
        values = np.add.reduceat(values, np.arange(0, values.shape[axis], side), axis)
    return values


def _spread(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each cell's mean. Empty cells start from a coarser surface, and relax towards their neighbours."""
    empty, means = counts == 0, sums / np.maximum(counts, 1)
    if empty.any():
        coarse = _spread(_pooled(sums, 2, 0), _pooled(counts, 2, 0))
        means[empty] = coarse[tuple(at // 2 for at in np.nonzero(empty))]
        for _ in range(_SWEEPS):
            np.copyto(means, ndimage.uniform_filter(means, 3, mode="nearest"), where=empty)
    return means
