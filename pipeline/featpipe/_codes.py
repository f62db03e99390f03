"""``codes.zarr``: one sparse row for each input row, in input order.

The root group's attributes map a model's id to the group that holds its codes. That group holds
numbered pieces, and each piece the ``data``, ``indices`` and ``indptr`` of a CSR matrix.
"""

import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from scipy import sparse

from featcore._checks import InputError, check_version
from featcore._kernels.parts import Solutions
from featcore._model import load
from featpipe._arrays import WholeStore, create_array, is_zarr, reading

FORMAT_VERSION = 1

CODES = "codes.zarr"
"""A run's store. A copy under another name follows no model."""

_PARTS = ("data", "indices", "indptr")


def create_codes(path: Path, shape: tuple[int, int], piece_rows: int, dtype: np.dtype, model_id: str) -> None:
    zarr.create_group(
        path, attributes={"shape": shape, "piece_rows": piece_rows, "dtype": dtype.name, "model": model_id}
    )


def write_piece(path: Path, number: int, codes: Solutions) -> None:
    zarr.create_group(path / str(number), overwrite=True)  # a task that is run again starts afresh
    for name in _PARTS:
        values = getattr(codes, name)
        create_array(path / str(number) / name, data=values, chunks=(max(len(values), 1),))


def add_codes(store: Path, codes: Path, name: str, model_id: str, follows: str | None) -> None:
    """Move finished codes into a store. If it ``follows`` a model file, that file says which codes are current."""
    models = _index(store)["models"] if is_codes(store) else {}
    root = zarr.open_group(store, mode="a")
    codes.rename(store / name)
    index: dict[str, Any] = {"format_version": FORMAT_VERSION, "models": {**models, model_id: name}, "latest": model_id}
    root.attrs["featcore_codes"] = {**index, "follows": follows}


def keep_only(store: Path, model_id: str) -> None:
    index = _index(store)
    name = index["models"][model_id]
    zarr.open_group(store, mode="r+").attrs["featcore_codes"] = {**index, "models": {model_id: name}}
    for other in store.iterdir():
        if other.name.startswith("attempt-") and other.name != name:
            shutil.rmtree(other, ignore_errors=True)


def is_codes(path: Path) -> bool:
    return is_zarr(path) and "featcore_codes" in _attributes(path)


def describe_codes(path: str | os.PathLike[str]) -> tuple[Path, dict[str, Any]]:
    """The group that holds the current codes, and its attributes."""
    store = Path(path).expanduser()
    if not is_codes(store):
        raise InputError(f"there are no featcore codes at {store}")
    index, real = _index(store), store.resolve()
    model_file = real.parent / index["follows"] if index["follows"] and real.name == CODES else None
    model_id = load(model_file).id if model_file and model_file.exists() else index["latest"]
    if model_id not in index["models"]:
        raise InputError(f"{store} holds no codes by the model beside it, {model_file}")
    group = store / index["models"][model_id]
    return group, _attributes(group)


def read_codes(path: str | os.PathLike[str], start: int | None = None, stop: int | None = None) -> sparse.csr_array:
    """All stored codes, or the rows ``start:stop``, which are read as a slice is."""
    group, about = describe_codes(path)
    (n_rows, n_atoms), size = about["shape"], about["piece_rows"]
    rows = range(n_rows)[start:stop]
    if not rows:
        return sparse.csr_array((0, n_atoms), dtype=about["dtype"])
    store, parts = WholeStore(group, read_only=True), []
    for number in range(rows.start // size, (rows.stop - 1) // size + 1):
        first, last = number * size, min((number + 1) * size, n_rows)
        with reading(path, f" in rows {first:,} to {last - 1:,}"):
            arrays = tuple(zarr.open_array(store, path=f"{number}/{name}", mode="r")[:] for name in _PARTS)
            piece = sparse.csr_array(arrays, shape=(last - first, n_atoms))
        whole = rows.start <= first and last <= rows.stop
        parts.append(piece if whole else piece[max(rows.start - first, 0) : rows.stop - first])
    return sparse.vstack(parts, format="csr")


def _attributes(path: Path) -> dict[str, Any]:
    with reading(path):
        return dict(zarr.open(path, mode="r").attrs)


def _index(store: Path) -> dict[str, Any]:
    index = _attributes(store)["featcore_codes"]
    check_version(store, index["format_version"], FORMAT_VERSION)
    return index
