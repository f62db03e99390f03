"""Coders whose coefficients keep their signs: the lasso and the ℓp penalty. Non-negative OMP borrows their move.

They share one move. The chosen atoms always meet their optimality conditions. The atom that
breaks its own by most is raised from zero while the others adjust, and any that reaches zero on
the way leaves. The objective falls with every move, so ties cannot cycle; and an atom that depends
on the chosen ones simply pushes one of them out.
"""

from typing import NamedTuple

import numpy as np

from featcore._kernels import factor, shortlist
from featcore._kernels.jit import kernel, part
from featcore._kernels.parts import (
    CANCELLATION,
    CUT_SHORT,
    DONE,
    DOUBTFUL,
    WEAK_PIVOT,
    CodeBatch,
    CodingProblems,
    in_span,
    less_rows,
    need_gram_row,
    own,
    place_of,
    sum_of_sizes,
    write_row,
)
from featcore._kernels.search import Leaders, contest, no_leaders, winner
from featcore._kernels.simd import counting, lanes, largest, load, magnitude, maximum, rolled, store, where_above

_TINY = 1e-300
_REWEIGHTINGS = 200_000  # a few dozen as a rule, but a coefficient on the point of vanishing lingers

_WORTH_A_LIST = 4_096
"""Once a pass over all atoms reads this many Gram entries, the lasso admits several atoms between passes..."""
_LISTED_SHARE = 0.25
"""...while they score above this share of the pass's best. Weaker ones would soon be pushed out again."""


class ActiveSet(NamedTuple):
    """Holds scratch space for one row. Chosen atoms are turned by ``signs``, so ``sizes`` is never negative."""

    support: np.ndarray  # its length is the most atoms that can be independent
    signs: np.ndarray
    sizes: np.ndarray
    z: np.ndarray  # signs · sizes, in the Gram matrix's type
    factor: np.ndarray
    right: np.ndarray
    fit: np.ndarray
    spare: np.ndarray
    c: np.ndarray  # (padded,): correlations with the residual
    shortlist: shortlist.Shortlist


@part
def _sign_sizes(s: ActiveSet, k: int) -> None:
    for i in range(k):
        rolled()
        s.z[i] = s.signs[i] * s.sizes[i]


@part
def score(
    gram: np.ndarray, start: np.ndarray, weights: np.ndarray, alpha: float, positive: bool, s: ActiveSet, k: int
) -> Leaders:
    """Score each atom by how far its correlation with the residual exceeds its penalty."""
    _sign_sizes(s, k)
    leaders = no_leaders(start)
    for at in range(0, len(start), lanes(start)):
        value = less_rows(load(start, at), gram, s.support, s.z, k, at)
        store(s.c, at, value)
        excess = (value if positive else magnitude(value)) - load(weights, at) * alpha
        leaders = contest(leaders, excess, at)
    return leaders


@part
def _drop(s: ActiveSet, k: int, leaving: int) -> int:
    factor.remove(s.factor, k, leaving, s.right, s.spare)
    s.support[leaving], s.signs[leaving], s.sizes[leaving] = s.support[k - 1], s.signs[k - 1], s.sizes[k - 1]
    return k - 1


@part
def _move(s: ActiveSet, k: int, step: float) -> tuple[float, int]:
    """Lower ``sizes`` by ``step · fit``, or by less if one reaches zero: the step taken, and that one."""
    if k <= lanes(s.sizes) and step < np.inf:  # as a rule none does, which one vector shows
        left = load(s.sizes, 0) - load(s.fit, 0) * step
        if largest(where_above(k, counting(left), 0 - left, -1.0)) < 0:
            store(s.sizes, 0, left)
            return step, -1
    fastest, leaving = 0.0, -1
    for i in range(k):
        rolled()
        rate = s.fit[i] / (s.sizes[i] + _TINY)
        leaving = i if rate > fastest else leaving
        fastest = rate if rate > fastest else fastest
    if fastest * step >= 1:
        step = 1 / fastest
    else:
        leaving = -1
    if step < np.inf:
        for at in range(0, k, lanes(s.sizes)):
            rolled()
            store(s.sizes, at, maximum(load(s.sizes, at) - load(s.fit, at) * step, 0.0))
    return step, leaving


