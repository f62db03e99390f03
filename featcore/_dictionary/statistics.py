"""The map and the reduce: from a block of rows to what the update needs of it."""

from dataclasses import dataclass

import numpy as np

from featcore._blocks import merge_tree
from featcore._coding import pieces
from featcore._coding.atoms import writable_view
from featcore._coding.encoder import Encoder
from featcore._kernels.dictionary import accumulate
from featcore._kernels.parts import CUT_SHORT
from featcore._kernels.simd import aligned, padded
from featcore._sampling import Sample
from featcore._threads import threaded_map


@dataclass(frozen=True)
class Statistics:
    """Sums over rows X and their codes Z."""

    n_rows: int
    lower: np.ndarray  # the lower triangle of A = ZᵀZ
    B: np.ndarray  # ZᵀX
    energy: float  # ‖X‖²
    penalty: float
    n_nonzero: int
    n_unfinished: int

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def A(self) -> np.ndarray:
        A = self.lower + self.lower.T
        np.fill_diagonal(A, np.diag(self.lower))
        return A

    def objective(self, atoms: np.ndarray) -> float:
        """The mean of ½‖x − zD‖² and the coder's penalty, for the atoms that gave these codes."""
        fitted = 2 * np.vdot(self.lower @ atoms, atoms) - np.diag(self.lower) @ np.square(atoms).sum(axis=1)
        error = self.energy - 2 * np.vdot(self.B, atoms) + fitted
        return float(max(error, 0) / 2 + self.penalty) / max(self.n_rows, 1)


@dataclass(frozen=True)
class CodeAndSum:
    """Code rows and sum their statistics. A hole counts as what the row's code puts there."""

    encoder: Encoder
    holes: bool

    def __call__(self, rows: np.ndarray) -> Statistics:
        atoms, codes = self.encoder.atoms, self.encoder.code(rows, self.holes)
        if self.holes:
            rows = np.where(np.isnan(rows), pieces.as_csr(codes, len(atoms)) @ atoms, rows).astype(rows.dtype)
        width = padded(rows.shape[1], np.float64)
        lower, B = np.zeros((len(atoms), len(atoms))), aligned((len(atoms), width), np.float64, np.zeros)
        energy = accumulate(writable_view(rows), codes, lower, B, aligned((width,), np.float64, np.zeros))
        penalty, unfinished = self.encoder.coder._penalty(codes.data), int((codes.status == CUT_SHORT).sum())
        return Statistics(len(rows), lower, B[:, : rows.shape[1]], energy, penalty, len(codes.data), unfinished)

    def threaded(self, rows: np.ndarray, threads: int) -> Statistics:
        """The same for rows at hand, in parts that are large beside the cost of merging them."""
        size = max(1_024, 8 * len(self.encoder.atoms))
        parts = [rows[start : start + size] for start in range(0, max(len(rows), 1), size)]
        return merge_tree(threaded_map(self, parts, threads))


@dataclass(frozen=True)
class BlockTask:
    """`CodeAndSum` for a block of the dataset, less its rows that this pass must not use."""

    summer: CodeAndSum
    sample: Sample
    reuse_sample: bool

    def __call__(self, rows: np.ndarray, start: int) -> Statistics:
        return self.summer(self.sample.without(rows, start, held=self.reuse_sample))
