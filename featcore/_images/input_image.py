"""An image that a model is applied to, read as a run would cut it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from featcore._base import InputError
from featcore._images.arrays import (
    Box,
    ChannelAxis,
    Mix,
    channel_axis_of,
    full_scale,
    intensities,
    read_slice,
    sliceable,
    sliced_dtype,
)


class ImageTooSmallError(InputError):
    """Says that the image ``path`` has too few patches. ``reason`` follows its name."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{path} {reason}", path=path)
        self.reason = reason


@dataclass(frozen=True, eq=False)
class InputImage:
    """Reads an image that patches are cut from."""

    values: Any
    axis: int | None  # of the channels
    white: float  # the value that is 1 to a model from a run
    is_photo: bool  # so that a second or fourth channel is alpha
    name: str
    mix: Mix | None = None  # what becomes of its channels; by default that follows from how many the model takes
    has_missing: bool = False  # whether NaN is a missing value, and not refused

    @classmethod
    def of(cls, image: Any, channel_axis: ChannelAxis, name: str) -> Self:
        image = sliceable(image, name)
        axis = channel_axis_of(image.shape, channel_axis)
        return cls(image, axis, full_scale(sliced_dtype(image)), channel_axis == "auto", name)

    @property
    def extent(self) -> tuple[int, ...]:
        return tuple(length for axis, length in enumerate(self.values.shape) if axis != self.axis)

    @property
    def channels(self) -> int:
        return 1 if self.axis is None else self.values.shape[self.axis]

    def read(self, box: Box, channels: int, scaled: bool, dtype: np.dtype) -> np.ndarray:
        """Read a box with so many channels, on the last axis, as a run would cut them."""
        if self.axis is None:
            pixels = read_slice(self.values, box)[..., None]
        else:
            pixels = read_slice(self.values, (*box[: self.axis], slice(0, self.channels), *box[self.axis :]))
            pixels = np.moveaxis(pixels, self.axis, -1)
        is_photo = self.is_photo and channels in (1, 3)
        mix: Mix = "rgb" if is_photo else "keep"
        if channels == 1:
            mix = "grey" if is_photo or self.channels == 3 else "mean"
        if (mix := self.mix or mix) == "keep" and channels != self.channels:
            raise InputError(
                f"the model's patches have {channels} channels, and {self.name} has {self.channels}", path=self.name
            )
        values = np.ascontiguousarray(intensities(pixels, self.white, is_photo, mix, dtype))
        if self.has_missing and np.isinf(values).any():
            raise InputError(f"{self.name} has infinity, or a value too large for {dtype}", path=self.name)
        if not (self.has_missing or np.isfinite(values).all()):
            raise InputError(
                f"{self.name} has NaN or infinity; inpaint fills in values that are missing", path=self.name
            )
        return values if scaled or self.white == 1 else values * dtype.type(self.white)
