"""Keeping patches to the axes that a format sets apart, such as a NIfTI's x, y and z before its time.

In memory, a patch with fewer axes than the image spans the last ones. Here it is given the length 1 along the others.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from featcore._base import InputError
from featcore._images import FeatureExtractor, Lengths, usual_size
from featcore._model import Model, recorded_patch_shape
from featpipe._data import StoredArray


def fitted_patches(
    stored: StoredArray, channel_axis: int | None, model: Any, patch_size: Lengths | None
) -> tuple[Any, Lengths | None]:
    """Return a model and a patch size for restoring a file."""
    if not stored.patch_axes or channel_axis in stored.patch_axes:
        return model, patch_size
    if isinstance(model, Model) and (known := recorded_patch_shape(model)):
        area = _spread(known[0], len(known[0]), stored, channel_axis)
        settings = model.settings | {
            "patches": model.settings["patches"]
            | {"shape": [*area, *[known[1]] * (known[1] > 1)], "channels": known[1]}
        }
        return replace(model, settings=settings), patch_size and _spread(
            patch_size, len(known[0]), stored, channel_axis
        )
    if patch_size is None and not isinstance(model, Model):
        channels = 1 if channel_axis is None else stored.shape[channel_axis]
        patch_size = usual_size((channels, *(stored.shape[axis] for axis in stored.patch_axes)))[1:]
    return model, patch_size and _spread(patch_size, len(stored.patch_axes), stored, channel_axis)


def fitted_extractor(stored: StoredArray, channel_axis: int | None, plan: FeatureExtractor) -> FeatureExtractor:
    """Return an extractor for a file. It pools over all of an axis that patches do not span."""
    known = recorded_patch_shape(plan.model)
    if not (known and stored.patch_axes) or channel_axis in stored.patch_axes:
        return plan
    model, size = fitted_patches(stored, channel_axis, plan.model, plan.patch_size)
    grid, stride = (_spread(given, len(known[0]), stored, channel_axis) for given in (plan.grid, plan.stride))
    return replace(plan, model=model, patch_size=size, grid=grid, stride=stride)


def on_patch_axes(psf: np.ndarray, stored: StoredArray, channel_axis: int | None) -> np.ndarray:
    """Lay a point spread function with fewer axes than a file along those that patches span."""
    if not stored.patch_axes or channel_axis in stored.patch_axes:
        return psf
    return psf.reshape(_spread(psf.shape, psf.ndim, stored, channel_axis))


def check_same_turn(image: StoredArray, other: StoredArray, what: str) -> None:
    """Refuse a file that goes with an image, if x and y come the other way round in it."""
    if (other.patch_axes or image.patch_axes) and {_turn(other), _turn(image)} == {"xy", "yx"}:
        raise InputError(
            f"{image.path} has the axes {', '.join(image.axes)}, and its {what} {other.path} has "
            f"{', '.join(other.axes)}; save the {what} in the image's format, or as a .npy in its order",
            path=image.path,
        )


def _turn(stored: StoredArray) -> str:
    """Say which of x and y comes first. A NIfTI has them the other way round, which a square's shape does not show."""
    return "".join(axis for axis in stored.axes if axis in ("x", "y"))


def _spread(given: Lengths, count: int, stored: StoredArray, channel_axis: int | None) -> tuple[int, ...]:
    """Put lengths on the first of the axes that patches span. One number stands for ``count`` of them."""
    lengths = tuple(given) if isinstance(given, Sequence) else (given,) * count
    if len(lengths) > len(stored.patch_axes):
        return lengths
    placed = dict(zip(stored.patch_axes, lengths, strict=False))
    return tuple(placed.get(axis, 1) for axis in range(len(stored.shape)) if axis != channel_axis)
