"""Writing an image in the type that it came in. Large formats are written a tile at a time."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from featcore import _files
from featcore._base import InputError
from featcore._images import Box, full_scale, tile_shape
from featpipe._base import shape_text
from featpipe._commands.images.image_array import ImageArray
from featpipe._data import Photo, StoredArray, colour_profile, reader_for
from featpipe._storage import check_new_file, create_array, move_store, open_to_write

_PHOTOS: dict[str, dict[str, Any]] = {
    "PNG": {},
    "JPEG": {"quality": 95, "subsampling": 0},
    "WebP": {"lossless": True, "exact": True},
    "BMP": {},
}
WRITTEN = (*_PHOTOS, "TIFF", "npy", "Zarr")


def format_name(path: str) -> str | None:
    found = reader_for(path)
    return "Zarr" if path.lower().endswith(".zarr") else found.name if found else None


def name_for(name: str, is_zarr: bool) -> str:
    """Return an input's own name, with another suffix added if its format is not written."""
    if is_zarr:
        return name if format_name(name) == "Zarr" else f"{name}.zarr"
    return name if format_name(name) in WRITTEN else f"{name}.npy"


def check_holds(target: str, shape: tuple[int, ...], dtype: np.dtype, axis: int | None) -> None:
    if (form := format_name(target)) not in WRITTEN:
        raise InputError(f"{target} must be in a format that is written: {', '.join(WRITTEN)}")
    channels, is_flat = 1 if axis is None else shape[axis], len(shape) == 2 + (axis is not None)
    fits = is_flat and axis in (None, 2) and channels in ((1, 2, 3, 4) if form in ("PNG", "WebP") else (1, 3))
    if form in _PHOTOS and not (fits and dtype.name in ("uint8", "uint16")[: 1 + (form == "PNG")]):
        raise InputError(
            f"{target} cannot hold {shape_text(shape)} values of {dtype.name} as {form}; name a .tif or a .npy"
        )
    if form == "TIFF" and len(shape) < 2:
        raise InputError(f"{target} cannot hold a signal as TIFF; name a .npy")


@contextmanager
def new_file(target: str, replace: bool = False) -> Iterator[str]:
    """Give a local path to write to, which becomes the target only when it is whole."""
    _files.make_folder(folder := os.path.dirname(target))
    with tempfile.TemporaryDirectory(prefix=".featcore-", dir=None if _files.is_url(target) else folder) as scratch:
        yield (draft := os.path.join(scratch, "draft" + os.path.splitext(target)[1]))
        check_new_file(target, replace)  # one may have come meanwhile
        _files.put(draft, target)


@contextmanager
def sink(target: str, like: ImageArray) -> Iterator[Any]:
    """Give an array that takes boxes of values."""
    check_holds(target, like.shape, like.dtype, like.axis)
    form, dtype = format_name(target), like.dtype.newbyteorder("=")
    if form == "Zarr":
        with _new_folder(target) as draft:
            names = like.axes if any(like.axes) else None
            chunks = tile_shape(like.shape, 2**20)
            create_array(draft, shape=like.shape, dtype=dtype, chunks=chunks, dimension_names=names)
            yield open_to_write(draft)
        return
    with new_file(target) as draft:
        if form in _PHOTOS:
            yield (pixels := np.empty(like.shape, dtype))
            _save_photo(draft, pixels, form, like.stored)
        elif form == "npy":
            yield _Mapped(draft, np.lib.format.open_memmap(draft, "w+", dtype, like.shape).offset, like.shape, dtype)
        else:
            with _tiff(draft, like, dtype) as values:
                yield values


@contextmanager
def _new_folder(target: str) -> Iterator[str]:
    _files.make_folder(parent := os.path.dirname(target))
    try:
        yield (draft := _files.join(parent, f".featcore-{uuid.uuid4().hex}"))
        move_store(draft, target)
    finally:
        _files.remove(draft)


@dataclass(frozen=True)
class _Mapped:
    """Values that lie in a file as in memory. A map that stayed open would count all of them as this process's."""

    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    top: int | None = None  # where values have fewer bits than their type

    def __post_init__(self) -> None:
        if hasattr(os, "posix_fallocate"):  # on a full disk, writing to a map would kill the process
            with open(self.path, "r+b") as file:
                os.posix_fallocate(file.fileno(), 0, os.path.getsize(self.path))

    def __setitem__(self, box: Box, values: np.ndarray) -> None:
        np.memmap(self.path, self.dtype, "r+", self.offset, self.shape)[box] = (
            np.minimum(values, self.top) if self.top else values
        )


@contextmanager
def _tiff(path: str, like: ImageArray, dtype: np.dtype) -> Iterator[_Mapped]:
    samples = like.shape[-1] if like.axis == len(like.shape) - 1 else 1
    is_rgb = samples == 3 or (samples == 4 and like.has_alpha)
    options: dict[str, Any] = {"photometric": "rgb" if is_rgb else "minisblack"}
    shape = like.shape[:-1] if like.axis == len(like.shape) - 1 and samples == 1 else like.shape
    if samples > 1:
        options |= {"planarconfig": "contig", "extrasamples": ["unassalpha"] if like.has_alpha else None}
    if like.axes and all(len(name) == 1 for name in like.axes):
        names = "".join(like.axes[: len(shape)]).upper()
        options["metadata"] = {"axes": names[:-1] + "S" if samples > 1 else names}
    if dtype.kind != "u" or like.white == full_scale(dtype):
        yield _Mapped(path, tifffile.memmap(path, shape=shape, dtype=dtype, **options).offset, like.shape, dtype)
        return
    values = np.memmap(f"{path}.whole", dtype, "w+", shape=shape)  # as of 12 bits, which are packed at the end
    yield _Mapped(f"{path}.whole", 0, like.shape, dtype, int(like.white))
    tifffile.imwrite(path, values, bitspersample=int(like.white).bit_length(), **options)


def _save_photo(path: str, values: np.ndarray, form: str, like: StoredArray) -> None:
    if values.dtype == np.uint16:  # which Pillow writes only in grey
        Path(path).write_bytes(imagecodecs.png_encode(values))
        return
    profile = colour_profile(like) if isinstance(like, Photo) else None
    picture = Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)
    picture.save(path, form.upper(), **_PHOTOS[form], **{"icc_profile": profile} if profile else {})
