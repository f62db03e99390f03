"""One image file as an array that can be sliced."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from featcore._base import InputError, add_context
from featcore._images import Box, ChannelAxis, channel_axis_of, tiles
from featcore._model import Model, recorded_patch_shape, sample_rate_of
from featpipe._commands.images.writers import MappedValues, OutputImage
from featpipe._data import StoredArray, as_integers, has_slices_as_channels, named_channel_axis, read_box

_HELD_BYTES = 2**27
"""An image of up to so many bytes is read once, and held."""


def channel_axis_for(stored: StoredArray, given: ChannelAxis, model: Any) -> ChannelAxis:
    """Settle ``"auto"`` for likely slices that a file calls channels. A model that has as many channels keeps them."""
    if given != "auto" or not has_slices_as_channels(stored):
        return given
    known = recorded_patch_shape(model) if isinstance(model, Model) else None
    return given if known and known[1] == stored.shape[0] else None


def channel_axis_in(stored: StoredArray, given: ChannelAxis, limited: bool = True) -> int | None:
    """Find an image's channel axis.

    A photo knows its own. Another file may name it, or else it is as for an array in memory.
    """
    named = named_channel_axis(stored)
    if stored.kind != "array" and (named is not None or given == "auto" or len(stored.shape) < 3):
        return named
    if given == "auto" and any(stored.axes):
        return named
    try:
        return channel_axis_of(stored.shape, given, limited)
    except InputError as error:
        name_the_image(error, stored)
        raise


def dtype_in(stored: StoredArray) -> np.dtype:
    """Return the type that an image is restored in. A picture of fewer than 8 bits has 8."""
    return np.dtype(np.uint8) if stored.is_shallow else as_integers(stored).dtype


def is_picture(stored: StoredArray, given: ChannelAxis) -> bool:
    """Say whether its channels are colours and alpha. A guessed channel axis is taken so, as it is in memory."""
    if stored.kind == "photo":
        return stored.axes[-1] == "c" or channel_axis_in(stored, given, limited=False) is None
    return stored.kind == "array" and given == "auto" and not any(stored.axes)


class ImageArray:
    """Gives one image's values.

    A photo's alpha, which its header leaves out, is a last channel; a grey one has none. Integers that the file marks
    as missing are masked.
    """

    def __init__(self, stored: StoredArray, channel_axis: ChannelAxis, limited: bool = True) -> None:
        self.stored, self.axis, self.dtype = stored, channel_axis_in(stored, channel_axis, limited), dtype_in(stored)
        self.white = 255 if stored.is_shallow else stored.white
        n_bytes = math.prod(stored.shape) * stored.dtype.itemsize
        self._held: np.ndarray | MappedValues | None
        self._held = read_box(stored, stored.whole) if n_bytes <= max(_HELD_BYTES, stored.chunk_bytes) else None
        self.shape = stored.shape
        if stored.kind == "photo" and stored.axes[-1] == "c":
            first = read_box(stored, tuple(slice(0, 1) for _ in stored.shape)) if self._held is None else self._held
            self.shape = (*stored.shape[:-1], first.shape[-1])
            if self.shape[-1] == 1:
                self.shape, self.axis = self.shape[:-1], None
        with_alpha = (2, 4) if stored.kind == "photo" else (4,)
        self.has_alpha = self.axis is not None and is_picture(stored, channel_axis) and self.shape[-1] in with_alpha
        self.axes = stored.axes[: len(self.shape)]
        if has_slices_as_channels(stored) and self.axis is None:
            self.axes = ("z", *self.axes[1:])

    @contextmanager
    def unpacked(self) -> Iterator[Self]:
        """Decode a large image once, to a temporary file, if its format is slow to read a box at a time."""
        if self._held is not None or not (stored := self.stored).decodes_slowly:
            yield self
            return
        with MappedValues.temporary(None, stored.shape, stored.dtype) as values:
            frames = max(_HELD_BYTES // 8 // stored.chunk_bytes, 1)
            for box in tiles(stored.shape, (stored.chunks[0] * frames, *stored.chunks[1:])):
                values[box] = read_box(stored, box)
            self._held = values
            yield self

    def as_output(self) -> OutputImage:
        """Describe an image like this one, to be written."""
        dtype = self.dtype.newbyteorder("=")
        return OutputImage(self.stored, self.shape, dtype, self.axes, self.axis, self.white, self.has_alpha)

    def __getitem__(self, box: Box) -> np.ndarray:
        whole = box + self.stored.whole[len(box) :]
        values = read_box(self.stored, whole) if self._held is None else self._held[whole]
        missing = np.isnan(values) if values.dtype.kind == "f" and self.dtype.kind != "f" else None
        if missing is not None:
            values = np.where(missing, 0, values)
        if self.white != self.stored.white:
            values = np.rint(values * np.float32(self.white / self.stored.white)).astype(self.dtype)
        if missing is not None:
            values = np.ma.masked_array(values.astype(self.dtype), missing)
        return values[..., 0] if len(whole) > len(box) else values


def suited_to(model: Model, stored: StoredArray) -> StoredArray:
    """Put a recording's channels in the model's order, and refuse another sample rate than the model's."""
    rate = sample_rate_of(model)
    if rate and (stored.sample_rate or rate) != rate:
        raise InputError(
            f"the model was learned at {rate:,} Hz, and {stored.path} has {stored.sample_rate:,} Hz; resample it"
        )
    names = model.settings.get("patches", {}).get("channel_names")
    return stored.in_channel_order(names, "the model's source") if names else stored


def name_the_image(error: InputError, stored: StoredArray) -> None:
    """Put the image's name before an error's message, unless the error is already about that file."""
    if error.path not in (stored.path, stored.name):
        add_context(error, f"{stored.name}: ")
        error.path = error.path or stored.path
