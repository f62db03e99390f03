"""Arrays that lie in a file as they do in memory: ``.npy`` and safetensors. Any box is a few ranges of bytes."""

import json
import math
from dataclasses import dataclass
from typing import IO

import numpy as np

from featcore import _files
from featcore._engine import with_rounding
from featcore._images import Box
from featpipe._config import ReadOptions
from featpipe._data.formats.base import Reader, StoredArray
from featpipe._data.formats.choosing import choose_array

_RUN_BYTES = 2**18
"""Shorter ranges are not worth a seek."""

_SAFETENSORS = {
    "BOOL": "?",
    "BF16": "<u2",
    **{
        f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iuf" for size in (1, 2, 4, 8) if size > (kind == "f")
    },
}


@dataclass(frozen=True)
class FlatArray(StoredArray):
    offset: int
    fortran: bool = False
    inner: str = ""

    def read(self, box: Box) -> np.ndarray:
        if self.fortran:
            return read_runs(self.path, self.offset, self.shape[::-1], self.dtype, box[::-1]).T
        return read_runs(self.path, self.offset, self.shape, self.dtype, box)

    @property
    def inner_name(self) -> str:
        return self.inner

    @property
    def chunks(self) -> tuple[int, ...]:
        step = -1 if self.fortran else 1
        return flat_chunks(self.shape[::step], self.dtype)[::step]


@dataclass(frozen=True)
class Bfloat16Array(FlatArray):
    """Reads bfloat16, which is the upper half of a float32."""

    @property
    def stored_dtype(self) -> np.dtype:
        return with_rounding(self.dtype, eps=2.0**-7)

    def read(self, box: Box) -> np.ndarray:
        halves = read_runs(self.path, self.offset, self.shape, np.dtype("<u2"), box)
        return (halves.astype(np.uint32) << 16).view(np.float32)


def flat_chunks(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    left, chunks = _RUN_BYTES // dtype.itemsize, []
    for length in shape[::-1]:
        chunks.append(max(min(length, left), 1))
        left //= max(length, 1)
    return tuple(chunks[::-1])


def read_runs(path: str, offset: int, shape: tuple[int, ...], dtype: np.dtype, box: Box) -> np.ndarray:
    """Read a box of an array in C order. A memory map would count all that was ever read as this process's memory."""
    values = np.empty([part.stop - part.start for part in box], dtype)
    cut = max((axis for axis, length in enumerate(shape) if values.shape[axis] != length), default=0)
    steps = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(cut + 1)]
    offset += sum(part.start * step for part, step in zip(box, steps, strict=False))
    with _files.open_file(path, 1) as file:
        for index in np.ndindex(values.shape[:cut]):
            run = values[index].reshape(-1).view(np.uint8)
            file.seek(offset + sum(at * step for at, step in zip(index, steps, strict=False)))
            if file.readinto(run) != len(run):  # type: ignore[attr-defined]
                raise ValueError("it is cut short")
    return values


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    npy = np.lib.format
    return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)


def describe_npy(path: str, options: ReadOptions) -> list[StoredArray]:
    with _files.open_file(path, 2**16) as file:
        shape, fortran, dtype = npy_header(file)
        offset = file.tell()
        if dtype.hasobject:
            raise ValueError("it holds pickled Python objects, which are never loaded")
        if extra := file.seek(0, 2) - offset - math.prod(shape) * dtype.itemsize:
            raise ValueError("it is cut short" if extra < 0 else "more follows its array; save one array in each file")
    return [FlatArray(path, shape, dtype, offset, fortran)]


def describe_safetensors(path: str, options: ReadOptions) -> list[StoredArray]:
    """Parse the header here, because the library reads neither a URL nor, into NumPy, bfloat16."""
    with _files.open_file(path, 2**16) as file:
        length, size = int.from_bytes(file.read(8), "little"), file.seek(0, 2)
        if not 0 < length <= min(size - 8, 10**8):
            raise ValueError("it does not begin with a safetensors header")
        file.seek(8)
        tensors = {name: about for name, about in json.loads(file.read(length)).items() if name != "__metadata__"}
    about = tensors[name := choose_array(path, {key: tuple(each["shape"]) for key, each in tensors.items()}, options)]
    if about["dtype"] not in _SAFETENSORS:
        raise ValueError(f"its type, {about['dtype']}, is not read")
    (start, stop), shape, dtype = about["data_offsets"], tuple(about["shape"]), np.dtype(_SAFETENSORS[about["dtype"]])
    if stop - start != math.prod(shape) * dtype.itemsize or 8 + length + stop > size:
        raise ValueError("it is cut short")
    if about["dtype"] == "BF16":
        return [Bfloat16Array(path, shape, np.dtype(np.float32), 8 + length + start, inner=name)]
    return [FlatArray(path, shape, dtype, 8 + length + start, inner=name)]


NPY = Reader("npy", describe_npy)
SAFETENSORS = Reader("safetensors", describe_safetensors)
