"""The lasso under ``Σz = 1``, by the method of multipliers around the plain lasso's encoder.

One more feature, which is the same for all atoms, makes the lasso pay for the distance of ``Σz`` from a target. Its
solution is the constrained one once that target is set so that the sum is 1. The sum is piecewise linear in the
target, with a slope just under 1, so a few secant steps find it.
"""

import numpy as np

from featcore._coding.atoms import norms_of
from featcore._coding.batches import replace_rows
from featcore._coding.gram_encoder import GramEncoder
from featcore._coding.prepared import Encoder
from featcore._coding.solver import KernelSolver
from featcore._kernels import CUT_SHORT, CodeBatch

_STIFFNESS = 10.0
"""The added feature over the longest atom. The sum's slope is then at least ``1 − 1/_STIFFNESS²``."""

_MOST_STEPS = 20


class SumToOneEncoder(Encoder):
    """Codes in float64. ``penalties`` is the weight of each atom's size in ``lasso``."""

    def __init__(self, atoms: np.ndarray, lasso: KernelSolver, penalties: np.ndarray) -> None:
        super().__init__(atoms)
        # Under the constraint, moving rows and atoms alike changes no code, and centred atoms are better conditioned.
        self._centre = atoms.mean(axis=0, dtype=np.float64)
        self._centred, self._penalties = atoms - self._centre, penalties
        longest = np.sqrt(norms_of(self._centred).max() ** 2 + lasso._ridge())
        self._height = _STIFFNESS * (longest or np.linalg.norm(self._centre) or 1.0)
        self._lasso = GramEncoder(np.column_stack([self._centred, np.full(len(atoms), self._height)]), lasso)

    def code(self, rows: np.ndarray, has_missing: bool = False) -> CodeBatch:
        """A row without any value gets an empty code, since any shares would be made up."""
        found = self._shares(rows, has_missing)
        if has_missing and len(blank := np.flatnonzero(np.isnan(rows).all(axis=1))):
            nothing = np.zeros(len(blank) + 1, found.indptr.dtype), found.indices[:0], found.data[:0]
            return replace_rows(found, blank, CodeBatch(*nothing, np.zeros(len(blank), found.status.dtype)))
        return found

    def _shares(self, rows: np.ndarray, has_missing: bool) -> CodeBatch:
        extended = np.column_stack([rows - self._centre, np.zeros(len(rows))])
        targets, accuracy = self._first_targets(extended[:, :-1]), max(np.finfo(rows.dtype).eps, 1e-11)
        sums, moves, unsettled = np.zeros(len(rows)), np.zeros(len(rows)), np.arange(len(rows))
        extended[:, -1] = self._height * targets
        found = codes = self._lasso.code(extended, has_missing)
        for step in range(_MOST_STEPS):
            before, sums[unsettled] = sums[unsettled], _row_sums(codes)
            slopes = np.clip((sums[unsettled] - before) / moves[unsettled], 1 - _STIFFNESS**-2, 1) if step else 1
            moves[unsettled] = (1 - sums[unsettled]) / slopes
            unsettled = np.flatnonzero(np.abs(1 - sums) > accuracy * np.maximum(np.abs(targets), 1))
            if len(unsettled) == 0:
                break
            targets[unsettled] += moves[unsettled]
            extended[:, -1] = self._height * targets
            found = replace_rows(found, unsettled, codes := self._lasso.code(extended[unsettled], has_missing))
        sums = _row_sums(found)
        found.status[np.abs(1 - sums) > 1e-6] = CUT_SHORT
        return found._replace(data=(found.data / np.repeat(sums, np.diff(found.indptr))).astype(rows.dtype))

    def _first_targets(self, rows: np.ndarray) -> np.ndarray:
        """Return 1 more than the target at which an atom would enter, since the sum has no slope before that."""
        height = max(2**20 // len(self.atoms), 1)
        tiles = (np.nan_to_num(rows[at : at + height]) for at in range(0, max(len(rows), 1), height))
        gaps = [(self._penalties - tile @ self._centred.T).min(axis=1) for tile in tiles]
        return 1 + np.concatenate(gaps) / self._height**2


def _row_sums(codes: CodeBatch) -> np.ndarray:
    n_rows = len(codes.status)
    return np.bincount(np.repeat(np.arange(n_rows), np.diff(codes.indptr)), codes.data, n_rows)
