"""Penalties on the norms of groups of coefficients: the group lasso, its trees, and the multi-task lasso.

One solver serves all three. It codes a set of rows together, which is one row unless they share their atoms. A round
takes a proximal step over all atoms, to see which of them want to enter, and then runs FISTA (Beck and Teboulle, 2009)
on that working set alone. It ends when the set meets its optimality conditions and no other atom wants in.
Everything is float64.
"""

from typing import NamedTuple

import numpy as np

from featcore._kernels.jit import kernel, part
from featcore._kernels.parts import CUT_SHORT, DONE, CodeBatch
from featcore._kernels.simd import (
    aligned,
    lanes,
    largest,
    load,
    magnitude,
    maximum,
    padded,
    rolled,
    staggered,
    store,
    total,
    zeros,
)

_ENTERING_SHARE = 0.25
"""A group enters if its squared step is at least this share of the largest. Weaker ones would soon leave again."""

_ROUGHNESS = 0.04
"""While atoms still enter, the working set is solved only to this share of their largest step."""

_PRUNING_ROUNDS = 12
"""After so many, unused atoms stay in the working set, so that it cannot cycle."""

_MOST_GATHERED = 1_024


class GroupPenalty(NamedTuple):
    """Holds a penalty on atoms that are ordered so that each group is a range. A group follows those inside it."""

    firsts: np.ndarray  # (n_groups,)
    stops: np.ndarray
    weights: np.ndarray  # of each group's norm
    l1: np.ndarray  # (padded,): the weight of each atom's size...
    ridge: np.ndarray  # ...and of half its square
    positive: bool


class GroupDictionary(NamedTuple):
    """Holds the atoms in the order of their groups, each divided by its tree's typical length."""

    atoms: np.ndarray  # (n_atoms, padded)
    columns: np.ndarray  # (n_features, padded): their transpose
    homes: np.ndarray  # (n_atoms,): the smallest group that each is in
    places: np.ndarray  # (n_atoms,): where each of the user's atoms is
    scales: np.ndarray  # (n_atoms,): takes a coefficient back to the user's atom
    steepest: float  # a bound on the curvature


class GroupProblems(NamedTuple):
    rows: np.ndarray  # (n_rows, padded), with 0 for a missing value
    observed: np.ndarray  # the same shape, of 1 and 0; it has no rows if none is missing
    correlations: np.ndarray  # (n_rows, padded)
    starts: np.ndarray  # of each set of rows that is coded together, and the end of the last
    gram: np.ndarray  # it has no rows if it is too large, or values are missing
    accuracy: float  # of the optimality conditions, as a share of...
    least_penalty: float  # ...this, or of the rows' largest correlation if that is less
    budget: int


class GroupScratch(NamedTuple):
    code: np.ndarray  # (most rows, padded), over all atoms
    start: np.ndarray  # the working set's correlations with the rows
    points: np.ndarray  # (3, most rows, padded): FISTA's last, present and next codes...
    slopes: np.ndarray  # ...and their correlations with the residual
    energies: np.ndarray  # (padded,)
    factors: np.ndarray
    scores: np.ndarray  # (n_groups,)
    chosen: np.ndarray  # the working set
    ranks: np.ndarray  # (n_atoms + 1,): how many chosen atoms come before each
    penalty: GroupPenalty  # on the working set
    gram: np.ndarray  # of the working set
    residual: np.ndarray


def empty(most_rows: int, n_atoms: int, n_features: int, penalty: GroupPenalty) -> GroupScratch:
    width, side = staggered(n_atoms, np.float64), padded(min(n_atoms, 2 * n_features, _MOST_GATHERED), np.float64)
    tables, lists = aligned((8, most_rows, width), np.float64, np.zeros), aligned((4, width), np.float64, np.zeros)
    firsts, stops, weights = (np.empty_like(each) for each in penalty[:3])
    return GroupScratch(
        code=tables[0],
        start=tables[1],
        points=tables[2:5],
        slopes=tables[5:],
        energies=lists[0],
        factors=lists[1],
        scores=np.empty(len(weights)),
        chosen=np.empty(n_atoms, np.uint32),
        ranks=np.empty(n_atoms + 1, np.uint32),
        penalty=GroupPenalty(firsts, stops, weights, lists[2], lists[3], penalty.positive),
        gram=aligned((side, staggered(side, np.float64)), np.float64, np.zeros),
        residual=aligned((padded(n_features, np.float64),), np.float64),
    )


