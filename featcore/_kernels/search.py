"""The search for the best atom, made in the same pass that scores the atoms.

Each lane keeps its best score so far, and the atom that had it. No score is stored. There are only a quarter as many
such lanes as a vector has, since with AVX2 more would not stay in registers.
"""

from typing import Any

import numpy as np

from featcore._kernels.jit import part
from featcore._kernels.simd import counting, halves, lanes, largest, load, magnitude, maximum, where_above, zeros

Leaders = tuple[Any, Any]


@part
def _better(first: Leaders, second: Leaders) -> Leaders:
    """Choose lane by lane. A tie goes to the first."""
    return maximum(second[0], first[0]), where_above(second[0], first[0], second[1], first[1])


@part
def _quarters(vector: Any) -> tuple[Any, Any, Any, Any]:
    low, high = halves(vector)
    return halves(low) + halves(high)


@part
def no_leaders(values: np.ndarray) -> Leaders:
    return _quarters(zeros(values))[:2]


@part
def contest(leaders: Leaders, scores: Any, at: int) -> Leaders:
    """Enter the scores of the atoms from ``at`` on. Only one above zero can lead."""
    (a, b, c, d), (i, j, k, m) = _quarters(scores), _quarters(counting(scores))
    peaks, places = _better(_better((a, i), (b, j)), _better((c, k), (d, m)))
    return _better(leaders, (peaks, places + at))


@part
def winner(leaders: Leaders) -> tuple[Any, Any]:
    """Return the best score, and the first atom that has it."""
    peaks, places = leaders
    peak = largest(peaks)
    return peak, np.uint64(np.int32(-largest(where_above(peak, peaks, -np.inf, 0 - places))))


@part
def strongest(values: np.ndarray) -> tuple[Any, Any]:
    """Return the largest size among ``values``, and where it is."""
    leaders = no_leaders(values)
    for at in range(0, len(values), lanes(values)):
        leaders = contest(leaders, magnitude(load(values, at)), at)
    return winner(leaders)
