"""Masks as files: black and white pictures, or arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from featcore import _files
from featcore._base import DamagedFileError, InputError, add_context
from featcore._images import TILE_VALUES, Box, intensities, tile_shape, tiles
from featpipe._base import shape_text
from featpipe._commands.images.image_array import ImageArray
from featpipe._commands.images.patch_axes import check_same_turn
from featpipe._commands.images.targets import without_suffix
from featpipe._config import ReadOptions
from featpipe._data import SourceFile, as_integers, find_files, read_headers


@dataclass(frozen=True)
class Masks:
    """Finds masks: one file for all images, or a folder's files by their names without the suffix."""

    place: str
    files: dict[str, SourceFile]
    white_is_missing: bool

    @classmethod
    def of(cls, place: str, white_is_missing: bool) -> Self:
        if not _files.kind_of(place):
            raise InputError(f"the mask {place} does not exist", path=place)
        files: dict[str, SourceFile] = {}
        for file in (file for file in find_files(place) if file.reader):
            if files.setdefault(_stem(file.path.removeprefix(place)), file) != file:
                raise InputError(f"the mask {file.path} has a twin with another suffix")
        if len(files) == 1 and (only := next(iter(files.values()))).members:  # the folder of one series
            files = {"": only}
        return cls(place, files, white_is_missing)

    def for_image(self, name: str) -> "Mask":
        if (file := self.files.get("") or self.files.get(_stem(name))) is None:
            raise InputError(f"{self.place} holds no mask for {name}")
        return Mask(file, self.white_is_missing)


def _stem(name: str) -> str:
    return without_suffix(name.lstrip("/"))


@dataclass(frozen=True)
class Mask:
    file: SourceFile
    white_is_missing: bool

    def observed(self, image: ImageArray) -> "_Observed":
        assert self.file.reader is not None
        try:
            stored = as_integers(read_headers(self.file.path, self.file.reader, ReadOptions())[0])
            mask = _Observed(ImageArray(stored, None), self.white_is_missing)
        except DamagedFileError as error:
            add_context(error, "its mask ")
            raise
        check_same_turn(image.stored, stored, "mask")
        area = tuple(length for axis, length in enumerate(image.shape) if axis != image.axis)
        if mask.shape not in (area, image.shape):
            raise InputError(
                f"{image.stored.path} is {shape_text(area)}, and its mask {stored.path} is {shape_text(mask.shape)}",
                path=image.stored.path,
            )
        return mask


class _Observed:
    """Reads a mask as True where a value is observed.

    White is over half of the largest value, which allows for JPEG and soft edges. Among labels, it is all but 0.
    """

    dtype = np.dtype(bool)

    def __init__(self, pixels: ImageArray, white_is_missing: bool) -> None:
        self._pixels, self._flip = pixels, white_is_missing
        self.shape = pixels.shape if pixels.axis is None or pixels.stored.kind != "photo" else pixels.shape[:-1]
        top = max(self._grey(box).max() for box in tiles(self.shape, tile_shape(self.shape, TILE_VALUES)))
        are_labels = pixels.dtype.kind != "f" and (pixels.stored.kind != "photo" or pixels.white == 1 or top < 0.25)
        self._half = 1e-6 if are_labels else top / 2

    def __getitem__(self, box: Box) -> np.ndarray:
        return (self._grey(box) > self._half) != self._flip

    def _grey(self, box: Box) -> np.ndarray:
        pixels = self._pixels
        if self.shape == pixels.shape:
            return np.nan_to_num(pixels[box] / pixels.white)
        values = pixels[(*box, slice(0, pixels.shape[-1]))]
        grey = intensities(values, pixels.white, True, "grey", np.dtype(np.float32))[..., 0]
        # What is transparent is observed, so where white is missing it lies over black.
        return grey - (1 - values[..., -1] / np.float32(pixels.white)) if self._flip and pixels.has_alpha else grey
