"""The size of a PNG or a JPEG that has no EXIF, from its first bytes. All other headers are Pillow's to read.

Pillow takes nearly as long to open a small photo as to decode it, and every photo is looked at before it is cut.
"""

import struct
from typing import NamedTuple


class Header(NamedTuple):
    form: str  # the format and the mode, as Pillow names them
    height: int  # as stored
    width: int
    deep: bool  # whether it has 16 bits
    orientation: int = 1


def plain_png(start: bytes) -> Header | None:
    pixels_at = start.find(b"IDAT")
    if not start.startswith(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR") or pixels_at < 33 or b"eXIf" in start[:pixels_at]:
        return None
    width, height, bits, colours = struct.unpack_from(">IIBB", start, 16)
    return Header("PNG RGB" if colours & 2 else "PNG L", height, width, bits == 16)


def plain_jpeg(start: bytes) -> Header | None:
    at = 2 if start.startswith(b"\xff\xd8") else len(start)
    while at + 10 <= len(start) and start[at] == 0xFF and start[at + 1] not in (0xE1, 0xFF):  # EXIF, and padding
        marker, length, bits, height, width, channels = struct.unpack_from(">BHBHHB", start, at + 1)
        if marker in (0xC0, 0xC1, 0xC2) and bits == 8 and channels in (1, 3):  # a baseline or a progressive frame
            return Header("JPEG L" if channels == 1 else "JPEG RGB", height, width, False)
        if marker < 0xDB and marker != 0xC4:  # any other frame, or the pixels
            break
        at += 2 + length
    return None
