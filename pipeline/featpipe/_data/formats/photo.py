"""PNG, JPEG, WebP and BMP, as a viewer shows them: upright, and at full depth."""

import io
import logging
import struct
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from featcore import _files
from featcore._base import InputError
from featcore._images import Box
from featpipe._config import ReadOptions
from featpipe._data.formats.base import Reader, StoredArray

MAX_PIXELS = 500_000_000

Image.init()
logging.getLogger("imagecodecs").setLevel(logging.ERROR)  # libpng remarks on valid files, such as interlaced ones

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
"""A photo's suffix is often wrong, so its content decides among these."""

_GREY = ("1", "L", "LA", "I;16", "I;16B")

# For each EXIF orientation: whether to mirror left to right, and then the quarter turns anticlockwise.
_UPRIGHT = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}

_BYTE, _WORD = np.dtype(np.uint8), np.dtype(np.uint16)


@dataclass(frozen=True)
class Photo(StoredArray):
    """Reads a photo as (height, width, 1 or 3)."""

    format: str  # "PNG", or else the format and the mode, as Pillow names them
    orientation: int

    kind = "photo"
    axes = ("y", "x", "c")

    def read(self, box: Box) -> np.ndarray:
        content = _files.read_bytes(self.path)
        if self.format == "PNG":  # Pillow would cut 16-bit colour to 8 bits
            pixels = imagecodecs.png_decode(content)
        elif self.format in ("JPEG L", "JPEG RGB") and content.endswith(b"\xff\xd9"):
            pixels = imagecodecs.jpeg8_decode(content)  # twice as fast on a small photo, but it would fill in a cut one
        else:
            if content.startswith(b"\xff\xd8") and content.endswith(b"\0") and not _has_jpeg_end(content):
                raise ValueError("it ends in NUL bytes where its pixels should be")
            with _opened(stream := _StrictStream(content)) as photo:
                stream.is_decoding = True
                mode = "RGBA" if photo.has_transparency_data else "L" if photo.mode in ("1", "L") else "RGB"
                pixels = np.asarray(photo if photo.mode in (mode, "I;16", "I;16B") else photo.convert(mode))
        return upright(pixels if pixels.ndim == 3 else pixels[..., None], self.orientation)[box[:2]]


class _StrictStream(io.BytesIO):
    """Raises when a decoder reads past the end. Any code in the process can tell Pillow to fill in a cut photo."""

    is_decoding = False

    def read(self, size: int | None = -1) -> bytes:
        if not (found := super().read(size)) and size and self.is_decoding:
            raise ValueError("it is cut short")
        return found


def _has_jpeg_end(content: bytes) -> bool:
    """Look for the end marker, after the segments that may hold a thumbnail with its own."""
    start = 2
    while content[start : start + 1] == b"\xff" and content[start + 1 : start + 2] not in (b"\xda", b"\xff"):
        start += 2 + int.from_bytes(content[start + 2 : start + 4])
    return content.find(b"\xff\xd9", start) >= 0


def colour_profile(photo: Photo) -> bytes | None:
    """Return a photo's ICC profile, if that still holds for the values that are read."""
    with _files.open_file(photo.path, 2**16) as file:
        return None if photo.format.endswith("CMYK") else _opened(file).info.get("icc_profile")


def _opened(file: IO[bytes]) -> Any:
    """Open a photo as `Image.open` does, but without Pillow's own limit, which rules out a 200-megapixel phone's."""
    start = file.read(16)
    file.seek(0)
    for name in _FORMATS:
        reader, accepts = Image.OPEN[name]
        if accepts and accepts(start):
            return reader(file, "")
    raise ValueError("it is not a photo in any format that is read")


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turn pixels as their EXIF orientation says. Height and width are the first two axes."""
    if orientation not in _UPRIGHT:
        return pixels
    mirrored, turns = _UPRIGHT[orientation]
    return np.rot90(pixels[:, :: -1 if mirrored else 1], turns)


def is_sideways(orientation: int) -> bool:
    return 5 <= orientation <= 8


def check_pixels(path: str, count: int) -> None:
    if count > MAX_PIXELS:
        raise InputError(f"{path} has {count:,} pixels, and the limit is {MAX_PIXELS:,}; save it as a tiled TIFF")


class _Header(NamedTuple):
    format: str
    height: int  # as stored
    width: int
    is_grey: bool
    dtype: np.dtype
    exif: Mapping[int, Any]


def _png_header(file: IO[bytes]) -> _Header:
    """Read the two chunks that bear on a PNG's shape. Pillow would refuse a valid file with over 1 MB of metadata."""
    chunks: dict[bytes, bytes] = {}
    start, exif = len(_PNG_SIGNATURE), Image.Exif()
    while True:
        file.seek(start)
        if len(head := file.read(8)) < 8:
            raise ValueError("it ends before its pixels")
        length, kind = struct.unpack(">I4s", head)
        if kind == b"IDAT":
            break
        if kind in (b"IHDR", b"eXIf"):
            chunks[kind] = file.read(length)
        start += 12 + length  # with the length, the kind and a checksum
    if len(chunks.get(b"IHDR", b"")) != 13:
        raise ValueError("it has no header")
    width, height, bits, colour_type = struct.unpack_from(">IIBB", chunks[b"IHDR"])
    exif.load(chunks.get(b"eXIf", b""))
    return _Header("PNG", height, width, not colour_type & 2, _WORD if bits == 16 else _BYTE, exif)


def _other_header(file: IO[bytes]) -> _Header:
    file.seek(0)
    photo = _opened(file)
    form, dtype = sys.intern(f"{photo.format} {photo.mode}"), _WORD if photo.mode.startswith("I;16") else _BYTE
    exif = photo.getexif() if "exif" in photo.info else {}
    return _Header(form, photo.height, photo.width, photo.mode in _GREY, dtype, exif)


def describe(path: str, options: ReadOptions) -> list[StoredArray]:
    with _files.open_file(path, 2**16) as file:
        header = _png_header(file) if file.read(len(_PNG_SIGNATURE)) == _PNG_SIGNATURE else _other_header(file)
        found = header.exif.get(ExifTags.Base.Orientation)
    check_pixels(path, header.height * header.width)
    orientation = found if found in _UPRIGHT else 1
    size = (header.width, header.height) if is_sideways(orientation) else (header.height, header.width)
    return [Photo(path, (*size, 1 if header.is_grey else 3), header.dtype, header.format, orientation)]


PNG = Reader("PNG", describe, "photos")
JPEG = Reader("JPEG", describe, "photos")
WEBP = Reader("WebP", describe, "photos")
BMP = Reader("BMP", describe, "photos")
