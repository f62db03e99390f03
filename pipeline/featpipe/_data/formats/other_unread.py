"""What an npz file, a ``.mat`` file before version 7.3 or a Zarr group holds besides full arrays of real numbers."""

import re
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import scipy.io
import scipy.sparse

from featpipe._data.formats.passed_over import Unread

_FLOATS = re.compile(rb"(\x02|\x02\0\0\0)f[248]")
"""How a pickle names NumPy's floats."""


def unread_in_npz(dtype: np.dtype, shape: tuple[int, ...], n_bytes: int, head: bytes) -> Unread | None:
    if not dtype.hasobject:
        return Unread.of_type(dtype, shape)
    # A pickle is never opened. A vector of objects may be texts, but one that names a type of floats holds arrays.
    return Unread("pickled objects", None if len(shape) == 1 and not _FLOATS.search(head) else n_bytes / 4, shape)


def unread_in_mat(file: IO[bytes], variables: list[Any], measure: bool) -> dict[str, Unread]:
    """Describe the variables that `scipy.io.whosmat` listed. With ``measure``, cells and structs are loaded for it."""
    nested = [name for name, _, kind in variables if kind in ("cell", "struct", "object") and measure]
    loaded = scipy.io.loadmat(file, variable_names=nested) if nested else {}
    return {
        name: Unread.array(kind, shape) if kind == "sparse" else Unread(kind, _n_values(loaded.get(name)))
        for name, shape, kind in variables
        if kind in ("sparse", "cell", "struct", "object")
    }


def _n_values(value: Any) -> int:
    if scipy.sparse.issparse(value):
        return value.shape[0] * value.shape[1]
    if not isinstance(value, np.ndarray):
        return 0
    if value.dtype.names:
        return sum(_n_values(value[name]) for name in value.dtype.names)
    return sum(map(_n_values, value.flat)) if value.dtype.hasobject else value.size * (value.dtype.kind in "biufc")


def unread_in_zarr(nodes: Mapping[str, Any]) -> dict[str, Unread]:
    found = {}
    for name, node in nodes.items():
        if node.attrs.get("encoding-type") in ("csr_matrix", "csc_matrix"):  # as AnnData writes them
            found[name] = Unread.array("sparse", tuple(node.attrs["shape"]))
        elif hasattr(node, "dtype") and (unread := Unread.of_type(node.dtype, node.shape)):
            found[name] = unread
    return found
