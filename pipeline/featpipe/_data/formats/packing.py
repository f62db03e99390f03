"""The attributes by which NetCDF and xarray store values as small integers, and mark the missing ones."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from featcore._engine import working_dtype
from featcore._images import full_scale

_DEFAULT_FILLS = {
    "i2": 1 - 2**15,
    "u2": 2**16 - 1,
    "i4": 1 - 2**31,
    "u4": 2**32 - 1,
    "i8": 2 - 2**63,
    "u8": 2**64 - 2,
    "f4": 15 * 2.0**119,
    "f8": 15 * 2.0**119,
}
"""What NetCDF leaves where nothing was written. A byte has too few values to give one up."""


@dataclass(frozen=True)
class ScaleOffset:
    """Unpacks values as netCDF4 does. That library reads neither Zarr nor the URLs that fsspec opens."""

    scale: float
    offset: float
    markers: tuple[Any, ...]
    stored: np.dtype
    unsigned: bool  # though the type says signed
    low: int | float | None = None  # the valid range, before scaling
    high: int | float | None = None
    default_fill: int | float | None = None

    @classmethod
    def of(cls, attributes: Mapping[str, Any], stored: np.dtype, is_netcdf: bool = False) -> Self | None:
        """Read an array's attributes. Returns None if its values are to be taken as they are."""
        scale, offset = (
            np.ravel(attributes.get(key, usual))[0] for key, usual in [("scale_factor", 1), ("add_offset", 0)]
        )
        fills, others = (_numbers(attributes.get(key)) for key in ("_FillValue", "missing_value"))
        markers = tuple(marker for marker in (*fills, *others) if not np.isnan(marker))
        unsigned = stored.kind == "i" and _text(np.ravel(attributes.get("_Unsigned", ""))[0]).lower() == "true"
        low, high = _valid_range(attributes, stored, unsigned)
        default_fill = _DEFAULT_FILLS.get(stored.str[1:]) if is_netcdf and not fills else None
        packing = cls(float(scale), float(offset), markers, stored, unsigned, low, high, default_fill)
        return packing if packing.is_declared or (low, high, default_fill) != (None, None, None) else None

    @property
    def is_declared(self) -> bool:
        """Whether it has more than a valid range and the default fill, which leave most arrays as they are."""
        return bool(self.markers) or self.unsigned or self._scales

    @property
    def _scales(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    @property
    def dtype(self) -> np.dtype:
        if self._scales:
            return np.dtype(np.float64)
        return self.stored if self.stored.kind == "f" and not self.markers else working_dtype(self.stored)

    @property
    def white(self) -> float:
        return 1 if self._scales else full_scale(self._meant)

    @property
    def _meant(self) -> np.dtype:
        return np.dtype(f"u{self.stored.itemsize}") if self.unsigned else self.stored

    def unpack(self, values: np.ndarray) -> np.ndarray:
        meant = values.astype(self._meant, copy=False)
        unpacked = meant.astype(self.dtype)
        if self._scales:
            unpacked *= self.scale
            unpacked += self.offset
        with np.errstate(over="ignore"):  # of a marker that the type cannot hold
            for marker in self.markers if self.default_fill is None else (*self.markers, self.default_fill):
                unpacked[values == marker] = np.nan
        if self.low is not None:
            unpacked[meant < self.low] = np.nan
        if self.high is not None:
            unpacked[meant > self.high] = np.nan
        return unpacked

    def pack(self, values: np.ndarray) -> np.ndarray:
        """Undo `unpack`. Values are clipped to the valid range, and none but NaN is taken for missing afterwards."""
        markers = self.markers if self.default_fill is None else (*self.markers, self.default_fill)
        scaled = (values - self.offset) / self.scale if self._scales else values
        if self.stored.kind == "f":
            low, high = -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high
            return np.where(np.isnan(scaled), (*markers, np.nan)[0], np.clip(scaled, low, high)).astype(self.stored)
        limits = np.iinfo(self._meant)
        low, high = limits.min if self.low is None else self.low, limits.max if self.high is None else self.high
        whole = np.rint(np.nan_to_num(scaled)) if scaled.dtype.kind == "f" else scaled
        packed = np.clip(whole, low, high).astype(self._meant)
        for marker in markers:
            taken = packed.astype(self.stored) == marker
            packed[taken] = np.where(packed[taken] < high, packed[taken] + 1, packed[taken] - 1)
        packed = packed.astype(self.stored)
        if markers and (missing := np.isnan(scaled)).any():
            packed[missing] = markers[0]
        return packed


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _numbers(attribute: Any) -> list[Any]:
    """Return the numbers in an attribute. Text that is none, such as "n/a", marks nothing."""
    numbers = []
    for each in np.ravel(attribute).tolist():
        if isinstance(each, int | float):
            numbers.append(each)
        elif isinstance(each, str) and len(each) == 12 and each.endswith("="):  # as xarray writes a float in Zarr 3
            numbers.append(np.frombuffer(base64.b64decode(each), "<f8").item())
        else:
            with suppress(ValueError):
                numbers.append(float(_text(each)))
    return numbers


def _valid_range(attributes: Mapping[str, Any], stored: np.dtype, unsigned: bool) -> list[Any]:
    """Return the least and the greatest valid value, or None for either.

    Limits that the stored type cannot hold are ignored, as they are in netCDF4: they are in other units.
    """

    def limits(key: str, count: int) -> list[Any]:
        given = _numbers(attributes.get(key))
        with np.errstate(over="ignore", invalid="ignore"):
            held = np.array(given).astype(stored)
        if len(given) != count or held.tolist() != given:
            return []
        return (held.astype(f"u{stored.itemsize}") if unsigned else held).tolist()

    return limits("valid_range", 2) or [*(limits("valid_min", 1) or [None]), *(limits("valid_max", 1) or [None])]
