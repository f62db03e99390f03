"""The attributes by which NetCDF and xarray store values as small integers, and mark the missing ones."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from featcore._engine import working_dtype
from featcore._images import full_scale


@dataclass(frozen=True)
class ScaleOffset:
    scale: float
    offset: float
    markers: tuple[Any, ...]
    stored: np.dtype
    unsigned: bool  # though the type says signed

    @classmethod
    def of(cls, attributes: Mapping[str, Any], stored: np.dtype) -> Self | None:
        scale, offset = (
            np.ravel(attributes.get(key, usual))[0] for key, usual in [("scale_factor", 1), ("add_offset", 0)]
        )
        given = [attributes[key] for key in ("_FillValue", "missing_value") if attributes.get(key) is not None]
        # In Zarr 3, xarray writes a float's marker as base64.
        given = [np.frombuffer(base64.b64decode(each), "<f8") if isinstance(each, str) else each for each in given]
        markers = tuple(marker.item() for each in given for marker in np.ravel(each) if not np.isnan(marker))
        unsigned = stored.kind == "i" and attributes.get("_Unsigned") in ("true", b"true")
        packing = cls(float(scale), float(offset), markers, stored, unsigned)
        return packing if markers or unsigned or packing._scales else None

    @property
    def _scales(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64) if self._scales else working_dtype(self.stored)

    @property
    def white(self) -> float:
        return 1 if self._scales else full_scale(self._meant)

    @property
    def _meant(self) -> np.dtype:
        return np.dtype(f"u{self.stored.itemsize}") if self.unsigned else self.stored

    def unpack(self, values: np.ndarray) -> np.ndarray:
        unpacked = values.astype(self._meant, copy=False).astype(self.dtype) * self.scale + self.offset
        for marker in self.markers:
            unpacked[values == marker] = np.nan
        return unpacked
