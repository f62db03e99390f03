"""The covariance, or its leading components, of rows with missing values: maximum likelihood by EM.

Both take a pass for each iteration, and assume that whether a value is missing does not depend on that value.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

import numpy as np

from featcore._coding import reciprocal
from featcore._engine import Engine, Learner, Phases, Selection, State, Task
from featcore._learners.linear.covariance import CovarianceLearner, check_variation
from featcore._learners.linear.moments import Moments, square
from featcore._learners.linear.spectrum import NULL_SPREAD, leading_signs
from featcore._model import complete, posteriors, precision_of

S = TypeVar("S")

MOST_PASSES = 100

_RIDGE = NULL_SPREAD**2 / 10
"""On the correlations' diagonal. It lets them be inverted, and leaves a null direction null."""

_FAINT, _COVARIANCE_TOLERANCE = 1e-8, 1e-3
"""The covariance has settled when each direction changes by this share of its variance, or of a faint one's."""

_FACTOR_TOLERANCE = 1e-4


@dataclass(frozen=True)
class _ObservedMoments:
    """Holds each feature's count, mean and scatter, over the rows that have it."""

    counts: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, start: int) -> Self:
        counts = (~np.isnan(rows)).sum(axis=0)
        mean = np.nansum(rows, axis=0, dtype=np.float64) / np.maximum(counts, 1)
        return cls(counts, mean, np.nansum(np.square(rows - mean), axis=0))

    def __add__(self, other: Self) -> "_ObservedMoments":
        counts, shift = self.counts + other.counts, other.mean - self.mean
        share = other.counts / np.maximum(counts, 1)
        scatter = self.scatter + other.scatter + self.counts * share * np.square(shift)
        return _ObservedMoments(counts, self.mean + share * shift, scatter)


@dataclass(frozen=True)
class ObservedVariances:
    """Measures each feature by itself, in one pass. It ends as a diagonal `CovarianceLearner` does."""

    plain: CovarianceLearner

    def start(self, engine: Engine) -> State:
        return {}

    def progress(self, state: State) -> tuple[int, int]:
        return self.plain.progress(state)

    def step(self, engine: Engine, state: State) -> State:
        found = engine.reduce(_ObservedMoments.of)
        mean = found.mean * self.plain.center
        scatter = found.scatter + found.counts * np.square(found.mean - mean)
        variances = scatter / np.maximum(found.counts - self.plain.ddof, 1)
        return {"mean": mean, "variances": variances, "real": check_variation(engine.rows, mean, variances)}


@dataclass(frozen=True)
class MissingValuePhases(Phases):
    """Measures each feature, and then finds the whole covariance; or with ``leading``, only some components.

    That learner starts them off, on rows that have the features' means in their gaps.
    """

    plain: CovarianceLearner
    leading: Learner | None = None
    n_components: int = 0

    @property
    def count(self) -> int:
        return 3 if self.leading else 2

    def learner_after(self, before: Sequence[State]) -> Learner:
        if not before:
            return ObservedVariances(self.plain)
        if self.leading is None:
            return _CovarianceEm(self.plain, before[0])
        if len(before) == 1:
            return _OnFilledRows(self.leading, before[0]["mean"])
        return _FactorEm(self.plain, self.n_components, *before)


def _em_progress(state: State, n_rows: int) -> tuple[int, int]:
    done = int(state["passes"]) * n_rows
    return done, done if "variances" in state else MOST_PASSES * n_rows


@dataclass(frozen=True)
class _CovarianceEm:
    """Fills each row in under the present Gaussian, and fits the next to those rows and to their uncertainty."""

    plain: CovarianceLearner
    features: State

    def start(self, engine: Engine) -> State:
        live = self.features["real"].astype(np.float64)
        return {"passes": np.array(0), "centre": np.zeros_like(live), "correlation": np.diag(live)}

    def progress(self, state: State) -> tuple[int, int]:
        return _em_progress(state, self.plain.shape[0])

    def step(self, engine: Engine, state: State) -> State:
        spread, old = np.sqrt(self.features["variances"]) * self.features["real"], state["correlation"]
        mean, unit = self.features["mean"] + state["centre"] * spread, np.eye(len(old))
        precision = precision_of(old + _RIDGE * unit)
        found = engine.reduce(partial(_expected_moments, mean, reciprocal(spread), precision))
        shift, scatter = found.mean * self.plain.center, found.scatter
        new = (scatter + scatter.T) / (2 * found.count) + square(found.mean - shift, 2)
        whitener = np.linalg.inv(np.linalg.cholesky(old + _FAINT * unit))
        change = np.linalg.norm(whitener @ (new - old) @ whitener.T) / np.sqrt(len(old))
        passes, converged = state["passes"] + 1, change < _COVARIANCE_TOLERANCE
        if not converged and passes < MOST_PASSES:
            return {"passes": passes, "centre": state["centre"] + shift, "correlation": new}
        moments = Moments(found.count, mean + shift * spread, found.count * new * square(spread, 2))
        return {"passes": passes, "converged": np.array(converged), **self.plain.decompose(engine.rows, moments)}


def _expected_moments(
    mean: np.ndarray, scales: np.ndarray, precision: np.ndarray, rows: np.ndarray, start: int
) -> Moments:
    missing = np.isnan(rows)
    scaled = np.where(missing, 0, (rows - mean) * scales)
    lacking = complete(scaled, missing & (scales > 0), precision)
    return replace(found := Moments.of(scaled), scatter=found.scatter + lacking)


