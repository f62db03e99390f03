"""HDF5, and the formats that are made of it: NetCDF-4, and MATLAB's files from version 7.3."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import h5py
import numpy as np

from featcore import _files
from featcore._base import Hint, InputError
from featcore._images import Box
from featpipe._base import AmbiguousFileError
from featpipe._config import ReadOptions
from featpipe._data.formats.base import Reader, StoredArray, choose_array
from featpipe._data.formats.chunked import ChunkedArray
from featpipe._data.formats.flat import flat_chunks
from featpipe._data.formats.packing import ScaleOffset

_BOUNDS = ("_bnds", "_bounds")
"""By convention, such arrays hold the edges of a coordinate's cells."""


@dataclass(frozen=True)
class Hdf5Array(ChunkedArray):
    reversed: bool  # MATLAB stores its axes in the other order

    def _values(self, box: Box) -> np.ndarray:
        with _opened(self.path) as file:
            array = file[self.inner]
            if h5py.check_string_dtype(array.dtype):
                return array.asstr("utf-8")[box]
            return array[box[::-1]].T if self.reversed else array[box]

    @property
    def opens_quickly(self) -> bool:
        return not _files.is_url(self.path)


@contextmanager
def _opened(path: str) -> Iterator[h5py.File]:
    if _files.is_url(path):
        with _files.open_file(path, 2**18) as stream, h5py.File(stream, "r") as file:
            yield file
    else:
        with h5py.File(path, "r", locking="best-effort") as file:
            yield file


def describe(path: str, options: ReadOptions) -> list[StoredArray]:
    if _files.read_bytes(path, 0, 3) == b"CDF":
        raise InputError(f"{path} is NetCDF-3, which is not read; save it as NetCDF-4 or as Zarr")
    with _opened(path) as file:
        names: list[str] = []
        file.visit_links(names.append)
        found = {name: file.get(name) for name in names if not name.startswith("#")}  # MATLAB's own tables
        arrays = {name: node for name, node in found.items() if isinstance(node, h5py.Dataset) and node.shape}
        if options.array is None:
            # A link is the array that it leads to, and no second candidate.
            arrays = {name: array for array, name in {array: name for name, array in arrays.items()}.items()}
            arrays = {
                name: array for name, array in arrays.items() if _may_be_data(array) and not name.endswith(_BOUNDS)
            }
        steps = {name: -1 if "MATLAB_class" in array.attrs else 1 for name, array in arrays.items()}
        name = choose_array(path, {name: array.shape[:: steps[name]] for name, array in arrays.items()}, options)
        array, step = arrays[name], steps[name]
        if array.is_virtual or array.external:
            raise InputError(
                f"{path} keeps {name} in other files, and a lost one would read as zeros; name those files"
            )
        if not (options.allow_missing_chunks or _is_written(array)):
            raise AmbiguousFileError(
                f"parts of {name} in {path} were never written",
                path,
                Hint("allow_missing_chunks", "allow_missing_chunks reads them as its fill value"),
                {"allow_missing_chunks": True},
            )
        stored = np.dtype(bool) if array.attrs.get("MATLAB_class") == b"logical" else array.dtype
        packing = ScaleOffset.of(array.attrs, stored) if stored.kind in "iuf" else None
        chunks = array.chunks or flat_chunks(array.shape, array.dtype)
        axes = tuple((axis.label or (axis[0].name if len(axis) else "")).split("/")[-1].lower() for axis in array.dims)
        about = name, chunks[::step], axes[::step] if any(axes) else (), packing, step < 0
        return [Hdf5Array(path, array.shape[::step], packing.dtype if packing else stored, *about)]


def _is_written(array: h5py.Dataset) -> bool:
    if array.chunks is None:
        return not array.size or array.id.get_storage_size() > 0
    return array.id.get_num_chunks() >= math.prod(
        -(-n // size) for n, size in zip(array.shape, array.chunks, strict=True)
    )


def _may_be_data(array: h5py.Dataset) -> bool:
    is_text_or_empty = array.attrs.get("MATLAB_class") == b"char" or "MATLAB_empty" in array.attrs
    return array.dtype.kind in "biuf" and not array.is_scale and not is_text_or_empty


HDF5 = Reader("HDF5", describe)
