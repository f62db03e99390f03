"""A dictionary, prepared for the kernels."""

import numpy as np

from featcore._coding.coder import Coder
from featcore._kernels.parts import row_norms
from featcore._kernels.simd import aligned, padded


def norms_of(rows: np.ndarray) -> np.ndarray:
    """Each row's Euclidean norm, in float64."""
    norms = np.empty(len(rows))
    row_norms(writable_view(rows), norms)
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
    gram = aligned((count, n_atoms, padded(n_atoms, unit.dtype)), unit.dtype, np.zeros)
    np.matmul(unit, unit.transpose(0, 2, 1), out=gram[:, :, :n_atoms])
    if coder._ridge():
        diagonal = np.arange(n_atoms)
        gram[:, diagonal, diagonal] += coder._ridge() * np.square(scales[:, :n_atoms], dtype=np.float64)
    return gram
