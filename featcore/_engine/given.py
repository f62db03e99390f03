"""The rows that a caller hands to `fit` or `encode`, in whatever array holds them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from scipy import sparse

from featcore._base import InputError, thread_count, threaded_map
from featcore._engine.adapters import Adapter, SparseAdapter, adapter_for, is_adapted
from featcore._engine.blocks import block_rows
from featcore._engine.engine import Engine, ThreadEngine
from featcore._engine.rows import Rows, RowsView, as_matrix, checked, working_dtype
from featcore._torch import using_device

T = TypeVar("T")

_DASK_ROWS = "featpipe._cluster:DaskRows"
"""The `GivenRows` of a Dask collection. It is looked up only when one is given, so featcore itself imports no Dask."""


class ChunkMap(NamedTuple):
    """Describes a function from rows to as many rows of another width."""

    function: Callable[[np.ndarray], Any]
    width: int
    dtype: np.dtype
    is_sparse: bool = False


class GivenRows(ABC):
    """Adds to `Rows` the ways to work on all of them, where they are."""

    column_dtypes: tuple[np.dtype, ...] = ()
    """Of a data frame, before its columns became one array."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def stored_dtype(self) -> np.dtype: ...

    @property
    def dtype(self) -> np.dtype:
        return working_dtype(self.stored_dtype)

    @property
    @abstractmethod
    def has_missing(self) -> bool: ...

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray: ...

    @abstractmethod
    def engine(self, n_jobs: int | None) -> Engine: ...

    @abstractmethod
    def map(self, function: Callable[[np.ndarray], T], height: int, n_jobs: int | None) -> Iterator[T]:
        """Yield ``function`` of each ``height`` rows in turn, a power of two. Without rows, it is called once."""

    @abstractmethod
    def map_lazily(self, chunk_map: ChunkMap) -> Any:
        """Return a Dask array that has a chunk of results for each chunk of rows."""

    @abstractmethod
    def observed_columns(self) -> np.ndarray | None:
        """Return the mask's one row, if it is the same for all rows."""

    @abstractmethod
    def complete_columns(self, numbers: np.ndarray) -> Self:
        """Return only these columns, in which the mask hides nothing."""

    def working_on(self, device: object, lazy: bool = False) -> AbstractContextManager[None]:
        """Choose the device for work on them. This process needs to have it only if that work is done here."""
        return using_device(device, here=not lazy)

    def expect(self, spans: Sequence[tuple[int, int]]) -> None:
        """Hear that these short ranges of rows will be read next."""
        return

    def as_sparse(self) -> sparse.csr_array | None:
        """Return the rows as a sparse matrix, checked, if they were given as one and have no mask."""
        return None


