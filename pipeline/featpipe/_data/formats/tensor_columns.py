"""Arrow columns in which each record is a matrix of (position, feature): lists of lists, or tensors."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from featcore._base import InputError
from featpipe._data.formats.records import is_list, is_vector, lengths_of, plain, plain_type


def holds_sequences(field: Any) -> bool:
    kind = plain_type(field.type)
    if is_vector(kind):
        return len(_tensor_keys(field).get("shape", ())) == 2
    return (is_list(kind) and is_vector(plain_type(kind.value_type))) or _is_ragged_tensor(kind)


def value_type_of(field: Any) -> Any:
    kind = plain_type(field.type)
    kind = kind.field("data").type if _is_ragged_tensor(kind) else kind
    return kind.value_type if is_vector(kind) else plain_type(kind.value_type).value_type


def tensor_width(path: str, field: Any) -> int:
    """Return the features of a position if the column's type gives them, and else 0."""
    keys = _tensor_keys(field)
    if (order := keys.get("permutation")) and order != sorted(order):
        raise InputError(f"the tensors in the column {field.name!r} of {path} have permuted axes; save them in C order")
    return keys["shape"][-1] if is_vector(plain_type(field.type)) else 0


def positions_of(column: Any, width: int) -> tuple[np.ndarray, Any]:
    """Return each record's number of positions, and a list of features for each position. A null record has none.

    ``width`` is needed only for tensors of one shape, which are stored flat.
    """
    column = plain(column)
    if _is_ragged_tensor(column.type):
        parts = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
        shapes = [shape or [0, 0] for shape in parts["shape"].to_pylist()]
        if any(len(shape) != 2 for shape in shapes):
            raise ValueError("its tensors are not of (position, feature)")
        lengths, widths = np.array(shapes, np.int64).reshape(-1, 2).T
        offsets = np.append(0, np.cumsum(np.repeat(widths, lengths)))
        return lengths, pa.LargeListArray.from_arrays(offsets, parts["data"].flatten())
    if is_vector(column.type):
        return lengths_of(column) // width, pa.FixedSizeListArray.from_arrays(column.flatten(), width)
    return lengths_of(column), plain(column.flatten())


def _is_ragged_tensor(kind: Any) -> bool:
    """Say whether a type stores tensors of varying shapes, as Arrow and Ray do."""
    is_pair = pa.types.is_struct(kind) and sorted(field.name for field in kind) == ["data", "shape"]
    return is_pair and all(is_vector(field.type) for field in kind)


def _tensor_keys(field: Any) -> dict[str, Any]:
    """Return what an extension type says of its tensors. Only its field says so if its package is not imported."""
    if isinstance(field.type, pa.BaseExtensionType):
        return {key: list(each) for key in ("shape", "permutation") if (each := getattr(field.type, key, None))}
    about = field.metadata or {}
    if b"tensor" not in about.get(b"ARROW:extension:name", b""):
        return {}
    try:
        keys = json.loads(about[b"ARROW:extension:metadata"])
    except (KeyError, ValueError):  # Ray may pickle the shape
        return {}
    return keys if isinstance(keys, dict) else {"shape": keys} if isinstance(keys, list) else {}
