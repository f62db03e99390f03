"""ICA's objective: the rotation W of whitened rows that minimises ``Σ ± mean log cosh(Wx)``."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from featcore._affine import Affine
from featcore._descent.problem import Average, Point, Problem
from featcore._descent.terms import smooth_abs

_LEAST_CURVATURE = 0.01
"""Two near-Gaussian sources have almost none, and a Newton step between them would be wild."""


@dataclass(frozen=True, eq=False)
class Rotation(Problem):
    """The parameters are a square W, whose first ``n_sources`` rows count.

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

    def evaluate(self, x: np.ndarray, average: Average) -> Point:
        W, count = x.reshape(self.width, -1), self.n_sources
        lean = 1 / math.sqrt(1 + math.pi / 2 / self.smoothing**2)  # about a Gaussian's mean slope of tanh
        sizes, squares, pulls = average(partial(_sums, W[:count] / self.smoothing, lean))
        relative, peakedness = np.zeros_like(W), np.zeros(len(W))
        relative[:count] = pulls @ W.T
        peakedness[:count] = (1 - squares - lean) / self.smoothing - np.diag(relative)[:count]  # zero for a Gaussian
        signs = np.where(peakedness < 0, -1.0, 1.0) if self.adaptive else np.ones(len(W))
        relative *= signs[:, None]
        curvature = np.maximum(np.add.outer(np.abs(peakedness), np.abs(peakedness)) / 2, _LEAST_CURVATURE)
        gradient = (relative - relative.T).ravel() / 2
        terms = self.smoothing * sizes + lean / (2 * self.smoothing)
        return Point(terms, signs[:count], gradient, curvature.ravel() if self.adaptive else np.empty(0))

    def unsettled(self, point: Point, recent: np.ndarray) -> float:
        return float(np.abs(point.gradient).max())

    def rough_tol(self, tol: float, n_rows: int) -> float:
        return max(tol, 0.1 / math.sqrt(n_rows))  # well inside the sample's own error


def _sums(filters: np.ndarray, lean: float, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    values = filters.astype(rows.dtype) @ rows.T
    sizes, slopes = smooth_abs(values)
    sizes -= lean / 2 * np.vecdot(values, values)
    squares = np.vecdot(slopes, slopes)
    values *= lean
    slopes -= values
    return sizes, squares.astype(np.float64), (slopes @ rows).astype(np.float64)


def nearest_orthonormal(W: np.ndarray) -> np.ndarray:
    """``(WWᵀ)^(−1/2) W``."""
    values, vectors = np.linalg.eigh(W @ W.T)
    return (vectors / np.sqrt(values)) @ vectors.T @ W
