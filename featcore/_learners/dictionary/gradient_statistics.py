"""Statistics for a large dictionary, which leave out the atoms × atoms matrix ZᵀZ.

They hold the exact gradient, and of the curvature only its diagonal and a few rows' codes. All
atoms then move at once, and those codes show how far they can go before they overshoot together.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from featcore._coding import concatenate_codes, norms_of, reciprocal, take_rows, to_csr, writable_view
from featcore._kernels import CodeBatch, add_gradients

MAX_QUADRATIC_ATOMS = 1_024
"""Dictionaries of up to this many atoms keep all of ZᵀZ."""

OVER_RELAXATION = 1.5
"""With the codes fixed, the best move falls short, so a step goes this much further. At 2 it would diverge."""

_PROBE_ROWS = 2_048


@dataclass(frozen=True)
class GradientStatistics:
    """Holds the gradient and the diagonal curvature for rows X, their codes Z, and the residuals R = X − ZD."""

    usage: np.ndarray  # the diagonal of ZᵀZ
    best_move: np.ndarray  # ZᵀR / usage: each atom's best move, were it to move alone. Free of the rows' scale
    error: float  # ‖R‖²
    probe: CodeBatch  # the codes of some rows from all over

    @classmethod
    def of(cls, rows: np.ndarray, codes: CodeBatch, atoms: np.ndarray) -> Self:
        usage, best_move = _usage(codes, len(atoms)), np.zeros_like(atoms)
        error = add_gradients(writable_view(rows), codes, atoms, reciprocal(usage), best_move, np.empty_like(atoms[0]))
        return cls(usage, best_move, error, _thinned(codes))

    def __add__(self, other: "GradientStatistics") -> "GradientStatistics":
        usage = self.usage + other.usage
        best_move = other.best_move - self.best_move
        best_move *= (other.usage * reciprocal(usage)).astype(best_move.dtype)[:, None]
        best_move += self.best_move
        return GradientStatistics(
            usage, best_move, self.error + other.error, _thinned(concatenate_codes([self.probe, other.probe]))
        )

    def squared_error(self, atoms: np.ndarray) -> float:
        return self.error

    def moves(self, atoms: np.ndarray, usage: np.ndarray) -> np.ndarray:
        """Return each atom's move, as far as these rows weigh in its ``usage``, which counts earlier rows too."""
        shares = np.minimum(OVER_RELAXATION * self.usage * reciprocal(usage), 1 / self._crowding(atoms))
        return self.best_move * shares.astype(self.best_move.dtype)[:, None]

    def _crowding(self, atoms: np.ndarray) -> float:
        """Estimate the true curvature over its diagonal, along the turn that the atoms would take."""
        turn = atoms.astype(self.best_move.dtype)
        turn *= (np.vecdot(self.best_move, turn) * reciprocal(np.square(norms_of(turn))))[:, None].astype(turn.dtype)
        np.subtract(self.best_move, turn, out=turn)
        alone = _usage(self.probe, len(atoms)) @ np.square(norms_of(turn))
        together = np.square(norms_of(to_csr(self.probe, len(atoms)) @ turn)).sum()
        return float(together / alone) if together > alone > 0 else 1.0


def _usage(codes: CodeBatch, n_atoms: int) -> np.ndarray:
    return np.bincount(codes.indices, np.square(codes.data, dtype=np.float64), n_atoms).astype(np.float64)


def _thinned(codes: CodeBatch) -> CodeBatch:
    n_rows = len(codes.status)
    return take_rows(codes, np.arange(0, n_rows, -(-n_rows // _PROBE_ROWS) or 1))
