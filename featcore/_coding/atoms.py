"""A dictionary, prepared for the kernels."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from featcore import _torch
from featcore._base import TOO_LARGE, InputError
from featcore._engine import as_matrix, checked, working_dtype
from featcore._kernels import UNSEEN, MissingValues, aligned, row_norms, staggered

_GRAM_BAND = 1_024


def norms_of(rows: np.ndarray) -> np.ndarray:
    """Return each row's Euclidean norm, in float64."""
    if _torch.is_on_device(rows):
        norms = _torch.row_norms(rows)
    else:
        row_norms(writable_view(rows), norms := np.empty(len(rows)))
    if rows.dtype == np.float64 and np.isinf(norms).any():
        raise InputError(TOO_LARGE)
    return norms


def writable_view(rows: np.ndarray) -> np.ndarray:
    """Return an array as kernels take it: writable, aligned and in C order.

    Numba would compile each kernel a second time for read-only arrays. Copying them costs less.
    """
    return np.require(rows, requirements=["C", "W", "A"])


def reciprocal(values: np.ndarray) -> np.ndarray:
    """Return one over each value, and zero for zero: a blank atom then correlates with nothing."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def gram_of(unit: np.ndarray, scales: np.ndarray, ridge: float) -> np.ndarray:
    """Compute the padded Gram matrices of a stack of unit dictionaries, (n, n_atoms, n_features)."""
    count, n_atoms, _ = unit.shape
    gram = aligned((count, n_atoms, staggered(n_atoms, unit.dtype)), unit.dtype, np.zeros)
    for start in range(0, n_atoms, _GRAM_BAND):  # NumPy would mirror one large triangle a column at a time
        band, own = unit[:, start : start + _GRAM_BAND], slice(start, min(start + _GRAM_BAND, n_atoms))
        np.matmul(band, band.transpose(0, 2, 1), out=gram[:, own, own])
        np.matmul(band, unit[:, :start].transpose(0, 2, 1), out=gram[:, own, :start])
        for at in range(0, start, 256):
            gram[:, at : at + 256, own] = gram[:, own, at : at + 256].transpose(0, 2, 1).copy()
    if ridge:
        diagonal = np.arange(n_atoms)
        gram[:, diagonal, diagonal] += ridge * np.square(scales[:, :n_atoms], dtype=np.float64)
    return gram


def stretch_to_unit(unit: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return the factors, (n_rows, n_atoms), that take unit atoms to unit norm over each row's observed entries."""
    seen = observed.astype(unit.dtype) @ np.square(unit).T
    seen[seen <= UNSEEN] = np.inf
    return np.reciprocal(np.sqrt(seen, out=seen), out=seen)


def missing_values(observed: np.ndarray, columns: np.ndarray, stretch: np.ndarray, ridge: float) -> MissingValues:
    n_features, width = columns.shape
    scratch = np.empty(n_features, np.int32), np.empty(n_features, columns.dtype)
    return MissingValues(observed, columns, stretch, ridge, np.full(width, -1, np.int32), *scratch)


@cache
def no_missing_values(dtype: np.dtype) -> MissingValues:
    return missing_values(np.empty((0, 0), bool), np.empty((0, 0), dtype), np.empty((0, 0), dtype), 0.0)


def typical_norm(sample: np.ndarray) -> float:
    """Return the median norm of the rows that are not blank, which a few huge rows cannot move."""
    norms = np.sqrt(np.nansum(np.square(sample, dtype=np.float64), axis=1))
    return float(np.median(norms[norms > 0])) if norms.any() else 1.0


def checked_atoms(atoms: ArrayLike) -> np.ndarray:
    """Return atoms as a finite matrix of float32 or float64, without a copy if they are one already."""
    matrix = as_matrix(atoms, "atoms")
    if len(matrix) == 0:
        raise InputError(f"atoms must have the shape (n_components, n_features) with at least one, not {matrix.shape}")
    converted = checked(matrix, working_dtype(matrix.dtype), "atoms", 0)
    return matrix if matrix.dtype == converted.dtype else converted
