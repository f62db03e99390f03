"""Cutting an array into rows of patches, and putting it together again."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from featcore._base import InputError, usable_memory
from featcore._engine import as_matrix, working_dtype
from featcore._images.arrays import ChannelAxis, channel_axis_of, read_slice, sliceable, sliced_dtype
from featcore._images.grid import PatchGrid, whole
from featcore._images.patch_shape import Lengths, per_axis


def extract_patches(
    image: Any, size: Lengths, stride: Lengths = 1, *, channel_axis: ChannelAxis = "auto"
) -> np.ndarray:
    """Extract patches from a signal, an image or a volume, and flatten them into rows as a run does.

    The values are not rescaled, whereas a run divides 8- and 16-bit integers by their full scale.

    Parameters
    ----------
    image
        An array with any number of axes.
    size, stride
        The length of a patch, and the step between patches. Each is one number, or one per axis, not counting the
        channel axis. If the last step does not reach the edge, one more patch is added that ends there.
    channel_axis
        The axis of channels, which every patch spans in full, or ``None``. By default it is the last axis in three
        cases: ``size`` leaves it out, it is shorter than a patch, or it is at most 4 long and there are two other axes.

    Returns
    -------
    patches : ndarray, (n_patches, n_features)
        The rows are in C order of the patches' positions. Each is a patch flattened in C order, with its channels last.
    """
    image = sliceable(image, "image")
    axis, grid = _grid_of(image.shape, size, stride, channel_axis)
    dtype = working_dtype(sliced_dtype(image))
    if (needed := math.prod(map(len, grid.places)) * math.prod(grid.size) * dtype.itemsize) > usable_memory():
        raise InputError(
            f"the patches would take {needed / 2**30:,.1f} GiB; give a larger stride, or cut them in a run"
        )
    values = read_slice(image, whole(image.shape))
    return grid.cut(np.ascontiguousarray(values if axis is None else np.moveaxis(values, axis, -1), dtype), grid.starts)


def assemble_patches(
    patches: Any, shape: Sequence[int], size: Lengths, stride: Lengths = 1, *, channel_axis: ChannelAxis = "auto"
) -> np.ndarray:
    """Reassemble flattened patches into an array of the given ``shape``, averaging where they overlap.

    It is the inverse of `extract_patches` with the same ``size``, ``stride`` and ``channel_axis``. Positions that no
    patch covers are NaN.
    """
    shape = per_axis("shape", shape, np.size(shape))
    axis, grid = _grid_of(shape, size, stride, channel_axis)
    rows, wanted = as_matrix(patches, "patches"), (math.prod(map(len, grid.places)), math.prod(grid.size))
    if rows.shape != wanted:
        raise InputError(f"patches must be {wanted} for the shape {shape} and that size and stride, not {rows.shape}")

    def given(starts: np.ndarray) -> tuple[np.ndarray, ...]:
        return starts, rows[np.searchsorted(grid.starts, starts)].astype(np.float64), np.ones(len(starts))

    values = grid.averages(given, np.dtype(np.float64), 1).astype(working_dtype(rows.dtype))
    return values if axis is None else np.moveaxis(values, -1, axis)


def channel_axis_for_size(shape: tuple[int, ...], size: Lengths, given: ChannelAxis) -> int | None:
    """Settle an array's channel axis by the size of its patches."""
    if given == "auto" and len(shape) > 1:
        if isinstance(size, Sequence):
            return len(shape) - 1 if len(size) == len(shape) - 1 else None
        if isinstance(size, Integral) and shape[-1] < int(size):
            return len(shape) - 1
    return channel_axis_of(shape, given, limited=False)


def _grid_of(
    shape: tuple[int, ...], size: Lengths, stride: Lengths, channel_axis: ChannelAxis
) -> tuple[int | None, PatchGrid]:
    """Find the channel axis, and the patches of an array that has its channels last."""
    axis = channel_axis_for_size(shape, size, channel_axis)
    extent = [length for at, length in enumerate(shape) if at != axis]
    sides, steps = (list(per_axis(name, given, len(extent))) for name, given in (("size", size), ("stride", stride)))
    if any(side > length for side, length in zip(sides, extent, strict=True)):
        raise InputError(f"a patch of the size {tuple(sides)} does not fit into the shape {shape}")
    if axis is not None:
        extent, sides, steps = [*extent, shape[axis]], [*sides, shape[axis]], [*steps, 1]
    return axis, PatchGrid.touching(whole(extent), extent, sides, steps)
