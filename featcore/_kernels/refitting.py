"""OMP that refits on an `ActiveSet`, and makes the correlations anew from the chosen atoms' Gram rows.

That suits non-negative codes, whose atoms may leave again, and very many atoms, whose rows can then be rounded.
"""

from typing import Any

import numpy as np

from featcore._kernels import factor, rounded_gram
from featcore._kernels.active_set import ActiveSet, admit, score
from featcore._kernels.greedy import StoppingRule, worth_it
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
from featcore._kernels.search import winner
from featcore._kernels.simd import rolled


@part
def _add_freely(gram_row: np.ndarray, j: int, s: ActiveSet, k: int) -> tuple[int, float, float]:
    """Add atom j and refit by least squares. It returns what `admit` does."""
    for i in range(k):
        rolled()
        s.right[i] = gram_row[s.support[i]]
    pivot = gram_row[j] - factor.solve(s.factor, k, s.right, s.fit, s.spare)
    if in_span(pivot, s.fit, k):
        return k, 0.0, 0.0
    size = s.c[j] / pivot
    for i in range(k):
        rolled()
        s.sizes[i] -= size * s.fit[i]
    factor.append(s.factor, k, s.fit, pivot)
    s.support[k], s.sizes[k] = j, size
    return k + 1, 0.5 * size * s.c[j], pivot


@part
def add_greedily(
    gram_row: np.ndarray, j: int, peak: float, scales: np.ndarray, positive: bool, s: ActiveSet, k: int
) -> tuple[int, float, float]:
    """Add atom j and refit. It returns what `admit` does. Every one of the set's signs must be 1."""
    return admit(gram_row, j, np.float64(peak), scales, s, k) if positive else _add_freely(gram_row, j, s, k)


@part
def _best(
    gram: np.ndarray,
    start: np.ndarray,
    norm: float,
    scales: np.ndarray,
    positive: bool,
    s: ActiveSet,
    k: int,
    table: Any,
) -> tuple[float, Any]:
    if table is not None:  # noqa: SIM102  (alone, it is settled as the kernel is compiled)
        if k > 0:
            peak, j = rounded_gram.best(table, gram, start, s.support, s.z, k, norm, positive, s.c)
            if j >= 0:
                return peak, j
    exact, place = winner(score(gram, start, scales, 0.0, positive, s, k))
    return np.float64(exact), np.int64(place)


@kernel
def omp(
    problems: CodingProblems,
    stop: StoppingRule,
    positive: bool,
    out: CodeBatch,
    s: ActiveSet,
    table: rounded_gram.RoundedGram | None,
) -> None:
    s.signs[:] = 1
    for row in range(len(problems.norms)):
        gram, norm = problems.gram[own(problems.gram, row)], problems.norms[row]
        scales = problems.scales[own(problems.scales, row)]
        left, k, steps, status = norm * norm, 0, 0, DONE
        write_row(out, row, s.support, s.z, 0, scales)
        while k < stop.n_nonzero and left > usable_tol(stop.tol, problems.rounding, norm):
            if steps == problems.budget:
                status = CUT_SHORT
                break
            peak, j = _best(gram, problems.correlations[row], norm, scales, positive, s, k, table)
            size = norm + sum_of_sizes(s.sizes, k)
            if 0 < peak < FAINT * norm:
                status = DOUBTFUL
            if peak <= 2 * problems.rounding * size or place_of(j, s.support, k) < k:
                break
            if k == len(s.support) and not positive:
                break
            need_gram_row(problems, row, j)
            k, gain, pivot = add_greedily(gram[j], j, peak, scales, positive, s, k)
            left -= 2 * gain
            if pivot < WEAK_PIVOT or near_tol(left, stop.tol, problems.rounding, norm):
                status = DOUBTFUL
            if pivot == 0 or not worth_it(gain, stop, problems, size):
                break
            steps += 1
            # Written after each step, because one that is not worth its penalty must leave no trace.
            for i in range(k):
                rolled()
                s.z[i] = s.sizes[i]
            write_row(out, row, s.support, s.z, k, scales)
        if status == DONE and not positive and sum_of_sizes(s.sizes, k) > CANCELLATION * norm:
            status = DOUBTFUL
        out.status[row] = status
