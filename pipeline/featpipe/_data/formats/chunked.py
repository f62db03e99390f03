"""What arrays in Zarr, HDF5, NetCDF and NIfTI have in common: chunks, names for their axes, and perhaps a packing."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from featcore._engine import with_rounding
from featcore._images import Box, Geometry, tile_shape, tiles
from featpipe._data.formats.base import StoredArray
from featpipe._data.formats.packing import ScaleOffset
from featpipe._data.formats.zarr_geometry import zarr_geometry


@dataclass(frozen=True)
class ChunkedArray(StoredArray):
    inner: str  # the array's path within the file
    chunk_shape: tuple[int, ...]
    axis_names: tuple[str, ...]
    packing: ScaleOffset | None

    def read(self, box: Box) -> np.ndarray:
        values = self._values(box)
        return self.packing.unpack(values) if self.packing else values

    @property
    def stored_dtype(self) -> np.dtype:
        return with_rounding(self.packing.stored, step=abs(self.packing.scale)) if self.packing else self.dtype

    def as_integers(self) -> Self:
        if self.packing is None or self.packing.is_declared or self.packing.stored.kind == "f":
            return self
        return replace(self, dtype=self.packing.stored, packing=None)

    @property
    def inner_name(self) -> str:
        return self.inner

    def geometry(self) -> Geometry:
        """Read it from the group that a Zarr array is in. The arrays of other formats have their own way."""
        return zarr_geometry(self.path, self.inner, self.axes)

    def _packed_tiles(self, values: Any) -> Iterator[tuple[Box, np.ndarray]]:
        """Yield other values, a tile at a time, as the file would store them."""
        for box in tiles(self.shape, tile_shape(self.shape, 2**22)):
            yield box, self.packing.pack(values[box]) if self.packing else values[box]

    @abstractmethod
    def _values(self, box: Box) -> np.ndarray:
        """Read a box as it is stored."""

    @property
    def chunks(self) -> tuple[int, ...]:
        return self.chunk_shape

    @property
    def axes(self) -> tuple[str, ...]:
        return self.axis_names

    @property
    def white(self) -> float:
        return self.packing.white if self.packing else super().white
