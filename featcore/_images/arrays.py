"""Arrays as images: which axis holds the channels, and how stored values become a patch's."""

from numbers import Integral
from typing import Any, Literal

import numpy as np

from featcore._base import InputError

Box = tuple[slice, ...]
"""A start and a stop for each axis."""

ChannelAxis = int | Literal["auto"] | None

Mix = Literal["keep", "rgb", "grey", "mean"]

LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601

MAX_CHANNELS = 64


def sliceable(values: Any, name: str) -> Any:
    """Return an image as an array of real numbers that can be sliced.

    An array that is on a disk, such as Zarr's or HDF5's, stays there.
    """
    if np.ma.is_masked(values):
        raise InputError(f"{name} is a masked array; pass its .data, and for inpaint ~{name}.mask (True = observed)")
    if not isinstance(getattr(values, "dtype", None), np.dtype):
        try:
            values = np.asarray(values)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be an array of numbers: {error}") from None
    if values.dtype.kind not in "biuf" or not len(values.shape) or 0 in values.shape:
        raise InputError(f"{name} must be an array of real numbers, not {values.dtype} of the shape {values.shape}")
    return values


def sliced_dtype(values: Any) -> np.dtype:
    """Return the type of an array's slices. nibabel and netCDF4 scale them, and give the stored type as ``dtype``."""
    if isinstance(values, np.ndarray):
        return values.dtype
    found = np.asarray(values[tuple(slice(0, 1) for _ in values.shape)]).dtype
    return values.dtype if found == values.dtype.newbyteorder("=") else found


def read_slice(values: Any, box: Box) -> np.ndarray:
    """Read a box. If any of it comes masked, as from netCDF4, it is floats with NaN there."""
    part = values[box]
    if not np.ma.is_masked(part):
        return np.asarray(part)
    return part.astype(part.dtype if part.dtype.kind == "f" else np.float64).filled(np.nan)


def channel_axis_of(shape: tuple[int, ...], given: ChannelAxis, limited: bool = True) -> int | None:
    """Settle an array's channel axis. If they are ``limited``, there may be at most `MAX_CHANNELS`."""
    if given is None or given == "auto":
        return len(shape) - 1 if given and len(shape) > 2 and shape[-1] <= 4 else None
    if isinstance(given, bool) or not isinstance(given, Integral) or not 0 <= given + len(shape) < 2 * len(shape):
        raise InputError(f"channel_axis must be 'auto', None or an axis of the shape {shape}, not {given!r}")
    if len(shape) < 2 or (limited and shape[given] > MAX_CHANNELS):
        rule = f"the limit is {MAX_CHANNELS}, beside" if limited else "they need"
        raise InputError(
            f"axis {given} of the shape {shape} cannot be the channels: {rule} "
            "at least one more axis. With channel_axis=None, patches span that axis as any other"
        )
    return int(given) % len(shape)


def along_channels(numbers: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Shape a number for each channel to go with values whose channels are first."""
    return numbers.reshape(-1, *[1] * (like.ndim - 1))


def full_scale(dtype: np.dtype) -> float:
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return 1
    return 256**dtype.itemsize // 2 if dtype.kind == "i" else 256**dtype.itemsize - 1


def as_stored(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Round and clip values to a type."""
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    values = values if dtype.kind == "f" else np.rint(values.astype(np.float64, copy=False))
    top = float(limits.max)  # which a 64-bit integer's rounds up
    return np.clip(values, float(limits.min), np.nextafter(top, 0) if top > limits.max else top).astype(dtype)


def intensities(pixels: np.ndarray, white: float, is_photo: bool, mix: Mix, dtype: np.dtype) -> np.ndarray:
    """Convert (..., channels) as stored to (..., channels) as in a patch. A photo is laid over white."""
    with np.errstate(over="ignore", invalid="ignore"):  # the caller names any value that is not finite
        planes = np.moveaxis(pixels, -1, 0).astype(dtype, order="C" if mix in ("grey", "mean") else "K")
        if white != 1:
            planes /= dtype.type(white)
        if is_photo and len(planes) in (2, 4):
            planes = planes[:-1] * planes[-1] + (1 - planes[-1])
        if mix == "rgb":
            planes = np.broadcast_to(planes, (3, *planes.shape[1:]))
        elif mix == "mean":
            planes = planes.mean(axis=0, keepdims=True)
        elif mix == "grey" and len(planes) == 3:  # written so that it is exact for grey that was saved as colour
            red, green, blue = planes
            planes = (green + LUMA[0] * (red - green) + LUMA[2] * (blue - green))[None]
    return np.moveaxis(planes, 0, -1)
