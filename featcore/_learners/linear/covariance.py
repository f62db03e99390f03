"""The covariance of rows, and its eigendecomposition."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real

import numpy as np

from featcore._base import TOO_LARGE, InputError, check_square
from featcore._engine import Engine, Rows, State
from featcore._learners.linear.moments import Float32Scatter, Moments, square, whole_moments
from featcore._learners.linear.spectrum import NULL_SPREAD, rounding_variances, spectrum


@dataclass(frozen=True)
class CovarianceLearner:
    """Sums the covariance in one step. It ends with ``mean``, and the ``variances`` along each of the ``axes``.

    ``real`` marks the directions that hold more than rounding. With ``diagonal`` the axes are the
    features themselves, and no square matrix is made.
    """

    shape: tuple[int, int]
    center: bool = True
    ddof: int = 1
    diagonal: bool = False

    def __post_init__(self) -> None:
        n_rows, n_features = self.shape
        if not self.diagonal:
            advice = (
                "Cut the samples into patches, only centre and scale them, or fit a PCA with a count of components."
            )
            check_square(n_features, "features", advice)
        if n_rows < (least := max(self.ddof + 1, 2 if self.center else 1)):
            raise InputError(f"a covariance needs at least {least} rows, and there is {n_rows} sample to learn from")

    def start(self, engine: Engine) -> State:
        shortcut = None if self.diagonal else Float32Scatter.find(engine)
        return dict(vars(shortcut)) if shortcut else {}

    def progress(self, state: State) -> tuple[int, int]:
        return self.shape[0] if "mean" in state else 0, self.shape[0]

    def step(self, engine: Engine, state: State) -> State:
        moments = Float32Scatter(**state).moments(engine, NULL_SPREAD**2 / 100) if state else None
        return self.decompose(engine.rows, moments or self.moments(engine))

    def moments(self, engine: Engine) -> Moments:
        return engine.reduce(partial(Moments.of, diagonal=True) if self.diagonal else whole_moments)

    def decompose(self, rows: Rows, moments: Moments) -> State:
        """Return the last state, given the moments of these rows."""
        mean, scatter = moments.mean, moments.scatter
        if not self.center:
            mean, scatter = np.zeros_like(mean), scatter + moments.count * square(mean, scatter.ndim)
        covariance = scatter / (moments.count - self.ddof)
        if not np.isfinite(covariance).all():
            raise InputError(TOO_LARGE)
        if self.diagonal:
            return {"mean": mean, "variances": covariance, "real": check_variation(rows, mean, covariance)}
        state = spectrum(covariance, rounding_variances(rows, mean, np.diag(covariance)))
        _refuse_constant(rows, state["real"])
        return {"mean": mean, **state}


def check_variation(rows: Rows, mean: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Mark the features that vary by more than rounding. It refuses rows that have none, or whose squares overflow."""
    if not np.isfinite(variances).all():
        raise InputError(TOO_LARGE)
    _refuse_constant(rows, real := variances > rounding_variances(rows, mean, variances))
    return real


def _refuse_constant(rows: Rows, real: np.ndarray) -> None:
    if not real.any():
        raise InputError(f"there is nothing to learn from: all {rows.shape[0]:,} rows are the same, to rounding")


def check_components(n_components: object, n_features: int) -> None:
    if n_components is None:
        return
    count = isinstance(n_components, Integral) and not isinstance(n_components, bool)
    if count and 1 <= n_components <= n_features:  # type: ignore[operator]
        return
    if isinstance(n_components, Real) and 0 < float(n_components) < 1:
        return
    raise InputError(
        f"n_components must be a count from 1 to n_features={n_features}, "
        f"or a share of the variance between 0 and 1, not {n_components!r}"
    )


def count_components(n_components: float | None, variances: np.ndarray) -> int:
    """Return the count itself, or the fewest components that hold the given share of the variance."""
    if n_components is None:
        return len(variances)
    if n_components >= 1:
        return int(n_components)
    return int(np.searchsorted(np.cumsum(variances), n_components * variances.sum())) + 1
