"""``codes.zarr``: one sparse row for each input row, in input order.

The root group's attributes map a model's id to the group that holds its codes. That group holds
numbered pieces, and each piece the ``data``, ``indices`` and ``indptr`` of a CSR matrix, and perhaps ``labels``.
"""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import zarr
from scipy import sparse

from featcore import _storage
from featcore._checks import InputError, check_version
from featcore._kernels.parts import Solutions
from featcore._model import load
from featcore._storage import join
from featpipe._dataset import LABELS
from featpipe._formats.base import reading
from featpipe._stores import attributes_of, create_array, is_zarr, open_to_read, store_at

FORMAT_VERSION = 1

CODES = "codes.zarr"
"""A run's store. A copy under another name follows no model."""

_PARTS = ("data", "indices", "indptr")


def create_codes(path: str, shape: tuple[int, int], piece_rows: int, dtype: np.dtype, model_id: str) -> None:
    attributes = {"shape": shape, "piece_rows": piece_rows, "dtype": dtype.name, "model": model_id}
    zarr.create_group(store_at(path, write=True), attributes=attributes)


def write_piece(path: str, number: int, codes: Solutions, labels: list[str] | None) -> None:
    zarr.create_group(
        store_at(join(path, number), write=True), overwrite=True
    )  # a task that is run again starts afresh
    arrays = {name: getattr(codes, name) for name in _PARTS}
    if labels is not None:
        arrays[LABELS] = np.array(labels, np.dtypes.StringDType())
    for name, values in arrays.items():
        create_array(join(path, number, name), data=values, chunks=(max(len(values), 1),))


def add_codes(store: str, codes: str, name: str, model_id: str, follows: str | None) -> None:
    """Move finished codes into a store. If it ``follows`` a model file, that file says which codes are current."""
    models = _index(store)["models"] if is_codes(store) else {}
    root = zarr.open_group(store_at(store, write=True), mode="a")
    _storage.move(codes, join(store, name))
    index: dict[str, Any] = {"format_version": FORMAT_VERSION, "models": {**models, model_id: name}, "latest": model_id}
    root.attrs["featcore_codes"] = {**index, "follows": follows}


def keep_only(store: str, model_id: str) -> None:
    index = _index(store)
    name = index["models"][model_id]
    root = zarr.open_group(store_at(store, write=True), mode="r+")
    root.attrs["featcore_codes"] = {**index, "models": {model_id: name}}
    for other in _storage.children(store):
        if other.startswith("attempt-") and other != name:
            _storage.remove(join(store, other))


def is_codes(path: str) -> bool:
    return is_zarr(path) and "featcore_codes" in _attributes(path)


def describe_codes(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    """The group that holds the current codes, and its attributes."""
    store = _storage.absolute(path)
    if not is_codes(store):
        raise InputError(f"there are no featcore codes at {store}")
    index, (folder, name) = _index(store), os.path.split(_storage.real(store))
    model_file = join(folder, index["follows"]) if index["follows"] and name == CODES else None
    model_id = load(model_file).id if model_file and _storage.kind_of(model_file) else index["latest"]
    if model_id not in index["models"]:
        raise InputError(f"{store} holds no codes by the model beside it, {model_file}")
    group = join(store, index["models"][model_id])
    return group, _attributes(group)


def read_codes(path: str | os.PathLike[str], start: int | None = None, stop: int | None = None) -> sparse.csr_array:
    """All stored codes, or the rows ``start:stop``, which are read as a slice is."""
    group, about = describe_codes(path)
    n_atoms = about["shape"][1]

    def read(piece: str, n_rows: int) -> sparse.csr_array:
        arrays = tuple(open_to_read(join(piece, name))[:] for name in _PARTS)
        return sparse.csr_array(arrays, shape=(n_rows, n_atoms))

    parts = list(_pieces(path, group, about, slice(start, stop), read))
    return sparse.vstack(parts, format="csr") if parts else sparse.csr_array((0, n_atoms), dtype=about["dtype"])


def read_labels(path: str | os.PathLike[str], start: int | None = None, stop: int | None = None) -> np.ndarray:
    """The label of each stored code, or of the rows ``start:stop``, as text."""
    group, about = describe_codes(path)
    if not is_zarr(join(group, 0, LABELS)):
        raise InputError(f"{path} has no labels; name their column in the run file, as labels in [rows]")
    parts = _pieces(path, group, about, slice(start, stop), lambda piece, _: open_to_read(join(piece, LABELS))[:])
    return np.concatenate([np.array([], np.dtypes.StringDType()), *parts])


def _pieces(
    path: object, group: str, about: dict[str, Any], wanted: slice, read: Callable[[str, int], Any]
) -> Iterator[Any]:
    n_rows, size = about["shape"][0], about["piece_rows"]
    rows = range(n_rows)[wanted]
    for number in range(rows.start // size, (rows.stop - 1) // size + 1) if rows else ():
        first, last = number * size, min((number + 1) * size, n_rows)
        with reading(path, f" in rows {first:,} to {last - 1:,}"):
            piece = read(join(group, number), last - first)
        whole = rows.start <= first and last <= rows.stop
        yield piece if whole else piece[max(rows.start - first, 0) : rows.stop - first]


def _attributes(path: str) -> dict[str, Any]:
    with reading(path):
        return attributes_of(path)


def _index(store: str) -> dict[str, Any]:
    index = _attributes(store)["featcore_codes"]
    check_version(store, index["format_version"], FORMAT_VERSION)
    return index
