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
    combine_halves,
    first_lane,
    lanes,
    lanes_above,
    largest,
    load,
    magnitude,
    maximum,
    prefetch,
    rolled,
    store,
    store_halves,
    where_above,
    with_low_bits,
    zeros,
)

_ONE = 32_000
"""What stands for a Gram entry of 1."""

_AHEAD = 6
"""So many vectors of a new Gram row are asked for before they are needed, since it comes from main memory."""


class RoundedGram(NamedTuple):
    panels: np.ndarray  # (padded / 64, half the capacity or more, 64), int32: two neighbouring rows in each
    made_for: np.ndarray  # (capacity,): the atom whose row is in each place
    weights: np.ndarray  # int16, scratch: the coefficients, rounded
    pairs: np.ndarray  # the same memory, as int32
    leaders: np.ndarray  # one vector, scratch


def empty(width: int, capacity: int) -> RoundedGram:
    panels = aligned((width // 64, (capacity + 1) // 2 | 1, 64), np.int32)  # odd, for the reason of `staggered`
    weights, leaders = np.zeros(2 * panels.shape[1], np.int16), aligned((64,), np.float32)
    return RoundedGram(panels, np.full(capacity, -1, np.int32), weights, weights.view(np.int32), leaders)


@part
def _round_into(panel: np.ndarray, place: int, gram_row: np.ndarray, at: int) -> None:
    store_halves(panel[np.uint64(place >> 1)], load(gram_row, at) * _ONE, 16 * (place & 1))


@part
def _begin_fetching(newest: np.ndarray, width: int, k: int) -> None:
    """Ask for the vectors that `_scan` will start with."""
    for number in range(_AHEAD):
        prefetch(newest, number * lanes(newest) if k % 2 else width - (number + 1) * lanes(newest))


@part
def _scan(
    table: RoundedGram, newest: np.ndarray, start: np.ndarray, k: int, unit: np.float32, positive: bool, mask: int
) -> tuple[Any, Any]:
    """Round the last atom's row, and return each lane's two best scores, tagged. Every other pass runs backwards."""
    first, second, count = zeros(start), zeros(start), len(table.panels)
    number, step = (0, 1) if k % 2 else (count - 1, -1)
    for _ in range(count):
        at, panel = number * lanes(start), table.panels[np.uint64(number)]
        prefetch(newest, at + step * _AHEAD * lanes(start))
        _round_into(panel, k - 1, newest, at)
        value = load(start, at) - combine_halves(panel, table.pairs, (k + 1) >> 1) * unit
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
    norm: float,
    positive: bool,
    c: np.ndarray,
) -> tuple[float, int]:
    """Return the greatest correlation with the residual, and its atom, whose ``c`` is set; or -1 if it cannot tell."""
    size, step, mask = 0.0, norm / (2 * _ONE), tag_mask(len(table.panels))  # no sum passes the norm, so it fits
    for i in range(k):
        rolled()
        if table.made_for[i] != support[i] and i < k - 1:  # an atom has left, and another has taken its place
            for number in range(len(table.panels)):
                _round_into(table.panels[number], i, gram[support[i]], number * lanes(start))
        table.made_for[i], size, step = support[i], size + abs(z[i]), max(step, abs(z[i]) / _ONE)
    drift = 0.0
    for i in range(k):
        rolled()
        table.weights[i] = np.rint(z[i] / step)
        drift += abs(z[i] - table.weights[i] * step)
    if k % 2:
        table.weights[k] = 0
    error = drift + size * (0.52 / _ONE) + (norm + size) * 2.0**-21  # of any score, at most
    first, second = _scan(table, gram[support[k - 1]], start, k, np.float32(step / _ONE), positive, mask)
    least = largest(first) * (1 - (mask + 1) * 2.0**-21) - 2 * error
    if not (least > largest(second) and error < 0.02 * norm and step > 1e-25):
        return 0.0, -1
    store(table.leaders, 0, first)
    bits, peak, winner = lanes_above(first, least), -1.0, -1
    while bits:
        lane = first_lane(bits)
        bits &= bits - np.uint64(1)
        j = tagged_atom(table.leaders[lane], mask, lane)
        _begin_fetching(gram[j], len(start), k + 1)
        value = np.float64(start[j])
        for i in range(k):
            rolled()
            value -= np.float64(z[i]) * gram[j, np.uint32(support[i])]
        c[j] = value
        merit = np.float64(abs(c[j]))
        if merit > peak or (merit == peak and j < winner):
            peak, winner = merit, j
    return peak, winner
