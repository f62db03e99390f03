"""The lasso and the elastic net."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from featcore._checks import check_flag, check_number
from featcore._coding.coder import Penalised, empty_active_set, empty_solutions
from featcore._kernels import active_set
from featcore._kernels.parts import Problems, Solutions


@dataclass(frozen=True, repr=False)
class Lasso(Penalised):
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

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("l2", self.l2)
        check_flag("positive", self.positive)

    def _ridge(self) -> float:
        return float(self.l2)

    def _penalty(self, coefficients: np.ndarray) -> float:
        z = coefficients.astype(np.float64)
        return float(self._alpha() * np.abs(z).sum() + (0.5 * self.l2 * np.square(z).sum() if self.l2 else 0))

    def _budget(self, n_atoms: int, n_features: int) -> int:
        return super()._budget(n_atoms, n_atoms if self.l2 else n_features)

    def _weights(self, scales: np.ndarray) -> np.ndarray:
        """What ``alpha`` is multiplied by, for atoms that these factors have brought to unit norm."""
        return scales

    def _solve(self, problems: Problems, n_features: int) -> Solutions:
        n_atoms = problems.gram.shape[1]
        capacity = n_atoms if self.l2 else min(n_atoms, n_features)
        out, scratch = empty_solutions(problems, capacity), empty_active_set(problems, capacity)
        active_set.lasso(problems, self._alpha(), self._weights(problems.scales), bool(self.positive), out, scratch)
        return out
