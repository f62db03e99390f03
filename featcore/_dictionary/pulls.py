"""Statistics for a large dictionary, which leave out the atoms × atoms matrix ZᵀZ.

They hold the exact gradient, and of the curvature only its diagonal and a few rows' codes. All
atoms then move at once, and those codes show how far they can go before they overshoot together.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from featcore._coding import pieces
from featcore._coding.atoms import norms_of, reciprocal, writable_view
from featcore._kernels.dictionary import add_pulls
from featcore._kernels.parts import Solutions

MOST_PAIRED = 1_024
"""Dictionaries of up to this many atoms keep all of ZᵀZ."""

HASTE = 1.5
"""With the codes fixed, the best move falls short, so a step goes this much further. At 2 it would diverge."""

_PROBE_ROWS = 2_048


@dataclass(frozen=True)
class Pulls:
    """For rows X, their codes Z, and the residuals R = X − ZD."""

    usage: np.ndarray  # the diagonal of ZᵀZ
    pull: np.ndarray  # ZᵀR / usage: each atom's best move, were it to move alone. Free of the rows' scale
    error: float  # ‖R‖²
    probe: Solutions  # the codes of some rows from all over

    @classmethod
    def of(cls, rows: np.ndarray, codes: Solutions, atoms: np.ndarray) -> Self:
        usage, pull = _usage(codes, len(atoms)), np.zeros_like(atoms)
        error = add_pulls(writable_view(rows), codes, atoms, reciprocal(usage), pull, np.empty_like(atoms[0]))
        return cls(usage, pull, error, _thinned(codes))

    def __add__(self, other: "Pulls") -> "Pulls":
        usage = self.usage + other.usage
        pull = other.pull - self.pull
        pull *= (other.usage * reciprocal(usage)).astype(pull.dtype)[:, None]
        pull += self.pull
        return Pulls(usage, pull, self.error + other.error, _thinned(pieces.joined([self.probe, other.probe])))

    def squared_error(self, atoms: np.ndarray) -> float:
        return self.error

    def moves(self, atoms: np.ndarray, usage: np.ndarray) -> np.ndarray:
        """Each atom's pull, as far as these rows weigh in its ``usage``, which counts earlier rows too."""
        shares = np.minimum(HASTE * self.usage * reciprocal(usage), 1 / self._crowding(atoms))
        return self.pull * shares.astype(self.pull.dtype)[:, None]

    def _crowding(self, atoms: np.ndarray) -> float:
        """How many times the diagonal falls short of the true curvature, along the turn that the atoms would take."""
        turn = atoms.astype(self.pull.dtype)
        turn *= (np.vecdot(self.pull, turn) * reciprocal(np.square(norms_of(turn))))[:, None].astype(turn.dtype)
        np.subtract(self.pull, turn, out=turn)
        alone = _usage(self.probe, len(atoms)) @ np.square(norms_of(turn))
        together = np.square(norms_of(pieces.as_csr(self.probe, len(atoms)) @ turn)).sum()
        return float(together / alone) if together > alone > 0 else 1.0


def _usage(codes: Solutions, n_atoms: int) -> np.ndarray:
    return np.bincount(codes.indices, np.square(codes.data, dtype=np.float64), n_atoms).astype(np.float64)


def _thinned(codes: Solutions) -> Solutions:
    n_rows = len(codes.status)
    return pieces.taken(codes, np.arange(0, n_rows, -(-n_rows // _PROBE_ROWS) or 1))
