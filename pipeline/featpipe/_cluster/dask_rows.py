"""A user's Dask array or DataFrame as rows, for the estimators and for `Model.encode`."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from distributed import Client
from scipy import sparse

from featcore._base import InputError
from featcore._engine import (
    ArrayRows,
    ChunkMap,
    Engine,
    GivenRows,
    block_rows,
    check_layout,
    check_mask_shape,
    plain_dtypes,
)
from featpipe._cluster.array_engine import DaskArrayEngine, shared
from featpipe._cluster.worker_checks import check_workers
from featpipe._cluster.workers import Workers, WorkerTask

T = TypeVar("T")

_LEAST_BAND_BYTES, _MOST_BAND_BYTES = 2**24, 2**25
"""A band is the rows of one task. Between these sizes, it is as tall as the user's chunks."""

_MOST_JOINED_BYTES = 2**28
"""Chunks that divide the columns are joined, and cut shorter if they would pass this."""


@dataclass(frozen=True, eq=False)
class DaskRows(GivenRows):
    """Works on a Dask array through its graph, on the current client or else on Dask's threads."""

    array: da.Array
    mask: da.Array | np.ndarray | None = None  # a NumPy one is a single row
    column_dtypes: tuple[np.dtype, ...] = ()
    marks_missing: bool = False  # whether the array's own NaN stand for missing values
    expected: dict[tuple[int, int], np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, X: Any, mask: Any = None) -> Self:
        array = _as_array(X, "X")
        check_layout(array.shape, array.dtype, "X")
        dtypes = plain_dtypes(X, array.dtype)
        if mask is None:
            return cls(array, None, dtypes)
        observed = np.asarray(mask) if np.ndim(mask) < 2 else _as_array(mask, "mask")
        check_mask_shape(observed.shape, array.shape)
        return cls(array, observed, dtypes)

    @classmethod
    def reading(cls, rows: ArrayRows) -> Self:
        """Make a Dask array whose tasks read any other array."""
        chunks = da.core.normalize_chunks((_band_rows(rows, 0, block_rows(rows.shape[1])), -1), rows.shape)
        meta = np.empty((0, 0), rows.dtype)
        array = da.map_blocks(_read_chunk, shared(rows), chunks=chunks, meta=meta, dtype=rows.dtype, name=_name("rows"))
        return cls(array, marks_missing=rows.has_missing)

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.array.shape[0]), int(self.array.shape[1])

    @property
    def stored_dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def has_missing(self) -> bool:
        return self.mask is not None or self.marks_missing

    @cached_property
    def workers(self) -> Workers | None:
        """The current client's workers, checked, unless Dask is set to compute without one."""
        client = getattr(get_scheduler(collections=[self.array]), "__self__", None)
        return check_workers(Workers(client), []) if isinstance(client, Client) else None

    def read(self, start: int, stop: int) -> np.ndarray:
        if (start, stop) not in self.expected:
            self.expect([(start, stop)])
        return self.expected.pop((start, stop))

    def expect(self, spans: Sequence[tuple[int, int]]) -> None:
        """Compute them all at once, so that no chunk is computed for each."""
        self.expected.update(zip(spans, dask.compute(*(self.span(*each) for each in spans)), strict=True))

    def working_on(self, device: object, lazy: bool = False) -> AbstractContextManager[None]:
        return super().working_on(device, lazy or self.workers is not None)

    def engine(self, n_jobs: int | None) -> Engine:
        return DaskArrayEngine(self, n_jobs)

    def map(self, function: Callable[[np.ndarray], T], height: int, n_jobs: int | None) -> Iterator[T]:
        task = shared(self.as_task(partial(_map_parts, function, height)))
        for results in dask.compute(*(task(band, pure=False) for band in self.bands(height).to_delayed().ravel())):
            yield from results

    def map_lazily(self, chunk_map: ChunkMap) -> da.Array:
        heights, row_bytes = self.array.chunks[0], self.shape[1] * self.dtype.itemsize
        is_too_tall = self.array.numblocks[1] > 1 and max(heights) * row_bytes > _MOST_JOINED_BYTES
        rows = self.bands(block_rows(self.shape[1])) if is_too_tall else self.in_chunks(heights)
        meta = (sparse.csr_array if chunk_map.is_sparse else np.empty)((0, 0), dtype=chunk_map.dtype)
        task, chunks = shared(self.as_task(chunk_map.function)), (rows.chunks[0], (chunk_map.width,))
        return da.map_blocks(_call, rows, task, chunks=chunks, meta=meta, dtype=chunk_map.dtype, name=_name("encode"))

    def observed_columns(self) -> np.ndarray | None:
        if self._has_row_mask:
            return ArrayRows.of(np.empty((1, self.shape[1])), self.mask).observed_columns()
        if not self.has_missing:
            return None
        ends = np.concatenate(list(self.map(_observed_ends, block_rows(self.shape[1]), None)))
        return ends[0] if (ends == ends[0]).all() else None

    def complete_columns(self, numbers: np.ndarray) -> Self:
        return replace(self, array=self.array[:, numbers], mask=None, column_dtypes=())

    def as_task(self, call: Callable[..., T]) -> Callable[..., T]:
        """Make a call run as a run's tasks do, under any scheduler."""
        return WorkerTask(call, None, self.workers.gram_limit if self.workers else None).run

    def bands(self, unit: int) -> da.Array:
        """Return the checked rows in chunks of one height, which is ``unit`` times a power of two."""
        return self.in_chunks(_band_rows(self, max(self.array.chunks[0]), unit))

    def span(self, start: int, stop: int) -> da.Array:
        """Return some checked rows, as one chunk."""
        mask = self.mask if self.mask is None or self._has_row_mask else self.mask[start:stop]
        return replace(self, array=self.array[start:stop], mask=mask).in_chunks(-1, start)

    def in_chunks(self, heights: int | tuple[int, ...], first_row: int = 0) -> da.Array:
        """Return the rows as `read` gives them, in chunks as wide as a row."""
        array = self.array.rechunk((heights, -1))
        if self.marks_missing:
            return array
        mask = self.mask.rechunk(array.chunks) if isinstance(self.mask, da.Array) else shared(self.mask)
        check, meta = partial(_checked, self.stored_dtype, first_row), np.empty((0, 0), self.dtype)
        return da.map_blocks(check, array, mask, meta=meta, dtype=self.dtype, name=_name("check"))

    @property
    def _has_row_mask(self) -> bool:
        return isinstance(self.mask, np.ndarray)


