"""``codes.zarr``: one sparse row for each input row, in input order.

The root group's attributes map a model's id to the group that holds its codes. That group holds
numbered pieces, and each piece the ``data``, ``indices`` and ``indptr`` of a CSR matrix, and perhaps ``labels``.
Version 2 adds further columns of labels, and ``origins``: each row's sequence and position.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from featcore import _files
from featcore._base import DamagedFileError, InputError, check_version
from featcore._kernels import CodeBatch
from featcore._model import Model, ModelFile
from featpipe._base import abbreviate, reporting_damage
from featpipe._storage.dataset import LABELS, ORIGINS, label_arrays
from featpipe._storage.moving import move_store
from featpipe._storage.ownership import ATTEMPT, draft_of, entries_named, remove_if_empty, remove_named
from featpipe._storage.zarr_stores import (
    attributes_of,
    check_group,
    create_array,
    create_group,
    is_zarr,
    open_to_read,
    open_to_write,
    remove_store,
)

FORMAT_VERSION = 2
"""A store is written in the lowest version that holds it."""

CODES = "codes.zarr"
"""A run's store. A copy under another name follows no model."""

_PARTS = ("data", "indices", "indptr")


def create_codes(
    path: str,
    shape: tuple[int, int],
    piece_rows: int,
    dtype: np.dtype,
    model_id: str,
    label_names: Sequence[str] = (),
    origin_width: int = 0,
) -> None:
    attributes = {"shape": shape, "piece_rows": piece_rows, "dtype": dtype.name, "model": model_id}
    beside = {LABELS: list(label_names), ORIGINS: origin_width}
    create_group(path, attributes | {name: value for name, value in beside.items() if value})


def write_piece(path: str, number: int, codes: CodeBatch, origins: np.ndarray | None) -> None:
    create_group(_files.join(path, number))
    arrays = {name: getattr(codes, name) for name in _PARTS}
    if origins is not None:
        arrays[ORIGINS] = origins.astype(np.int64)
    for name, values in arrays.items():
        create_array(_files.join(path, number, name), data=values, chunks=(max(len(values), 1), *values.shape[1:]))


def write_labels(path: str, number: int, n_rows: int, start: int, labels: list[str], column: int) -> None:
    """Store one block of the labels of a piece of ``n_rows``. The blocks must come in order."""
    location = _files.join(path, number, label_arrays(column + 1)[column])
    if start == 0:
        create_array(location, shape=(n_rows,), chunks=(len(labels),), dtype=str)
    open_to_write(location)[start : start + len(labels)] = np.array(labels, np.dtypes.StringDType())


def piece_arrays(group: str) -> list[str]:
    """Name the arrays that each of a group's pieces holds."""
    about = _attributes(group)
    return [*_PARTS, *label_arrays(len(label_names_of(group, about))), *[ORIGINS] * (ORIGINS in about)]


def label_names_of(group: str, about: dict[str, Any]) -> list[str]:
    """Return the names of the labels' columns. Older codes have at most one, and do not name it."""
    first = _files.join(group, 0, LABELS)
    return about.get(LABELS) or [""] * bool(is_zarr(first) or _files.kind_of(first))


def _version_of(group: str) -> int:
    with suppress(DamagedFileError):
        about = _attributes(group)
        return 2 if ORIGINS in about or len(about.get(LABELS, ())) > 1 else 1
    return 1  # it cannot be read, and is made again


def read_back(path: str, arrays: Sequence[str], number: int) -> None:
    check_group(_files.join(path, number))
    for name in arrays:
        array = open_to_read(_files.join(path, number, name))
        for chunk in range(array.nchunks):
            array.blocks[chunk]


def add_codes(store: str, codes: str | None, name: str, model_id: str, follows: str | None) -> None:
    """Move finished codes into a store, unless they are there. A model that it ``follows`` picks among them."""
    before: dict[str, Any] = _index(store) if is_codes(store) else {"format_version": 1, "models": {}}
    models, version = before["models"], max(before["format_version"], _version_of(codes or _files.join(store, name)))
    index = {"format_version": version, "models": models, "latest": model_id, "follows": follows}
    if not models:
        create_group(store, {"featcore_codes": index})
    if codes:
        move_store(codes, _files.join(store, name))
    create_group(store, {"featcore_codes": {**index, "models": {**models, model_id: name}}})


def keep_only(store: str, *model_ids: str, spare: str | None = None) -> None:
    """Keep only the codes of these models, and the group ``spare``.

    The first is the latest. With none, the store goes, unless it is a link or a user has put files in it.
    """
    index = _index(store)
    models = {each: index["models"][each] for each in model_ids if each in index["models"]}
    if (kept := {**index, "models": models, "latest": next(iter(model_ids), None)}) != index:
        create_group(store, {"featcore_codes": kept})
    for other in set(entries_named(store, ATTEMPT)) - {*models.values(), spare}:
        remove_store(_files.join(store, other))
    remove_named(store, draft_of(f"zarr.json|{ATTEMPT}"))
    if list(_files.children(store)) == ["zarr.json"] and not os.path.islink(store):
        _files.remove(_files.join(store, "zarr.json"))
        remove_if_empty(store)


def restore_index(store: str, groups: dict[str, str], latest: str, follows: str) -> bool:
    """Write the index anew if it is damaged or gone, and the store is known by one of these models' groups.

    Returns whether it did.
    """
    with suppress(DamagedFileError):
        if is_codes(store):
            return False
    if not (models := {model_id: name for model_id, name in groups.items() if is_zarr(_files.join(store, name))}):
        return False
    version = max(_version_of(_files.join(store, name)) for name in models.values())
    index = {"format_version": version, "models": models, "latest": latest, "follows": follows}
    create_group(store, {"featcore_codes": index})
    return True


