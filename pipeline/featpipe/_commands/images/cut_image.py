"""An image file as a model sees it: which axes its patches span, and what becomes of its channels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from featcore._base import InputError
from featcore._images import ChannelAxis, InputImage, Lengths, Mix, channel_axis_for_model, patch_size_in
from featcore._model import CONVOLUTIONAL, Model, patch_mismatch
from featpipe._commands.images.image_array import ImageArray, channel_axis_for, channel_axis_in, is_picture
from featpipe._commands.images.kept_positions import OnlyKept
from featpipe._commands.images.patch_axes import fitted_patches
from featpipe._config import Patches
from featpipe._data import FlattenedArray, StoredArray, layouts_of, named_channel_axis, signal_layouts


@dataclass(frozen=True)
class CutImage:
    """Says, from its header, how a file gives a model's rows."""

    stored: StoredArray
    axis: int | None  # of the channels
    size: tuple[int, ...]  # of a patch, along each other axis
    channels: int  # of a patch
    is_photo: bool
    mix: Mix | None = None
    positions: FlattenedArray | None = None  # which says where it has rows, if some are masked or skipped

    @classmethod
    def as_in_the_run(cls, stored: StoredArray, model: Model, patches: Patches) -> Self:
        is_convolutional = model.settings.get("learner", {}).get("method") == CONVOLUTIONAL
        [layout] = (signal_layouts if is_convolutional else layouts_of)([stored], patches)
        if mismatch := patch_mismatch(model, {"shape": layout.shape, "channels": layout.channels}):
            raise InputError(f"the model does not suit {stored.path}: {mismatch}", path=stored.path)
        return cls(stored, layout.channel_axis, layout.size, layout.channels, layout.is_photo, layout.mix)

    @classmethod
    def by_shape(cls, stored: StoredArray, model: Model, given: ChannelAxis, patch_size: Lengths | None) -> Self:
        """Go by the shapes alone, as for an array in memory, though a file's own names for its axes come first."""
        given = channel_axis_for(stored, given, model)
        axis = channel_axis_in(stored, given, limited=False)
        if given == "auto" and stored.kind != "sound" and named_channel_axis(stored) is None:
            by_length = channel_axis_for_model(model, stored.shape, given, patch_size)
            is_telling = by_length is not None and stored.shape[by_length] > 4
            axis = by_length if is_telling or (stored.kind == "array" and not any(stored.axes)) else axis
        in_colour = is_picture(stored, given) and (axis is None or (len(stored.shape) > 2 and stored.shape[axis] <= 4))
        fitted, patch_size = fitted_patches(stored, axis, model, patch_size)
        size, channels = patch_size_in(fitted, InputImage(stored, axis, 1, in_colour, stored.name), patch_size)
        return cls(stored, axis, size, channels, in_colour)

    def unread(self) -> InputImage:
        """Stand in for the image, where only its shape counts."""
        return self._reading(self.stored, self.axis, self.stored.white)

    @contextmanager
    def opened(self) -> Iterator[tuple[ImageArray, InputImage]]:
        with ImageArray(self.stored, self.axis, limited=False).unpacked() as array:
            values = OnlyKept(array, self.positions) if self.positions else array
            yield array, self._reading(values, array.axis, array.white)

    def _reading(self, values: Any, axis: int | None, white: float) -> InputImage:
        return InputImage(values, axis, white, self.is_photo, self.stored.name, self.mix, has_missing=True)
