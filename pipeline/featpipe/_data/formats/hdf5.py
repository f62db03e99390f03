"""HDF5, and the formats that are made of it: NetCDF-4, and MATLAB's files from version 7.3."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from posixpath import dirname
from typing import Any

import h5py
import numpy as np

from featcore import _files
from featcore._base import DamagedFileError, Hint, InputError
from featcore._images import Box, Geometry
from featpipe._base import AmbiguousFileError
from featpipe._config import ReadOptions
from featpipe._data.formats import netcdf3
from featpipe._data.formats.base import Reader, StoredArray
from featpipe._data.formats.chunked import ChunkedArray
from featpipe._data.formats.copying import copy_file
from featpipe._data.formats.flat import flat_chunks
from featpipe._data.formats.hdf5_unread import is_text_or_empty, matlab_class, unread_nodes
from featpipe._data.formats.packing import ScaleOffset
from featpipe._data.formats.passed_over import choose_among


@dataclass(frozen=True)
class Hdf5Array(ChunkedArray):
    reversed: bool  # MATLAB stores its axes in the other order
    has_gaps: bool = False  # whether parts were never written

    def _values(self, box: Box) -> np.ndarray:
        with _opened(self.path) as file:
            array = file[self.inner]
            if h5py.check_string_dtype(array.dtype):
                return array.asstr("utf-8")[box]
            return array[box[::-1]].T if self.reversed else array[box]

    def lacks_chunks(self) -> bool:
        return self.has_gaps

    @property
    def opens_quickly(self) -> bool:
        return not _files.is_url(self.path)

    @property
    def copy_suffixes(self) -> tuple[str, ...]:
        return () if self.reversed else (".nc",) if self.path.lower().endswith(".nc") else (".h5", ".hdf5", ".hdf")

    def geometry(self) -> Geometry:
        with _opened(self.path) as file:
            scales = [scale for axis in file[self.inner].dims for scale in axis.values()]
            # NetCDF stores a dimension that has no coordinates as a scale that was never written.
            has_any = any(scale.id.get_storage_size() for scale in scales) or bool(_coordinates(file[self.inner]))
        return Geometry("NetCDF", parts=("coordinates",) * has_any)

    def write_copy(self, path: str, values: Any) -> None:
        copy_file(self.path, path)
        with _opened(path) as file:  # writing through an external link would change the file that it leads to
            if (array := file.get(self.inner)) is None or array.file != file:
                advice = "name that file as the source, or a .npy as the output"
                raise InputError(f"{self.path} only links to {self.inner} in another file; {advice}", path=self.path)
        with h5py.File(path, "r+") as file:
            for box, packed in self._packed_tiles(values):
                file[self.inner][box] = packed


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
        return netcdf3.describe(path, options)
    with _opened(path) as file:
        names: list[str] = []
        file.visit_links(names.append)
        found = {name: file.get(name) for name in names if not name.startswith("#")}  # MATLAB's own tables
        arrays = {name: node for name, node in found.items() if isinstance(node, h5py.Dataset) and node.shape}
        unread = unread_nodes(found)
        if options.array is None:
            # A link is the array that it leads to, and no second candidate.
            arrays = {name: array for array, name in {array: name for name, array in arrays.items()}.items()}
            arrays = {
                name: array
                for name, array in arrays.items()
                if _may_be_data(array)
                and not name.endswith(netcdf3.BOUNDS)
                and not {name, dirname(name)} & unread.keys()
            }
            aside = {name for array in arrays.values() for name in _coordinates(array)}
            others = {name: array for name, array in arrays.items() if name not in aside}
            arrays = others if any(array.ndim > 1 for array in others.values()) else arrays
        steps = {name: -1 if "MATLAB_class" in array.attrs else 1 for name, array in arrays.items()}
        shapes = {name: array.shape[:: steps[name]] for name, array in arrays.items()}
        name = choose_among(path, shapes, unread, options)
        array, step = arrays[name], steps[name]
        if array.is_virtual or array.external:
            raise InputError(
                f"{path} keeps {name} in other files, and a lost one would read as zeros; name those files"
            )
        _check_filters(path, name, array)
        stored = np.dtype(bool) if matlab_class(array) == "logical" else array.dtype
        packing = ScaleOffset.of(array.attrs, stored, _is_netcdf(path, array)) if stored.kind in "iuf" else None
        has_gaps = not (options.allow_missing_chunks or _is_written(array))
        if has_gaps and not ((as_nan := _fills_with_nan(array, packing)) and options.mask_nan):
            key, read_as = ("mask_nan", "missing values") if as_nan else ("allow_missing_chunks", "its fill value")
            hint = Hint(key, f"{key} reads them as {read_as}")
            raise AmbiguousFileError(f"parts of {name} in {path} were never written", path, hint, {key: True})
        chunks = array.chunks or flat_chunks(array.shape, array.dtype)
        axes = tuple((axis.label or (axis[0].name if len(axis) else "")).split("/")[-1].lower() for axis in array.dims)
        about = name, chunks[::step], axes[::step] if any(axes) else (), packing, step < 0, has_gaps
        return [Hdf5Array(path, array.shape[::step], packing.dtype if packing else stored, *about)]


def _coordinates(array: h5py.Dataset) -> list[str]:
    """Name the arrays that hold an array's coordinates besides its dimensions, such as a curved grid's latitudes."""
    names = array.attrs.get("coordinates")
    names = names.decode(errors="replace") if isinstance(names, bytes) else names
    return names.split() if isinstance(names, str) else []


def _is_netcdf(path: str, array: h5py.Dataset) -> bool:
    """Say whether NetCDF's conventions hold. Before its version 4.4.1, only the dimensions show that."""
    scales = [scale for axis in array.dims for scale in axis.values()]
    marked = any("_Netcdf4Dimid" in node.attrs for node in (array, *scales))
    return marked or "_NCProperties" in array.file.attrs or path.lower().endswith(".nc")


def _check_filters(path: str, name: str, array: h5py.Dataset) -> None:
    """Name a compression that is not installed, which HDF5 reports as a missing folder of plugins."""
    layout = array.id.get_create_plist()
    codes = [layout.get_filter(number)[0] for number in range(layout.get_nfilters())]
    absent = [code for code in codes if not h5py.h5z.filter_avail(code)]
    if not absent or not array.id.get_num_chunks():
        return
    if not array.id.get_chunk_info(0).filter_mask >> codes.index(absent[0]) & 1:  # a writer may have skipped it too
        advice = "save it with gzip, or put the filter's plugin on HDF5_PLUGIN_PATH"
        raise DamagedFileError(path, f"keeps {name} under the HDF5 filter {absent[0]}, which is absent; {advice}")


def _fills_with_nan(array: h5py.Dataset, packing: ScaleOffset | None) -> bool:
    """Say whether what was never written is read as missing."""
    if array.dtype.kind not in "iuf" or array.id.get_create_plist().get_fill_time() == h5py.h5d.FILL_TIME_NEVER:
        return False
    fill = np.array([array.fillvalue], array.dtype)
    return bool(np.isnan(packing.unpack(fill) if packing else fill)[0])


def _is_written(array: h5py.Dataset) -> bool:
    if array.chunks is None:
        return not array.size or array.id.get_storage_size() > 0
    return array.id.get_num_chunks() >= math.prod(
        -(-n // size) for n, size in zip(array.shape, array.chunks, strict=True)
    )


def _may_be_data(array: h5py.Dataset) -> bool:
    return array.dtype.kind in "biuf" and not array.is_scale and not is_text_or_empty(array)


HDF5 = Reader("HDF5", describe)