def _as_array(X: Any, name: str) -> da.Array:
    """Return a Dask array whose chunks' sizes are known. Finding them, as for a DataFrame, computes it once."""
    if hasattr(X, "to_dask_array"):
        if X.ndim != 2:
            raise InputError(f"{name} must have the shape (rows, features), and is a Series; call .to_frame() on it")
        dtypes = plain_dtypes(X, np.dtype(np.float64))
        if odd := [column for column, dtype in X.dtypes.items() if dtype.kind not in "biuf"]:
            raise InputError(f"{name} must hold real numbers, and its column {odd[0]!r} holds {X.dtypes[odd[0]]}")
        return (X.astype(_common_dtype(X, dtypes)) if dtypes else X).to_dask_array(lengths=True)
    if hasattr(X, "__dask_graph__") and not hasattr(X, "shape"):
        raise InputError(f"{name} must be an array or a DataFrame, not a {type(X).__name__}")
    array = da.asanyarray(getattr(X, "data", X) if hasattr(X, "dims") else X)  # xarray has dims
    array = array.astype(np.float64) if array.dtype == object else array
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _common_dtype(frame: Any, dtypes: tuple[np.dtype, ...]) -> np.dtype:
    """Return the type that a frame in memory would be converted to. A nullable column needs a float, for its NaN."""
    is_nullable = not all(isinstance(each, np.dtype) for each in frame.dtypes)
    return np.dtype(np.float64) if is_nullable else np.result_type(*dtypes)


def _band_rows(rows: GivenRows, chunk_rows: int, unit: int) -> int:
    row_bytes = rows.shape[1] * rows.dtype.itemsize
    n_bytes = min(max(chunk_rows * row_bytes, _LEAST_BAND_BYTES), _MOST_BAND_BYTES)
    return unit << max((n_bytes // (unit * row_bytes)).bit_length() - 1, 0)


def _name(what: str) -> str:
    return f"{what}-{uuid.uuid4().hex}"


def _read_chunk(rows: ArrayRows, block_info: Any = None) -> np.ndarray:
    return rows.read(*block_info[None]["array-location"][0])


def _checked(dtype: np.dtype, first_row: int, chunk: Any, mask: Any, block_info: Any = None) -> np.ndarray:
    start, stop = block_info[None]["array-location"][0]
    chunk = chunk if chunk.dtype == dtype else chunk.astype(dtype)  # a graph may declare another type than it makes
    return replace(ArrayRows.of(chunk, mask), first_row=first_row + start).read(0, stop - start)


def _observed_ends(rows: np.ndarray) -> np.ndarray:
    """Mark the columns that all rows have, and those that any has."""
    observed = ~np.isnan(rows)
    return np.stack([observed.all(axis=0), observed.any(axis=0)])


def _call(rows: np.ndarray, function: Callable[[np.ndarray], T]) -> T:
    return function(rows)


def _map_parts(function: Callable[[np.ndarray], T], height: int, band: np.ndarray) -> list[T]:
    return [function(band[start : start + height]) for start in range(0, max(len(band), 1), height)]
