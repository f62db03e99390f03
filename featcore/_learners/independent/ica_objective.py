"""ICA's objective: the rotation W of whitened rows that minimises ``Σ ± mean log cosh(Wx)``."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from featcore._learners.descent import Average, Evaluation, Problem, smooth_abs
from featcore._model import Affine

_LEAST_CURVATURE = 0.01
"""Two near-Gaussian sources have almost none, and a Newton step between them would be wild."""


@dataclass(frozen=True, eq=False)
class IcaProblem(Problem):
    """Gives ICA's objective. The parameters are a square W, whose first ``n_sources`` rows count.

    A step is a skew-symmetric matrix E, and leads to the orthonormal matrix nearest to ``W + EW``.
    With ``adaptive``, a flat source's term changes sign, and the curvature is that of independent
    sources. With L-BFGS that makes Picard-O (Ablin, Cardoso and Gramfort 2018).

    A sample of white rows is not quite white, and a search on it would follow those chance variances.
    So each term gives up the multiple of ``y² − 1`` that best fits it. Over all rows, that is zero.
    """

    whitening: Affine
    n_sources: int
    smoothing: float
    adaptive: bool
    start: np.ndarray | None = None  # filters for rows that are not whitened, one a row

    @property
    def width(self) -> int:
        return self.whitening.n_outputs

    def prepare(self, rows: np.ndarray) -> np.ndarray:
        return self.whitening.apply(rows)

    def first(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if self.start is not None:
            left, _, right = np.linalg.svd(self.start @ self.whitening.backward.T)
            return np.vstack([left @ right[: self.n_sources], right[self.n_sources :]]).ravel()
        return np.linalg.qr(random.standard_normal((self.width, self.width)))[0].ravel()

    def moved(self, x: np.ndarray, step: np.ndarray) -> np.ndarray:
        W = x.reshape(self.width, -1)
        return nearest_orthonormal(W + step.reshape(W.shape) @ W).ravel()

    def evaluate(self, x: np.ndarray, average: Average) -> Evaluation:
        W, count = x.reshape(self.width, -1), self.n_sources
        mean_slope = 1 / math.sqrt(1 + math.pi / 2 / self.smoothing**2)  # about a Gaussian's mean slope of tanh
        sizes, squares, slope_sums = average(partial(_sums, W[:count] / self.smoothing, mean_slope))
        relative, peakedness = np.zeros_like(W), np.zeros(len(W))
        relative[:count] = slope_sums @ W.T
        peakedness[:count] = (1 - squares - mean_slope) / self.smoothing - np.diag(relative)[
            :count
        ]  # zero for a Gaussian
        signs = np.where(peakedness < 0, -1.0, 1.0) if self.adaptive else np.ones(len(W))
        relative *= signs[:, None]
        curvature = np.maximum(np.add.outer(np.abs(peakedness), np.abs(peakedness)) / 2, _LEAST_CURVATURE)
        gradient = (relative - relative.T).ravel() / 2
        terms = self.smoothing * sizes + mean_slope / (2 * self.smoothing)
        return Evaluation(terms, signs[:count], gradient, curvature.ravel() if self.adaptive else np.empty(0))

    def unsettled(self, point: Evaluation, recent: np.ndarray) -> float:
        return float(np.abs(point.gradient).max())

    def rough_tol(self, tol: float, n_rows: int) -> float:
        return max(tol, 0.1 / math.sqrt(n_rows))  # well inside the sample's own error


def _sums(filters: np.ndarray, mean_slope: float, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    values = filters.astype(rows.dtype) @ rows.T
    sizes, slopes = smooth_abs(values)
    sizes -= mean_slope / 2 * np.vecdot(values, values)
    squares = np.vecdot(slopes, slopes)
    values *= mean_slope
    slopes -= values
    return sizes, squares.astype(np.float64), (slopes @ rows).astype(np.float64)


def nearest_orthonormal(W: np.ndarray) -> np.ndarray:
    """Return ``(WWᵀ)^(−1/2) W``."""
    values, vectors = np.linalg.eigh(W @ W.T)
    return (vectors / np.sqrt(values)) @ vectors.T @ W
