"""Matching pursuit."""

from dataclasses import dataclass

import numpy as np

from featcore import _torch
from featcore._coding.kernel_coder import GreedyCoder
from featcore._coding.solver import empty_batch
from featcore._coding.working_set import WorkingSets, pursue
from featcore._kernels import CodeBatch, CodingProblems, greedy


@dataclass(frozen=True)
class MP(GreedyCoder):
    """Sparse coding by matching pursuit (Mallat and Zhang, 1993).

    Each step takes the atom most correlated with the residual, and subtracts the residual's projection on it.

    Parameters
    ----------
    n_nonzero
        The maximum number of steps. An atom can be chosen again, so a code may have fewer non-zeros. If neither this
        nor ``tol`` is given, it is a tenth of the number of features.
    tol
        Stop when the sample's squared residual norm is at most this.
    """

    def _budget(self, n_atoms: int, n_features: int) -> int:
        return self._stop().n_nonzero if self.n_nonzero else 1_000 * n_features

    def _search(self, n_atoms: int, n_features: int) -> "_torch.BatchSearch":
        return _torch.MatchingPursuit(self._stop(), self._budget(n_atoms, n_features))

    def _solve(self, problems: CodingProblems, n_features: int) -> CodeBatch:
        stop, n_atoms = self._stop(), problems.gram.shape[1]
        capacity = min(stop.n_nonzero, n_atoms)
        out = empty_batch(problems, capacity)
        greedy.mp(problems, stop, out, np.empty(capacity, np.int32), np.empty(capacity))
        return out

    def _solve_without_gram(
        self, rows: np.ndarray, atoms: np.ndarray, unit: np.ndarray, resolution: float
    ) -> CodeBatch:
        return pursue(WorkingSets(rows, atoms, unit, resolution), self, positive=False, by_residual=False)
