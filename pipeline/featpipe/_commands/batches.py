"""Whatever `write_rows` is given, as a series of NumPy matrices with their labels."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from featcore._base import InputError, add_context
from featcore._engine import refuse_masked
from featpipe._base import abbreviate, shape_text
from featpipe._data import as_labels
from featpipe._storage import LABELS, LabelledRows

_BAND_VALUES, _MOST_BAND_VALUES = 2**22, 2**25
"""An array is read in bands of about so many values; up to the most, if that reads its chunks only once."""


def labelled_batches(given: Any) -> Iterator[LabelledRows]:
    """Yield the rows of an array, of a pair of rows and labels, or of each of an iterable of those."""
    if _is_array(given) or _is_pair(given):
        yield from _of_batch(given)
        return
    if isinstance(given, Mapping | bytes) or not (isinstance(given, Iterable) or hasattr(given, "__getitem__")):
        raise InputError(f"the rows must be an array, or an iterable of batches, not a {type(given).__name__}")
    for number, batch in enumerate(given):
        try:
            yield from _of_batch(batch)
        except InputError as error:
            add_context(error, f"batch {number:,} (counted from 0): ")
            raise


def _is_array(value: Any) -> bool:
    return sparse.issparse(value) or (hasattr(value, "shape") and not isinstance(value, Mapping))


def _n_axes(value: Any) -> int:
    if isinstance(value, list | tuple | range):
        return 1 + (_n_axes(value[0]) if value else 0)
    return getattr(value, "ndim", None) or len(getattr(value, "shape", ()))


def _is_pair(value: Any) -> bool:
    """Say whether two things are rows and their labels, and not two rows or two batches."""
    if not isinstance(value, list | tuple) or len(value) != 2 or isinstance(value[0], tuple):
        return False
    rows, labels = value
    if isinstance(rows, list) and rows and _n_axes(rows[0]) > 1 and _is_array(rows[0]):  # a DataLoader's batch
        return False
    if not _is_array(labels) and isinstance(labels, Mapping):
        return not isinstance(rows, Mapping)
    if _n_axes(labels) != _n_axes(rows) or _n_axes(rows) < 2 or not (_is_array(rows) and _is_array(labels)):
        return _n_axes(labels) < _n_axes(rows)
    if names := set(_columns_of(labels)):
        return isinstance(value, tuple) and not names & set(_columns_of(rows))
    return bool(labels.shape[-1] == 1 < rows.shape[-1])


def _of_batch(batch: Any) -> Iterator[LabelledRows]:
    rows, labels = batch, None
    if _is_pair(batch):
        rows, labels = batch
    elif isinstance(batch, list | tuple) and batch and _is_array(batch[0]) and _n_axes(batch[0]) > 1:
        if len(batch) > 2:
            raise InputError(f"it has {len(batch)} items; give (rows, labels), with several labels as a dict")
        rows, labels = batch[0], batch[1] if len(batch) == 2 else None
    if not _is_array(rows) and isinstance(rows, Mapping):
        raise InputError(f"it is a dict of {abbreviate(list(map(str, rows)))}; give the rows, or (rows, labels)")
    named = {} if labels is None else {LABELS: labels}
    if labels is not None and (isinstance(labels, Mapping) or _columns_of(labels)):
        named = {name: labels[name] for name in _columns_of(labels) or labels}
    rows, named = _as_array(rows, "the rows"), {name: _as_array(each, name, object) for name, each in named.items()}
    if not 1 <= _n_axes(rows) <= 3:
        raise InputError(
            f"the rows must have the shape (rows, features) or (batch, position, feature), not {tuple(rows.shape)}"
        )
    if _n_axes(rows) == 1:  # one row, or none
        if len(row := _to_numpy(rows)):
            yield _flattened(row[None], {name: _to_numpy(each).reshape(-1) for name, each in named.items()}, ())
        return
    for values, some in _bands(rows, named):
        yield _flattened(_to_numpy(values), some, _columns_of(rows))


def _as_array(values: Any, name: str, dtype: type | None = None) -> Any:
    """Return an array that can be sliced, without reading one that is stored."""
    if _is_array(values):
        return values.tocsr() if sparse.issparse(values) and values.ndim == 2 else values
    if isinstance(values, list | tuple) and values and _is_array(values[0]):
        values = [_to_numpy(each) for each in values]
    try:
        return np.asarray(values, dtype)
    except ValueError:
        raise InputError(f"{name} are of unequal lengths; give each sequence as a batch of its own") from None


def _bands(rows: Any, labels: dict[str, Any]) -> Iterator[tuple[Any, dict[str, np.ndarray]]]:
    """Cut rows and their labels along the first axis, so that a stored or lazy array is never read whole."""
    labels = {name: each if _length(each) is not None else _to_numpy(each) for name, each in labels.items()}
    if (length := _length(rows)) is None:
        whole = rows.rechunk(dict.fromkeys(range(1, rows.ndim), -1)) if hasattr(rows, "rechunk") else rows
        bands = (whole.partitions[at].compute() for at in range(whole.npartitions))
    else:
        labels = {name: each if _n_axes(each) else np.broadcast_to(each, length) for name, each in labels.items()}
        _check_lengths(labels, length)
        height = _band_height(rows)
        bands = (_sliced(rows, start, start + height) for start in range(0, length, height))
    count = 0
    for band in bands:
        start, count = count, count + band.shape[0]
        yield band, {name: _to_numpy(_sliced(each, start, count)) for name, each in labels.items()}
    _check_lengths(labels, count)


def _length(values: Any) -> int | None:
    """Return the length of the first axis. That of a Dask frame, or of an array from one, is not known."""
    length = values.shape[0] if _n_axes(values) else None
    return int(length) if isinstance(length, int | np.integer) else None


def _check_lengths(labels: dict[str, Any], length: int) -> None:
    for name, each in labels.items():
        if _length(each) != length:
            raise InputError(f"there are {length:,} rows or sequences, but {name} has the shape {tuple(each.shape)}")


def _band_height(rows: Any) -> int:
    width, chunks = max(math.prod(rows.shape[1:]), 1), getattr(rows, "chunks", None)
    tall = max(int(np.max(chunks[0])), 1) if isinstance(chunks, tuple) else 1
    return max(min(tall * max(_BAND_VALUES // (tall * width), 1), _MOST_BAND_VALUES // width), 1)


def _sliced(values: Any, start: int, stop: int) -> Any:
    return getattr(values, "iloc", values)[start:stop]


def _columns_of(values: Any) -> tuple[str, ...]:
    """Return a data frame's column names, if all are text."""
    if not _is_array(values) or _n_axes(values) != 2:
        return ()
    names = tuple(getattr(values, "column_names", None) or getattr(values, "columns", ()))
    if not all(isinstance(name, str) for name in names):
        return ()
    if len(set(names)) < len(names):
        raise InputError(f"a column's name occurs twice among {abbreviate(list(names), 8)}")
    return names


