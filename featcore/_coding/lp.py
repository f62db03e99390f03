"""The ℓp penalty, for 0 < p < 1."""

from dataclasses import dataclass

import numpy as np

from featcore._checks import InputError, check_number
from featcore._coding.coder import Penalised, empty_active_set, empty_solutions
from featcore._coding.lasso import Lasso
from featcore._kernels import active_set
from featcore._kernels.parts import Problems, Solutions


@dataclass(frozen=True, repr=False)
class _Proposal(Lasso):
    """The lasso that proposes `Lp`'s atoms. Its weights follow an atom's length as the ℓp threshold does."""

    power: float = 1.0

    def _weights(self, scales: np.ndarray) -> np.ndarray:
        return scales**self.power


@dataclass(frozen=True, repr=False)
class Lp(Penalised):
    """Find a local minimum of ``½‖x − zD‖² + alpha·Σ|z|^p``, by reweighted lassos.

    For orthonormal atoms the minimum is the global one.

    Parameters
    ----------
    alpha
        In the units of the rows, to the power ``2 − p``. By default, an atom must reach the same
        correlation as under the lasso's default.
    p
        Between 0 and 1. Smaller values shrink large coefficients less.
    """

    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("p", self.p)
        if not 0 < self.p < 1:
            raise InputError(f"p must lie between 0 and 1, not {self.p!r}; for 1 use Lasso, for 0 OMP(penalty=)")

    def _threshold(self, alpha: float) -> float:
        """The correlation at which using a lone unit atom starts to beat leaving it out."""
        p = float(self.p)
        smallest = (2 * alpha * (1 - p)) ** (1 / (2 - p))
        return float(smallest * (2 - p) / (2 - 2 * p))

    def _alpha_for(self, threshold: float, length: float) -> float:
        return float((threshold / self._threshold(1.0)) ** (2 - self.p) * length**self.p)

    def _first_lasso(self) -> Lasso:
        """Reweighting can only drop atoms, so it is on the generous side."""
        return _Proposal(alpha=0.7 * self._threshold(self._alpha()), power=float(self.p / (2 - self.p)))

    def _penalty(self, coefficients: np.ndarray) -> float:
        return float(self._alpha() * (np.abs(coefficients.astype(np.float64)) ** self.p).sum())

    def _solve(self, problems: Problems, n_features: int) -> Solutions:
        capacity = min(problems.gram.shape[1], n_features)
        out, scratch = empty_solutions(problems, capacity), empty_active_set(problems, capacity)
        first = self._first_lasso()
        active_set.lp(
            problems, first._alpha(), first._weights(problems.scales), self._alpha(), float(self.p), out, scratch
        )
        return out
