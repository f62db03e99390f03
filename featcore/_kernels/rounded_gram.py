"""Finding the best of very many atoms from the chosen ones' Gram rows, held in 16 bits.

A pass over those rows waits for the cache, so half the bytes take half the time. The rounding error has a bound, and
every atom that is within it of the best is scored again from the Gram matrix itself. So the choice is exact.
"""

from typing import Any, NamedTuple

import numpy as np

from featcore._kernels.jit import part
from featcore._kernels.selection import tag_mask, tagged_atom
from featcore._kernels.simd import (
    aligned,
    first_lane,
    lanes,
    lanes_above,
    largest,
    load,
    load_integers,
    magnitude,
    maximum,
    prefetch,
    rolled,
    store,
    store_integers,
    where_above,
    with_low_bits,
    zeros,
)

_ONE = 32_000
"""What stands for a Gram entry of 1."""

_AHEAD = 8
"""So many vectors of a new Gram row are asked for before they are needed, since it comes from main memory."""


class RoundedGram(NamedTuple):
    panels: np.ndarray  # (padded / 64, capacity or more, 64), int16
    made_for: np.ndarray  # (capacity,): the atom whose row is in each place
    weights: np.ndarray  # (capacity,), scratch
    leaders: np.ndarray  # one vector, scratch


def empty(width: int, capacity: int) -> RoundedGram:
    panels = aligned((width // 64, capacity | 1, 64), np.int16)  # odd, for the reason of `staggered`
    return RoundedGram(
        panels, np.full(capacity, -1, np.int32), np.empty(capacity, np.float32), aligned((64,), np.float32)
    )


@part
def _scan(
    table: RoundedGram, newest: np.ndarray, start: np.ndarray, k: int, positive: bool, mask: int
) -> tuple[Any, Any]:
    """Round the last atom's row, and return each lane's two best scores, tagged. Every other pass runs backwards."""
    first, second, count = zeros(start), zeros(start), len(table.panels)
    number, step = (0, 1) if k % 2 else (count - 1, -1)
    for _ in range(count):
        at, panel = number * lanes(start), table.panels[np.uint64(number)]
        prefetch(newest, at + step * _AHEAD * lanes(start))
        store_integers(panel[np.uint64(k - 1)], 0, load(newest, at) * _ONE)
        value = load(start, at)
        for i in range(k):
            rolled()
            value = value - load_integers(panel[i], 0) * table.weights[i]
        score = with_low_bits(value if positive else magnitude(value), mask, number)
        first, second = maximum(score, first), maximum(where_above(score, first, first, score), second)
        number += step
    return first, second


@part
def best(
    table: RoundedGram,
    gram: np.ndarray,
    start: np.ndarray,
    support: np.ndarray,
    z: np.ndarray,
    k: int,
    positive: bool,
    c: np.ndarray,
) -> tuple[float, int]:
    """Return the greatest correlation with the residual, and its atom, whose ``c`` is set; or -1 if it cannot tell."""
    size, mask = 0.0, tag_mask(len(table.panels))
    for i in range(k):
        rolled()
        if table.made_for[i] != support[i] and i < k - 1:  # an atom has left, and another has taken its place
            for number in range(len(table.panels)):
                store_integers(table.panels[number, i], 0, load(gram[support[i]], number * lanes(start)) * _ONE)
        table.made_for[i], table.weights[i] = support[i], z[i] / _ONE
        size += abs(z[i])
    first, second = _scan(table, gram[support[k - 1]], start, k, positive, mask)
    # An entry is off by half a step at most, in each of the two scores that are compared. Float32 adds its own.
    least = largest(first) * (1 - (mask + 1) * 2.0**-21) - size * (1.05 / _ONE + k * 2.0**-21)
    if not least > max(largest(second), 1e-25):
        return 0.0, -1
    store(table.leaders, 0, first)
    bits, peak, winner = lanes_above(first, least), -1.0, -1
    while bits:
        lane = first_lane(bits)
        bits &= bits - np.uint64(1)
        j = tagged_atom(table.leaders[lane], mask, lane)
        value = np.float64(start[j])
        for i in range(k):
            value -= np.float64(z[i]) * gram[np.uint32(support[i]), j]
        c[j] = value
        merit = np.float64(abs(c[j]))
        if merit > peak or (merit == peak and j < winner):
            peak, winner = merit, j
    return peak, winner
