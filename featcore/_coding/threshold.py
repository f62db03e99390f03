"""The feed-forward encoder."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from featcore import _torch
from featcore._coding.device_encoder import DenseEncoder
from featcore._coding.kernel_coder import PenalisedCoder, Total
from featcore._coding.prepared import Encoder
from featcore._coding.solver import empty_batch
from featcore._kernels import CodeBatch, CodingProblems, soft_threshold


@dataclass(frozen=True)
class SoftThreshold(PenalisedCoder):
    """Code by ``z = sign(c)·max(|c| − alpha, 0)`` with ``c = xDᵀ``.

    One matrix product, and the lasso's answer when the atoms are orthonormal. Otherwise the codes
    are features for another model, and ``zD`` is not a good reconstruction.

    Parameters
    ----------
    alpha
        In the units of the rows. By default, the same as the lasso's.
    """

    _uses_gram: ClassVar[bool] = False

    def _penalty(self, coefficients: np.ndarray, atoms: np.ndarray, total: Total) -> Any:
        return self._alpha() * total(np.abs(coefficients))

    def _device_encoder(self, atoms: np.ndarray) -> Encoder:
        columns, alpha = _torch.to_device(atoms).T, self._alpha()

        def shrink(rows: np.ndarray) -> np.ndarray:
            correlations = rows @ columns.astype(rows.dtype, copy=False)
            return correlations - np.clip(correlations, -alpha, alpha)

        return DenseEncoder(atoms, shrink, len(atoms))

    def _to_torch(self, atoms: np.ndarray) -> Any:
        return _torch.ShrinkingCoder(atoms, self._alpha())

    def _solve(self, problems: CodingProblems, n_features: int) -> CodeBatch:
        out = empty_batch(problems, problems.correlations.shape[1])
        soft_threshold(problems.correlations, self._alpha(), out)
        return out
