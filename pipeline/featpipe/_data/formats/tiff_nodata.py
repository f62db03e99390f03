"""GDAL's marker of a missing value, which a TIFF holds as text. tifffile takes many usual ones for 0."""

from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

_GDAL_NODATA = 42113

_TOLERANCE = 2 * float(np.finfo(np.float32).eps)
"""GDAL takes a float for the marker if their difference is under this share of their sum."""

_EXTREME = 3.39e38
"""A marker beyond this stands for the end of a float's range, to however few digits it was written."""


def marker_of(page: Any) -> int | float | None:
    """Return a page's marker, if it has one that its type can hold. An integer's is cut off at the point."""
    text = str(page.tags.valueof(_GDAL_NODATA, "")).strip().lower().replace(",", ".")
    if "#" in text:  # as Microsoft's C library prints them: -1.#INF, 1.#QNAN
        text = text.partition("1")[0] + ("inf" if "#inf" in text else "nan")
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    if page.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return float(page.dtype.type(float(number)))
    low, high = (0, 1) if page.dtype.kind == "b" else (np.iinfo(page.dtype).min, np.iinfo(page.dtype).max)
    return int(number) if number.is_finite() and low <= number <= high else None


def is_marked(values: np.ndarray, marker: int | float | None) -> np.ndarray:
    if marker is None:
        return np.zeros(values.shape, bool)
    marked = values == marker
    if values.dtype.kind == "f" and values.dtype.itemsize > 2:
        with np.errstate(over="ignore", invalid="ignore"):
            marked |= np.abs(values - marker) < _TOLERANCE * np.abs(values + marker)
        if abs(marker) > _EXTREME:
            marked |= np.isfinite(values) & (values > _EXTREME if marker > 0 else values < -_EXTREME)
    return marked
