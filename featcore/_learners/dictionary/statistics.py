"""The map and the reduce: from a block of rows to what the update needs of it."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from featcore._coding import PreparedCoder, norms_of, residuals_of, to_csr, writable_view, zeros_beside
from featcore._engine import Gathered, RowsAtHand, Sample, in_batches, in_parts
from featcore._kernels import CUT_SHORT, CodeBatch, accumulate, aligned, padded
from featcore._learners.dictionary.gradient_statistics import GradientStatistics
from featcore._torch import batch_rows, current_device, is_on_device, rows_that_fit, to_device, to_host

_SCORED_ROWS = 1_024


@dataclass(frozen=True)
class QuadraticStatistics:
    """Holds sums over rows X and their codes Z, which give the squared error of any atoms."""

    lower: np.ndarray  # the lower triangle of A = ZᵀZ
    B: np.ndarray  # ZᵀX
    energy: float  # ‖X‖²

    @classmethod
    def of(cls, rows: np.ndarray, codes: CodeBatch, atoms: np.ndarray) -> Self:
        if is_on_device(rows):  # the update takes one atom after another, so its sums go back to the host
            X = rows.astype(np.float64)
            Z = zeros_beside(X, (len(rows), len(atoms)))
            Z[np.repeat(np.arange(len(rows)), np.diff(codes.indptr)), codes.indices] = codes.data
            return cls(np.tril(np.asarray(Z.T @ Z, np.float64)), np.asarray(Z.T @ X, np.float64), float(np.vdot(X, X)))
        width = padded(rows.shape[1], np.float64)
        lower, B = np.zeros((len(atoms), len(atoms))), aligned((len(atoms), width), np.float64, np.zeros)
        energy = accumulate(writable_view(rows), codes, lower, B, aligned((width,), np.float64, np.zeros))
        return cls(lower, B[:, : rows.shape[1]], energy)

    def __add__(self, other: "QuadraticStatistics") -> "QuadraticStatistics":
        return QuadraticStatistics(self.lower + other.lower, self.B + other.B, self.energy + other.energy)

    def squared_error(self, atoms: np.ndarray) -> float:
        fitted = 2 * np.vdot(self.lower @ atoms, atoms) - np.diag(self.lower) @ np.square(atoms).sum(axis=1)
        return float(max(self.energy - 2 * np.vdot(self.B, atoms) + fitted, 0))

    def quadratic(self) -> tuple[np.ndarray, np.ndarray]:
        """Return A and B."""
        A = self.lower + self.lower.T
        np.fill_diagonal(A, np.diag(self.lower))
        return A, self.B


@dataclass(frozen=True)
class StepStatistics:
    n_rows: int
    sums: QuadraticStatistics | GradientStatistics
    penalty: float
    n_nonzero: int
    n_unfinished: int

    def __add__(self, other: "StepStatistics") -> "StepStatistics":
        return StepStatistics(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def objective(self, atoms: np.ndarray) -> float:
        """Return the mean of ½‖x − zD‖² and the coder's penalty, for the atoms that gave these codes."""
        return (self.sums.squared_error(atoms) / 2 + self.penalty) / max(self.n_rows, 1)


@dataclass(frozen=True)
class Score:
    n_rows: int
    total: float
    codes: list[CodeBatch]  # if they were asked for

    def __add__(self, other: "Score") -> "Score":
        return Score(self.n_rows + other.n_rows, self.total + other.total, self.codes + other.codes)

    def objective(self, atoms: np.ndarray) -> float:
        return self.total / max(self.n_rows, 1)


@dataclass(frozen=True)
class StatisticsMapper:
    """Codes rows and sums their statistics. A missing value counts as what the row's code puts there.

    With ``starts``, the rows from each to the next share their atoms.
    """

    prepared: PreparedCoder
    has_missing: bool
    diagonal: bool = False  # `GradientStatistics`, in place of `QuadraticStatistics`

    def __call__(self, rows: np.ndarray, starts: np.ndarray | None = None) -> StepStatistics:
        if starts is None and current_device() and len(rows) > (size := self._device_rows):
            return RowsAtHand(rows, 1).reduce(self, in_parts(range(len(rows)), size))
        codes, atoms = self.prepared.code(rows, self.has_missing, starts), self.prepared.atoms
        if self.has_missing:
            rows = np.where(np.isnan(rows), to_csr(codes, len(atoms)) @ to_host(atoms), rows).astype(rows.dtype)
        sums = (GradientStatistics if self.diagonal else QuadraticStatistics).of(to_device(rows), codes, atoms)
        penalty, unfinished = self.prepared.total_cost(codes, starts), int((codes.status == CUT_SHORT).sum())
        return StepStatistics(len(rows), sums, penalty, len(codes.data), unfinished)

    def score(self, rows: np.ndarray, keep_codes: bool = False, starts: np.ndarray | None = None) -> Score:
        """Code rows and sum their objective, which is all that a check needs."""
        codes = self.prepared.code(rows, self.has_missing, starts)
        left = residuals_of(to_device(rows), codes, self.prepared.atoms)
        error = np.square(norms_of(np.nan_to_num(left) if self.has_missing else left)).sum()
        return Score(len(rows), float(error) / 2 + self.prepared.total_cost(codes, starts), [codes] * keep_codes)

    def threaded(self, rows: np.ndarray, threads: int) -> StepStatistics:
        """Code rows that are in memory on threads, and sum their statistics."""
        if current_device():
            return self(rows)
        size = 2_048 if self.diagonal else max(1_024, 8 * len(self.prepared.atoms))  # large beside the cost of a merge
        return RowsAtHand(rows, threads).reduce(self, in_parts(range(len(rows)), size))

    def score_some(self, rows: Gathered, places: range | np.ndarray, keep_codes: bool = False) -> Score:
        size = self._device_rows if current_device() else _SCORED_ROWS
        return rows.reduce(partial(self.score, keep_codes=keep_codes), in_parts(places, size))

    @property
    def _device_rows(self) -> int:
        n_atoms, n_features = self.prepared.atoms.shape
        return min(batch_rows(n_features), rows_that_fit(1 if self.diagonal else 8 * n_atoms))


@dataclass(frozen=True)
class BlockTask:
    """Calls `StatisticsMapper` for a block of the dataset, less its rows that this pass must not use."""

    mapper: StatisticsMapper
    sample: Sample
    reuse_sample: bool

    def __call__(self, rows: np.ndarray, start: int) -> StepStatistics:
        return in_batches(self.mapper, self.sample.without(rows, start, held=self.reuse_sample))