def forget_codes(store: str, model_id: str) -> None:
    index = _index(store)
    index["models"].pop(model_id, None)
    create_group(store, {"featcore_codes": index})


def has_codes(store: str, model_id: str, name: str) -> bool:
    """Say whether the model's codes are the group of this name, with a folder for each piece."""
    if not (
        is_codes(store) and _index(store)["models"].get(model_id) == name and is_zarr(group := _files.join(store, name))
    ):
        return False
    about = _attributes(group)
    return len(entries_named(group, "[0-9]+")) == count_pieces(about)


def count_pieces(about: dict[str, Any]) -> int:
    """Count a group's pieces, given its attributes."""
    return -(-about["shape"][0] // about["piece_rows"])


def is_codes(path: str) -> bool:
    return is_zarr(path) and "featcore_codes" in _attributes(path)


def describe_codes(path: str | os.PathLike[str], model: Model | str | None = None) -> tuple[str, dict[str, Any]]:
    """Find the group that holds a model's codes, or the current ones, and its attributes."""
    store = _files.absolute(path)
    if not is_codes(store):
        raise InputError(
            f"there are no featcore codes at {store}" + f"; name its {CODES}" * is_codes(_files.join(store, CODES))
        )
    index = _index(store)
    model_id, whose = (model if model is None or isinstance(model, str) else model.id) or index["latest"], "the model"
    if not model and index["follows"] and (file := _file_beside(store, index["follows"])):
        model_id, whose = ModelFile.read(file).id, "the model beside it,"
        index = _index(store)  # a run may have published meanwhile
    if model_id not in index["models"]:
        raise InputError(
            f"{store} holds no codes by {whose} {model_id}; a run with its data and settings makes them again"
        )
    group = _files.join(store, index["models"][model_id])
    return group, _attributes(group)


def _file_beside(store: str, name: str) -> str | None:
    """Find a file in the output that holds these codes. A link may lead into that output, or out of it."""
    folders = [folder for folder, last in map(os.path.split, (_files.real(store), store)) if last == CODES]
    return next((file for folder in folders if _files.kind_of(file := _files.join(folder, name))), None)


def read_codes(
    path: str | os.PathLike[str], start: int | None = None, stop: int | None = None, *, model: Model | str | None = None
) -> sparse.csr_array:
    """Read stored codes into memory.

    Parameters
    ----------
    path
        A store of codes: a run's ``codes.zarr``, or the output of `encode`.
    start, stop
        The rows to read, as in the slice ``start:stop``. By default all are read.
    model
        A model or its id. That model's codes are read, even if a run has published a newer one since you loaded it. By
        default, the current model's codes are read.

    Returns
    -------
    codes : scipy.sparse.csr_array, (n_rows, n_components)
    """
    group, about = describe_codes(path, model)
    n_atoms = about["shape"][1]

    def read(piece: str, n_rows: int) -> sparse.csr_array:
        arrays = tuple(open_to_read(_files.join(piece, name))[:] for name in _PARTS)
        return sparse.csr_array(arrays, shape=(n_rows, n_atoms))

    parts = list(read_pieces(path, group, about, slice(start, stop), read))
    return sparse.vstack(parts, format="csr") if parts else sparse.csr_array((0, n_atoms), dtype=about["dtype"])


def read_labels(
    path: str | os.PathLike[str],
    start: int | None = None,
    stop: int | None = None,
    *,
    model: Model | str | None = None,
    column: str | int = 0,
) -> np.ndarray:
    """Read the labels that are stored with the codes, as an array of strings of shape (n_rows,).

    If the run file lists several ``labels``, ``column`` selects one by name or by index. The other arguments are as for
    `read_codes`.
    """
    group, about = describe_codes(path, model)
    if not (names := label_names_of(group, about)):
        raise InputError(f"{path} has no labels; name their column in the run file, as labels in [rows]")
    if column not in (names if isinstance(column, str) else range(-len(names), len(names))):
        has = abbreviate(list(map(repr, names)), 8) if any(names) else "one column, without a name"
        raise InputError(f"{path} has no column of labels {column!r}; it has {has}")
    array = label_arrays(len(names))[names.index(column) if isinstance(column, str) else column]
    parts = read_pieces(
        path, group, about, slice(start, stop), lambda piece, _: open_to_read(_files.join(piece, array))[:]
    )
    return np.concatenate([np.array([], np.dtypes.StringDType()), *parts])


def read_pieces(
    path: object, group: str, about: dict[str, Any], wanted: slice, read: Callable[[str, int], Any]
) -> Iterator[Any]:
    """Yield the wanted rows of what ``read`` gives for each piece, from its location and its number of rows."""
    n_rows, size = about["shape"][0], about["piece_rows"]
    rows = range(n_rows)[wanted]
    for number in range(rows.start // size, (rows.stop - 1) // size + 1) if rows else ():
        first, last = number * size, min((number + 1) * size, n_rows)
        with reporting_damage(path, f" in rows {first:,} to {last - 1:,}"):
            piece = read(_files.join(group, number), last - first)
        whole = rows.start <= first and last <= rows.stop
        yield piece if whole else piece[max(rows.start - first, 0) : rows.stop - first]


def _attributes(path: str) -> dict[str, Any]:
    with reporting_damage(path):
        return attributes_of(path)


def _index(store: str) -> dict[str, Any]:
    index = _attributes(store)["featcore_codes"]
    check_version(store, index["format_version"], FORMAT_VERSION)
    return index
