"""The search for the best atom, made in the same pass that scores the atoms.

Each lane keeps its best score so far, and where the vector that held it began. No score is stored.
"""

from typing import Any

import numpy as np

from featcore._kernels.jit import part
from featcore._kernels.simd import counting, lanes, largest, load, magnitude, maximum, where_above, zeros

Leaders = tuple[Any, Any]


@part
def no_leaders(values: np.ndarray) -> Leaders:
    return zeros(values), zeros(values)


@part
def contest(leaders: Leaders, scores: Any, at: int) -> Leaders:
    """Enter the scores of the atoms from ``at`` on. Only one above zero can lead."""
    peaks, places = leaders
    return maximum(scores, peaks), where_above(scores, peaks, at, places)


@part
def winner(leaders: Leaders) -> tuple[Any, Any]:
    """Return the best score, and the first atom that has it."""
    peaks, places = leaders
    peak = largest(peaks)
    first = largest(where_above(peak, peaks, -np.inf, 0 - counting(peaks) - places))
    return peak, np.uint64(np.int32(-first))


@part
def strongest(values: np.ndarray) -> tuple[Any, Any]:
    """Return the largest size among ``values``, and where it is."""
    leaders = no_leaders(values)
    for at in range(0, len(values), lanes(values)):
        leaders = contest(leaders, magnitude(load(values, at)), at)
    return winner(leaders)
