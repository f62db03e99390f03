"""Keeping the largest few of many scores: exactly, in a heap, or nearly so and with no branch, lane by lane."""

from typing import Any

import numpy as np

from featcore._kernels.jit import kernel, part
from featcore._kernels.simd import (
    count_lanes,
    first_lane,
    lanes,
    lanes_above,
    largest,
    load,
    maximum,
    rolled,
    store,
    where_above,
    with_low_bits,
)


@part
def _sift(values: np.ndarray, indices: np.ndarray, at: int, value: float, index: int) -> None:
    """Put an entry at or below ``at``. The root is the least; of equal values, the latest is nearest to it."""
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
    k, width = values.shape[1], inputs.shape[1]
    whole = width - (width - k) % lanes(inputs)
    for row in range(len(inputs)):
        line, heap, where = inputs[row], values[row], indices[row]
        for j in range(k - 1, -1, -1):
            _sift(heap, where, j, line[j], j)
        for at in range(k, whole, lanes(line)):
            bits = lanes_above(load(line, at), heap[0])
            while bits:
                j = at + first_lane(bits)
                bits &= bits - np.uint64(1)
                if line[j] > heap[0]:
                    _sift(heap, where, 0, line[j], j)
        for j in range(whole, width):
            if line[j] > heap[0]:
                _sift(heap, where, 0, line[j], j)


@part
def tag_mask(n_vectors: int) -> int:
    """Return the last bits of a float32 score that must make way for the number of its vector."""
    mask = 0
    while mask < n_vectors - 1:
        mask = 2 * mask + 1
    return mask


@part
def tagged_atom(score: np.float32, mask: int, lane: int) -> Any:
    return (np.float32(score).view(np.int32) & mask) * 64 + lane


@part
def enter_lanes(best: np.ndarray, scores: Any, mask: int, number: int) -> None:
    """Tag a vector of float32 with its number, and enter it into ``best``: a few vectors, which fall in each lane.

    A NaN never enters.
    """
    new = with_low_bits(scores, mask, number)
    for at in range(0, len(best), lanes(best)):
        rolled()
        old = load(best, at)
        store(best, at, maximum(new, old))
        new = where_above(new, old, old, new)


@part
def _count_above(best: np.ndarray, least: float) -> int:
    count = 0
    for at in range(0, len(best), lanes(best)):
        rolled()
        count += count_lanes(lanes_above(load(best, at), least))
    return count


@part
def best_of_lanes(best: np.ndarray, mask: int, out: np.ndarray) -> None:
    """List the atoms of the highest scores that `enter_lanes` has kept, by bisection on a threshold."""
    high, low = largest(load(best, 0)), np.float32(np.inf)
    for at in range(0, len(best), lanes(best)):
        low = min(low, -largest(where_above(-3e38, load(best, at), -np.inf, 0 - load(best, at))))
    low = np.nextafter(low, np.float32(-np.inf))
    for _ in range(40):
        middle = np.float32(0.5) * low + np.float32(0.5) * high
        count = _count_above(best, middle)
        if count == len(out):
            low = high = middle
            break
        low, high = (middle, high) if count > len(out) else (low, middle)
    found = 0
    for least, most in ((high, np.float32(np.inf)), (low, high)):  # the second are ties
        for at in range(0, len(best), lanes(best)):
            bits = lanes_above(load(best, at), least) & ~lanes_above(load(best, at), most)
            while bits and found < len(out):
                lane = first_lane(bits)
                bits &= bits - np.uint64(1)
                out[found] = tagged_atom(best[at + lane], mask, lane)
                found += 1
