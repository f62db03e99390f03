"""What several objectives have in common: a smooth absolute value, and rows of unit length."""

import numpy as np

SMOOTHING = 0.1
"""The width of the rounded corner of an ℓ1 penalty, as a share of a typical value."""


def smooth_abs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum of ``log cosh`` along each row, in float64, and its derivative, ``tanh``, for each value."""
    slopes = np.tanh(values)
    # log cosh y = |y| − log(1 + |tanh y|), which cannot overflow.
    work = np.abs(slopes)
    work += 1
    np.log(work, out=work)
    work -= np.abs(values)
    return -work.sum(axis=1).astype(np.float64), slopes


def to_unit_rows(matrix: np.ndarray) -> np.ndarray:
    """Scale each row to unit length, in place."""
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    matrix *= 1 / np.maximum(lengths, np.finfo(matrix.dtype).tiny)[:, None]
    return matrix


def along_spheres(gradient: np.ndarray, unit_rows: np.ndarray) -> None:
    """Take from each row of a gradient, in place, the part that would only change its row's length."""
    gradient -= np.einsum("ij,ij->i", gradient, unit_rows)[:, None] * unit_rows
