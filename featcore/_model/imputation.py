"""Filling in missing values by their expectation under a Gaussian, given the rest of their row."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

IMPUTER_TENSORS = ("impute.mean", "impute.factors", "impute.noise")
"""The names of an imputer's arrays in a model file."""

_SLAB_VALUES = 2**22
"""The most in one stack of small matrices."""

_MOST_FACTORS = 64
"""With more, it costs less to solve for a row's missing values than for its factors."""

_COMMON = 8
"""A pattern of missing values that so many rows have is solved once for all."""


@dataclass(frozen=True, eq=False)
class Imputer:
    """Fills in rows that have this ``mean``, and the covariance ``factorsᵀ factors + diag(noise)``."""

    mean: np.ndarray
    factors: np.ndarray  # (n_factors, n_features)
    noise: np.ndarray  # above zero

    def fill(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows with a value for each NaN. The others stay as they are."""
        if not len(gapped := np.flatnonzero(np.isnan(rows).any(axis=1))):
            return rows
        spread, missing = np.sqrt(self.noise), np.isnan(rows[gapped])
        scaled, factors = np.where(missing, 0, (rows[gapped] - self.mean) / spread), self.factors / spread
        if len(factors) <= _MOST_FACTORS:
            scaled = np.concatenate([means for _, means, _ in posteriors(factors, scaled, ~missing)]) @ factors
        else:
            complete(scaled, missing & factors.any(axis=0), self._precision)
        filled = rows.copy()
        filled[gapped] = np.where(missing, scaled * spread + self.mean, rows[gapped])
        return filled

    @cached_property
    def _precision(self) -> np.ndarray:
        factors = self.factors / np.sqrt(self.noise)
        return precision_of(factors.T @ factors + np.eye(len(self.mean)))


def precision_of(covariance: np.ndarray) -> np.ndarray:
    """Invert a covariance through its Cholesky factor, which loses half as many digits as a plain inverse."""
    whitener = np.linalg.inv(np.linalg.cholesky(covariance))
    return whitener.T @ whitener


def posteriors(
    factors: np.ndarray, rows: np.ndarray, observed: np.ndarray
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield some rows at a time, with the mean and the covariance of each one's z, in ``row = z @ factors + noise``.

    z and the noise are standard normal, and the rows are zero where they are not observed.
    """
    count = len(factors)
    step = max(_SLAB_VALUES // count**2, 1)
    for part in (slice(start, start + step) for start in range(0, len(rows), step)):
        precisions: np.ndarray = np.eye(count).ravel()
        for start in range(0, rows.shape[1], step):
            some = factors[:, start : start + step].T
            outer = (some[:, :, None] * some[:, None, :]).reshape(len(some), -1)
            precisions = precisions + observed[part, start : start + step].astype(np.float64) @ outer
        precisions, projected = precisions.reshape(-1, count, count), rows[part] @ factors.T
        yield part, np.linalg.solve(precisions, projected[:, :, None])[:, :, 0], np.linalg.inv(precisions)


def complete(rows: np.ndarray, missing: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Put their expectations in place of the zeros that stand for missing values, in rows of mean zero.

    Returns the sum of the rows' conditional covariances, which the filled rows lack.
    """
    width, pull, lacking = rows.shape[1], rows @ precision, np.zeros(precision.shape)
    packed = np.ascontiguousarray(np.packbits(missing, axis=1))
    _, patterns, uses = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True, return_counts=True)
    for pattern in np.flatnonzero(uses >= _COMMON):
        which = np.flatnonzero(patterns == pattern)
        gaps: np.ndarray = np.flatnonzero(missing[which[0]])
        covariance = np.linalg.inv(precision[np.ix_(gaps, gaps)])
        rows[np.ix_(which, gaps)] = -pull[np.ix_(which, gaps)] @ covariance
        lacking[np.ix_(gaps, gaps)] += len(which) * covariance
    counts = missing.sum(axis=1) * (uses[patterns] < _COMMON)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for which in np.array_split(alike, min(len(alike) * count**2 // _SLAB_VALUES + 1, len(alike))):
            gaps = np.nonzero(missing[which])[1].reshape(len(which), count)
            places = gaps[:, :, None] * width + gaps[:, None, :]
            covariances = np.linalg.inv(precision.ravel()[places])
            rows[which[:, None], gaps] = -(covariances @ pull[which[:, None], gaps][:, :, None])[:, :, 0]
            np.add.at(lacking.reshape(-1), places.ravel(), covariances.ravel())
    return lacking
