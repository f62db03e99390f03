"""Reading PNG and JPEG photos as a viewer shows them: upright, at full depth, and over white."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from featcore._checks import InputError
from featpipe._arrays import reading

SUFFIXES = (".png", ".jpg", ".jpeg")

MAX_PIXELS = 500_000_000

# Pillow refuses twice its own setting, which by default rules out a 200-megapixel phone's photos.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
logging.getLogger("imagecodecs").setLevel(logging.ERROR)  # libpng remarks on valid files, such as interlaced ones

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601

# For each EXIF orientation: whether to mirror left to right, and then the quarter turns anticlockwise.
_UPRIGHT = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    with reading(path):
        try:
            with Image.open(path) as photo:
                yield photo
        except Image.DecompressionBombError:
            raise InputError(f"{path} has more than {MAX_PIXELS:,} pixels, which is the limit; cut it up") from None


def _upright(photo: Image.Image) -> tuple[bool, int]:
    # Asked of a PNG that has none in its header, Pillow would decode the whole file to look for it.
    orientation = photo.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in photo.info else 1
    return _UPRIGHT.get(orientation, (False, 0))


def photo_sizes(paths: list[str]) -> list[tuple[int, int]]:
    """Each photo's height and width, from its header."""
    sizes = []
    for path in paths:
        with _opened(path) as photo:
            sizes.append(photo.size if _upright(photo)[1] % 2 else photo.size[::-1])
    return sizes


def read_photo(path: str) -> np.ndarray:
    """(height, width, channels) of uint8 or uint16. The channels are grey or RGB, and perhaps alpha."""
    with _opened(path) as photo:
        mirrored, turns = _upright(photo)
        if photo.format == "PNG":  # Pillow would cut 16-bit colour to 8 bits
            with open(path, "rb") as file:
                pixels = imagecodecs.png_decode(file.read())
        else:
            pixels = np.asarray(photo if photo.mode in ("L", "I;16") else photo.convert("RGB"))
    return np.rot90(np.atleast_3d(pixels)[:, :: -1 if mirrored else 1], turns)


def intensities(pixels: np.ndarray, color: bool, dtype: np.dtype) -> np.ndarray:
    """From (..., channels) as read, to values from 0 to 1: (..., 3) in colour, else (...)."""
    values = pixels.astype(dtype) / dtype.type(np.iinfo(pixels.dtype).max)
    if values.shape[-1] in (2, 4):
        values = values[..., :-1] * values[..., -1:] + (1 - values[..., -1:])
    if color:
        return np.broadcast_to(values, (*values.shape[:-1], 3))
    if values.shape[-1] == 1:
        return values[..., 0]
    red, green, blue = np.moveaxis(values, -1, 0)
    return green + _LUMA[0] * (red - green) + _LUMA[2] * (blue - green)  # exact for grey saved as colour
