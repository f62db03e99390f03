"""MRC and CCP4 maps, tomograms and stacks of images, as (sections, rows, columns)."""

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from featcore._base import InputError
from featcore._images import Box, Geometry, in_millimetres
from featpipe._config import ReadOptions
from featpipe._data.formats.base import StoredArray
from featpipe._data.formats.flat import FlatArray
from featpipe._data.formats.giving_way import SecondaryReader
from featpipe._data.formats.instruments.gzipped import (
    check_gzip_end,
    gzipped_chunks,
    is_gzipped,
    unzipped,
)

_HEADER_BYTES = 1024
_EXTENDED_BYTES, _MODE, _STAMP = slice(92, 96), slice(12, 16), slice(208, 216)

_IMOD_STAMP, _IMOD_FLAGS = slice(152, 156), slice(156, 160)
"""IMOD's bytes are unsigned, unless the lowest of its flags is set."""

_STACKS = (".mrcs", ".st", ".ali", ".preali")
"""Particles and tilt series, whose images are no slices of a volume."""


@dataclass(frozen=True)
class MrcArray(FlatArray):
    @property
    def axes(self) -> tuple[str, ...]:
        return ("i", "i" if self.patch_axes else "z", "y", "x")[-len(self.shape) :]

    @property
    def patch_axes(self) -> tuple[int, ...]:
        return (1, 2) if len(self.shape) == 3 and self.path.lower().endswith(_STACKS) else ()

    def geometry(self) -> Geometry:
        """Its ``header`` is mrcfile's, and the extended one."""
        file = _headers(self.path)[0]
        header = file.header
        sizes = [header.cella[axis] / count if (count := header[f"m{axis}"]) else 0 for axis in "xyz"]
        order = [int(header[key]) - 1 for key in ("mapc", "mapr", "maps")]
        order = order if sorted(order) == [0, 1, 2] else [0, 1, 2]
        spacing = in_millimetres({axis: sizes[at] for axis, at in zip("xyz", order, strict=True)}, "angstrom")
        is_moved = any(header.origin.item()) or any(header[f"n{axis}start"] for axis in "xyz")
        parts = ("pixel size",) * bool(spacing) + ("origin",) * is_moved
        return Geometry("MRC", (header, file.extended_header), parts, spacing)


@dataclass(frozen=True)
class GzippedMrcArray(MrcArray):
    decodes_slowly = True

    def read(self, box: Box) -> np.ndarray:
        values = np.empty([part.stop - part.start for part in box], self.dtype)
        n_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        with unzipped(self.path, 2**20) as file:
            file.seek(self.offset + box[0].start * n_bytes)
            for at in range(len(values)):
                if len(content := file.read(n_bytes)) < n_bytes:
                    raise ValueError("it is cut short")
                values[at] = np.frombuffer(content, self.dtype).reshape(self.shape[1:])[box[1:]]
            if box[0].stop == self.shape[0]:
                check_gzip_end(file)
        return values

    @property
    def chunks(self) -> tuple[int, ...]:
        return gzipped_chunks(self.shape, self.dtype)


def _headers(path: str) -> tuple[Any, bool]:
    """Parse a file's headers. Also says whether it has the stamp that marks MRC since 2000."""
    from mrcfile.mrcinterpreter import MrcInterpreter

    with unzipped(path) as file:
        if len(content := bytearray(file.read(_HEADER_BYTES))) < _HEADER_BYTES:
            raise ValueError("it is shorter than an MRC header")
        # Older programs leave out the stamp, or its byte order. The mode is small, and so is the first axis's number.
        is_stamped, is_big = content[_STAMP].startswith(b"MAP"), any(content[_MODE][2:] + content[66:68])
        content[_STAMP] = b"MAP \x11\x11\0\0" if is_big else b"MAP DD\0\0"
        n_more = int.from_bytes(content[_EXTENDED_BYTES], "big" if is_big else "little")
        if n_more > 2**28 or int.from_bytes(content[_MODE], "big" if is_big else "little") > 101:
            raise ValueError("it does not begin with an MRC header")
        return MrcInterpreter(io.BytesIO(content + file.read(n_more)), header_only=True), is_stamped


def describe(path: str, options: ReadOptions) -> list[StoredArray]:
    from mrcfile import utils

    file, is_stamped = _headers(path)
    header, content = file.header, file.header.tobytes()
    shape, dtype = utils.data_shape_from_header(header), utils.data_dtype_from_header(header)
    if min(shape) < 1:
        raise ValueError("its header describes no values")
    offset = _HEADER_BYTES + int(header.nsymbt)
    if not is_gzipped(path):
        with unzipped(path) as stream:
            extra = stream.seek(0, 2) - offset - math.prod(shape) * dtype.itemsize
        if extra < 0 or (extra and not is_stamped):
            raise ValueError("it is cut short" if is_stamped else "it does not begin with an MRC header")
    if dtype.kind == "c":
        raise InputError(f"{path} holds complex values, and only real numbers are read", path=path)
    if dtype == np.int8 and content[_IMOD_STAMP] == b"IMOD" and not content[_IMOD_FLAGS][0] & 1:
        dtype = np.dtype(np.uint8)
    return [(GzippedMrcArray if is_gzipped(path) else MrcArray)(path, shape, dtype, offset)]


MRC = SecondaryReader("MRC", describe, "photos")
