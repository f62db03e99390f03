"""Matching pursuit and orthogonal matching pursuit, from the Gram matrix."""

from typing import NamedTuple

import numpy as np

from featcore._kernels.jit import kernel, part
from featcore._kernels.parts import (
    CANCELLATION,
    CUT_SHORT,
    DONE,
    DOUBTFUL,
    FAINT,
    WEAK_PIVOT,
    CodeBatch,
    CodingProblems,
    in_span,
    near_tol,
    need_gram_row,
    own,
    place_of,
    sum_of_sizes,
    usable_tol,
    write_row,
)
from featcore._kernels.search import contest, no_leaders, strongest, winner
from featcore._kernels.simd import aligned, lanes, load, magnitude, maximum, padded, prefetch, rolled, store

_CACHED_ATOMS = 512
"""With more, a Gram row may come from main memory."""


class StoppingRule(NamedTuple):
    """Holds a greedy coder's stopping rules. The first one that is met ends the row."""

    n_nonzero: int
    tol: float  # on the squared residual norm; -inf for none
    penalty: float  # the least fall in ½‖r‖² that is worth an atom


@part
def worth_it(gain: float, stop: StoppingRule, problems: CodingProblems, size: float) -> bool:
    """Say whether a fall in ½‖r‖² pays the penalty, and is more than fitting the input's own rounding."""
    return gain >= stop.penalty and gain > (problems.resolution * size) ** 2


@kernel
def least_distance(rounding: float) -> float:
    """Return the floor on an atom's squared distance from the span.

    No atom counts as nearer to the span than this, or one that is in it would win on rounding.
    """
    return max(16 * rounding, 1e-10)


@kernel
def mp(problems: CodingProblems, stop: StoppingRule, out: CodeBatch, support: np.ndarray, z: np.ndarray) -> None:
    for row in range(len(problems.norms)):
        gram, c, norm = problems.gram[own(problems.gram, row)], problems.correlations[row], problems.norms[row]
        left, count, status = norm * norm, 0, DONE
        (peak, j), tol = strongest(c), usable_tol(stop.tol, problems.rounding, norm)
        for step in range(stop.n_nonzero):
            if left <= tol:
                break
            if step == problems.budget:
                status = CUT_SHORT
                break
            if peak <= 4 * problems.resolution * norm:
                break
            need_gram_row(problems, row, j)
            amount = c[j]
            left -= np.float64(amount) ** 2
            if peak < FAINT * norm or near_tol(left, stop.tol, problems.rounding, norm):
                status = DOUBTFUL
            slot = place_of(j, support, count)
            if slot == count:
                support[slot], z[slot] = j, 0.0
                count += 1
            z[slot] += amount
            leaders = no_leaders(c)
            for at in range(0, len(c), lanes(c)):
                value = load(c, at) - load(gram[j], at) * amount
                store(c, at, value)
                leaders = contest(leaders, magnitude(value), at)
            peak, j = winner(leaders)
        out.status[row] = status
        write_row(out, row, support, z, count, problems.scales[own(problems.scales, row)])


class Bases(NamedTuple):
    """Holds OMP's scratch space: Gram–Schmidt on the chosen atoms, carried out on their Gram rows.

    The first axis is a few rows, which take each step in turn. One's step waits on its own last results most of the
    time, and the CPU fills that wait with another's.
    """

    panels: np.ndarray  # (rows, padded / lanes, capacity, lanes): every atom's correlation with each orthogonalised one
    inverse_pivots: np.ndarray  # one over each orthogonalised atom's squared norm
    weights: np.ndarray  # (rows, capacity + 1, capacity): how much of each earlier one was taken out of it
    distances: np.ndarray  # (rows, padded): every atom's squared distance from the span
    support: np.ndarray
    z: np.ndarray
    fit: np.ndarray  # (capacity,)
    best: np.ndarray  # (rows,): the next atom, or -1 once the row has ended
    counts: np.ndarray
    left: np.ndarray  # the residual's squared norm
    sizes: np.ndarray  # the row's norm, plus its coefficients' sizes