@part
def admit(
    gram_row: np.ndarray, j: int, excess: float, weights: np.ndarray, s: ActiveSet, k: int
) -> tuple[int, float, float]:
    """Raise atom j to its optimum. Returns the new count, the fall in the objective, and j's pivot."""
    sign = np.copysign(1.0, s.c[j])
    size = gain = 0.0
    while True:
        for i in range(k):
            rolled()
            s.right[i] = gram_row[np.uint32(s.support[i])] * s.signs[i] * sign
        pivot = gram_row[j] - factor.solve(s.factor, k, s.right, s.fit, s.spare)
        if in_span(pivot, s.fit, k) or k == len(s.support):
            # It can only stand in for others, which helps if it bears less penalty than they do.
            pivot = relieved = 0.0
            for i in range(k):
                rolled()
                relieved += s.fit[i] * weights[s.support[i]]
            if size == 0 and relieved < 0.999 * weights[j]:
                return k, gain, 0.0
        step, leaving = _move(s, k, excess / pivot if pivot > 0 else np.inf)
        if step == np.inf:  # a dependent atom that nothing makes way for: its excess was rounding
            return k, gain, 0.0
        size += step
        gain += step * (excess - 0.5 * step * pivot)
        if leaving < 0:
            break
        excess = max(excess - step * pivot, 0.0)
        k = _drop(s, k, leaving)
    factor.append(s.factor, k, s.fit, pivot)
    s.support[k], s.signs[k], s.sizes[k] = j, sign, size
    return k + 1, gain, pivot


@part
def _polish(weights: np.ndarray, alpha: float, s: ActiveSet, k: int) -> int:
    """Take out the error that rounding has built up in the chosen atoms' conditions."""
    for i in range(k):
        rolled()
        s.right[i] = alpha * weights[s.support[i]] - s.signs[i] * s.c[s.support[i]]
    factor.solve(s.factor, k, s.right, s.fit, s.spare)
    _, leaving = _move(s, k, 1.0)
    return k if leaving < 0 else _drop(s, k, leaving)


@part
def _lasso_row(
    problems: CodingProblems, row: int, alpha: float, weights: np.ndarray, positive: bool, s: ActiveSet
) -> tuple[int, int]:
    """Solve the lasso for one row, where unit atom j's penalty is ``alpha · weights[j]``.

    Returns the count and status.
    """
    gram, norm = problems.gram[own(problems.gram, row)], problems.norms[row]
    k, status, drift = 0, DONE, np.inf
    for _ in range(problems.budget):
        peak, j = winner(score(gram, problems.correlations[row], weights, alpha, positive, s, k))
        size = norm + sum_of_sizes(s.sizes, k)
        noise = (2 + k / 16) * problems.rounding * size
        if peak <= noise:
            doubtful = size > CANCELLATION * norm
            for i in range(k):  # noise of a thousandth of the penalty would show in the objective
                rolled()
                doubtful |= noise > 1e-3 * alpha * weights[s.support[i]]
            return k, DOUBTFUL if doubtful else status
        if place_of(j, s.support, k) < k:  # nothing is wrong by more than the chosen atoms' own drift
            if peak > drift / 2:
                return k, DOUBTFUL
            before, k = k, _polish(weights, alpha, s, k)
            drift = peak if k == before else drift
            continue
        drift = np.inf if peak > 16 * noise else drift
        least, listed = max(_LISTED_SHARE * peak, 16 * noise), 0
        if k * len(s.c) >= _WORTH_A_LIST:
            listed = shortlist.fill(s.shortlist, s.c, positive, least, problems.correlations[row], weights, alpha)
        for extra in range(max(listed, 1)):  # j itself, and then the best listed atom for as long as one stands out
            if extra:
                _sign_sizes(s, k)
                peak, j = shortlist.best(s.shortlist, listed, gram, s.support, s.z, k, positive, s.c)
                if peak <= least or place_of(j, s.support, k) < k:
                    break
            need_gram_row(problems, row, j)
            k, _, pivot = admit(gram[j], j, np.float64(peak), weights, s, k)
            status = DOUBTFUL if pivot < WEAK_PIVOT else status
            if pivot == 0:
                if not extra:
                    return k, status
                break
    return k, CUT_SHORT


