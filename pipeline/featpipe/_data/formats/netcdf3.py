"""NetCDF-3: the classic, 64-bit offset and 64-bit data formats. netCDF4 parses the header, and any box is a few ranges
of bytes, so a URL serves too."""

import math
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from featcore import _files
from featcore._images import Box, Geometry
from featpipe._config import ReadOptions
from featpipe._data.formats.base import StoredArray
from featpipe._data.formats.choosing import choose_array
from featpipe._data.formats.chunked import ChunkedArray
from featpipe._data.formats.copying import copy_file
from featpipe._data.formats.flat import flat_chunks, read_runs
from featpipe._data.formats.netcdf3_extent import read_extent
from featpipe._data.formats.packing import ScaleOffset

BOUNDS = ("_bnds", "_bounds")
"""By convention, such arrays hold the edges of a coordinate's cells."""

_READ_AHEAD = 2**13
"""The library asks for some bytes beyond a header that it is given in memory."""

_BATCH_BYTES = 2**22
"""Smaller records are read whole, so many bytes of them at a time."""

_in_the_library = threading.Lock()  # which is not thread-safe


@dataclass(frozen=True)
class ClassicArray(ChunkedArray):
    on_disk: np.dtype
    offset: int
    first_record: int
    record_bytes: int  # 0 unless the variable has the unlimited dimension
    has_coordinates: bool

    copy_suffixes = (".nc",)

    def _values(self, box: Box) -> np.ndarray:
        if not self.record_bytes:
            values = read_runs(self.path, self.offset, self.shape, self.on_disk, box)
        else:
            values = np.empty([part.stop - part.start for part in box], self.on_disk)
            step = max(_BATCH_BYTES // self.record_bytes, 1)
            for at in range(0, len(values), step):
                first = box[0].start + at
                values[at : at + step] = self._records(slice(first, min(first + step, box[0].stop)), box[1:])
        return values.astype(self.on_disk.newbyteorder("="))

    def _records(self, records: slice, rest: Box) -> np.ndarray:
        if self.record_bytes > _BATCH_BYTES:
            offset = self.offset + records.start * self.record_bytes
            return read_runs(self.path, offset, (1, *self.shape[1:]), self.on_disk, (slice(0, 1), *rest))
        shape, every = (self.shape[0], self.record_bytes), slice(0, self.record_bytes)
        content = read_runs(self.path, self.first_record, shape, np.dtype(np.uint8), (records, every))
        own = content[:, self.offset - self.first_record :][:, : math.prod(self.shape[1:]) * self.on_disk.itemsize]
        return own.view(self.on_disk).reshape(-1, *self.shape[1:])[:, *rest]

    def geometry(self) -> Geometry:
        return Geometry("NetCDF", parts=("coordinates",) * self.has_coordinates)

    def write_copy(self, path: str, values: Any) -> None:
        import netCDF4

        copy_file(self.path, path)
        with _in_the_library, netCDF4.Dataset(path, "r+") as file:
            file.set_auto_maskandscale(False)
            for box, packed in self._packed_tiles(values):
                file[self.inner][box] = packed


def describe(path: str, options: ReadOptions) -> list[StoredArray]:
    import netCDF4

    with _files.open_file(path, 2**16) as stream:
        extent = read_extent(stream)
        stream.seek(0)
        header = stream.read(extent.header_bytes)
    with _in_the_library, netCDF4.Dataset("header", memory=header + bytes(len(header) + _READ_AHEAD)) as file:
        variables = {name: each for name, each in file.variables.items() if each.dtype.kind in "iuf" and each.shape}
        if options.array is None:
            aside = _describing(file)
            variables = {name: each for name, each in variables.items() if name not in aside} or variables
        name = choose_array(path, {name: each.shape for name, each in variables.items()}, options)
        variable, dtype = variables[name], variables[name].dtype.newbyteorder("=")
        packing = ScaleOffset.of(variable.__dict__, dtype, is_netcdf=True)
        coordinates = {*variable.dimensions, *str(getattr(variable, "coordinates", "")).split()}
        return [
            ClassicArray(
                path=path,
                shape=variable.shape,
                dtype=packing.dtype if packing else dtype,
                inner=name,
                chunk_shape=flat_chunks(variable.shape, dtype),
                axis_names=tuple(axis.lower() for axis in variable.dimensions),
                packing=packing,
                on_disk=dtype.newbyteorder(">"),
                offset=extent.offsets[list(file.variables).index(name)],
                first_record=extent.first_record,
                record_bytes=extent.record_bytes * variable.get_dims()[0].isunlimited(),
                has_coordinates=bool(coordinates & file.variables.keys()),
            )
        ]


def _describing(file: Any) -> set[str]:
    """Name the variables that only describe others: coordinates, and the edges of their cells."""
    names = {*file.dimensions, *(name for name in file.variables if name.endswith(BOUNDS))}
    for variable in file.variables.values():
        names.update(f"{getattr(variable, 'coordinates', '')} {getattr(variable, 'bounds', '')}".split())
    return names
