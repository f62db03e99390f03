"""One round of OMP in rounds: some steps for each row, among its listed atoms alone.

The listed atoms and the chosen ones are copied side by side, where they stay in cache, and the residual is made anew
after each step. So nothing here is as long as the dictionary. Rows are scaled to unit norm.
"""

from typing import NamedTuple

import numpy as np

from featcore._kernels.active_set import ActiveSet
from featcore._kernels.candidates import dot
from featcore._kernels.greedy import StoppingRule, worth_it
from featcore._kernels.jit import kernel, part
from featcore._kernels.parts import (
    CANCELLATION,
    DOUBTFUL,
    FAINT,
    WEAK_PIVOT,
    less_rows,
    near_tol,
    place_of,
    sum_of_sizes,
    usable_tol,
)
from featcore._kernels.refitting import add_greedily
from featcore._kernels.simd import lanes, load, rolled, store
from featcore._kernels.sparse_products import fetch_ahead


class Pursuits(NamedTuple):
    """Holds what the rows keep from round to round."""

    rows: np.ndarray  # (n_rows, padded features), at unit norm; a missing value is 0
    observed: np.ndarray  # the same shape, of 0 and 1; it has no rows if no value is missing
    norms: np.ndarray
    residuals: np.ndarray  # like ``rows``
    chosen: np.ndarray  # (n_rows, capacity): the atoms' numbers
    sizes: np.ndarray  # (n_rows, room): their coefficients, for unit rows and unit atoms
    data: np.ndarray  # (n_rows, capacity): the same, for both as the user gave them
    factors: np.ndarray  # (n_rows, capacity + 1, room); see `factor`
    counts: np.ndarray
    status: np.ndarray
    is_open: np.ndarray
    rounding: float
    resolution: float


class Candidates(NamedTuple):
    """Holds scratch space for one row's chosen atoms, followed by its listed ones."""

    unit: np.ndarray  # (n_places, padded features)
    numbers: np.ndarray
    scales: np.ndarray  # one over each one's norm on the observed entries
    gram_row: np.ndarray


@part
def _gather(
    atoms: np.ndarray, scales: np.ndarray, unseen: float, p: Pursuits, row: int, near: Candidates, n: int
) -> None:
    for place in range(n):
        atom, out, scale = atoms[near.numbers[place]], near.unit[place], scales[near.numbers[place]]
        fetch_ahead(atoms[near.numbers[min(place + 2, n - 1)]])
        rounded = out.dtype.type(scale)
        for f in range(len(atom)):
            out[f] = atom[f] * rounded
        if len(p.observed):
            for at in range(0, len(out), lanes(out)):
                store(out, at, load(out, at) * load(p.observed[row], at))
            energy = dot(out, out)
            stretch = 1 / np.sqrt(energy) if energy > unseen else 0.0
            for at in range(0, len(out), lanes(out)):
                store(out, at, load(out, at) * stretch)
            scale *= stretch
        near.scales[place] = scale


@part
def _best(
    near: Candidates, first: int, n: int, residual: np.ndarray, positive: bool, c: np.ndarray
) -> tuple[float, int]:
    """Find the atom, of those from ``first`` on, that is most correlated with the residual. A tie goes to the first."""
    peak, best = 0.0, first
    for place in range(first, n):
        c[place] = dot(near.unit[place], residual)
        merit = c[place] if positive else abs(c[place])
        if merit > peak or (merit == peak and near.numbers[place] < near.numbers[best]):
            peak, best = merit, place
    return peak, best


@part
def _steps(
    p: Pursuits, row: int, stop: StoppingRule, until: int, positive: bool, near: Candidates, n: int, s: ActiveSet
) -> bool:
    """Take steps until the row has so many atoms. Returns whether a new list could take it further."""
    norm, residual, k = p.norms[row], p.residuals[row], p.counts[row]
    first, tol = 0 if positive else k, usable_tol(stop.tol, p.rounding, norm)  # an atom that has left may come back
    for step in range(4 * len(s.support)):
        left = dot(residual, residual) * norm * norm
        if near_tol(left, stop.tol, p.rounding, norm):
            p.status[row] = DOUBTFUL
        if left <= tol or k >= until:
            return left > tol
        peak, j = _best(near, first, n, residual, positive, s.c)
        size = 1 + sum_of_sizes(s.sizes, k)
        # An atom that falls short in a stale list must not end the row, since the next list may hold a better one.
        if step > 0 and (peak < FAINT or not worth_it((peak * norm) ** 2 / 2, stop, p, size * norm)):
            return True
        if 0 < peak < FAINT:
            p.status[row] = DOUBTFUL
        if peak <= 2 * p.rounding * size or place_of(j, s.support, k) < k:
            return False
        near.gram_row[j] = dot(near.unit[j], near.unit[j])
        for i in range(k):
            near.gram_row[s.support[i]] = dot(near.unit[s.support[i]], near.unit[j])
        k, gain, pivot = add_greedily(near.gram_row, j, peak, near.scales, positive, s, k)
        if pivot < WEAK_PIVOT or size > CANCELLATION:
            p.status[row] = DOUBTFUL
        if pivot == 0 or not worth_it(gain * norm * norm, stop, p, size * norm):
            return False  # before the step is written, so that it leaves no trace
        for i in range(k):
            rolled()
            s.z[i], p.chosen[row, i] = s.sizes[i], near.numbers[s.support[i]]
            p.data[row, i] = s.sizes[i] * norm * near.scales[s.support[i]]
        p.counts[row] = k
        for at in range(0, len(residual), lanes(residual)):
            store(residual, at, less_rows(load(p.rows[row], at), near.unit, s.support, s.z, k, at))
    return True


@kernel
def take_round(
    atoms: np.ndarray,
    scales: np.ndarray,
    unseen: float,
    p: Pursuits,
    open_rows: np.ndarray,
    lists: np.ndarray,
    stop: StoppingRule,
    until: int,
    positive: bool,
    near: Candidates,
    spare: ActiveSet,
) -> None:
    """Take each open row on to ``until`` atoms."""
    for number in range(len(open_rows)):
        row = open_rows[number]
        n = k = p.counts[row]
        for i in range(k):
            spare.support[i], near.numbers[i] = i, p.chosen[row, i]
        for atom in lists[number]:
            near.numbers[n] = atom
            n += place_of(atom, p.chosen[row], k) == k
        _gather(atoms, scales, unseen, p, row, near, n)
        s = ActiveSet(
            spare.support,
            spare.signs,
            p.sizes[row],
            spare.z,
            p.factors[row],
            spare.right,
            spare.fit,
            spare.spare,
            spare.c,
            spare.shortlist,
        )
        p.is_open[row] = _steps(p, row, stop, until, positive, near, n, s)
