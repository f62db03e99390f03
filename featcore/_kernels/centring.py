"""Preparing float32 rows for a product in float32."""

import numpy as np

from featcore._kernels.candidates import dot
from featcore._kernels.jit import kernel


@kernel
def centre(rows: np.ndarray, directions: np.ndarray, mean: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """Add the rows' mean to ``mean``. Each row of ``out`` is a row less that, then its share of each direction.

    All is computed in float64, and rounded once.
    """
    width = rows.shape[1]
    for i in range(len(rows)):
        row = rows[i]
        for f in range(width):
            mean[f] += row[f]
    for f in range(width):
        mean[f] /= max(len(rows), 1)
    for i in range(len(rows)):
        row, target = rows[i], out[i]
        for f in range(width):
            target[f] = x[f] = row[f] - mean[f]
        for j in range(len(directions)):
            target[width + j] = dot(x, directions[j])
