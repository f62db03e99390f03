"""The ℓp penalty, for 0 < p < 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from featcore import _torch
from featcore._base import InputError, check_number
from featcore._coding.kernel_coder import PenalisedCoder, Total
from featcore._coding.lasso import Lasso
from featcore._coding.solver import empty_active_set, empty_batch
from featcore._coding.working_set import WorkingSets, screen
from featcore._kernels import CodeBatch, CodingProblems, active_set


@dataclass(frozen=True)
class _Proposal(Lasso):
    """Proposes `Lp`'s atoms by a lasso whose weights follow an atom's length as the ℓp threshold does."""

    power: float = 1.0

    def _weights(self, scales: np.ndarray) -> np.ndarray:
        return scales**self.power


@dataclass(frozen=True)
class Lp(PenalisedCoder):
    """Sparse coding with a non-convex ℓp penalty, by iteratively reweighted lasso.

    It finds a local minimum of ``½‖x − zD‖² + alpha·Σ|z|^p``. For orthonormal atoms, that is the global minimum.

    Parameters
    ----------
    alpha
        The weight of the penalty, in the units of the data to the power ``2 − p``. The default is chosen so that an
        atom becomes active at the same correlation as with the default of `Lasso`.
    p
        The exponent, strictly between 0 and 1. Smaller values shrink large coefficients less.
    """

    p: float = 0.5

    _shrinks = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("p", self.p)
        if not 0 < self.p < 1:
            raise InputError(f"p must lie between 0 and 1, not {self.p!r}; for 1 use Lasso, for 0 OMP(penalty=)")

    def _threshold(self, alpha: float) -> float:
        """Return the correlation at which using a lone unit atom starts to beat leaving it out."""
        p = float(self.p)
        smallest = (2 * alpha * (1 - p)) ** (1 / (2 - p))
        return float(smallest * (2 - p) / (2 - 2 * p))

    def _alpha_for(self, threshold: float, atom_norm: float) -> float:
        return float((threshold / self._threshold(1.0)) ** (2 - self.p) * atom_norm**self.p)

    def _first_lasso(self) -> _Proposal:
        """Return the lasso that reweighting starts from. That can only drop atoms, so this one takes a few too many."""
        return _Proposal(alpha=0.7 * self._threshold(self._alpha()), power=float(self.p / (2 - self.p)))

    def _penalty(self, coefficients: np.ndarray, atoms: np.ndarray, total: Total) -> Any:
        return self._alpha() * total(np.abs(coefficients.astype(np.float64)) ** self.p)

    def _search(self, n_atoms: int, n_features: int) -> "_torch.BatchSearch":
        first, budget = self._first_lasso(), self._budget(n_atoms, n_features)
        return _torch.ReweightedLasso(first._alpha(), budget, power=first.power, weight=self._alpha(), p=float(self.p))

    def _solve(self, problems: CodingProblems, n_features: int) -> CodeBatch:
        capacity = min(problems.gram.shape[1], n_features)
        out = empty_batch(problems, capacity)
        scratch = empty_active_set(problems.gram.dtype, problems.correlations.shape[1], capacity)
        first = self._first_lasso()
        active_set.lp(
            problems, first._alpha(), first._weights(problems.scales), self._alpha(), float(self.p), out, scratch
        )
        return out

    def _solve_without_gram(
        self, rows: np.ndarray, atoms: np.ndarray, unit: np.ndarray, resolution: float
    ) -> CodeBatch:
        first = self._first_lasso()
        return screen(
            WorkingSets(rows, atoms, unit, resolution), first, self, first._alpha(), first._weights, positive=False
        )