@part
def _shrink(values: np.ndarray, m: int, k: int, p: GroupPenalty, n_groups: int, step: float, s: GroupScratch) -> None:
    """Apply the penalty's proximal map to m rows of k values, and leave each atom's energy in ``s.energies``.

    For nested groups it is each group's own map in turn, from the inside out (Jenatton et al., 2011).
    """
    energies, factors = s.energies, s.factors
    for at in range(0, k, lanes(energies)):
        rolled()
        cut, energy = load(p.l1, at) * step, zeros(energies)
        for t in range(m):
            rolled()
            given = load(values[t], at)
            kept = maximum(given - cut, 0.0)
            if not p.positive:
                kept = kept - maximum(0.0 - given - cut, 0.0)
            store(values[t], at, kept)
            energy = energy + kept * kept
        store(energies, at, energy)
        store(factors, at, 1.0)
    step *= np.sqrt(m)
    for g in range(n_groups):
        rolled()
        squares, cut = 0.0, step * p.weights[g]
        for j in range(p.firsts[g], p.stops[g]):
            rolled()
            squares += energies[j]
        factor = 1 - cut / np.sqrt(squares) if squares > cut * cut else 0.0
        for j in range(p.firsts[g], p.stops[g]):
            rolled()
            factors[j] *= factor
            energies[j] *= factor * factor
    for t in range(m):
        rolled()
        for at in range(0, k, lanes(factors)):
            rolled()
            store(values[t], at, load(values[t], at) * load(factors, at))


@part
def _subtract_chosen(
    start: np.ndarray, table: np.ndarray, width: int, chosen: np.ndarray, z: np.ndarray, k: int, out: np.ndarray
) -> None:
    for at in range(0, width, lanes(out)):
        left = load(start, at)
        for i in range(k):
            rolled()
            left = left - load(table[chosen[i]], at) * z[i]
        store(out, at, left)


