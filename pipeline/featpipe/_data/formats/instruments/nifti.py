"""NIfTI-1 and NIfTI-2, with the axes in nibabel's order: x, y, z, and then time."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from featcore._base import InputError
from featcore._images import Box, Geometry, in_millimetres
from featpipe._config import ReadOptions
from featpipe._data.formats.base import StoredArray
from featpipe._data.formats.chunked import ChunkedArray
from featpipe._data.formats.flat import flat_chunks
from featpipe._data.formats.giving_way import SecondaryReader
from featpipe._data.formats.instruments.gzipped import (
    check_gzip_end,
    gzipped_chunks,
    is_gzipped,
    unzipped,
)
from featpipe._data.formats.packing import ScaleOffset

_AXES = ("x", "y", "z", "t", "c", "v", "w")


@dataclass(frozen=True)
class NiftiArray(ChunkedArray):
    on_disk: np.dtype
    offset: int

    def _values(self, box: Box) -> np.ndarray:
        from nibabel.arrayproxy import ArrayProxy

        with unzipped(self.path, 2**20) as file:
            values = ArrayProxy(file, (self.shape, self.on_disk, self.offset), mmap=False)[box]
            if is_gzipped(self.path) and box[-1].stop == self.shape[-1]:
                check_gzip_end(file)
        return values.astype(self.on_disk.newbyteorder("="), copy=False)

    @property
    def patch_axes(self) -> tuple[int, ...]:
        return tuple(range(min(len(self.shape), 3)))

    @property
    def decodes_slowly(self) -> bool:
        return is_gzipped(self.path)

    def geometry(self) -> Geometry:
        """Its ``header`` is nibabel's, and the packing that ``scl_slope`` and ``scl_inter`` stand for."""
        header = _header(self.path)
        unit = {1: "m", 3: "um"}.get(int(header["xyzt_units"]) % 8, "mm")
        spacing = in_millimetres(dict(zip("xyz", header.get_zooms(), strict=False)), unit)
        parts = "pixel size", "affine", *["time step"] * (math.prod(self.shape[3:4]) > 1)
        return Geometry("NIfTI", (header, self.packing), parts, spacing)


def _header(path: str) -> Any:
    import nibabel

    with unzipped(path) as file:
        start = file.read(nibabel.Nifti2Header.sizeof_hdr)
        for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
            if kind.may_contain_header(start):
                file.seek(0)
                return kind.from_fileobj(file)
    raise ValueError("it does not begin with a NIfTI header")


def describe(path: str, options: ReadOptions) -> list[StoredArray]:
    header = _header(path)
    shape, on_disk, offset = header.get_data_shape(), header.get_data_dtype(), header.get_data_offset()
    if on_disk.kind not in "iuf":
        kind = header.get_value_label("datatype")
        raise InputError(f"{path} holds {kind} values, and only real numbers are read", path=path)
    if min(shape) < 1 or offset < header.single_vox_offset:
        raise ValueError("its header describes no values")
    if not is_gzipped(path):
        with unzipped(path) as file:
            if file.seek(0, 2) < offset + math.prod(shape) * on_disk.itemsize:
                raise ValueError("it is cut short")
    slope, intercept = header.get_slope_inter()
    dtype = on_disk.newbyteorder("=")
    packing = ScaleOffset.of({"scale_factor": slope or 1, "add_offset": intercept or 0}, dtype)
    read_as = packing.dtype if packing else dtype
    chunks = (gzipped_chunks if is_gzipped(path) else flat_chunks)(shape[::-1], read_as)[::-1]
    return [NiftiArray(path, shape, read_as, "", chunks, _AXES[: len(shape)], packing, on_disk, offset)]


NIFTI = SecondaryReader("NIfTI", describe, "photos")
