"""One vector of promising atoms, whose scores the lasso can keep up to date without a pass over all atoms.

It only saves passes. A row still ends on a whole one, in which no atom breaks its conditions.
"""

from typing import Any, NamedTuple

import numpy as np

from featcore._kernels.jit import part
from featcore._kernels.search import contest, no_leaders, winner
from featcore._kernels.simd import (
    aligned,
    counting,
    lanes,
    load,
    magnitude,
    maximum,
    padded,
    rolled,
    store,
    where_above,
    zeros,
)


class Shortlist(NamedTuple):
    atoms: np.ndarray
    start: np.ndarray  # their correlations with the row
    penalties: np.ndarray
    spare: np.ndarray
    gram: np.ndarray  # (capacity, lanes): their correlations with each chosen atom
    made_for: np.ndarray  # (capacity,): the atom that each row of that belongs to


def empty(capacity: int, dtype: np.dtype) -> Shortlist:
    table = aligned((3 + capacity, padded(1, dtype)), dtype, np.zeros)
    atoms, made_for = np.zeros(table.shape[1], np.uint32), np.empty(capacity, np.int32)
    return Shortlist(atoms, table[0], table[1], table[2], table[3:], made_for)


@part
def fill(
    short: Shortlist, c: np.ndarray, positive: bool, least: float, start: np.ndarray, weights: np.ndarray, alpha: float
) -> int:
    """List each lane's best atom if it scores above ``least``. Returns their number."""
    peaks, places = zeros(c), zeros(c)
    for at in range(0, len(c), lanes(c)):
        excess = (load(c, at) if positive else magnitude(load(c, at))) - load(weights, at) * alpha
        peaks, places = maximum(excess, peaks), where_above(excess, peaks, at, places)
    store(short.spare, 0, peaks)
    store(short.penalties, 0, places + counting(start))
    count = 0
    for lane in range(lanes(start)):
        short.atoms[count] = short.penalties[lane]
        count += short.spare[lane] > least
    store(short.penalties, 0, np.inf)  # so that an empty place never leads
    for i in range(count):
        rolled()
        short.start[i], short.penalties[i] = start[short.atoms[i]], alpha * weights[short.atoms[i]]
    short.made_for[:] = -1
    return count


@part
def best(
    short: Shortlist,
    count: int,
    gram: np.ndarray,
    support: np.ndarray,
    z: np.ndarray,
    k: int,
    positive: bool,
    c: np.ndarray,
) -> tuple[Any, Any]:
    """Return the most by which a listed atom's correlation exceeds its penalty, and that atom, whose ``c`` is set."""
    value = load(short.start, 0)
    for i in range(k):
        rolled()
        if short.made_for[i] != support[i]:
            short.made_for[i], whole, few = support[i], gram[np.uint32(support[i])], short.gram[i]
            for place in range(count):
                few[place] = whole[short.atoms[place]]
        value = value - load(short.gram[i], 0) * z[i]
    excess = (value if positive else magnitude(value)) - load(short.penalties, 0)
    peak, place = winner(contest(no_leaders(c), excess, 0))
    store(short.spare, 0, value)
    c[short.atoms[place]] = short.spare[place]
    return peak, np.uint64(short.atoms[place])
