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
    """Sparse coding by soft thresholding: ``z = sign(c)·max(|c| − alpha, 0)``, where ``c = xDᵀ``.

    It costs one matrix product, and equals the lasso if the atoms are orthonormal. For other atoms, the codes are
    useful as features for another model, but ``zD`` is not a good reconstruction.

    Parameters
    ----------
    alpha
        The threshold, in the units of the data. The default is that of `Lasso`.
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
