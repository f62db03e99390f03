"""PNG, JPEG, WebP and BMP, as a viewer shows them: upright, and at full depth."""

import io
import logging
import sys
from dataclasses import dataclass
from typing import IO, Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from featcore._checks import InputError
from featcore._images import Box
from featcore._storage import open_file, read_bytes
from featpipe._formats.base import Options, Stored
from featpipe._formats.photo_headers import Header, plain_jpeg, plain_png

MAX_PIXELS = 500_000_000

Image.init()
logging.getLogger("imagecodecs").setLevel(logging.ERROR)  # libpng remarks on valid files, such as interlaced ones

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
"""A photo's suffix is often wrong, so its content decides among these."""

_GREY = (" 1", " L", " LA", " I;16", " I;16B")

# For each EXIF orientation: whether to mirror left to right, and then the quarter turns anticlockwise.
_UPRIGHT = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}

_START_BYTES = 4_096
_BYTE, _WORD = np.dtype(np.uint8), np.dtype(np.uint16)


@dataclass(frozen=True)
class Photo(Stored):
    """(height, width, 1 or 3)."""

    format: str  # and the mode, as Pillow names them
    orientation: int

    kind = "photo"
    axes = ("y", "x", "c")

    def read(self, box: Box) -> np.ndarray:
        content = read_bytes(self.path)
        if self.format.startswith("PNG"):  # Pillow would cut 16-bit colour to 8 bits
            pixels = imagecodecs.png_decode(content)
        elif self.format in ("JPEG L", "JPEG RGB") and content.endswith(b"\xff\xd9"):
            pixels = imagecodecs.jpeg8_decode(content)  # twice as fast on a small photo, but it would fill in a cut one
        else:
            with _opened(io.BytesIO(content)) as photo:
                mode = "RGBA" if photo.has_transparency_data else "L" if photo.mode in ("1", "L") else "RGB"
                pixels = np.asarray(photo if photo.mode in (mode, "I;16", "I;16B") else photo.convert(mode))
        return upright(pixels if pixels.ndim == 3 else pixels[..., None], self.orientation)[box[:2]]


def colour_profile(photo: Photo) -> bytes | None:
    """Its ICC profile, if that still holds for the values that are read."""
    with open_file(photo.path, 2**16) as file:
        return None if photo.format.endswith("CMYK") else _opened(file).info.get("icc_profile")


def _opened(file: IO[bytes]) -> Any:
    """As `Image.open`, but without Pillow's own limit, which rules out a 200-megapixel phone's photos."""
    start = file.read(16)
    file.seek(0)
    for name in _FORMATS:
        reader, accepts = Image.OPEN[name]
        if accepts and accepts(start):
            return reader(file, "")
    raise ValueError("it is not a photo in any format that is read")


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Height and width are the first two axes."""
    if orientation not in _UPRIGHT:
        return pixels
    mirrored, turns = _UPRIGHT[orientation]
    return np.rot90(pixels[:, :: -1 if mirrored else 1], turns)


def is_sideways(orientation: int) -> bool:
    return 5 <= orientation <= 8


def check_pixels(path: str, count: int) -> None:
    if count > MAX_PIXELS:
        raise InputError(f"{path} has {count:,} pixels, and the limit is {MAX_PIXELS:,}; save it as a tiled TIFF")


def describe(path: str, options: Options) -> list[Stored]:
    start = read_bytes(path, 0, _START_BYTES)
    form, height, width, deep, orientation = plain_png(start) or plain_jpeg(start) or _any_header(path)
    check_pixels(path, height * width)
    size = (width, height) if is_sideways(orientation) else (height, width)
    shape = (*size, 1 if form.endswith(_GREY) else 3)
    return [Photo(path, shape, _WORD if deep else _BYTE, sys.intern(form), orientation)]


def _any_header(path: str) -> Header:
    with open_file(path, 2**16) as file:
        photo = _opened(file)
        # Asked of a PNG that has none in its header, Pillow would decode the whole file to look for it.
        found = photo.getexif().get(ExifTags.Base.Orientation) if "exif" in photo.info else None
    deep = photo.mode.startswith("I;16") or (photo.format == "PNG" and ";16" in str(photo.tile[0].args))
    return Header(f"{photo.format} {photo.mode}", photo.height, photo.width, deep, found if found in _UPRIGHT else 1)
