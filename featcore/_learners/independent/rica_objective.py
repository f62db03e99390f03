"""RICA's objective: the mean of ``alpha‖Wx‖₁ + ½‖WᵀWx − x‖²``."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from featcore._learners.descent import SMOOTHING, Average, Evaluation, Problem, along_spheres, smooth_abs, to_unit_rows


@dataclass(frozen=True, eq=False)
class RicaProblem(Problem):
    """Gives RICA's objective.

    The parameters are W along the ``axes`` of the rows' second moment, and the objective is over ``scale²``.

    Directions in which the rows do not vary are no axes: a filter could hide its length there.
    The reconstruction term follows from the ``variances`` alone, so only the ℓ1 term needs a pass.
    """

    axes: np.ndarray
    variances: np.ndarray
    scale: float
    n_filters: int
    alpha: float
    unit_rows: bool
    start: np.ndarray | None = None  # W

    @property
    def width(self) -> int:
        return max(self.n_filters, self.axes.shape[1])

    def first(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if self.start is not None:
            return self.moved((self.start @ self.axes.T).ravel(), np.zeros(1))
        left, _, right = np.linalg.svd(
            random.standard_normal((self.n_filters, len(self.axes))) * np.sqrt(self.variances), full_matrices=False
        )
        return self.moved((left @ right).ravel(), np.zeros(1))

    def moved(self, x: np.ndarray, step: np.ndarray) -> np.ndarray:
        return to_unit_rows((x + step).reshape(self.n_filters, -1)).ravel() if self.unit_rows else x + step

    def evaluate(self, x: np.ndarray, average: Average) -> Evaluation:
        W, alpha = x.reshape(self.n_filters, -1), self.alpha / self.scale
        size, slope_sums = average(partial(_sums, W @ self.axes / (SMOOTHING * self.scale)))
        excess = W.T @ W - np.eye(W.shape[1])
        weighted = excess * (self.variances / self.scale**2)
        gradient = W @ (weighted + weighted.T) + alpha / self.scale * slope_sums @ self.axes.T
        if self.unit_rows:
            along_spheres(gradient, W)
        return Evaluation.of(alpha * SMOOTHING * size + np.vdot(weighted, excess) / 2, gradient.ravel())


def _sums(filters: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray]:
    sizes, slopes = smooth_abs(filters.astype(rows.dtype) @ rows.T)
    return sizes.sum(), (slopes @ rows).astype(np.float64)
