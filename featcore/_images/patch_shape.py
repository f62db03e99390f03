"""What a row is a patch of: as its model says, as the user says, or else as its length allows."""

import math
from collections.abc import Sequence
from numbers import Integral

from featcore._base import Hint, InputError, check_count
from featcore._model import Model, recorded_patch_shape

Lengths = int | Sequence[int]


def per_axis(name: str, given: Lengths, count: int) -> tuple[int, ...]:
    """Return a length for each axis. One number stands for all axes."""
    lengths = list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given] * count
    if len(lengths) != count:
        raise InputError(f"{name} must be one number, or {count} of them, not {given!r}")
    for length in lengths:
        check_count(name, length)
    return tuple(int(length) for length in lengths if isinstance(length, Integral))


def patch_shape(model: Model, n_axes: int, channels: int, given: Lengths | None) -> tuple[tuple[int, ...], int]:
    """Return a patch's area and channels, for an image with so many axes beside its channels."""
    width = model.n_features
    if known := recorded_patch_shape(model):
        if given is not None and per_axis("patch_size", given, len(known[0])) != known[0]:
            raise InputError(f"patch_size is {given!r}, but the model's patches are {known[0]}; leave it out")
        if len(known[0]) > n_axes:
            raise InputError(f"the model's patches are {known[0]}, and the image has only {n_axes} axes for them")
        if n_axes > 1 and "sample_rate" in model.settings["patches"]:
            raise InputError("the model was learned from sound, which has one axis beside its channel_axis")
        return known
    depths = range(min(n_axes, 2), n_axes + 1) if given is None else [n_axes]
    fits: dict[int, tuple[tuple[int, ...], int]] = {}
    for count in (1, channels, 3):  # the likeliest first
        for depth in depths if count in (1, channels) or not fits else ():
            side = max(round((width / count) ** (1 / depth)), 1)
            if math.prod(area := per_axis("patch_size", side if given is None else given, depth)) * count == width:
                fits.setdefault(depth, (area, count))
    if len(fits) == 1:
        return fits.popitem()[1]
    message = f"the model's rows have {width} features, and it does not say what they are patches of"
    if given is None:
        raise InputError(message, hint=Hint("patch_size", "give their patch_size"))
    raise InputError(f"{message}; patch_size={given!r} does not fit that")


def usual_size(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Choose a patch size for an image: 8×8 in grey and in colour, and 5×5×5 in a volume.

    Many channels make it smaller.
    """
    long = [axis for axis, length in enumerate(shape) if axis and length > 1][-3:]
    pixels = min(64 if len(long) < 3 else 125, 256 / shape[0])
    side = max(round(pixels ** (1 / max(len(long), 1))), 3 if len(long) < 3 else 2)
    return shape[0], *(min(side, shape[axis]) if axis in long else 1 for axis in range(1, len(shape)))