@dataclass(frozen=True)
class ArrayRows(GivenRows):
    """Reads an array in this process. It is converted a range at a time, and never changed."""

    array: np.ndarray | Adapter
    mask: np.ndarray | Adapter | None = None
    name: str = "X"
    column_dtypes: tuple[np.dtype, ...] = ()
    taken: np.ndarray | None = None  # the numbers of the columns that are read, if not all
    first_row: int = 0  # in messages, if it is a part of a longer array

    @classmethod
    def of(cls, X: Any, mask: Any = None) -> "ArrayRows":
        refuse_stream(X)
        array = adapter_for(X, "X") if is_adapted(X) else as_matrix(X, "X")
        if mask is None:
            return cls(array)
        check_mask_shape(np.shape(mask), array.shape)
        if is_adapted(mask) and len(np.shape(mask)) == 2:
            return cls(array, adapter_for(mask, "mask"))
        return cls(array, np.broadcast_to(_as_flags(np.asarray(mask)), array.shape))

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape[0], self.array.shape[1] if self.taken is None else len(self.taken)

    @property
    def stored_dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def has_missing(self) -> bool:
        return self.mask is not None

    def read(self, start: int, stop: int) -> np.ndarray:
        values, first = self.array[start:stop], self.first_row + start
        if self.mask is None:
            return checked(values if self.taken is None else values[:, self.taken], self.dtype, self.name, first)
        observed = _as_flags(self.mask[start:stop])
        return np.where(observed, checked(np.where(observed, values, 0), self.dtype, self.name, first), np.nan)

    def engine(self, n_jobs: int | None) -> Engine:
        return ThreadEngine(self, thread_count(n_jobs))

    def map(self, function: Callable[[np.ndarray], T], height: int, n_jobs: int | None) -> Iterator[T]:
        starts = range(0, max(self.shape[0], 1), height)
        return threaded_map(lambda at: function(self.read(at, at + height)), starts, thread_count(n_jobs, len(starts)))

    def map_lazily(self, chunk_map: ChunkMap) -> Any:
        return resolve_name(_DASK_ROWS).reading(self).map_lazily(chunk_map)

    def observed_columns(self) -> np.ndarray | None:
        if (mask := self.mask) is None or not self.shape[0]:
            return None
        first, height = _as_flags(mask[0:1])[0], block_rows(self.shape[1])
        is_one_row = isinstance(mask, np.ndarray) and mask.strides[0] == 0
        parts = (_as_flags(mask[at : at + height]) for at in range(0, self.shape[0], height))
        return first if is_one_row or all((part == first).all() for part in parts) else None

    def complete_columns(self, numbers: np.ndarray) -> Self:
        return replace(self, mask=None, name="the observed part of X", column_dtypes=(), taken=numbers)

    def as_sparse(self) -> sparse.csr_array | None:
        if not isinstance(self.array, SparseAdapter) or self.mask is not None or self.taken is not None:
            return None
        matrix = self.array.source
        for place in np.flatnonzero(~np.isfinite(matrix.data))[:1]:
            row = int(np.searchsorted(matrix.indptr, place, "right")) - 1
            self.read(row, row + 1)  # whose refusal names the value
        return matrix


def rows_of(X: Any, mask: Any = None) -> GivenRows:
    """Take any 2-D array or data frame as rows, without reading it."""
    if isinstance(X, GivenRows):
        return X
    return resolve_name(_DASK_ROWS).of(X, mask) if is_dask(X) else ArrayRows.of(X, mask)


def is_dask(X: object) -> bool:
    """Say whether this is a Dask collection, or an xarray that holds one."""
    return hasattr(type(X), "__dask_graph__") and getattr(X, "chunks", ()) is not None


def is_read_in_parts(X: object) -> bool:
    """Say whether `rows_of` leaves this where it is, and so it must not be converted to NumPy first."""
    return is_dask(X) or is_adapted(X)


def plain_dtypes(frame: object, otherwise: np.dtype) -> tuple[np.dtype, ...]:
    """Return NumPy's type for each column of a data frame, whose own may be nullable. An array has no columns."""
    found = (getattr(each, "numpy_dtype", each) for each in getattr(frame, "dtypes", ()))
    return tuple(each if isinstance(each, np.dtype) else otherwise for each in found)


def given_below(rows: Rows) -> GivenRows | None:
    """Return the rows under any views, if a caller gave them."""
    while isinstance(rows, RowsView):
        rows = rows.source
    return rows if isinstance(rows, GivenRows) else None


def refuse_stream(X: object) -> None:
    """Refuse a generator or a DataLoader, whose rows can be neither counted nor read again; and a path."""
    if isinstance(X, str | os.PathLike):
        raise InputError("X is a path, but must be an array. Give it to a run as its source, or see featpipe.open_rows")
    if isinstance(X, Iterable) and not any(hasattr(X, each) for each in ("__getitem__", "__array__", "shape")):
        raise InputError(
            f"X is a {type(X).__name__}, but must be an array. To learn from a stream, give each batch to partial_fit, "
            "or store them all with featpipe.write_rows and run on that"
        )


def check_mask_shape(found: tuple[int, ...], shape: tuple[int, ...]) -> None:
    if tuple(found) not in (shape, shape[1:]):
        raise InputError(f"mask must have the shape of X, {shape}, or of one row, not {tuple(found)}")


def _as_flags(mask: np.ndarray) -> np.ndarray:
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise InputError("mask must hold only True (observed) and False (missing)")
    return mask.astype(bool, copy=False)