@part
def _subtract_leading(start: np.ndarray, table: np.ndarray, width: int, z: np.ndarray, k: int, out: np.ndarray) -> None:
    """Subtract a table's first k rows, times z. Two at a time hide the latency of the sums."""
    for at in range(0, width, lanes(out)):
        rolled()
        even, odd = load(start, at), zeros(out)
        for i in range(k // 2):
            rolled()
            even = even - load(table[2 * i], at) * z[2 * i]
            odd = odd - load(table[2 * i + 1], at) * z[2 * i + 1]
        if k % 2:
            even = even - load(table[k - 1], at) * z[k - 1]
        store(out, at, even + odd)


@part
def _find_residual(
    d: GroupDictionary, problems: GroupProblems, row: int, z: np.ndarray, k: int, s: GroupScratch
) -> None:
    r = s.residual
    _subtract_chosen(problems.rows[row], d.atoms, len(r), s.chosen, z, k, r)
    if len(problems.observed):
        for at in range(0, len(r), lanes(r)):
            store(r, at, load(r, at) * load(problems.observed[row], at))


@part
def _is_gathered(problems: GroupProblems, k: int, s: GroupScratch) -> bool:
    """Say whether the working set has a Gram matrix. If not, products go through the residual."""
    return len(problems.gram) > 0 and k <= len(s.gram)


@part
def _find_slopes(
    d: GroupDictionary, problems: GroupProblems, first: int, m: int, k: int, which: int, s: GroupScratch
) -> None:
    """Correlate the working set with the residuals of one of FISTA's points, less the ridge's pull."""
    for t in range(m):
        rolled()
        z, out, r = s.points[which, t], s.slopes[which, t], s.residual
        if _is_gathered(problems, k, s):
            _subtract_leading(s.start[t], s.gram, k, z, k, out)
            continue
        _find_residual(d, problems, first + t, z, k, s)
        store(out, (k - 1) // lanes(out) * lanes(out), 0.0)
        for i in range(k):
            products = zeros(r)
            for at in range(0, len(r), lanes(r)):
                rolled()
                products = products + load(d.atoms[s.chosen[i]], at) * load(r, at)
            out[i] = total(products) - s.penalty.ridge[i] * z[i]


@part
def _survey(
    d: GroupDictionary, p: GroupPenalty, problems: GroupProblems, first: int, m: int, k: int, s: GroupScratch
) -> float:
    """Take a proximal step over all atoms, and score each group by the squared step of its atoms outside the set."""
    n_atoms, steps, z = len(d.atoms), s.points[0], s.points[1, 0]
    for t in range(m):
        out, code = steps[t], s.code[t]
        for i in range(k):
            z[i] = code[s.chosen[i]]
        if len(problems.gram) or k == 0:
            _subtract_chosen(problems.correlations[first + t], problems.gram, n_atoms, s.chosen, z, k, out)
        else:
            _find_residual(d, problems, first + t, z, k, s)
            for f in range(len(d.columns)):
                s.residual[f] = -s.residual[f]
            out[:] = 0
            _subtract_leading(out, d.columns, n_atoms, s.residual, len(d.columns), out)
        for at in range(0, n_atoms, lanes(out)):
            store(out, at, load(out, at) + load(code, at) * (1.0 - load(p.ridge, at)))
    _shrink(steps, m, n_atoms, p, len(p.weights), 1.0, s)
    for i in range(k):
        s.energies[s.chosen[i]] = 0
    s.scores[:] = 0
    best = 0.0
    for j in range(n_atoms):
        if s.energies[j] > 0:
            s.scores[d.homes[j]] += s.energies[j]
            best = max(best, s.scores[d.homes[j]])
    return best


@part
def _choose(d: GroupDictionary, m: int, k: int, least: float, prunes: bool, s: GroupScratch) -> int:
    """Make the next working set: the atoms in use, and those whose group scores at least so much."""
    is_kept = s.factors
    is_kept[:] = 0
    for i in range(k):
        j = s.chosen[i]
        is_kept[j] = not prunes
        for t in range(m):
            is_kept[j] += s.code[t, j] != 0
    k = 0
    for j in range(len(d.atoms)):
        s.ranks[j], s.chosen[np.uint64(k)] = k, j
        k += (is_kept[j] > 0) | ((s.energies[j] > 0) & (s.scores[d.homes[j]] >= least))
    s.ranks[len(d.atoms)] = k
    return k


@part
def _gather(p: GroupPenalty, problems: GroupProblems, first: int, m: int, k: int, s: GroupScratch) -> int:
    """Copy out the working set's part of the problem, padded with zeros. Returns its number of groups."""
    own, n_groups, tail = s.penalty, 0, (k - 1) // lanes(s.factors) * lanes(s.factors)
    for g in range(len(p.weights)):
        low, high = s.ranks[p.firsts[g]], s.ranks[p.stops[g]]
        own.firsts[n_groups], own.stops[n_groups], own.weights[n_groups] = low, high, p.weights[g]
        n_groups += high > low
    for i in range(k):
        own.l1[i], own.ridge[i] = p.l1[s.chosen[i]], p.ridge[s.chosen[i]]
    for t in range(m):
        start, z = s.start[t], s.points[1, t]
        store(start, tail, 0.0)
        store(z, tail, 0.0)
        for i in range(k):
            start[i], z[i] = problems.correlations[first + t, s.chosen[i]], s.code[t, s.chosen[i]]
    if _is_gathered(problems, k, s):
        for i in range(k):
            whole, gathered = problems.gram[s.chosen[i]], s.gram[i]
            store(gathered, tail, 0.0)
            for other in range(k):
                rolled()
                gathered[other] = whole[s.chosen[other]]
            gathered[i] += own.ridge[i]
    return n_groups


@part
def _fista(
    d: GroupDictionary,
    problems: GroupProblems,
    first: int,
    m: int,
    k: int,
    n_groups: int,
    target: float,
    curvature: float,
    budget: int,
    s: GroupScratch,
) -> tuple[float, float, int]:
    """Improve ``s.code`` on the working set, until its optimality conditions hold to within ``target``.

    The momentum restarts when it points uphill (O'Donoghue and Candès, 2015), and the step follows the curvature that
    is met. Returns how well the conditions hold, that curvature, and what is left of the budget.
    """
    last, now, new, momentum, error = 0, 1, 2, 0.0, np.inf
    _find_slopes(d, problems, first, m, k, now, s)
    for t in range(m):
        for at in range(0, k, lanes(s.factors)):
            rolled()
            store(s.points[last, t], at, 0.0)
            store(s.slopes[last, t], at, 0.0)
    while budget > 0 and error > target:
        budget, step = budget - 1, 1 / curvature
        for t in range(m):
            rolled()
            for at in range(0, k, lanes(s.factors)):
                rolled()
                here = load(s.points[now, t], at) + load(s.slopes[now, t], at) * step
                before = load(s.points[last, t], at) + load(s.slopes[last, t], at) * step
                store(s.points[new, t], at, here + (here - before) * momentum)
        _shrink(s.points[new], m, k, s.penalty, n_groups, step, s)
        _find_slopes(d, problems, first, m, k, new, s)
        length = bend = along = worst = 0.0
        for t in range(m):
            rolled()
            lengths = bends = alongs = worsts = zeros(s.factors)
            for at in range(0, k, lanes(s.factors)):
                rolled()
                z, slope = load(s.points[now, t], at), load(s.slopes[now, t], at)
                stride = load(s.points[new, t], at) - z
                move = stride - (z - load(s.points[last, t], at)) * momentum
                fall = slope + (slope - load(s.slopes[last, t], at)) * momentum - load(s.slopes[new, t], at)
                lengths, bends, alongs = lengths + move * move, bends + move * fall, alongs + move * stride
                worsts = maximum(worsts, magnitude(move * curvature - fall))
            length, bend, along = length + total(lengths), bend + total(bends), along + total(alongs)
            worst = max(worst, largest(worsts))
        if bend > curvature * length * 1.001 and curvature < d.steepest and worst > target:
            curvature = min(max(bend / length, 1.25 * curvature), d.steepest)
            continue
        last, now, new, error = now, new, last, worst
        momentum, curvature = (0.0, 0.8 * curvature) if along < 0 else (1.0, curvature)
    for t in range(m):
        for i in range(k):
            s.code[t, s.chosen[i]] = s.points[now, t, i]
    return error, curvature, budget


@part
def _solve(d: GroupDictionary, p: GroupPenalty, problems: GroupProblems, first: int, m: int, s: GroupScratch) -> int:
    """Find the codes of m rows, in ``s.code``, and return their status."""
    strongest = 0.0
    for t in range(m):
        for at in range(0, len(d.atoms), lanes(s.factors)):
            store(s.code[t], at, 0.0)
            strongest = max(strongest, largest(magnitude(load(problems.correlations[first + t], at))))
    tol = problems.accuracy * min(max(problems.least_penalty, 1e-4 * strongest), strongest)
    k, rounds, error, curvature, budget = 0, 0, 0.0, 1.0, problems.budget
    while budget > 0:
        best = _survey(d, p, problems, first, m, k, s)
        if best <= tol * tol and error <= tol:
            return DONE
        k, rounds = _choose(d, m, k, _ENTERING_SHARE * best, rounds < _PRUNING_ROUNDS, s), rounds + 1
        if k == 0:
            return DONE
        n_groups, target = _gather(p, problems, first, m, k, s), max(tol, _ROUGHNESS * np.sqrt(best / m))
        error, curvature, budget = _fista(d, problems, first, m, k, n_groups, target, curvature, budget, s)
    return CUT_SHORT


@kernel
def group_lasso(d: GroupDictionary, p: GroupPenalty, problems: GroupProblems, out: CodeBatch, s: GroupScratch) -> None:
    """Minimise ``½‖X − ZD‖² + √m·Σ weights[g]·‖Z_g‖`` and the atoms' own penalties, for each set of m rows."""
    place = np.uint64(0)
    for number in range(len(problems.starts) - 1):
        first, m = problems.starts[number], problems.starts[number + 1] - problems.starts[number]
        status = _solve(d, p, problems, first, m, s)
        for t in range(m):
            for atom in range(len(d.places)):
                out.indices[place], out.data[place] = atom, s.code[t, d.places[atom]] * d.scales[atom]
                place += np.uint64(out.data[place] != 0)
            out.indptr[first + t + 1], out.status[first + t] = place, status
