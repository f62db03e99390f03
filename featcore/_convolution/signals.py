"""A signal that is read a box at a time, with or without its baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from featcore._base import InputError
from featcore._images import (
    Box,
    ChannelAxis,
    ImageTooSmallError,
    InputImage,
    Lengths,
    channel_axis_for_size,
    sliceable,
    within,
)

_NARROW = 16


@dataclass(frozen=True, eq=False)
class SignalReader:
    """Reads a signal or an image as (channels, *extent), as a model takes it."""

    image: InputImage
    size: tuple[int, ...]  # of an atom along each axis; 1 along one that atoms do not span, such as one of trials
    channels: int
    is_scaled: bool  # whether integers are divided by their full scale, as in a run
    dtype: np.dtype

    def __post_init__(self) -> None:
        if any(side > length for side, length in zip(self.size, self.extent, strict=True)):
            advice = "; if its first axis is the channels, give channel_axis=0" * (
                self.image.axis is None and len(self.size) > 1
            )
            raise ImageTooSmallError(self.image.name, f"is {self.extent}, and an atom is {self.size}{advice}")

    @classmethod
    def of_array(cls, values: np.ndarray, size: tuple[int, ...]) -> Self:
        """Read (channels, *extent) in memory."""
        return cls(InputImage(values, 0, 1, False, "the signal", "keep"), size, len(values), False, values.dtype)

    @property
    def extent(self) -> tuple[int, ...]:
        return self.image.extent

    @property
    def n_positions(self) -> tuple[int, ...]:
        """The number of positions that an atom has along each axis."""
        return tuple(length - side + 1 for length, side in zip(self.extent, self.size, strict=True))

    @property
    def unit(self) -> float:
        """The stored value that is read as 1."""
        return self.image.white if self.is_scaled else 1

    def held(self) -> Self:
        """Return it ready for many reads. A file that can only be decoded whole is decoded now."""
        hold = getattr(self.image.values, "held", None)
        return replace(self, image=replace(self.image, values=hold())) if callable(hold) else self

    def read(self, box: Box, baseline: Sequence[int] = ()) -> np.ndarray:
        """Read a box. With a ``baseline``, which is a block's length for each axis that atoms span, it goes."""
        values, trend = self.read_with_baseline(box, baseline)
        return values if trend is None else values - trend

    def read_with_baseline(self, box: Box, block: Sequence[int]) -> tuple[np.ndarray, np.ndarray | None]:
        """Read a box, and its baseline: each block's median at its centre, and a straight line between the centres.

        Sparse waveforms hardly move a median, where a high-pass filter would change their shape.
        """
        if not any(block):
            return self._plain(box), None
        lengths = iter(block)
        sides = [min(next(lengths), n) if side > 1 else 1 for side, n in zip(self.size, self.extent, strict=True)]
        starts = list(map(_blocks_around, box, sides, self.extent))
        outer = tuple(slice(int(at[0]), int(at[-1]) + side) for at, side in zip(starts, sides, strict=True))
        trend = values = self._plain(outer)
        for axis, (at, side) in enumerate(zip(starts, sides, strict=True)):
            trend = trend.take(np.add.outer(at - at[0], np.arange(side)), 2 * axis + 1)
        trend = np.median(trend, axis=tuple(range(2, trend.ndim, 2)))
        for axis, (part, at, side) in enumerate(zip(box, starts, sides, strict=True), 1):
            trend = _interpolated(trend, axis, at + (side - 1) / 2, np.arange(part.start, part.stop))
        return values[:, *within(box, outer)], trend

    def _plain(self, box: Box) -> np.ndarray:
        values = replace(self.image, has_missing=True).read(box, self.channels, self.is_scaled, self.dtype)
        if (missing := np.isnan(values)).any():
            at, name = (np.argwhere(missing)[0, :-1] + [part.start for part in box]).tolist(), self.image.name
            raise InputError(f"{name} has NaN at {at}, and convolutional atoms take no gaps; split it there", path=name)
        return np.moveaxis(values, -1, 0)


def spanned(lengths: Sequence[int], size: Sequence[int]) -> tuple[int, ...]:
    """Keep the lengths of those of an atom's axes along which it is longer than 1."""
    return tuple(length for length, side in zip(lengths, size, strict=False) if side > 1)


def _blocks_around(part: slice, side: int, length: int) -> np.ndarray:
    """Return the starts of the blocks whose centres enclose a range. The last block ends where the signal does."""
    more = int(side > 1)
    numbers = np.arange(
        max(part.start // side - more, 0), min((part.stop - 1) // side + more, (length - 1) // side) + 1
    )
    return np.minimum(numbers * side, length - side)


def _interpolated(values: np.ndarray, axis: int, centres: np.ndarray, places: np.ndarray) -> np.ndarray:
    at = np.interp(places, centres, np.arange(len(centres)))
    below = at.astype(np.intp)
    shares = (at - below).astype(values.dtype).reshape(-1, *[1] * (values.ndim - axis - 1))
    steps = np.diff(values, axis=axis, append=values.take([-1], axis))
    return values.take(below, axis) + shares * steps.take(below, axis)


def signal_channel_axis(shape: tuple[int, ...], size: Lengths, given: ChannelAxis) -> int | None:
    """Settle an array's channel axis as for patches, though a long and narrow matrix is a recording."""
    if given == "auto" and isinstance(size, Integral) and len(shape) == 2 and shape[0] > _NARROW * shape[1]:
        return 1
    return channel_axis_for_size(shape, size, given)


def as_signal(given: Any, name: str) -> Any:
    """Return one signal as an array that can be sliced."""
    if hasattr(given, "detach"):  # a tensor, whose narrow floats NumPy may lack
        given = given.detach().cpu()
        given = given.float() if given.is_floating_point() and given.element_size() < 4 else given
    if isinstance(given, list | tuple) and any(hasattr(each, "shape") and each.shape for each in given[:1]):
        raise InputError(f"{name} must be one array; code the signals of a list one by one")
    if np.ma.is_masked(given):
        raise InputError(f"{name} has masked values, and convolutional atoms take no gaps; split it there")
    return sliceable(given, name)


def as_signals(given: Any) -> tuple[list[Any], bool]:
    """Return a list of signals, and whether several were given. A list of numbers is one signal."""
    if isinstance(given, list | tuple) and not given:
        raise InputError("there is nothing to learn from or to code: the list of signals is empty")
    is_several = isinstance(given, list | tuple) and not np.isscalar(given[0])
    return list(given) if is_several else [given], is_several
