"""The map and the reduce: from a block of rows to what the update needs of it."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from featcore._blocks import merge_tree
from featcore._coding import pieces
from featcore._coding.atoms import writable_view
from featcore._coding.encoder import Encoder
from featcore._dictionary.pulls import Pulls
from featcore._kernels.dictionary import accumulate
from featcore._kernels.parts import CUT_SHORT, Solutions
from featcore._kernels.simd import aligned, padded
from featcore._sampling import Sample
from featcore._threads import threaded_map


@dataclass(frozen=True)
class Products:
    """Sums over rows X and their codes Z, which give the squared error of any atoms."""

    lower: np.ndarray  # the lower triangle of A = ZᵀZ
    B: np.ndarray  # ZᵀX
    energy: float  # ‖X‖²

    @classmethod
    def of(cls, rows: np.ndarray, codes: Solutions, atoms: np.ndarray) -> Self:
        width = padded(rows.shape[1], np.float64)
        lower, B = np.zeros((len(atoms), len(atoms))), aligned((len(atoms), width), np.float64, np.zeros)
        energy = accumulate(writable_view(rows), codes, lower, B, aligned((width,), np.float64, np.zeros))
        return cls(lower, B[:, : rows.shape[1]], energy)

    def __add__(self, other: "Products") -> "Products":
        return Products(self.lower + other.lower, self.B + other.B, self.energy + other.energy)

    def squared_error(self, atoms: np.ndarray) -> float:
        fitted = 2 * np.vdot(self.lower @ atoms, atoms) - np.diag(self.lower) @ np.square(atoms).sum(axis=1)
        return float(max(self.energy - 2 * np.vdot(self.B, atoms) + fitted, 0))

    def quadratic(self) -> tuple[np.ndarray, np.ndarray]:
        """A and B."""
        A = self.lower + self.lower.T
        np.fill_diagonal(A, np.diag(self.lower))
        return A, self.B


@dataclass(frozen=True)
class Statistics:
    n_rows: int
    sums: Products | Pulls
    penalty: float
    n_nonzero: int
    n_unfinished: int

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def objective(self, atoms: np.ndarray) -> float:
        """The mean of ½‖x − zD‖² and the coder's penalty, for the atoms that gave these codes."""
        return (self.sums.squared_error(atoms) / 2 + self.penalty) / max(self.n_rows, 1)


@dataclass(frozen=True)
class CodeAndSum:
    """Code rows and sum their statistics. A hole counts as what the row's code puts there."""

    encoder: Encoder
    holes: bool
    diagonal: bool = False  # `Pulls`, in place of `Products`

    def __call__(self, rows: np.ndarray) -> Statistics:
        return self.sum(rows, self.encoder.code(rows, self.holes))

    def sum(self, rows: np.ndarray, codes: Solutions) -> Statistics:
        atoms = self.encoder.atoms
        if self.holes:
            rows = np.where(np.isnan(rows), pieces.as_csr(codes, len(atoms)) @ atoms, rows).astype(rows.dtype)
        sums = (Pulls if self.diagonal else Products).of(rows, codes, atoms)
        penalty, unfinished = self.encoder.coder._penalty(codes.data), int((codes.status == CUT_SHORT).sum())
        return Statistics(len(rows), sums, penalty, len(codes.data), unfinished)

    def codes(self, rows: np.ndarray, threads: int) -> Solutions:
        return pieces.joined(
            list(threaded_map(partial(self.encoder.code, holes=self.holes), self._parts(rows), threads))
        )

    def threaded(self, rows: np.ndarray, threads: int) -> Statistics:
        """The same for rows at hand."""
        return merge_tree(threaded_map(self, self._parts(rows), threads))

    def _parts(self, rows: np.ndarray) -> list[np.ndarray]:
        """Large beside the cost of merging their statistics."""
        size = 2_048 if self.diagonal else max(1_024, 8 * len(self.encoder.atoms))
        return [rows[start : start + size] for start in range(0, max(len(rows), 1), size)]


@dataclass(frozen=True)
class BlockTask:
    """`CodeAndSum` for a block of the dataset, less its rows that this pass must not use."""

    summer: CodeAndSum
    sample: Sample
    reuse_sample: bool

    def __call__(self, rows: np.ndarray, start: int) -> Statistics:
        return self.summer(self.sample.without(rows, start, held=self.reuse_sample))
