"""What an HDF5 file holds besides full arrays of real numbers, as MATLAB, AnnData, pandas and h5py write it."""

import math
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from featpipe._data.formats.passed_over import Unread, holds_sparse_parts

_SAMPLE, _DEEPEST = 6, 3
"""So many entries of a cell or of a ragged array stand for all, down to so many cells within cells."""

_MATLAB_LABELS = ("string", "categorical", "datetime", "duration", "function_handle")


def unread_nodes(nodes: Mapping[str, Any]) -> dict[str, Unread]:
    """Describe the nodes that are not read. Text is not among them."""
    found = {name: _unread(node) for name, node in nodes.items()}
    return {name: each for name, each in found.items() if each}


def matlab_class(node: Any) -> str:
    name = node.attrs.get("MATLAB_class", "")
    return name.decode() if isinstance(name, bytes) else str(name)


def is_text_or_empty(array: h5py.Dataset) -> bool:
    return matlab_class(array) == "char" or "MATLAB_empty" in array.attrs


def _unread(node: Any, depth: int = 0) -> Unread | None:
    if node is None:
        return Unread("a broken link", math.inf)
    if isinstance(node, h5py.Group):
        return Unread.array("sparse", shape) if (shape := _sparse_shape(node)) else None
    if not isinstance(node, h5py.Dataset) or not node.size:
        return None
    if "MATLAB_object_decode" in node.attrs:  # its numbers only point to the object
        return Unread(form := matlab_class(node), 0 if form in _MATLAB_LABELS else None)
    dtype = node.dtype
    if dtype.kind in "biuf" or h5py.check_string_dtype(dtype):
        return None
    if h5py.check_ref_dtype(dtype):
        form = matlab_class(node) or ("struct array" if matlab_class(node.parent) else "references")
        counts = [_n_values(node.file[ref], depth + 1) if ref and depth < _DEEPEST else 0 for ref in _sample(node)]
        return Unread(form, node.size * float(np.mean(counts)))
    if h5py.check_vlen_dtype(dtype) is not None:
        return Unread("ragged", node.size * float(np.mean([np.size(row) for row in _sample(node)])))
    return Unread.of_type(dtype, node.shape)


def _sparse_shape(group: h5py.Group) -> tuple[int, ...]:
    if "MATLAB_sparse" in group.attrs:
        return int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1 if "jc" in group else 0
    if not holds_sparse_parts([name for name in group if isinstance(group.get(name), h5py.Dataset)]):
        return ()
    shape = group.attrs.get("shape", group.attrs.get("h5sparse_shape", group.get("shape")))
    return (group["data"].size, 2) if shape is None else tuple(np.ravel(shape).tolist())


def _sample(array: h5py.Dataset) -> list[Any]:
    places = np.unique(np.linspace(0, array.size - 1, _SAMPLE).astype(np.int64))
    return [array[np.unravel_index(place, array.shape)] for place in places]


def _n_values(node: Any, depth: int) -> float:
    if unread := _unread(node, depth):
        return unread.n_values or 0
    if isinstance(node, h5py.Group):
        return sum(_n_values(child, depth + 1) for child in node.values()) if depth <= _DEEPEST else 0
    is_numeric = isinstance(node, h5py.Dataset) and node.dtype.kind in "biuf" and not is_text_or_empty(node)
    return (node.size or 0) if is_numeric else 0
