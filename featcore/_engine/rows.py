"""Rows of data as the solvers read them: a range at a time, checked, in float32 or float64."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

from featcore._base import InputError


class Rows(Protocol):
    """The protocol for a 2-D dataset that is read by row range. In a run, it is a small handle sent to workers."""

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of features."""

    @property
    def dtype(self) -> np.dtype:
        """The type that `read` returns: float32 or float64."""

    @property
    def stored_dtype(self) -> np.dtype:
        """The dtype in which the values were stored, which determines their rounding error."""

    @property
    def has_missing(self) -> bool:
        """Whether NaN stands for a missing value. If not, `read` returns only finite values."""

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the rows ``start:stop`` as a C-ordered array, which the caller must not modify."""


def working_dtype(stored: DTypeLike) -> np.dtype:
    """Return float32 where it holds every value of the stored type exactly, else float64."""
    return np.dtype(np.float32 if np.can_cast(stored, np.float32) else np.float64)


def refuse_masked(values: object, name: str, takes_mask: bool = False) -> None:
    """Refuse an array with masked values. ``takes_mask`` says whether the call could take them as its ``mask``."""
    if not np.ma.is_masked(values):
        return
    if takes_mask:
        raise InputError(f"{name} is a masked array; pass its .data, and mask=~{name}.mask (True = observed)")
    raise InputError(f"{name} is a masked array, and no value may be missing here; fill them in, with {name}.filled")


def as_matrix(values: ArrayLike, name: str) -> np.ndarray:
    """Return a 2-D array of real numbers, without a copy where it is one already."""
    if sparse.issparse(values):
        raise InputError(f"{name} is a sparse matrix, but must be dense; call .toarray() on it")
    refuse_masked(values, name)
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a 2-D array of numbers: {error}") from None
    check_layout(array.shape, array.dtype, name)
    return array


def check_layout(shape: tuple[int, ...], dtype: np.dtype, name: str) -> None:
    if dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {dtype}")
    if len(shape) != 2 or shape[1] == 0:
        raise InputError(f"{name} must have the shape (rows, features), not {shape}")


def checked(values: np.ndarray, dtype: np.dtype, name: str, first_row: int, has_missing: bool = False) -> np.ndarray:
    """Return ``values`` as ``dtype`` in C order, or raise an error that names the first value that is not finite."""
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(values, dtype=dtype)
    if values.dtype.kind != "f":
        return rows
    good = ~np.isinf(rows) if has_missing else np.isfinite(rows)
    if good.all():
        return rows
    row, column = np.argwhere(~good)[0]
    value = values[row, column]
    found = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}, too large for {dtype},"
    raise InputError(f"{name} has {found} in row {first_row + row}, column {column} (counted from 0)")


def with_rounding(dtype: np.dtype, eps: float = 0.0, step: float = 1.0) -> np.dtype:
    """Note what a type does not tell: a float's coarser ``eps``, as of bfloat16, or a scaled integer's ``step``."""
    return np.dtype(dtype.str, metadata={"eps": eps, "step": step})


def rounding_of(dtype: np.dtype) -> tuple[float, float]:
    """Return a stored type's relative step, which is 0 for integers, and the step between its integers."""
    noted = dict(dtype.metadata or {})
    return noted.get("eps") or (float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0), noted.get("step", 1.0)


def column_dtypes(rows: Rows) -> tuple[np.dtype, ...]:
    """Return the type that each feature was stored in."""
    return getattr(rows, "column_dtypes", ()) or (rows.stored_dtype,) * rows.shape[1]


@dataclass(frozen=True)
class RowsView:
    """Gives rows that are made from other rows. It has their shape and type, unless a subclass says otherwise."""

    source: Rows

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    @property
    def stored_dtype(self) -> np.dtype:
        return self.source.stored_dtype

    @property
    def has_missing(self) -> bool:
        return self.source.has_missing


@dataclass(frozen=True)
class CheckedRows:
    """Holds rows that have been read, so that a view can be applied to them."""

    array: np.ndarray
    has_missing: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape[0], self.array.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def stored_dtype(self) -> np.dtype:
        return self.array.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.array[start:stop]
