"""HDF5, and the formats that are made of it: NetCDF-4, and MATLAB's files from version 7.3."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import h5py
import numpy as np

from featcore._checks import InputError
from featcore._images import Box
from featcore._storage import is_url, open_file, read_bytes
from featpipe._formats.base import Options, Stored, Unclear, choose_array
from featpipe._formats.chunked import Chunked
from featpipe._formats.flat import flat_chunks
from featpipe._formats.packing import Packing

_BOUNDS = ("_bnds", "_bounds")
"""By convention, such arrays hold the edges of a coordinate's cells."""


@dataclass(frozen=True)
class Hdf5Array(Chunked):
    reversed: bool  # MATLAB stores its axes in the other order

    def _values(self, box: Box) -> np.ndarray:
        with _opened(self.path) as file:
            array = file[self.inner]
            if h5py.check_string_dtype(array.dtype):
                return array.asstr("utf-8")[box]
            return array[box[::-1]].T if self.reversed else array[box]

    @property
    def opens_quickly(self) -> bool:
        return not is_url(self.path)


@contextmanager
def _opened(path: str) -> Iterator[h5py.File]:
    if is_url(path):
        with open_file(path, 2**18) as stream, h5py.File(stream, "r") as file:
            yield file
    else:
        with h5py.File(path, "r", locking="best-effort") as file:
            yield file


def describe(path: str, options: Options) -> list[Stored]:
    if read_bytes(path, 0, 3) == b"CDF":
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
            raise Unclear(
                f"parts of {name} in {path} were never written; allow_missing_chunks reads them as its fill value",
                {"allow_missing_chunks": True},
            )
        stored = np.dtype(bool) if array.attrs.get("MATLAB_class") == b"logical" else array.dtype
        packing = Packing.of(array.attrs, stored) if stored.kind in "iuf" else None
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
