"""Keeping the largest few of many scores, in a heap whose root is the least of them."""

import numpy as np

from featcore._kernels.jit import kernel, part
from featcore._kernels.simd import first_lane, lanes, lanes_above, load


@part
def _sift(values: np.ndarray, indices: np.ndarray, at: int, value: float, index: int) -> None:
    """Put an entry at or below ``at``. Of equal values, the latest is nearest to the root."""
    while 2 * at + 1 < len(values):
        child = 2 * at + 1
        if child + 1 < len(values):
            a, b = values[child + 1], values[child]
            child += int((a < b) | ((a == b) & (indices[child + 1] > indices[child])))
        if values[child] > value or (values[child] == value and indices[child] < index):
            break
        values[at], indices[at], at = values[child], indices[child], child
    values[at], indices[at] = value, index


@part
def offer(values: np.ndarray, indices: np.ndarray, scores: np.ndarray, at: int, first: int) -> None:
    """Enter the vector at ``scores[at]`` into a heap. ``first`` is the index of its first lane."""
    bits = lanes_above(load(scores, at), values[0])
    while bits:
        lane = first_lane(bits)
        bits &= bits - np.uint64(1)
        if scores[at + lane] > values[0]:
            _sift(values, indices, 0, scores[at + lane], first + lane)


@kernel
def top_k(inputs: np.ndarray, values: np.ndarray, indices: np.ndarray) -> None:
    """Find the largest few of each row, in no order. A tie goes to the first."""
    k, width = values.shape[1], inputs.shape[1]
    whole = width - (width - k) % lanes(inputs)
    for row in range(len(inputs)):
        line, heap, where = inputs[row], values[row], indices[row]
        for j in range(k - 1, -1, -1):
            _sift(heap, where, j, line[j], j)
        for at in range(k, whole, lanes(line)):
            offer(heap, where, line, at, at)
        for j in range(whole, width):
            if line[j] > heap[0]:
                _sift(heap, where, 0, line[j], j)
