"""The lasso and the elastic net."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from featcore import _torch
from featcore._base import check_flag, check_number
from featcore._coding.kernel_coder import PenalisedCoder, Total
from featcore._coding.solver import empty_active_set, empty_batch
from featcore._coding.working_set import WorkingSets, screen
from featcore._kernels import CodeBatch, CodingProblems, active_set


@dataclass(frozen=True)
class Lasso(PenalisedCoder):
    """Minimise ``½‖x − zD‖² + alpha·‖z‖₁ + ½·l2·‖z‖²``, to its optimality conditions.

    Parameters
    ----------
    alpha
        In the units of the rows. By default, a typical row's norm times ``1.2/√n_features``,
        and at most a quarter of it.
    l2
        The elastic net's second weight.
    positive
        Keep every coefficient at or above zero.
    """

    _: KW_ONLY
    l2: float = 0.0
    positive: bool = False

    _shrinks = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("l2", self.l2)
        check_flag("positive", self.positive)

    def _ridge(self) -> float:
        return float(self.l2)

    def _penalty(self, coefficients: np.ndarray, total: Total) -> Any:
        z = coefficients.astype(np.float64)
        return self._alpha() * total(np.abs(z)) + (0.5 * self.l2 * total(np.square(z)) if self.l2 else 0)

    @property
    def _is_nonnegative(self) -> bool:
        return bool(self.positive)

    def _budget(self, n_atoms: int, n_features: int) -> int:
        return super()._budget(n_atoms, n_atoms if self.l2 else n_features)

    def _weights(self, scales: np.ndarray) -> np.ndarray:
        """Return what ``alpha`` is multiplied by, for atoms that these factors have brought to unit norm."""
        return scales

    def _search(self, n_atoms: int, n_features: int) -> "_torch.BatchSearch":
        return _torch.ActiveSetLasso(
            self._alpha(), self._budget(n_atoms, n_features), self._ridge(), bool(self.positive)
        )

    def _solve(self, problems: CodingProblems, n_features: int) -> CodeBatch:
        n_atoms = problems.gram.shape[1]
        capacity = n_atoms if self.l2 else min(n_atoms, n_features)
        out = empty_batch(problems, capacity)
        scratch = empty_active_set(problems.gram.dtype, problems.correlations.shape[1], capacity)
        active_set.lasso(problems, self._alpha(), self._weights(problems.scales), bool(self.positive), out, scratch)
        return out

    def _solve_without_gram(
        self, rows: np.ndarray, atoms: np.ndarray, unit: np.ndarray, resolution: float
    ) -> CodeBatch:
        return screen(
            WorkingSets(rows, atoms, unit, resolution), self, self, self._alpha(), self._weights, self._is_nonnegative
        )