def empty_bases(n_rows: int, width: int, capacity: int, dtype: np.dtype) -> Bases:
    size = padded(1, dtype)
    return Bases(
        panels=aligned((n_rows, width // size, capacity | 1, size), dtype),  # odd, for the reason of `staggered`
        inverse_pivots=np.empty((n_rows, capacity), dtype),
        weights=np.empty((n_rows, capacity + 1, capacity), dtype),
        distances=aligned((n_rows, width), dtype),
        support=np.empty((n_rows, capacity), np.int32),
        z=np.empty((n_rows, capacity)),
        fit=np.empty(capacity),
        best=np.empty(n_rows, np.int64),
        counts=np.empty(n_rows, np.int64),
        left=np.empty(n_rows),
        sizes=np.empty(n_rows),
    )


@part
def _to_atoms(coefficients: np.ndarray, weights: np.ndarray, k: int) -> None:
    """Convert from coefficients of the orthogonalised atoms to those of the atoms, by back substitution."""
    for last in range(k - 1, 0, -1):
        amount = coefficients[last]
        for i in range(last):
            rolled()
            coefficients[i] -= weights[last, i] * amount


@part
def _project_out(problems: CodingProblems, row: int, b: Bases, slot: int, k: int, by_residual: bool) -> int:
    """Orthogonalise the k-th atom, take it out of the correlations, and find the next: one pass."""
    gram_row, c = problems.gram[np.uint64(own(problems.gram, row)), np.uint32(b.best[slot])], problems.correlations[row]
    amount, weights, distances = c.dtype.type(b.z[slot, k]), b.weights[slot, k], b.distances[slot]
    leaders = no_leaders(c)
    for at in range(0, len(c), lanes(c)):
        panel, new = b.panels[slot, np.uint64(at) // np.uint64(lanes(c))], load(gram_row, at)
        if len(c) > _CACHED_ATOMS:
            prefetch(gram_row, at + 4 * lanes(c))
        for i in range(k):
            rolled()
            new = new - load(panel[i], 0) * weights[i]
        store(panel[k], 0, new)
        value = load(c, at) - new * amount
        store(c, at, value)
        if by_residual:
            distance = load(distances, at) - new * new * b.inverse_pivots[slot, k]
            store(distances, at, distance)
            share = value * (1 / problems.norms[row])
            merit = share * share / maximum(distance, least_distance(problems.rounding))
        else:
            merit = magnitude(value)
        leaders = contest(leaders, merit, at)
    return winner(leaders)[1]


@part
def _take(
    problems: CodingProblems, row: int, stop: StoppingRule, b: Bases, slot: int, k: int, status: np.ndarray
) -> bool:
    """Add the row's best atom to its k others, unless a rule forbids it. Returns whether the row goes on."""
    j, c, norm, size = np.uint64(b.best[slot]), problems.correlations[row], problems.norms[row], b.sizes[slot]
    if k == problems.budget:
        status[row] = CUT_SHORT
        return False
    need_gram_row(problems, row, j)
    correlation, weights, inverses = np.float64(c[j]), b.weights[slot, k], b.inverse_pivots[slot]
    if abs(correlation) < FAINT * norm:
        status[row] = DOUBTFUL
    if k == len(b.fit) or abs(correlation) <= 2 * problems.rounding * size:
        return False
    pivot = np.float64(problems.gram[np.uint64(own(problems.gram, row)), j, j])
    panel, lane = b.panels[slot, j // np.uint64(lanes(c))], j % np.uint64(lanes(c))
    for i in range(k):
        rolled()
        weights[i] = weight = panel[i, lane] * inverses[i]
        pivot -= weight * panel[i, lane]
    if pivot < WEAK_PIVOT:
        status[row] = DOUBTFUL
        for i in range(k):
            rolled()
            b.fit[i] = weights[i]
        _to_atoms(b.fit, b.weights[slot], k)
        if in_span(pivot, b.fit, k) or place_of(j, b.support[slot], k) < k:
            return False
    inverse = 1 / pivot
    gain = correlation * correlation * inverse
    if not worth_it(gain / 2, stop, problems, size):
        return False
    b.support[slot, k], b.z[slot, k], inverses[k] = j, correlation * inverse, inverse
    b.left[slot], b.sizes[slot], b.counts[slot] = b.left[slot] - gain, size + abs(correlation * inverse), k + 1
    if stop.tol < 0:
        return k + 1 != stop.n_nonzero
    if near_tol(b.left[slot], stop.tol, problems.rounding, norm):
        status[row] = DOUBTFUL
    return k + 1 != stop.n_nonzero and b.left[slot] > usable_tol(stop.tol, problems.rounding, norm)


@kernel
def omp(problems: CodingProblems, stop: StoppingRule, by_residual: bool, out: CodeBatch, b: Bases) -> None:
    for start in range(0, len(problems.norms), len(b.best)):
        first, slots = np.uint64(start), range(np.uint64(min(len(b.best), len(problems.norms) - start)))
        for slot in slots:
            rolled()
            c, norm = problems.correlations[first + slot], problems.norms[first + slot]
            for at in range(0, len(c) * (len(c) <= _CACHED_ATOMS), lanes(c)):  # for the next group
                prefetch(c, at + len(b.best) * len(c))
            b.left[slot], b.sizes[slot], b.counts[slot], out.status[first + slot] = norm * norm, norm, 0, DONE
            b.best[slot] = (
                np.int64(strongest(c)[1]) if norm * norm > usable_tol(stop.tol, problems.rounding, norm) else -1
            )
            for at in range(0, len(c) * by_residual, lanes(c)):
                store(b.distances[slot], at, 1.0)
        for k in range(len(b.fit) + 1):
            n_open = 0
            for slot in slots:
                rolled()
                if b.best[slot] >= 0 and _take(problems, first + slot, stop, b, slot, k, out.status):
                    n_open += 1
                else:
                    b.best[slot] = -1
            if n_open == 0:
                break
            for slot in slots:
                rolled()
                if b.best[slot] >= 0:
                    b.best[slot] = _project_out(problems, first + slot, b, slot, k, by_residual)
        for slot in slots:
            rolled()
            row, z, k = np.int64(first + slot), b.z[slot], b.counts[slot]
            _to_atoms(z, b.weights[slot], k)
            if out.status[row] == DONE and sum_of_sizes(z, k) > CANCELLATION * problems.norms[row]:
                out.status[row] = DOUBTFUL
            write_row(out, row, b.support[slot], z, k, problems.scales[own(problems.scales, row)])
