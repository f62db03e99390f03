"""The inner loops of a top-k layer, and of Adam."""

import numpy as np

from featcore._kernels.candidates import dot
from featcore._kernels.jit import kernel, part


@part
def _sift(values: np.ndarray, indices: np.ndarray, at: int, value: float, index: int) -> None:
    """Put an entry at or below ``at``, in a heap whose root is the least value and, of equal ones, the latest."""
    while 2 * at + 1 < len(values):
        child = 2 * at + 1
        if child + 1 < len(values):
            a, b = values[child + 1], values[child]
            child += int((a < b) | ((a == b) & (indices[child + 1] > indices[child])))
        if values[child] > value or (values[child] == value and indices[child] < index):
            break
        values[at], indices[at], at = values[child], indices[child], child
    values[at], indices[at] = value, index


@kernel
def top_k(inputs: np.ndarray, values: np.ndarray, indices: np.ndarray) -> None:
    """Find the largest few of each row, in no order. A tie goes to the first."""
    k = values.shape[1]
    for row in range(len(inputs)):
        line, heap, where = inputs[row], values[row], indices[row]
        for j in range(k - 1, -1, -1):
            _sift(heap, where, j, line[j], j)
        least = heap[0]
        for j in range(np.uint64(k), np.uint64(len(line))):
            if line[j] > least:
                _sift(heap, where, 0, line[j], np.int64(j))
                least = heap[0]


@kernel
def some_products(rows: np.ndarray, others: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
    """Compute ``rows @ others.T``, at only these columns of each row."""
    for row in range(len(rows)):
        for i in range(indices.shape[1]):
            out[row, i] = dot(rows[row], others[np.uint32(indices[row, i])])


@kernel
def adam(gradient: np.ndarray, mean: np.ndarray, square: np.ndarray, rate: float, count: int) -> None:
    """Update the running means, and turn the gradient into Adam's step (Kingma and Ba 2015), all in place."""
    real = gradient.dtype.type
    pace = real(-rate * np.sqrt(1 - 0.999**count) / (1 - 0.9**count))
    for i in range(len(gradient)):
        # The tiny terms keep an unused unit's means from decaying into subnormal numbers, which are very slow.
        mean[i] += real(0.1) * (gradient[i] - mean[i]) + real(1e-30)
        square[i] += real(0.001) * (gradient[i] * gradient[i] - square[i]) + real(1e-30)
        gradient[i] = pace * mean[i] / (np.sqrt(square[i]) + real(1e-10))
