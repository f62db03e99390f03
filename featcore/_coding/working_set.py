"""Coding against dictionaries that are too large for a Gram matrix, or for making its rows one at a time.

Each row keeps a short list of candidate atoms. A round correlates every row's residual with all
atoms in one matrix product, adds the most promising to the list, and runs the coder's usual kernel
on the list's own small Gram matrix, in float64. A greedy coder gains one atom and one step a
round, and so retraces the choices that it would have made among all atoms. The lasso gains several,
and is done when no atom outside the list breaks its optimality conditions.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from featcore._coding.atoms import UNSEEN, gram_of, no_missing_values, norms_of, reciprocal, stretch_to_unit
from featcore._coding.batches import concatenate_codes, from_csr, take_rows, to_csr, trim_codes
from featcore._coding.solver import KernelSolver
from featcore._kernels import (
    CUT_SHORT,
    CodeBatch,
    CodingProblems,
    gather_candidates,
    least_distance,
    nominate,
    padded,
    subtract_codes,
)

_BATCH_VALUES = 2**19
"""Rows are solved in batches whose candidate atoms and Gram matrices hold about this many values."""


class WorkingSets:
    """Holds the rows that are still being coded, with their candidate atoms and their residuals.

    A NaN in ``rows`` is a missing value. ``unit`` is the atoms at unit norm, padded, and ``resolution`` is the relative
    rounding error of the type that the rows came in.
    """

    def __init__(self, rows: np.ndarray, atoms: np.ndarray, unit: np.ndarray, resolution: float) -> None:
        self.atoms, self.unit, self.resolution = atoms, unit, resolution
        missing = np.isnan(rows)
        self.observed = (~missing).astype(np.float64)
        self.rows = np.where(missing, 0, rows).astype(np.float64)
        self.residuals = self.rows.copy()
        self.norms = norms_of(self.rows)
        self.candidates = np.empty((len(rows), 0), np.int32)  # -1 marks an empty place
        self.places = np.arange(len(rows))
        self.stretch = np.ones((1, len(unit)), unit.dtype)  # to unit norm over the observed entries
        if missing.any():
            self.stretch = stretch_to_unit(unit, self.observed)
        self._finished: list[tuple[np.ndarray, CodeBatch]] = []

    def correlations(self, vectors: np.ndarray) -> np.ndarray:
        """Correlate vectors with every unit atom, as shares of each row's norm, so that no scale overflows."""
        found = (vectors * reciprocal(self.norms)[:, None]).astype(self.unit.dtype) @ self.unit.T
        found *= self.stretch
        return found

    def add_best(self, scores: np.ndarray, count: int) -> np.ndarray:
        """List up to ``count`` more atoms whose scores are above zero. Returns the rows that gained any."""
        used = self.candidates.shape[1]
        self.candidates = np.pad(self.candidates, ((0, 0), (0, count)), constant_values=-1)
        nominate(scores, self.candidates, used, np.empty(count, scores.dtype))
        return self.candidates[:, used] >= 0

    def solve(self, coder: KernelSolver, budget: int) -> CodeBatch:
        (n_rows, n_features), count = self.rows.shape, self.candidates.shape[1]
        width = padded(count, np.float64)
        batch = max(1, _BATCH_VALUES // (count * (n_features + width)))
        found = []
        for start in range(0, n_rows, batch):
            part = slice(start, start + batch)
            listed = self.candidates[part]
            unit = np.empty((len(listed), count, n_features))
            scales, correlations = np.zeros((2, len(listed), width))
            gather_candidates(
                self.atoms, listed, self.rows[part], self.observed[part], UNSEEN, unit, scales, correlations
            )
            gram, rounding = gram_of(unit, scales, coder._ridge()), float(np.finfo(np.float64).eps)
            problems = CodingProblems(
                gram,
                scales,
                correlations,
                self.norms[part],
                rounding,
                self.resolution,
                budget,
                no_missing_values(gram.dtype),
            )
            found.append(trim_codes(coder._solve_among(listed, problems, n_features)))
        codes = concatenate_codes(found)
        self.residuals = np.empty_like(self.rows)
        subtract_codes(self.atoms, self.candidates, codes, self.rows, self.observed, self.residuals)
        return codes

    def finish(self, codes: CodeBatch, done: np.ndarray) -> None:
        if not done.any():
            return
        self._finished.append((self.places[done], take_rows(codes, np.flatnonzero(done))))
        if len(self.stretch) > 1:
            self.stretch = self.stretch[~done]
        for name in ("rows", "observed", "residuals", "norms", "candidates", "places"):
            setattr(self, name, getattr(self, name)[~done])

    def result(self) -> CodeBatch:
        """Return the finished codes, in the rows' order."""
        if not self._finished:
            return from_csr(sparse.csr_array((0, len(self.atoms)), dtype=self.unit.dtype))
        places, parts = zip(*self._finished, strict=True)
        codes = take_rows(concatenate_codes(parts), np.argsort(np.concatenate(places)))
        ordered = to_csr(codes, len(self.atoms)).sorted_indices()
        return codes._replace(indices=ordered.indices, data=ordered.data.astype(self.unit.dtype))


def pursue(sets: WorkingSets, coder: KernelSolver, positive: bool, by_residual: bool) -> CodeBatch:
    """Run a greedy coder, which gains one candidate a round."""
    budget = coder._budget(*sets.atoms.shape)
    distances = np.ones((len(sets.rows), len(sets.unit)), sets.unit.dtype) if by_residual else None
    steps = 0
    while len(sets.rows):
        scores = sets.correlations(sets.residuals)
        if not positive:
            np.abs(scores, out=scores)
        if distances is not None:
            scores /= np.sqrt(np.maximum(distances, least_distance(float(np.finfo(distances.dtype).eps))))
        sets.add_best(scores, 1)
        steps += 1
        allowed = min(steps, budget)
        if steps == len(sets.atoms):  # MP can take thousands of steps: with every atom listed, take them all
            sets.candidates[:], allowed = np.arange(steps), budget
        before = sets.residuals
        codes = sets.solve(coder, allowed)
        done = (codes.status != CUT_SHORT) | (allowed == budget)
        if distances is not None:  # the residual moved along the new atom's orthogonalised direction
            moved = before - sets.residuals
            distances -= np.square(sets.correlations(moved * (sets.norms * reciprocal(norms_of(moved)))[:, None]))
            distances = distances[~done]
        sets.finish(codes, done)
    return sets.result()


def screen(
    sets: WorkingSets,
    lasso: KernelSolver,
    final: KernelSolver,
    alpha: float,
    weights: Callable[[np.ndarray], np.ndarray],
    positive: bool,
) -> CodeBatch:
    """Add candidates until none breaks the optimality conditions of ``lasso``, then let ``final`` code with them.

    The other arguments are the lasso's. ``weights`` gives what alpha is multiplied by, from one over each atom's norm.
    """
    budget, eps = lasso._budget(*sets.atoms.shape), np.finfo(sets.unit.dtype).eps
    scales = np.zeros(len(sets.unit), sets.unit.dtype)
    scales[: len(sets.atoms)] = reciprocal(norms_of(sets.atoms))
    codes = None
    while len(sets.rows):
        scores = sets.correlations(sets.residuals)
        if not positive:
            np.abs(scores, out=scores)
        share = reciprocal(sets.norms)[:, None]
        scores -= (alpha * share).astype(scores.dtype) * weights(scales * sets.stretch)
        scores -= (4 * eps * norms_of(sets.residuals)[:, None] * share).astype(scores.dtype)
        gained = sets.add_best(scores, max(16, sets.candidates.shape[1] // 4))
        if codes is not None and not gained.all():
            sets.finish(codes if final is lasso else sets.solve(final, budget), ~gained)
        if len(sets.rows):
            codes = sets.solve(lasso, budget)
    return sets.result()
