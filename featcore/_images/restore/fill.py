"""A smooth surface through the observed values: a spline in tension, which minimises ``‖Δx‖² + tension ‖∇x‖²``."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import ndimage

from featcore._images.arrays import Box
from featcore._images.restore.conjugate_gradients import conjugate_gradients
from featcore._images.tiled_image import TiledImage

_MOST_CELLS = 2**20
_MOST_STEPS = 400


def smooth_fill(values: np.ndarray, tension: float, axes: tuple[int, ...], tol: float = 1e-4) -> np.ndarray:
    """Fill the NaN of (channels, ...) by a spline along some axes. With no tension, it is biharmonic."""
    return np.array([_filled(plane[None], tension, axes, tol)[0] for plane in values])


def _filled(values: np.ndarray, tension: float, axes: tuple[int, ...], tol: float) -> np.ndarray:
    if not (missing := np.isnan(values)).any():
        return values

    def gradient(surface: np.ndarray) -> np.ndarray:
        curvature = negative_laplacian(surface, axes)
        return (negative_laplacian(curvature, axes) + tension * curvature) * missing

    start = _block_means(np.where(missing, 0.0, values).astype(np.float64), 1.0 - missing, axes)
    masks = [missing]
    while max(masks[-1].shape[axis] for axis in axes) > 2 and (inside := _coarser(masks[-1], axes)).any():
        masks.append(inside)
    precondition = partial(_multilevel, masks, tension, axes, 4.0)
    found = start + conjugate_gradients(gradient, -gradient(start), _MOST_STEPS, tol, precondition)
    return found.astype(values.dtype)


def negative_laplacian(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Return the gradient of half the squared steps between neighbours."""
    found = np.zeros_like(values)
    for axis in axes:
        steps, along = np.diff(values, axis=axis).swapaxes(0, axis), found.swapaxes(0, axis)
        along[:-1] -= steps
        along[1:] += steps
    return found


def _coarser(missing: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Mark the cells of two values a side that lie well inside the gaps."""
    return _pooled(ndimage.maximum_filter(~missing, 3, axes=axes), 2, axes) == 0


def _multilevel(
    masks: list[np.ndarray], tension: float, axes: tuple[int, ...], frequency: float, residual: np.ndarray
) -> np.ndarray:
    """Precondition by a sum over scales (Bramble, Pasciak and Xu), so that a wide hole takes few more steps."""
    residual = residual * masks[0]
    found = residual / (frequency * (frequency + tension))
    if len(masks) > 1:
        coarse = _pooled(_smoothed(residual, axes), 2, axes) / 2 ** len(axes)
        coarse = _multilevel(masks[1:], tension, axes, frequency / 4, coarse)
        found += _smoothed(_doubled(coarse, residual.shape, axes), axes) * masks[0]
    return found


def _smoothed(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    for axis in axes:
        values = values - negative_laplacian(values, (axis,)) / 4
    return values


def _pooled(values: np.ndarray, side: int, axes: tuple[int, ...]) -> np.ndarray:
    for axis in axes:
        values = np.add.reduceat(values, np.arange(0, values.shape[axis], side), axis)
    return values


def _doubled(values: np.ndarray, shape: tuple[int, ...], axes: tuple[int, ...]) -> np.ndarray:
    for axis in reversed(axes):
        values = values.take(np.arange(shape[axis]) // 2, axis)
    return values


def _block_means(sums: np.ndarray, counts: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Return each cell's mean. An empty cell has that of the smallest block around it that holds a value."""
    means = sums / np.maximum(counts, 1)
    if counts.all() or all(sums.shape[axis] == 1 for axis in axes):
        return means
    coarse = _block_means(_pooled(sums, 2, axes), _pooled(counts, 2, axes), axes)
    return np.where(counts > 0, means, _smoothed(_doubled(coarse, sums.shape, axes), axes))


@dataclass(frozen=True, eq=False)
class SmoothSurface:
    """The spline on a coarse grid, for the middle of holes that are wider than a tile's margin.

    It is coarse enough to hold whole, so that every tile sees the same one.
    """

    cells: np.ndarray  # (channels, ...)
    side: int  # of a cell

    @classmethod
    def of(cls, tiled: TiledImage, tension: float) -> Self:
        side = 2
        while np.prod(shape := [tiled.shape[0], *(-(-n // side) for n in tiled.shape[1:])]) > _MOST_CELLS:
            side *= 2
        sums = np.zeros((2, *shape), tiled.dtype)
        for box, part in tiled.each_tile(partial(_tile_sums, tiled, side)):
            sums[:, :, *(slice(at.start // side, -(-at.stop // side)) for at in box[1:])] += part
        means = sums[0] / np.where(sums[1] > 0, sums[1], np.nan)
        return cls(smooth_fill(means, tension * side**2, tuple(range(1, means.ndim))), side)

    def at(self, places: np.ndarray) -> np.ndarray:
        """Return the surface's values at ``places``, which is (axes, count) with the channel first."""
        cells = np.vstack([places[:1], (places[1:] + 0.5) / self.side - 0.5])
        return ndimage.map_coordinates(self.cells, cells, order=1, mode="nearest")


def _tile_sums(tiled: TiledImage, side: int, box: Box, threads: int) -> tuple[Box, np.ndarray]:
    values = tiled.read(box)
    both = np.array([np.nan_to_num(values), ~np.isnan(values)], values.dtype)
    return box, _pooled(both, side, tuple(range(2, both.ndim)))
