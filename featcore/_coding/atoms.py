"""A dictionary, prepared for the kernels."""

from functools import cache

import numpy as np

from featcore._checks import TOO_LARGE, InputError
from featcore._coding.coder import Coder
from featcore._kernels.parts import Holes, row_norms
from featcore._kernels.simd import aligned, staggered

UNSEEN = 1e-12
"""An atom with less than this share of its energy on a row's observed entries is out of that row's sight."""


def norms_of(rows: np.ndarray) -> np.ndarray:
    """Each row's Euclidean norm, in float64."""
    norms = np.empty(len(rows))
    row_norms(writable_view(rows), norms)
    if rows.dtype == np.float64 and np.isinf(norms).any():
        raise InputError(TOO_LARGE)
    return norms


def writable_view(rows: np.ndarray) -> np.ndarray:
    """Numba would compile each kernel a second time for read-only arrays. Copying them costs less."""
    return np.require(rows, requirements=["C", "W", "A"])


def reciprocal(values: np.ndarray) -> np.ndarray:
    """One over each value, and zero for zero: a blank atom then correlates with nothing."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def gram_of(unit: np.ndarray, scales: np.ndarray, coder: Coder) -> np.ndarray:
    """The padded Gram matrices of a stack of unit dictionaries, (n, n_atoms, n_features)."""
    count, n_atoms, _ = unit.shape
    gram = aligned((count, n_atoms, staggered(n_atoms, unit.dtype)), unit.dtype, np.zeros)
    np.matmul(unit, unit.transpose(0, 2, 1), out=gram[:, :, :n_atoms])
    if coder._ridge():
        diagonal = np.arange(n_atoms)
        gram[:, diagonal, diagonal] += coder._ridge() * np.square(scales[:, :n_atoms], dtype=np.float64)
    return gram


def stretch_to_unit(unit: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """(n_rows, n_atoms): the factors that take unit atoms to unit norm over each row's observed entries."""
    seen = observed.astype(unit.dtype) @ np.square(unit).T
    seen[seen <= UNSEEN] = np.inf
    return np.reciprocal(np.sqrt(seen, out=seen), out=seen)


def holes_of(observed: np.ndarray, columns: np.ndarray, stretch: np.ndarray, ridge: float) -> Holes:
    n_features, width = columns.shape
    scratch = np.empty(n_features, np.int32), np.empty(n_features, columns.dtype)
    return Holes(observed, columns, stretch, ridge, np.full(width, -1, np.int32), *scratch)


@cache
def no_holes(dtype: np.dtype) -> Holes:
    return holes_of(np.empty((0, 0), bool), np.empty((0, 0), dtype), np.empty((0, 0), dtype), 0.0)
