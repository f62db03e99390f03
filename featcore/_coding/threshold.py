"""The feed-forward encoder."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from featcore._coding.coder import Penalised, empty_solutions
from featcore._kernels.parts import Problems, Solutions, soft_threshold


@dataclass(frozen=True, repr=False)
class SoftThreshold(Penalised):
    """``z = sign(c)·max(|c| − alpha, 0)`` with ``c = xDᵀ``.

    One matrix product, and the lasso's answer when the atoms are orthonormal. Otherwise the codes
    are features for another model, and ``zD`` is not a good reconstruction.

    Parameters
    ----------
    alpha
        In the units of the rows. By default, the same as the lasso's.
    """

    _uses_gram: ClassVar[bool] = False

    def _penalty(self, coefficients: np.ndarray) -> float:
        return self._alpha() * float(np.abs(coefficients).sum(dtype=np.float64))

    def _solve(self, problems: Problems, n_features: int) -> Solutions:
        out = empty_solutions(problems, problems.correlations.shape[1])
        soft_threshold(problems.correlations, self._alpha(), out)
        return out