@dataclass(frozen=True)
class _FactorSums:
    """Holds the normal equations of each feature's regression on z and a constant, over the rows that have it."""

    products: np.ndarray  # (n_features, n_components + 1, n_components + 1)
    targets: np.ndarray
    energy: float
    latent: np.ndarray  # the products over all rows

    def __add__(self, other: Self) -> "_FactorSums":
        return _FactorSums(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class _FactorEm:
    """Fits probabilistic PCA (Tipping and Bishop), ``row = mean + z @ factors + noise``, to the observed values.

    Each step also makes z standard again, without which the factors' lengths would take hundreds of passes to settle.
    """

    plain: CovarianceLearner
    count: int
    features: State
    first: State  # the components of the filled rows

    def start(self, engine: Engine) -> State:
        variances, total = self.first["variances"][: self.count], self.features["variances"].sum()
        noise = max((total - variances.sum()) / len(self.first["mean"]), self._least_noise)
        factors = self.first["axes"][: self.count] * np.sqrt(np.maximum(variances, noise))[:, None]
        return {"passes": np.array(0), "mean": self.first["mean"], "factors": factors, "noise": np.array(noise)}

    def progress(self, state: State) -> tuple[int, int]:
        return _em_progress(state, self.plain.shape[0])

    def step(self, engine: Engine, state: State) -> State:
        spread, old, count = np.sqrt(state["noise"]), state["factors"], self.count
        sums = engine.reduce(partial(_factor_sums, state["mean"], old / spread, spread))
        size, seen = count + self.plain.center, sums.products[:, -1, -1]
        normal = sums.products[:, :size, :size] + 1e-12 * (1 + seen[:, None, None]) * np.eye(size)
        weights = np.linalg.solve(normal, sums.targets[:, :size, None])[:, :, 0]
        left = (sums.energy - np.vdot(weights, sums.targets[:, :size])) / seen.sum()
        latent = sums.latent / sums.latent[-1, -1]
        centre = latent[-1, :count] * self.plain.center
        mean = state["mean"] + spread * (weights[:, :count] @ centre + weights[:, count:].sum(axis=1))
        new = spread * np.linalg.cholesky(latent[:count, :count] - square(centre, 2)).T @ weights[:, :count].T
        noise, passes = max(left * state["noise"], self._least_noise), state["passes"] + 1
        converged = _covariance_change(old, new) < _FACTOR_TOLERANCE
        if not converged and passes < MOST_PASSES:
            return {"passes": passes, "mean": mean, "factors": new, "noise": np.array(noise)}
        _, lengths, axes = np.linalg.svd(new, full_matrices=False)
        n_rows = self.plain.shape[0]
        unbiased = n_rows / (n_rows - self.plain.ddof)
        return {
            "passes": passes,
            "converged": np.array(converged),
            "mean": mean,
            "variances": (lengths**2 + noise) * unbiased,
            "axes": axes * leading_signs(axes)[:, None] * (seen > 0),
            "total": np.array((lengths @ lengths + noise * np.count_nonzero(seen)) * unbiased),
        }

    @property
    def _least_noise(self) -> float:
        return float(NULL_SPREAD**2 * self.features["variances"].mean())


def _factor_sums(mean: np.ndarray, factors: np.ndarray, spread: float, rows: np.ndarray, start: int) -> _FactorSums:
    observed, size = ~np.isnan(rows), len(factors) + 1
    scaled = np.where(observed, (rows - mean) / spread, 0)
    products, targets, latent = np.zeros((len(mean), size**2)), np.zeros((len(mean), size)), np.zeros((size, size))
    for part, means, covariances in posteriors(factors, scaled, observed):
        z = np.column_stack([means, np.ones(len(means))])
        expected = z[:, :, None] * z[:, None, :]
        expected[:, :-1, :-1] += covariances
        products += observed[part].T.astype(np.float64) @ expected.reshape(len(z), -1)
        targets += scaled[part].T @ z
        latent += expected.sum(axis=0)
    return _FactorSums(products.reshape(-1, size, size), targets, float(np.vdot(scaled, scaled)), latent)


def _covariance_change(old: np.ndarray, new: np.ndarray) -> float:
    """Compute ``‖newᵀnew − oldᵀold‖ / ‖newᵀnew‖`` from small products alone."""
    old, new = (each / np.abs(new).max() for each in (old, new))
    before, between, after = (np.square(a @ b.T).sum() for a, b in ((old, old), (old, new), (new, new)))
    return float(np.sqrt(max(before - 2 * between + after, 0) / after))


@dataclass(frozen=True)
class _OnFilledRows:
    learner: Learner
    mean: np.ndarray

    def start(self, engine: Engine) -> State:
        return self.learner.start(_FillingEngine(engine, self.mean))

    def progress(self, state: State) -> tuple[int, int]:
        return self.learner.progress(state)

    def step(self, engine: Engine, state: State) -> State:
        return self.learner.step(_FillingEngine(engine, self.mean), state)


class _FillingEngine(Engine):
    """Puts each feature's mean in place of its missing values, before a task or a job sees them."""

    def __init__(self, engine: Engine, mean: np.ndarray) -> None:
        self.rows, self._engine, self._mean = engine.rows, engine, mean

    def reduce(self, task: Task[S], blocks: Sequence[int] | None = None) -> S:
        return self._engine.reduce(partial(_on_filled, task, self._mean), blocks)

    def on_selection(self, selection: Selection, job: Callable[[np.ndarray, int], S]) -> S:
        return self._engine.on_selection(selection, partial(_on_filled, job, self._mean))


def _on_filled(task: Task[S], mean: np.ndarray, rows: np.ndarray, number: int) -> S:
    return task(np.where(np.isnan(rows), mean.astype(rows.dtype), rows), number)
