"""What ``torch.save`` writes: a tensor, or dicts and lists of them. Only weights are loaded, so no pickle is run."""

import os
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from featcore import _files
from featcore._base import DamagedFileError, InputError
from featcore._engine import with_rounding
from featcore._images import Box
from featpipe._config import ReadOptions
from featpipe._data.formats.base import StoredArray
from featpipe._data.formats.flat import Bfloat16Array, FlatArray, flat_chunks
from featpipe._data.formats.giving_way import SecondaryReader
from featpipe._data.formats.passed_over import Unread, choose_among
from featpipe._data.formats.torch_zip import offset_in_file, storage_spans


@dataclass(frozen=True)
class TorchArray(StoredArray):
    """Reads a tensor through PyTorch. Most need no such thing, since they lie in the file as an ``.npy`` array does."""

    inner: str
    is_mapped: bool  # which needs a local file, from PyTorch 1.6 or later
    eps: float  # of a float type that NumPy lacks, such as bfloat16; else 0

    def read(self, box: Box) -> np.ndarray:
        # Mapped anew for each read, or all that was ever read would count as memory in use.
        values = _load(self.path, self.is_mapped)[self.inner][box]
        return (values.detach().float() if self.eps else values.detach().clone()).numpy()

    @property
    def inner_name(self) -> str:
        return self.inner

    @property
    def chunks(self) -> tuple[int, ...]:
        return flat_chunks(self.shape, self.dtype) if self.is_mapped else self.shape

    @property
    def stored_dtype(self) -> np.dtype:
        return with_rounding(self.dtype, eps=self.eps) if self.eps else self.dtype


@dataclass(frozen=True)
class TorchList(StoredArray):
    """Reads a list of labels, such as tokens."""

    inner: str
    is_mapped: bool

    def read(self, box: Box) -> np.ndarray:
        if not self.is_mapped:
            return _load(self.path, False)[self.inner][box]
        return _lists_in(self.path, os.stat(self.path).st_ctime_ns)[self.inner][box]

    @property
    def inner_name(self) -> str:
        return self.inner


@lru_cache(maxsize=2)
def _lists_in(path: str, changed: int) -> dict[str, np.ndarray]:
    """Keep a file's lists until it has ``changed``. They are slow to parse, and each block of rows needs them."""
    return {name: each for name, each in _load(path, True).items() if isinstance(each, np.ndarray)}


def _torch(path: str) -> Any:
    try:
        import torch
    except ImportError:
        raise InputError(f"{path} needs the torch extra: pip install '.[torch]'", path=path) from None
    if torch.__version__ < (2, 6):  # whose ``weights_only`` could be made to run code
        raise InputError(f"{path} needs PyTorch 2.6 or later to be read safely: pip install '.[torch]'", path=path)
    return torch


def _load(path: str, is_mapped: bool) -> dict[str, Any]:
    """Return a file's tensors and its lists of plain values by name. A tensor that is saved alone has none."""
    torch = _torch(path)
    with _files.open_file(path) as file:
        try:
            content = torch.load(path if is_mapped else file, "cpu", weights_only=True, mmap=is_mapped)
        except pickle.UnpicklingError:
            reason = "is damaged, or holds other Python objects than tensors, which are never loaded"
            raise DamagedFileError(path, f"{reason}; save a tensor, or a dict of them") from None
    return dict(_leaves(content, "", torch.Tensor))


def _leaves(value: Any, name: str, tensor: type) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tensor):
        yield name, value
    elif isinstance(value, list | tuple) and _is_plain(value):
        if len({len(each) if isinstance(each, list | tuple) else None for each in value}) == 1:
            yield name, np.array(value)
    elif isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(inner, f"{name}/{key}".lstrip("/"), tensor)


def _is_plain(items: list[Any] | tuple[Any, ...]) -> bool:
    """Say whether a list holds texts or whole numbers, or lists of them, as tokens are saved."""
    values = (value for each in items for value in (each if isinstance(each, list | tuple) else [each]))
    return all(isinstance(value, str | int) for value in values)


def describe(path: str, options: ReadOptions) -> list[StoredArray]:
    torch, spans = _torch(path), None if _files.is_url(path) else storage_spans(path)
    is_mapped = spans is not None
    found, shapes, unread = _load(path, is_mapped), dict[str, tuple[int, ...]](), dict[str, Unread]()
    for name, each in found.items():
        if isinstance(each, np.ndarray):
            shapes |= {name: each.shape} if options.array is not None else {}  # labels, and no candidate
        elif each.is_nested:
            unread[name] = Unread("nested", each.numel())
        elif each.layout != torch.strided or each.is_complex() or each.is_quantized:
            form = "complex" if each.is_complex() else "quantized" if each.is_quantized else "sparse"
            unread[name] = Unread.array(form, tuple(each.shape))
        else:
            shapes[name] = tuple(each.shape)
    values = found[name := "" if "" in shapes else choose_among(path, shapes, unread, options)]
    if isinstance(values, np.ndarray):
        return [TorchList(path, values.shape, values.dtype, name, is_mapped)]
    is_widened = values.is_floating_point() and values.dtype not in (torch.float16, torch.float32, torch.float64)
    dtype = torch.empty(0, dtype=torch.float32 if is_widened else values.dtype).numpy().dtype
    dense = [each for key, each in found.items() if key not in unread and not isinstance(each, np.ndarray)]
    offset = offset_in_file(values, dense, spans or [])
    if offset is not None and (values.dtype == torch.bfloat16 or not is_widened):
        return [(Bfloat16Array if is_widened else FlatArray)(path, values.shape, dtype, offset, inner=name)]
    return [TorchArray(path, values.shape, dtype, name, is_mapped, torch.finfo(values.dtype).eps if is_widened else 0)]


TORCH = SecondaryReader("PyTorch", describe)
