"""The covariance of rows, and its eigendecomposition."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real

import numpy as np

from featcore._base import TOO_LARGE, InputError, check_square
from featcore._engine import Engine, State
from featcore._learners.linear.moments import Float32Scatter, Moments, square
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
            check_square(n_features, "features", "Cut the samples into patches, or only centre and scale them.")
        if n_rows < (least := max(self.ddof + 1, 2 if self.center else 1)):
            raise InputError(f"a covariance needs at least {least} rows, and there is {n_rows} sample to learn from")

    def start(self, engine: Engine) -> State:
        shortcut = None if self.diagonal else Float32Scatter.find(engine)
        return dict(vars(shortcut)) if shortcut else {}

    def progress(self, state: State) -> tuple[int, int]:
        return self.shape[0] if "mean" in state else 0, self.shape[0]

    def step(self, engine: Engine, state: State) -> State:
        moments = Float32Scatter(**state).moments(engine, NULL_SPREAD**2 / 100) if state else None
        moments = moments or engine.reduce(partial(Moments.of, diagonal=self.diagonal))
        mean, scatter = moments.mean, moments.scatter
        if not self.center:
            mean, scatter = np.zeros_like(mean), scatter + moments.count * square(mean, scatter.ndim)
        covariance = scatter / (moments.count - self.ddof)
        if not np.isfinite(covariance).all():
            raise InputError(TOO_LARGE)
        own = covariance if self.diagonal else np.diag(covariance)
        noise = rounding_variances(engine.rows, mean, own)
        state = {"variances": own, "real": own > noise} if self.diagonal else spectrum(covariance, noise)
        if not state["real"].any():
            raise InputError(f"there is nothing to learn from: all {moments.count:,} rows are the same, to rounding")
        return {"mean": mean, **state}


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
