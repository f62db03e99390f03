"""What ``torch.save`` writes: a tensor, or dicts and lists of them. Only weights are loaded, so no pickle is run."""

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from featcore import _files
from featcore._base import DamagedFileError, InputError
from featcore._engine import with_rounding
from featcore._images import Box
from featpipe._config import ReadOptions
from featpipe._data.formats.base import Reader, StoredArray
from featpipe._data.formats.flat import flat_chunks
from featpipe._data.formats.passed_over import Unread, choose_among

_ZIP_MAGIC = b"PK\x03\x04"


@dataclass(frozen=True)
class TorchArray(StoredArray):
    inner: str
    is_mapped: bool  # which needs a local file, from PyTorch 1.6 or later
    eps: float  # of a float type that NumPy lacks, such as bfloat16; else 0

    def read(self, box: Box) -> np.ndarray:
        # Mapped anew for each read, or all that was ever read would count as memory in use.
        values = _load(self.path, self.is_mapped)[self.inner][box]
        if isinstance(values, np.ndarray):
            return values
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
    torch, is_mapped = _torch(path), not _files.is_url(path) and _files.read_bytes(path, 0, 4) == _ZIP_MAGIC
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
        return [TorchArray(path, values.shape, values.dtype, name, is_mapped, 0)]
    if values.is_floating_point() and values.dtype not in (torch.float16, torch.float32, torch.float64):
        return [TorchArray(path, values.shape, np.dtype(np.float32), name, is_mapped, torch.finfo(values.dtype).eps)]
    return [TorchArray(path, values.shape, torch.empty(0, dtype=values.dtype).numpy().dtype, name, is_mapped, 0)]


TORCH = Reader("PyTorch", describe)
