"""The mean and scatter of rows, in one pass."""

from dataclasses import dataclass

import numpy as np

from featcore import _torch
from featcore._coding import reciprocal, writable_view
from featcore._engine import Engine, all_blocks, block_rows, in_batches
from featcore._kernels import aligned, centre

_WEAK = 1e-3
"""A direction with less than this share of its features' own variance would be blurred by float32 products."""

_FLAT = 1e-6
"""A feature that varies by less than this share of its mean has its mean summed a second time."""

_PILOT_SHARE = 32
"""A pilot takes at most one block in so many."""


@dataclass(frozen=True)
class Moments:
    """Count, mean and centred scatter, in float64. Raw sums of squares would lose data with a large offset."""

    count: int
    mean: np.ndarray
    scatter: np.ndarray  # (n_features, n_features), or only its diagonal

    @classmethod
    def of(cls, rows: np.ndarray, start: int = 0, *, diagonal: bool = False) -> "Moments":
        centred = rows.astype(np.float64)
        mean = centred.sum(axis=0) / max(len(rows), 1)
        centred -= mean
        if rows.dtype == np.float64 and len(rows):
            # The rounding of a long sum would pass for variance in a feature that is nearly constant.
            probes = np.abs(centred[:: -(-len(rows) // 16)]).max(axis=0)
            flat = np.flatnonzero(probes < _FLAT * np.abs(mean))
            left = centred[:, flat].mean(axis=0)
            mean[flat] += left
            centred[:, flat] -= left
        return cls(len(rows), mean, np.einsum("ij,ij->j", centred, centred) if diagonal else centred.T @ centred)

    def __add__(self, other: "Moments") -> "Moments":
        """Merge by Chan, Golub and LeVeque's pairwise update."""
        count, shift = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        scatter = square(shift * np.sqrt(self.count * share), self.scatter.ndim)
        with np.errstate(invalid="ignore"):  # overflow is found at the end
            scatter += self.scatter
            scatter += other.scatter
        return Moments(count, self.mean + share * shift, scatter)


def whole_moments(rows: np.ndarray, start: int) -> Moments:
    """Sum a block's mean and whole scatter, on the current device if that has float64."""
    if _torch.current_device() in (None, "mps"):
        return Moments.of(rows)
    return in_batches(_moments_on_device, rows)


def _moments_on_device(rows: np.ndarray) -> Moments:
    return Moments(len(rows), *_torch.moments(_torch.to_device(rows))) if len(rows) else Moments.of(rows)


def square(vector: np.ndarray, ndim: int) -> np.ndarray:
    return np.einsum("i,j->ij", vector, vector) if ndim == 2 else np.square(vector)


@dataclass(frozen=True)
class Float32Scatter:
    """Computes each block's products in float32, at twice the speed, and only their sums in float64.

    Their rounding would bury a direction of very little variance, such as the null one of patches
    without their means. So each such direction becomes a feature of its own, computed in float64.
    """

    weak: np.ndarray  # (n_weak, n_features)
    back: np.ndarray  # from the features and the weak directions, to the features

    @classmethod
    def find(cls, engine: Engine) -> "Float32Scatter | None":
        """Find the weak directions from a pilot of a few blocks. Returns None if float32 products would not pay."""
        (_, width), blocks = engine.rows.shape, all_blocks(engine.rows.shape)
        count = max(2, -(-4 * width // block_rows(width)))
        if engine.rows.dtype != np.float32 or len(blocks) < _PILOT_SHARE * count:
            return None
        if _torch.wanted_device() != _torch.NATIVE:
            return None
        pilot = engine.reduce(Moments.of, blocks[:: len(blocks) // count][:count])
        spread = np.sqrt(np.diag(pilot.scatter))
        typical = spread / np.sqrt(pilot.count)
        if typical.max() < 1e-6 or typical[typical > 0].min() < 1e-15:  # squares would vanish in float32
            return None
        correlation = pilot.scatter * square(reciprocal(spread), 2)
        np.fill_diagonal(correlation, 1)
        values, vectors = np.linalg.eigh(correlation)
        axes = np.ascontiguousarray(vectors[:, values < _WEAK].T)
        if len(axes) > width // 4:
            return None
        weak, rest = axes * reciprocal(spread), axes * spread
        return cls(weak, np.vstack([np.eye(width) - weak.T @ rest, rest]))

    def moments(self, engine: Engine, floor: float) -> Moments | None:
        """Sum the moments, or return None if the pilot misled.

        A variance below ``floor`` times its features' own may be inexact.
        """
        found = engine.reduce(_Float32Task(self.weak))
        if not np.isfinite(found.scatter).all():
            return None
        scatter, own = self.back.T @ found.scatter @ self.back, np.diag(found.scatter)
        rounded = (self.back.T * own) @ self.back  # along any direction, rounding is in proportion to this
        own = own[: len(scatter)]
        margin = (scatter - _WEAK / 10 * rounded) * square(reciprocal(np.sqrt(own)), 2)
        try:
            np.linalg.cholesky(margin + floor * np.eye(len(own)))
        except np.linalg.LinAlgError:
            return None
        return Moments(found.count, found.mean[: len(own)], (scatter + scatter.T) / 2)


@dataclass(frozen=True)
class _Float32Task:
    weak: np.ndarray

    def __call__(self, rows: np.ndarray, start: int) -> Moments:
        mean, x = (aligned(rows.shape[1:], np.float64, np.zeros) for _ in range(2))
        wide = np.empty((len(rows), len(mean) + len(self.weak)), np.float32)
        centre(writable_view(rows), writable_view(self.weak), mean, x, wide)
        with np.errstate(over="ignore", invalid="ignore"):
            scatter = wide.T @ wide
        return Moments(len(rows), np.append(mean, self.weak @ mean), scatter)
