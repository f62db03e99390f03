"""Simultaneous OMP (Tropp, Gilbert and Strauss, 2006): rows that choose their atoms together.

The chosen atoms are orthogonalised once for all of the rows. A step is then one pass over the atoms, which updates
each row's correlations, sums their squares, and finds the next atom.
"""

from typing import NamedTuple

import numpy as np

from featcore._kernels.greedy import StoppingRule, least_distance
from featcore._kernels.jit import kernel, part
from featcore._kernels.parts import (
    DONE,
    DOUBTFUL,
    FAINT,
    WEAK_PIVOT,
    CodeBatch,
    CodingProblems,
    near_tol,
    usable_tol,
)
from featcore._kernels.search import Leaders, contest, no_leaders, winner
from featcore._kernels.simd import aligned, lanes, load, maximum, padded, rolled, store, zeros


class SharedBasis(NamedTuple):
    """Holds scratch space for one set of rows."""

    support: np.ndarray
    ranks: np.ndarray  # each chosen atom's place in the order of their numbers
    basis: np.ndarray  # (capacity, padded): each orthogonalised atom's correlations with all atoms
    distances: np.ndarray  # (padded,): each atom's squared distance from their span
    fits: np.ndarray  # (capacity, padded rows), float64: the rows' coefficients on them
    overlaps: np.ndarray  # (capacity,): the newest atom's column of ``basis``
    steps: np.ndarray  # (rows,): the newest row of ``fits``, in the correlations' type
    gram_row: np.ndarray


def empty(most_rows: int, width: int, capacity: int, dtype: np.dtype) -> SharedBasis:
    support, ranks = np.empty((2, capacity), np.uint32)
    distances, gram_row = aligned((2, width), dtype)
    basis, fits = aligned((capacity, width), dtype), np.zeros((capacity, padded(most_rows, np.float64)))
    return SharedBasis(
        support, ranks, basis, distances, fits, np.empty(capacity, dtype), np.empty(most_rows, dtype), gram_row
    )


@part
def _begin(c: np.ndarray, norm: float, s: SharedBasis) -> Leaders:
    """Take the rows to unit norm together, so that no square overflows or vanishes, and score the atoms."""
    leaders = no_leaders(s.distances)
    for at in range(0, len(s.distances), lanes(s.distances)):
        energy = zeros(s.distances)
        for t in range(len(c)):
            rolled()
            value = load(c[t], at) * (1 / norm)
            store(c[t], at, value)
            energy = energy + value * value
        store(s.distances, at, 1.0)
        leaders = contest(leaders, energy, at)
    return leaders


@part
def _make_gram_row(columns: np.ndarray, j: int, out: np.ndarray) -> None:
    for at in range(0, len(out), lanes(out)):
        products = zeros(out)
        for f in range(len(columns)):
            rolled()
            products = products + load(columns[f], at) * columns[f, j]
        store(out, at, products)


@part
def _advance(c: np.ndarray, gram_row: np.ndarray, k: int, scale: float, least: float, s: SharedBasis) -> Leaders:
    """Take the k-th atom out of the rows' correlations, and score the atoms: with ``least``, by their gain."""
    leaders, new = no_leaders(s.distances), s.basis[k]
    for at in range(0, len(new), lanes(new)):
        q = load(gram_row, at)
        for i in range(k):
            rolled()
            q = q - load(s.basis[i], at) * s.overlaps[i]
        store(new, at, q * scale)
        energy = zeros(new)
        for t in range(len(c)):
            rolled()
            value = load(c[t], at) - load(new, at) * s.steps[t]
            store(c[t], at, value)
            energy = energy + value * value
        if least:
            distance = load(s.distances, at) - load(new, at) * load(new, at)
            store(s.distances, at, distance)
            energy = energy / maximum(distance, least)
        leaders = contest(leaders, energy, at)
    return leaders


@part
def _pursue(
    problems: CodingProblems,
    columns: np.ndarray,
    c: np.ndarray,
    norm: float,
    stop: StoppingRule,
    by_residual: bool,
    s: SharedBasis,
) -> tuple[int, int]:
    """Choose the atoms of the rows whose correlations are ``c``. Returns the count and status."""
    m, floor, status, left = len(c), least_distance(problems.rounding), DONE, 1.0
    tol = usable_tol(stop.tol * m / norm**2, problems.rounding, 1.0)
    leaders = _begin(c, norm, s)
    for k in range(len(s.support)):
        status = DOUBTFUL if near_tol(left, tol, problems.rounding, 1.0) else status
        peak, j = winner(leaders)
        if left <= tol or peak <= 0:
            return k, status
        pivot, energy = 1.0, 0.0
        for i in range(k):
            rolled()
            s.overlaps[i] = s.basis[i, j]
            pivot -= np.float64(s.overlaps[i]) ** 2
        scale = 1 / np.sqrt(max(pivot, floor))
        for t in range(m):
            rolled()
            s.steps[t] = s.fits[k, t] = c[t, j] * scale
            energy += s.fits[k, t] ** 2
        status = DOUBTFUL if pivot < WEAK_PIVOT or energy * pivot < FAINT**2 else status
        if pivot <= floor or energy * norm**2 < 2 * m * stop.penalty or energy <= (4 * problems.resolution) ** 2:
            return k, status
        s.support[k], left = j, left - energy
        if k + 1 < len(s.support):
            if len(columns):
                _make_gram_row(columns, j, s.gram_row)
            leaders = _advance(c, s.gram_row if len(columns) else problems.gram[0, j], k, scale, floor * by_residual, s)
        s.basis[k, j] = 1 / scale
    return len(s.support), status


@part
def _refit(k: int, m: int, s: SharedBasis) -> None:
    """Turn coefficients on the orthogonalised atoms into those on the atoms, for all rows at once."""
    for at in range(0, m, lanes(s.fits)):
        for i in range(k - 1, -1, -1):
            z = load(s.fits[i], at)
            for later in range(i + 1, k):
                rolled()
                z = z - load(s.fits[later], at) * s.basis[i, s.support[later]]
            store(s.fits[i], at, z * (1 / np.float64(s.basis[i, s.support[i]])))


@kernel
def omp(
    problems: CodingProblems,
    columns: np.ndarray,
    starts: np.ndarray,
    stop: StoppingRule,
    by_residual: bool,
    out: CodeBatch,
    s: SharedBasis,
) -> None:
    """Code the sets of rows that begin at ``starts``. If there is no Gram matrix, ``columns`` are the unit atoms'."""
    for number in range(len(starts) - 1):
        first, m, energy, k, status = starts[number], starts[number + 1] - starts[number], 0.0, 0, DONE
        for t in range(m):
            energy += problems.norms[first + t] ** 2
        norm = np.sqrt(energy)
        if norm > 0:
            k, status = _pursue(problems, columns, problems.correlations[first : first + m], norm, stop, by_residual, s)
        _refit(k, m, s)
        for i in range(k):
            rank = 0
            for other in range(k):
                rolled()
                rank += s.support[other] < s.support[i]
            s.ranks[rank] = i
        place = np.uint64(out.indptr[first])
        for t in range(m):
            for rank in range(k):
                rolled()
                i = s.ranks[rank]
                out.indices[place], out.data[place] = (
                    s.support[i],
                    s.fits[i, t] * norm * problems.scales[0, s.support[i]],
                )
                place += np.uint64(s.fits[i, t] != 0)
            out.indptr[first + t + 1], out.status[first + t] = place, status
