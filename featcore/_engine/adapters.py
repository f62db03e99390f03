"""Other libraries' arrays, as matrices whose rows are read into NumPy a range at a time."""

import shutil
import sys
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from contextlib import nullcontext
from functools import cached_property
from typing import IO, Any

import numpy as np
from scipy import sparse

from featcore._base import InputError
from featcore._engine.blocks import block_rows
from featcore._engine.rows import check_layout, refuse_masked, with_rounding

_BAND_BYTES = 2**27
"""The most that is held so that tall chunks need not be decoded for every block."""

_SPARE_BYTES = 2**30
"""Of the disk, which temporary files leave free."""

_one_reader = threading.Lock()
"""netCDF4 and its like crash when two threads read at once."""


class Adapter(ABC):
    """Gives a matrix's rows as NumPy arrays: ``adapter[start:stop]``."""

    def __init__(self, source: Any, dtype: np.dtype, name: str) -> None:
        self.source, self.shape, self.dtype, self.name = source, tuple(map(int, source.shape)), dtype, name
        check_layout(self.shape, dtype, name)

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        return self._read(start, stop) if start < stop else np.empty((0, self.shape[1]), self.dtype)

    @abstractmethod
    def _read(self, start: int, stop: int) -> np.ndarray: ...


class SparseAdapter(Adapter):
    def __init__(self, matrix: Any, name: str) -> None:
        super().__init__(matrix, matrix.dtype, name)
        self.source = sparse.csr_array(matrix)

    def _read(self, start: int, stop: int) -> np.ndarray:
        return self.source[start:stop].toarray()


class TensorAdapter(Adapter):
    """Reads a PyTorch tensor on any device. A float that NumPy lacks, such as bfloat16, becomes float32."""

    def __init__(self, tensor: Any, name: str) -> None:
        torch = sys.modules["torch"]
        if tensor.layout != torch.strided:
            raise InputError(f"{name} is a sparse tensor; give it as a scipy.sparse matrix, or call .to_dense() on it")
        self._is_widened = tensor.is_floating_point() and tensor.element_size() < 4 and tensor.dtype != torch.float16
        if self._is_widened:
            dtype = with_rounding(np.dtype(np.float32), eps=torch.finfo(tensor.dtype).eps)
        else:
            dtype = torch.empty(0, dtype=tensor.dtype).numpy().dtype
        super().__init__(tensor.detach(), dtype, name)

    def _read(self, start: int, stop: int) -> np.ndarray:
        part = self.source[start:stop].cpu()
        return (part.float() if self._is_widened else part).numpy(force=True)


class StoreAdapter(Adapter):
    """Reads whatever can be sliced: Zarr, HDF5, NetCDF, xarray."""

    def _read(self, start: int, stop: int) -> np.ndarray:
        with nullcontext() if type(self.source).__module__.startswith("zarr.") else _one_reader:
            part = self.source[start:stop]
            refuse_masked(part, self.name)
            return np.asarray(part)


class TallChunkAdapter(StoreAdapter):
    """Reads a store whose chunks are many blocks tall, as Zarr's default ones are, a band of chunks at a time.

    The latest two bands are kept. One that is decoded a second time goes to a temporary file, if there is room, since
    a learner that reads blocks from all over the data would otherwise decode a band for each.
    """

    def __init__(self, source: Any, dtype: np.dtype, name: str, chunk_rows: int) -> None:
        super().__init__(source, dtype, name)
        self._row_bytes = self.shape[1] * dtype.itemsize
        self._height = min(chunk_rows, max(_BAND_BYTES // self._row_bytes, 1))
        self._latest: dict[int, np.ndarray] = {}
        self._decoded, self._kept, self._lock = set[int](), set[int](), threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return TallChunkAdapter, (self.source, self.dtype, self.name, self._height)

    def _read(self, start: int, stop: int) -> np.ndarray:
        bands = range(start - start % self._height, stop, self._height)
        with self._lock:
            return np.concatenate([self._band(at)[max(start - at, 0) : stop - at] for at in bands])

    def _band(self, start: int) -> np.ndarray:
        stop = min(start + self._height, self.shape[0])
        if start in self._kept:
            offset = start * self._row_bytes
            return np.memmap(self._file, self.dtype, "r", offset, (stop - start, self.shape[1]))
        if start not in self._latest:
            self._latest = dict([*self._latest.items()][-1:])
            self._latest[start] = band = np.ascontiguousarray(super()._read(start, stop), self.dtype)
            if start in self._decoded and shutil.disk_usage(tempfile.gettempdir()).free > _SPARE_BYTES + band.nbytes:
                self._file.seek(start * self._row_bytes)
                band.tofile(self._file)
                self._kept.add(start)
            self._decoded.add(start)
        return self._latest[start]

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(prefix="featcore-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


def is_adapted(values: Any) -> bool:
    """Say whether this is an array that is read in parts, and not one that is simply converted, such as a list."""
    if sparse.issparse(values) or _is_tensor(values):
        return True
    dtype = getattr(values, "dtype", None)
    is_array = isinstance(dtype, np.dtype) and dtype.kind != "O" and len(getattr(values, "shape", ())) > 1
    return is_array and hasattr(values, "__getitem__") and not isinstance(values, np.ndarray)


def _is_tensor(values: object) -> bool:
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def adapter_for(values: Any, name: str) -> Adapter:
    """Wrap an array that `is_adapted`."""
    if sparse.issparse(values):
        return SparseAdapter(values, name)
    if _is_tensor(values):
        return TensorAdapter(values, name)
    dtype = values.dtype
    if hasattr(values, "set_auto_scale"):  # a netCDF4 variable gives other values than the type that it stores
        dtype = values[:1].dtype
    chunks = getattr(values, "chunks", None) or _stored_chunks(values)
    height = min(np.max(chunks[0]), values.shape[0]) if isinstance(chunks, tuple) else 0
    if height > 4 * block_rows(max(values.shape[1], 1)):
        return TallChunkAdapter(values, dtype, name, int(height))
    return StoreAdapter(values, dtype, name)


def _stored_chunks(values: Any) -> tuple[int, ...] | None:
    """Return the chunks of the file that an xarray was opened from, if it was."""
    known = getattr(values, "encoding", {}).get("preferred_chunks", {})
    return tuple(known.get(name, 1) for name in values.dims) if known else None
