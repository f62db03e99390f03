"""Masks as files: black and white pictures, or arrays."""

import os
from dataclasses import dataclass
from typing import Self

import numpy as np

from featcore import _storage
from featcore._checks import InputError
from featcore._grid import tile_shape, tiles
from featcore._images import Box, intensities
from featcore._restore.canvas import TILE_VALUES
from featpipe._apply.images import Pixels
from featpipe._formats.base import Options, by
from featpipe._sources import File, find_files
from featpipe._survey import headers


@dataclass(frozen=True)
class Masks:
    """One file for all images, or a folder's files by their names without the suffix."""

    place: str
    files: dict[str, File]
    white_is_missing: bool

    @classmethod
    def of(cls, place: str, white_is_missing: bool) -> Self:
        if not _storage.kind_of(place):
            raise InputError(f"the mask {place} does not exist")
        files: dict[str, File] = {}
        for file in (file for file in find_files(place) if file.format):
            if files.setdefault(_stem(file.path.removeprefix(place)), file) != file:
                raise InputError(f"the mask {file.path} has a twin with another suffix")
        return cls(place, files, white_is_missing)

    def for_image(self, name: str) -> "Mask":
        if (file := self.files.get("") or self.files.get(_stem(name))) is None:
            raise InputError(f"{self.place} holds no mask for {name}")
        return Mask(file, self.white_is_missing)


def _stem(name: str) -> str:
    return os.path.splitext(name.lstrip("/"))[0]


@dataclass(frozen=True)
class Mask:
    file: File
    white_is_missing: bool

    def observed(self, image: Pixels) -> "_Observed":
        mask = _Observed(Pixels(headers([self.file], Options(), False)[0][0], None), self.white_is_missing)
        area = tuple(length for axis, length in enumerate(image.shape) if axis != image.axis)
        if mask.shape not in (area, image.shape):
            raise InputError(f"{image.stored.path} is {by(area)}, and its mask {self.file.path} is {by(mask.shape)}")
        return mask


class _Observed:
    """White is whatever is over half of the mask's largest value, so 0 and 1 serve, and so does a JPEG."""

    dtype = np.dtype(bool)

    def __init__(self, pixels: Pixels, white_is_missing: bool) -> None:
        self._pixels, self._flip = pixels, white_is_missing
        self._in_colour = pixels.stored.kind == "photo" and pixels.axis is not None
        self.shape = pixels.shape[:-1] if self._in_colour else pixels.shape
        self._half = max(self._grey(box).max() for box in tiles(self.shape, tile_shape(self.shape, TILE_VALUES))) / 2

    def __getitem__(self, box: Box) -> np.ndarray:
        return (self._grey(box) > self._half) != self._flip

    def _grey(self, box: Box) -> np.ndarray:
        if not self._in_colour:
            return np.nan_to_num(self._pixels[box])
        values = self._pixels[(*box, slice(0, self._pixels.shape[-1]))]
        return intensities(values, self._pixels.stored.white, True, "grey", np.dtype(np.float32))[..., 0]