def _to_numpy(values: Any) -> np.ndarray:
    """Read an array of any library. A tensor's float that NumPy lacks, such as bfloat16, becomes float32."""
    if (torch := sys.modules.get("torch")) and isinstance(values, torch.Tensor):
        values = values.detach().to_dense().cpu()
        is_foreign = values.is_floating_point() and values.dtype not in (torch.half, torch.float, torch.double)
        return (values.float() if is_foreign else values).numpy()
    if hasattr(values, "__dask_graph__"):
        values = values.compute()
    if hasattr(values, "iloc") and values.ndim == 1:  # pandas' own types, such as dates, read better than NumPy's
        return values.to_numpy(object, na_value=None)
    if hasattr(values, "iloc") and np.asarray(values[:1]).dtype == object:
        if others := [str(name) for name in values.select_dtypes(exclude=["number", "bool"])]:
            raise InputError(f"the columns {abbreviate(others)} hold no numbers; drop them, or give them as labels")
        return values.to_numpy(np.float64, na_value=np.nan)
    return values.toarray() if sparse.issparse(values) else np.asanyarray(values)


def _flattened(values: np.ndarray, labels: dict[str, np.ndarray], columns: tuple[str, ...]) -> LabelledRows:
    """Make a row of each position, each with its own label or with its sequence's."""
    refuse_masked(values, "the rows")
    if values.dtype.name == "bfloat16":  # as JAX gives it
        values = values.astype(np.float32)
    if values.dtype.kind not in "biuf" or values.dtype.itemsize > 8 or not values.shape[-1]:
        raise InputError(
            f"the rows must hold real numbers of up to 64 bits, not {shape_text(values.shape)} of {values.dtype}"
        )
    leading, texts = values.shape[:-1], {}
    for name, each in labels.items():
        if each.shape not in (leading, (*leading, 1), leading[:1], (leading[0], 1)):
            raise InputError(f"rows of the shape {values.shape} need {name} of the shape {leading}, not {each.shape}")
        flat = np.array(as_labels(each.ravel()), np.dtypes.StringDType())
        texts[name] = np.repeat(flat, math.prod(leading) // max(len(flat), 1))
    return LabelledRows(np.asarray(values).reshape(-1, values.shape[-1]), texts, columns)
