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
from featcore._kernels.simd import lanes, load, magnitude, maximum, prefetch, rolled, store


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


class Basis(NamedTuple):
    """Holds OMP's scratch space: Gram–Schmidt on the chosen atoms, carried out on their Gram rows."""

    panels: np.ndarray  # (padded / lanes, capacity, lanes): every atom's correlation with each orthogonalised atom
    inverse_pivots: np.ndarray  # one over each orthogonalised atom's squared norm
    weights: np.ndarray  # (capacity, capacity): how much of each earlier one was taken out of it
    distances: np.ndarray  # (padded,): every atom's squared distance from the span
    support: np.ndarray
    z: np.ndarray
    fit: np.ndarray


@part
def _to_atoms(coefficients: np.ndarray, weights: np.ndarray, k: int) -> None:
    """Convert from coefficients of the orthogonalised atoms to those of the atoms, by back substitution."""
    for last in range(k - 1, 0, -1):
        amount = coefficients[last]
        for i in range(last):
            rolled()
            coefficients[i] -= weights[last, i] * amount


@part
def _project_out(
    gram_row: np.ndarray, c: np.ndarray, basis: Basis, k: int, by_residual: bool, norm: float, least: float
) -> int:
    """Orthogonalise the k-th atom, take it out of the correlations, and find the next: one pass."""
    amount = c.dtype.type(basis.z[k])
    leaders = no_leaders(c)
    for at in range(0, len(c), lanes(c)):
        panel, new = basis.panels[np.uint64(at) // np.uint64(lanes(c))], load(gram_row, at)
        prefetch(gram_row, at + 4 * lanes(c))  # it may come from main memory
        for i in range(k):
            rolled()
            new = new - load(panel[i], 0) * basis.weights[k, i]
        store(panel[k], 0, new)
        value = load(c, at) - new * amount
        store(c, at, value)
        if by_residual:
            distance = load(basis.distances, at) - new * new * basis.inverse_pivots[k]
            store(basis.distances, at, distance)
            share = value * (1 / norm)
            merit = share * share / maximum(distance, least)
        else:
            merit = magnitude(value)
        leaders = contest(leaders, merit, at)
    return winner(leaders)[1]


@kernel
def omp(problems: CodingProblems, stop: StoppingRule, by_residual: bool, out: CodeBatch, basis: Basis) -> None:
    z, support = basis.z, basis.support
    for row in range(len(problems.norms)):
        gram, c, norm = problems.gram[own(problems.gram, row)], problems.correlations[row], problems.norms[row]
        left, size, k, status = norm * norm, norm, 0, DONE
        j, tol = strongest(c)[1], usable_tol(stop.tol, problems.rounding, norm)
        if by_residual:
            for at in range(0, len(c), lanes(c)):
                store(basis.distances, at, 1.0)
        while left > tol:
            if k == problems.budget:
                status = CUT_SHORT
                break
            need_gram_row(problems, row, j)
            correlation = np.float64(c[j])
            if abs(correlation) < FAINT * norm:
                status = DOUBTFUL
            if k == len(support) or abs(correlation) <= 2 * problems.rounding * size:
                break
            pivot = np.float64(gram[j, j])
            panel, lane = basis.panels[j // np.uint64(lanes(c))], j % np.uint64(lanes(c))
            for i in range(k):
                rolled()
                weight = panel[i, lane] * basis.inverse_pivots[i]
                basis.weights[k, i] = weight
                pivot -= weight * panel[i, lane]
            if pivot < WEAK_PIVOT:
                status = DOUBTFUL
                for i in range(k):
                    rolled()
                    basis.fit[i] = basis.weights[k, i]
                _to_atoms(basis.fit, basis.weights, k)
                if in_span(pivot, basis.fit, k) or place_of(j, support, k) < k:
                    break
            inverse = 1 / pivot
            gain = correlation * correlation * inverse
            if not worth_it(gain / 2, stop, problems, size):
                break
            support[k], z[k], basis.inverse_pivots[k] = j, correlation * inverse, inverse
            left -= gain
            size += abs(z[k])
            if near_tol(left, stop.tol, problems.rounding, norm):
                status = DOUBTFUL
            k += 1
            if k == stop.n_nonzero or left <= tol:
                break
            j = _project_out(gram[j], c, basis, k - 1, by_residual, norm, least_distance(problems.rounding))
        _to_atoms(z, basis.weights, k)
        if status == DONE and sum_of_sizes(z, k) > CANCELLATION * norm:
            status = DOUBTFUL
        out.status[row] = status
        write_row(out, row, support, z, k, problems.scales[own(problems.scales, row)])
