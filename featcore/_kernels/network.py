"""The inner loops of Adam (Kingma and Ba 2015)."""

from typing import NamedTuple

import numpy as np

from featcore._kernels.candidates import dot
from featcore._kernels.jit import kernel, part
from featcore._kernels.sparse_products import fetch_ahead, take_away


class SparseProduct(NamedTuple):
    """Stands for a CSR matrix times a table."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    table: np.ndarray


@part
def _pace(rate: float, count: int) -> float:
    return -rate * np.sqrt(1 - 0.999**count) / (1 - 0.9**count)


@part
def _to_step(gradient: np.ndarray, mean: np.ndarray, square: np.ndarray, pace: float) -> None:
    real = gradient.dtype.type
    for i in range(len(gradient)):
        # The tiny terms keep an unused unit's means from decaying into subnormal numbers, which are very slow.
        mean[i] += real(0.1) * (gradient[i] - mean[i]) + real(1e-30)
        square[i] += real(0.001) * (gradient[i] * gradient[i] - square[i]) + real(1e-30)
        gradient[i] = real(pace) * mean[i] / (np.sqrt(square[i]) + real(1e-10))


@kernel
def adam(gradient: np.ndarray, mean: np.ndarray, square: np.ndarray, rate: float, count: int) -> None:
    """Update the running means, and turn the gradient into Adam's step, all in place."""
    _to_step(gradient, mean, square, _pace(rate, count))


@kernel
def adam_on_rows(
    gradient: SparseProduct,
    matrix: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    rate: float,
    count: int,
    unit: bool,
    step: np.ndarray,
) -> None:
    """Take Adam's step in one pass over a matrix, whose gradient is never whole. ``step`` is scratch for one row.

    With ``unit``, the rows have unit length, and keep it.
    """
    real, pace = step.dtype.type, _pace(rate, count)
    for j in range(len(matrix)):
        row, first, last, coming = matrix[j], gradient.indptr[j], gradient.indptr[j + 1], min(j + 1, len(matrix) - 1)
        fetch_ahead(matrix[coming])
        for f in range(len(step)):
            step[f] = 0
        take_away(step, gradient.table, gradient.indices[first:last], gradient.data[first:last])
        fetch_ahead(means[coming])
        along = dot(step, row) if unit else real(0)
        for f in range(len(step)):
            step[f] = along * row[f] - step[f]
        _to_step(step, means[j], squares[j], pace)
        fetch_ahead(squares[coming])
        for f in range(len(step)):
            row[f] += step[f]
        if unit:
            scale = real(1 / max(np.sqrt(dot(row, row)), 1e-30))
            for f in range(len(step)):
                row[f] *= scale
