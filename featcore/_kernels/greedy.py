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
    Problems,
    Solutions,
    find,
    in_span,
    less_rows,
    near_tol,
    need_gram_row,
    own,
    place_of,
    score,
    sum_of_sizes,
    usable_tol,
    write_row,
)
from featcore._kernels.simd import lanes, largest, load, magnitude, maximum, no_peaks, raise_peaks, store


class Stop(NamedTuple):
    """A greedy coder's stopping rules. The first one that is met ends the row."""

    n_nonzero: int
    tol: float  # on the squared residual norm; -inf for none
    penalty: float  # the least fall in ½‖r‖² that is worth an atom


@part
def worth_it(gain: float, stop: Stop, problems: Problems, size: float) -> bool:
    """Whether a fall in ½‖r‖² pays the penalty, and is more than fitting the input's own rounding."""
    return gain >= stop.penalty and gain > (problems.resolution * size) ** 2


@kernel
def least_distance(rounding: float) -> float:
    """No atom counts as nearer to the span than this, or one that is in it would win on rounding."""
    return max(16 * rounding, 1e-10)


@kernel
def mp(problems: Problems, stop: Stop, out: Solutions, scores: np.ndarray, support: np.ndarray, z: np.ndarray) -> None:
    for row in range(len(problems.norms)):
        gram, c, norm = problems.gram[own(problems.gram, row)], problems.correlations[row], problems.norms[row]
        left, count, status = norm * norm, 0, DONE
        peak, tol = score(c, scores), usable_tol(stop.tol, problems.rounding, norm)
        for step in range(stop.n_nonzero):
            if left <= tol:
                break
            if step == problems.budget:
                status = CUT_SHORT
                break
            if peak <= 4 * problems.resolution * norm:
                break
            j = find(scores, peak)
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
            best = no_peaks(c)
            for at in range(0, len(c), lanes(c)):
                value = load(c, at) - load(gram[j], at) * amount
                store(c, at, value)
                store(scores, at, magnitude(value))
                best = raise_peaks(best, magnitude(value))
            peak = largest(best)
        out.status[row] = status
        write_row(out, row, support, z, count, problems.scales[own(problems.scales, row)])


class Basis(NamedTuple):
    """OMP's scratch space: Gram–Schmidt on the chosen atoms, carried out on their Gram rows."""

    rows: np.ndarray  # (capacity, padded): every atom's correlation with each orthogonalised atom
    order: np.ndarray  # 0, 1, 2, ...
    inverse_pivots: np.ndarray  # one over each orthogonalised atom's squared norm
    weights: np.ndarray  # (capacity, capacity): how much of each earlier one was taken out of it
    distances: np.ndarray  # (padded,): every atom's squared distance from the span
    scores: np.ndarray
    support: np.ndarray
    z: np.ndarray
    fit: np.ndarray


@part
def _to_atoms(coefficients: np.ndarray, weights: np.ndarray, k: int) -> None:
    """From coefficients of the orthogonalised atoms to those of the atoms, by back substitution."""
    for last in range(k - 1, 0, -1):
        amount = coefficients[last]
        for i in range(last):
            coefficients[i] -= weights[last, i] * amount


@part
def _project_out(
    gram_row: np.ndarray, c: np.ndarray, basis: Basis, k: int, by_residual: bool, norm: float, least: float
) -> float:
    """Orthogonalise the k-th atom, take it out of the correlations, and score every atom: one pass."""
    amount = c.dtype.type(basis.z[k])
    best = no_peaks(c)
    for at in range(0, len(c), lanes(c)):
        new = less_rows(load(gram_row, at), basis.rows, basis.order, basis.weights[k], k, at)
        store(basis.rows[k], at, new)
        value = load(c, at) - new * amount
        store(c, at, value)
        if by_residual:
            distance = load(basis.distances, at) - new * new * basis.inverse_pivots[k]
            store(basis.distances, at, distance)
            share = value * (1 / norm)
            merit = share * share / maximum(distance, least)
        else:
            merit = magnitude(value)
        store(basis.scores, at, merit)
        best = raise_peaks(best, merit)
    return largest(best)


@kernel
def omp(problems: Problems, stop: Stop, by_residual: bool, out: Solutions, basis: Basis) -> None:
    z, support = basis.z, basis.support
    for row in range(len(problems.norms)):
        gram, c, norm = problems.gram[own(problems.gram, row)], problems.correlations[row], problems.norms[row]
        left, size, k, status = norm * norm, norm, 0, DONE
        peak, tol = score(c, basis.scores), usable_tol(stop.tol, problems.rounding, norm)
        if by_residual:
            for at in range(0, len(c), lanes(c)):
                store(basis.distances, at, 1.0)
        while left > tol:
            if k == problems.budget:
                status = CUT_SHORT
                break
            j = find(basis.scores, peak)
            need_gram_row(problems, row, j)
            correlation = np.float64(c[j])
            if abs(correlation) < FAINT * norm:
                status = DOUBTFUL
            if k == len(support) or abs(correlation) <= 2 * problems.rounding * size:
                break
            pivot = np.float64(gram[j, j])
            for i in range(k):
                weight = basis.rows[i, j] * basis.inverse_pivots[i]
                basis.weights[k, i] = weight
                pivot -= weight * basis.rows[i, j]
            if pivot < WEAK_PIVOT:
                status = DOUBTFUL
                for i in range(k):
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
            peak = _project_out(gram[j], c, basis, k - 1, by_residual, norm, least_distance(problems.rounding))
        _to_atoms(z, basis.weights, k)
        if status == DONE and sum_of_sizes(z, k) > CANCELLATION * norm:
            status = DOUBTFUL
        out.status[row] = status
        write_row(out, row, support, z, k, problems.scales[own(problems.scales, row)])