@part
def _write(out: CodeBatch, row: int, s: ActiveSet, k: int, scales: np.ndarray, least: float) -> None:
    """Write the row without its coefficients that only rounding keeps from zero."""
    kept = 0
    for i in range(k):
        rolled()
        s.support[kept], s.z[kept] = s.support[i], s.signs[i] * s.sizes[i]
        kept += s.sizes[i] > least
    write_row(out, row, s.support, s.z, kept, scales)


@kernel
def lasso(
    problems: CodingProblems, alpha: float, weights: np.ndarray, positive: bool, out: CodeBatch, s: ActiveSet
) -> None:
    for row in range(len(problems.norms)):
        k, out.status[row] = _lasso_row(problems, row, alpha, weights[own(weights, row)], positive, s)
        _write(out, row, s, k, problems.scales[own(problems.scales, row)], 1e-15 * problems.norms[row])


@part
def _reweight(start: np.ndarray, scales: np.ndarray, alpha: float, p: float, s: ActiveSet, k: int) -> tuple:
    """Solve the lasso whose weights are the ℓp penalty's slopes at the present code.

    The slope at zero is infinite, so only chosen atoms take part and one that leaves stays out.
    Returns the new count and the largest change.
    """
    for i in range(k):
        rolled()
        scale = np.float64(scales[s.support[i]])
        slope = alpha * p * scale * (s.sizes[i] * scale + _TINY) ** (p - 1)
        s.right[i] = s.signs[i] * start[s.support[i]] - slope
    factor.solve(s.factor, k, s.right, s.fit, s.spare)
    change = 0.0
    for i in range(k):
        rolled()
        s.fit[i] = s.sizes[i] - s.fit[i]
        change = max(change, abs(s.fit[i]))
    _, leaving = _move(s, k, 1.0)
    return (k, change) if leaving < 0 else (_drop(s, k, leaving), np.inf)


@kernel
def lp(
    problems: CodingProblems,
    first_alpha: float,
    weights: np.ndarray,
    alpha: float,
    p: float,
    out: CodeBatch,
    s: ActiveSet,
) -> None:
    for row in range(len(problems.norms)):
        start, norm = problems.correlations[row], problems.norms[row]
        scales = problems.scales[own(problems.scales, row)]
        k, status = _lasso_row(problems, row, first_alpha, weights[own(weights, row)], False, s)
        # Undo the lasso's shrinkage first: a small coefficient has a steep slope, and would die of it.
        k, _ = _reweight(start, scales, 0.0, p, s, k)
        for _ in range(_REWEIGHTINGS):
            k, change = _reweight(start, scales, alpha, p, s, k)
            if change > max(problems.rounding, 1e-10) * norm:
                continue
            # At a stationary point, this is what setting one coefficient to zero would save.
            best, leaving = 0.0, -1
            for i in range(k):
                rolled()
                saving = alpha * (1 - p) * (s.sizes[i] * scales[s.support[i]]) ** p - 0.5 * s.sizes[i] ** 2
                if saving > best:
                    best, leaving = saving, i
            if leaving < 0:
                break
            k = _drop(s, k, leaving)
        else:
            status = CUT_SHORT
        excess = 0.0  # of the objective over that of no atoms at all, at a stationary point
        for i in range(k):
            rolled()
            penalty = alpha * (s.sizes[i] * scales[s.support[i]]) ** p
            excess += (1 - p / 2) * penalty - 0.5 * s.signs[i] * s.sizes[i] * start[s.support[i]]
        out.status[row] = status
        _write(out, row, s, k if excess < 0 else 0, scales, 0.0)
