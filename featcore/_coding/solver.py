"""What the encoders need of a coder that has a Numba kernel, and the working memory that such kernels take."""

from typing import ClassVar

import numpy as np

from featcore._kernels import ActiveSet, CodeBatch, CodingProblems, aligned, padded, shortlist


class KernelSolver:
    """Solves coding problems from correlations and Gram rows."""

    _uses_gram: ClassVar[bool] = True

    def _solve(self, problems: CodingProblems, n_features: int) -> CodeBatch:
        """Run the kernel. A coder with an encoder of its own has none."""
        raise NotImplementedError

    def _solve_among(self, candidates: np.ndarray, problems: CodingProblems, n_features: int) -> CodeBatch:
        """Run the kernel on problems that have only each row's candidate atoms, (n_rows, count)."""
        return self._solve(problems, n_features)

    def _solve_without_gram(
        self, rows: np.ndarray, atoms: np.ndarray, unit: np.ndarray, resolution: float
    ) -> CodeBatch:
        """Code rows against atoms too many for a Gram matrix. The arguments are those of `WorkingSets`."""
        raise NotImplementedError

    def _budget(self, n_atoms: int, n_features: int) -> int:
        """Return a number of steps that no row which is making progress comes near."""
        return 50 * min(n_atoms, n_features) + 1_000

    def _ridge(self) -> float:
        """Return the weight of ½‖z‖², which joins the Gram matrix's diagonal."""
        return 0.0


def empty_batch(problems: CodingProblems, capacity: int) -> CodeBatch:
    """Make room for ``capacity`` atoms a row. Pages that are never written cost nothing."""
    n_rows = len(problems.norms)
    return CodeBatch(
        indptr=np.zeros(n_rows + 1, np.int32),
        indices=np.empty(n_rows * capacity, np.int32),
        data=np.empty(n_rows * capacity, problems.correlations.dtype),
        status=np.zeros(n_rows, np.int8),
    )


def empty_active_set(dtype: np.dtype, width: int, capacity: int) -> ActiveSet:
    room = padded(capacity + 1, np.float64)
    signs, sizes, right, fit, spare = aligned((5, room), np.float64, np.zeros)
    factor, c = aligned((capacity + 1, room), np.float64), aligned((width,), dtype)
    support, z = np.empty(capacity, np.int32), np.empty(capacity, dtype)
    return ActiveSet(support, signs, sizes, z, factor, right, fit, spare, c, shortlist.empty(capacity, dtype))
