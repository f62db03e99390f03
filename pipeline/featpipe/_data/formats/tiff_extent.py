"""Checks that a TIFF holds all that its tags point to. tifffile drops what it cannot reach, or pads it with zeros."""

import math
import struct
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION

_DECODING_TAGS = {258, 270, 273, 279, 320, 324, 325, 338, 339, 347, 529, 530, 532, 42113}
"""Those that bear on the values, and can be too long for their entry. Writers often leave others broken."""


def check_directories(file: tifffile.TiffFile) -> None:
    """Refuse a broken chain of pages, or a page whose tags end beyond the file."""
    if not len(file.pages):
        raise ValueError("it has no pages")
    form, handle = file.tiff, file.filehandle
    entry = struct.Struct(f"{form.byteorder}HH{form.offsetformat[1:] * 2}")
    sizes = {kind: struct.calcsize(code) for kind, code in tifffile.TIFF.DATA_FORMATS.items()}

    def read(count: int) -> bytes:
        if handle.tell() + count > handle.size:
            raise ValueError("it is cut short, or its chain of pages is broken")
        return handle.read(count)

    offset, seen = file.pages.first.offset, set()
    while offset:
        if offset in seen:
            raise ValueError("its chain of pages runs in a circle")
        seen.add(offset)
        handle.seek(min(offset, handle.size))
        (n_tags,) = struct.unpack(form.tagnoformat, read(form.tagnosize))
        for code, kind, count, start in entry.iter_unpack(read(n_tags * entry.size)):
            length = count * sizes.get(kind, 0) if code in _DECODING_TAGS else 0
            if length > form.offsetsize and start + length > handle.size:
                raise ValueError(f"it is cut short in the tags of page {len(seen):,}")
        (offset,) = struct.unpack(form.offsetformat, read(form.offsetsize))
    if len(seen) > len(file.pages):
        raise ValueError("its chain of pages is broken")


def check_segments(page: Any) -> None:
    """Refuse a page whose strips or tiles end beyond the file. Those that a sparse file leaves out start at 0."""
    look = page.keyframe
    if is_one_run(page):
        check_end(page, page.dataoffsets[0] + look.nbytes)
        return
    wanted = math.prod(look.chunked)
    if (listed := min(len(page.dataoffsets), len(page.databytecounts))) < wanted:
        raise ValueError(f"a page has {listed:,} of its {wanted:,} strips or tiles")
    starts, counts = (np.array(each[:wanted], np.uint64) for each in (page.dataoffsets, page.databytecounts))
    if look.compression == COMPRESSION.NONE and not look.is_tiled and isinstance(look.bitspersample, int):
        # Some writers count the last strip as a full one.
        _, _, height, width, samples = look.shaped
        rows = (height - 1) % look.rowsperstrip + 1
        counts[-1] = min(int(counts[-1]), rows * -(-width * samples * look.bitspersample // 8))
    check_end(page, int((starts + counts)[(starts > 0) & (counts > 0)].max(initial=0)))


def check_end(page: Any, end: int) -> None:
    if end > (size := page.parent.filehandle.size):
        raise ValueError(f"it is cut short: it has {size:,} bytes, and its pixels need at least {end:,}")


def is_one_run(page: Any) -> bool:
    """Say whether a page's values lie in the file as they do in memory."""
    return bool(page.keyframe.is_final and page.dataoffsets[0])
