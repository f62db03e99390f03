"""What a model knows of its training rows, their columns' names and their norms, and checking new rows against it."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from featcore._base import InputError
from featcore._engine import GivenRows, is_dask, rows_of

_NUMERAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def with_rows(
    settings: dict[str, Any], columns: Sequence[str] | None, norms: Sequence[float] | None = None
) -> dict[str, Any]:
    """Return a model's settings with these in place of whatever they say of its rows."""
    rows = {name: list(values) for name, values in (("columns", columns), ("norms", norms)) if values}
    return {name: keys for name, keys in settings.items() if name != "rows"} | ({"rows": rows} if rows else {})


def column_order(table: object, columns: Sequence[str] | None, name: str) -> list[int] | None:
    """Find each of a model's ``columns`` in a data frame. Returns None if they are in order, or either has no names."""
    names = list(getattr(table, "column_names", getattr(table, "columns", ())))  # Arrow's, or pandas' and Polars'
    if columns and names != list(range(len(names))) and all(map(_NUMERAL.fullmatch, columns)):
        names = list(map(str, names))  # such as wavelengths, which a file holds as text
    if not columns or not any(isinstance(each, str) for each in names) or names == list(columns):
        return None
    places, wanted = {each: at for at, each in enumerate(names)}, set(columns)
    faults = {
        "lacks": [each for each in columns if each not in places],
        "also has": [each for each in names if each not in wanted],
        "repeats": [each for at, each in enumerate(names) if places[each] != at],
    }
    if found := [f"{fault} {_some(odd)}" for fault, odd in faults.items() if odd]:
        advice = "; rename them, or pass a plain array to go by position" * (len(names) == len(columns))
        raise InputError(f"{name} does not have the model's columns: it {' and '.join(found)}{advice}")
    return [places[each] for each in columns] if len(names) == len(columns) else None


def _some(names: list[Any]) -> str:
    return ", ".join(map(repr, names[:4])) + f" and {len(names) - 4:,} more" * (len(names) > 4)


def rows_by_name(X: Any, mask: Any, columns: Sequence[str] | None) -> GivenRows:
    """Take rows with their columns in a model's order. A mask without names of its own goes with those of ``X``."""
    order = column_order(X, columns, "X")
    mask_order = column_order(mask, columns, "mask") if columns and hasattr(mask, "columns") else order
    if mask is not None and mask_order is not None and np.shape(mask)[-1:] == (len(mask_order),):
        mask = _reordered(mask, mask_order)
    return rows_of(X if order is None else _reordered(X, order), mask)


def _reordered(table: Any, order: list[int]) -> Any:
    if hasattr(table, "iloc"):
        return table.iloc[:, order] if table.ndim == 2 else table.iloc[order]
    return (table if is_dask(table) else np.asarray(table))[..., order]


def estimated_norms(rows: np.ndarray) -> np.ndarray:
    """Return each row's norm. A missing value counts as an average value of its row."""
    squares = np.square(rows, dtype=np.float64)
    if not np.isnan(sums := squares.sum(axis=1)).any():
        return np.sqrt(sums)
    return np.sqrt(np.nansum(squares, axis=1) * (rows.shape[1] / np.maximum((~np.isnan(rows)).sum(axis=1), 1)))


def count_outliers(norm_range: tuple[float, float], rows: np.ndarray, start: int = 0) -> int:
    """Count the rows whose norm is outside the range. Rows of zeros are padding, and do not count."""
    norms = estimated_norms(rows)
    return int(((norms > 0) & (norms < norm_range[0]) | (norms > norm_range[1])).sum())


def outlier_message(norm_range: tuple[float, float], count: int, n_rows: int) -> str | None:
    """Word a warning if any rows are outside the range."""
    if not count:
        return None
    return (
        f"{count:,} of {n_rows:,} rows have a norm outside {norm_range[0]:.4g} to {norm_range[1]:.4g}. "
        "norm_ratio kept such rows out of this model's training, so their codes may be poor."
    )
