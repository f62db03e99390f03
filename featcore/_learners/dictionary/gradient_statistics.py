"""Statistics for a large dictionary, which leave out the atoms × atoms matrix ZᵀZ.

They hold the exact gradient, and of the curvature only its diagonal and a few rows' codes. All
atoms then move at once, and those codes show how far they can go before they overshoot together.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from featcore._coding import (
    concatenate_codes,
    norms_of,
    reciprocal,
    residuals_of,
    subtract_sparse,
    take_rows,
    to_csr,
    zeros_beside,
)
from featcore._kernels import CodeBatch
from featcore._torch import is_on_device

MAX_QUADRATIC_ATOMS = 1_024
"""Dictionaries of up to this many atoms keep all of ZᵀZ."""

OVER_RELAXATION = 1.5
"""With the codes fixed, the best move falls short, so a step goes this much further. At 2 it would diverge."""

_PROBE_ROWS = 2_048

_BAND_VALUES = 2**16
"""Arithmetic on a large matrix goes a band at a time, which stays in cache. On a device it is one band."""


def bands_of(matrix: np.ndarray) -> list[slice]:
    height = len(matrix) if is_on_device(matrix) else max(_BAND_VALUES // matrix.shape[1], 1)
    return [slice(start, start + height) for start in range(0, len(matrix), height)]


@dataclass(frozen=True)
class GradientStatistics:
    """Holds the gradient and the diagonal curvature for rows X, their codes Z, and the residuals R = X − ZD.

    While there are fewer rows than atoms, Z and R are smaller than the gradient, and stand in its place.
    """

    usage: np.ndarray  # the diagonal of ZᵀZ
    factors: tuple[tuple[CodeBatch, np.ndarray], ...]  # pieces of Z and R; or none, and then
    product: np.ndarray | None  # `best_move`
    error: float  # ‖R‖²
    probe: CodeBatch  # the codes of some rows from all over

    @classmethod
    def of(cls, rows: np.ndarray, codes: CodeBatch, atoms: np.ndarray) -> Self:
        left = residuals_of(rows, codes, atoms)
        error = float(np.square(norms_of(left)).sum())
        return cls(_usage(codes, len(atoms)), ((codes, left),), None, error, _thinned(codes))._compacted()

    def __add__(self, other: "GradientStatistics") -> "GradientStatistics":
        usage, error = self.usage + other.usage, self.error + other.error
        probe = _thinned(concatenate_codes([self.probe, other.probe]))
        if self.product is None and other.product is None:
            return GradientStatistics(usage, self.factors + other.factors, None, error, probe)._compacted()
        mine, theirs = self.best_move, other.best_move
        both, shares = np.empty_like(mine), (other.usage * reciprocal(usage)).astype(mine.dtype)[:, None]
        for band in bands_of(both):
            np.add(mine[band], (theirs[band] - mine[band]) * shares[band], out=both[band])
        return GradientStatistics(usage, (), both, error, probe)

    @property
    def best_move(self) -> np.ndarray:
        """ZᵀR / usage: each atom's best move, were it to move alone. It is free of the rows' scale."""
        if self.product is not None:
            return self.product
        codes, left = zip(*self.factors, strict=True)
        by_atom, residuals = to_csr(concatenate_codes(codes), len(self.usage)).tocsc(), np.concatenate(left)
        weights = (by_atom.data * np.repeat(-reciprocal(self.usage), np.diff(by_atom.indptr))).astype(residuals.dtype)
        product = zeros_beside(residuals, (len(self.usage), residuals.shape[1]))
        subtract_sparse(product, by_atom.indptr, by_atom.indices, weights, residuals)
        return product

    def _compacted(self) -> Self:
        is_smaller = sum(len(left) for _, left in self.factors) < len(self.usage)
        return self if is_smaller else replace(self, factors=(), product=self.best_move)

    def squared_error(self, atoms: np.ndarray) -> float:
        return self.error

    def moves(self, atoms: np.ndarray, usage: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the best moves, and the share of its own that each atom takes.

        That is as far as these rows weigh in its ``usage``, which counts earlier rows too.
        """
        best = self.best_move
        return best, np.minimum(OVER_RELAXATION * self.usage * reciprocal(usage), 1 / self._crowding(atoms, best))

    def _crowding(self, atoms: np.ndarray, best_move: np.ndarray) -> float:
        """Estimate the true curvature over its diagonal, along the turn that the atoms would take."""
        turn = np.empty_like(best_move)
        for band in bands_of(atoms):
            some = atoms[band].astype(turn.dtype)
            some *= (np.vecdot(best_move[band], some) * reciprocal(np.square(norms_of(some))))[:, None].astype(
                turn.dtype
            )
            np.subtract(best_move[band], some, out=turn[band])
        alone = _usage(self.probe, len(atoms)) @ np.square(norms_of(turn))
        if is_on_device(turn):
            moved = residuals_of(zeros_beside(turn, (len(self.probe.status), turn.shape[1])), self.probe, turn)
        else:
            moved = to_csr(self.probe, len(atoms)) @ turn
        together = np.square(norms_of(moved)).sum()
        return float(together / alone) if together > alone > 0 else 1.0


def _usage(codes: CodeBatch, n_atoms: int) -> np.ndarray:
    return np.bincount(codes.indices, np.square(codes.data, dtype=np.float64), n_atoms).astype(np.float64)


def _thinned(codes: CodeBatch) -> CodeBatch:
    n_rows = len(codes.status)
    return take_rows(codes, np.arange(0, n_rows, -(-n_rows // _PROBE_ROWS) or 1))
