"""Orthogonal matching pursuit."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

import numpy as np

from featcore import _torch
from featcore._base import InputError, check_choice, check_count, check_flag, check_number
from featcore._coding.kernel_coder import GreedyCoder, Total
from featcore._coding.memory import CoderBytes, rounds_bytes
from featcore._coding.prepared import Encoder, JointEncoder
from featcore._coding.rounds_encoder import USUAL_ROUNDS, RoundsEncoder, plan_rounds
from featcore._coding.simultaneous_encoder import SimultaneousEncoder
from featcore._coding.solver import empty_active_set, empty_batch
from featcore._coding.working_set import WorkingSets, pursue
from featcore._engine import Rows
from featcore._kernels import CodeBatch, CodingProblems, greedy, refitting, rounded_gram

_GROUP_ATOMS = 512
"""Rows take their steps in turn, in groups that have no more correlations than this."""

_WIDE_ATOMS = 2_048
"""From so many on, a step spends most of its time waiting for the chosen atoms' Gram rows."""


@dataclass(frozen=True)
class OMP(GreedyCoder):
    """Sparse coding by orthogonal matching pursuit (Pati, Rezaiifar and Krishnaprasad, 1993).

    Each step adds one atom, and refits all chosen atoms by least squares. It stops as soon as any of ``n_nonzero``,
    ``tol`` and ``penalty`` says so.

    Parameters
    ----------
    n_nonzero
        The maximum number of atoms in a code. If no stopping rule is given, it is a tenth of the number of features.
    tol
        Stop when the sample's squared residual norm is at most this. A sample whose own squared norm is that small gets
        an all-zero code.
    penalty
        Stop when the next atom would reduce half the squared residual norm by less than this. This greedily minimises
        ``½‖x − zD‖² + penalty·‖z‖₀``.
    positive
        Constrain all coefficients to be non-negative. Atoms are chosen by positive correlation, and refitted by
        non-negative least squares.
    selection
        How the next atom is chosen. ``"correlation"`` takes the one most correlated with the residual, as scikit-learn
        does. ``"residual"`` takes the one that leaves the smallest error after refitting, as SPAMS does. It cannot be
        combined with ``positive`` or ``rounds``.
    rounds
        Use an approximate search for dictionaries of thousands of atoms, which needs no Gram matrix. The
        ``n_nonzero`` steps are divided among this many rounds. Each round shortlists a sample's most promising atoms,
        and chooses only among those. The error is a little above exact OMP's, and more rounds narrow the gap.
        If you give ``tol`` or ``penalty``, give ``n_nonzero`` too.
    """

    _: KW_ONLY
    penalty: float | None = None
    positive: bool = False
    selection: Literal["correlation", "residual"] = "correlation"
    rounds: int | None = None

    _later_arguments = ("rounds",)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("penalty", self.penalty, optional=True)
        check_flag("positive", self.positive)
        check_choice("selection", self.selection, ("correlation", "residual"))
        if self.positive and self.selection == "residual":
            raise InputError(
                "selection='residual' ranks atoms by a refit whose signs are free, "
                "so it cannot be used with positive=True"
            )
        check_count("rounds", self.rounds, optional=True)
        if self.rounds and self.selection == "residual":
            raise InputError("selection='residual' keeps track of every atom, so it cannot be used with rounds")
        if self.rounds and self.n_nonzero is None and (self.tol is not None or self.penalty is not None):
            raise InputError("rounds share out the steps up to n_nonzero, so set that as well as tol or penalty")

    def _native_encoder(self, atoms: np.ndarray) -> Encoder:
        if self.rounds is None:
            return super()._native_encoder(atoms)
        return RoundsEncoder(atoms, self._stop(), int(self.rounds), bool(self.positive))

    def _check_row_groups(self) -> None:
        super()._check_row_groups()
        if self.positive or self.rounds:
            raise InputError("with row_groups, OMP takes neither positive nor rounds; Lasso takes positive")

    def _joint_encoder(self, atoms: np.ndarray) -> JointEncoder:
        return SimultaneousEncoder(atoms, self, self._stop(), self.selection == "residual")

    def _search(self, n_atoms: int, n_features: int) -> "_torch.BatchSearch":
        stop, budget = self._stop(), self._budget(n_atoms, n_features)
        stop = stop._replace(n_nonzero=min(stop.n_nonzero, n_features))
        rounds = plan_rounds(min(stop.n_nonzero, n_atoms), int(self.rounds), n_atoms) if self.rounds else ()
        return _torch.OrthogonalPursuit(stop, budget, bool(self.positive), self.selection == "residual", rounds)

    def _working_bytes(self, n_atoms: int, rows: Rows, n_rows: int) -> CoderBytes:
        return rounds_bytes(n_atoms, rows) if self.rounds else super()._working_bytes(n_atoms, rows, n_rows)

    def _advice_when_wide(self, n_atoms: int, dtype: np.dtype) -> str | None:
        if self.rounds or not (advice := super()._advice_when_wide(n_atoms, dtype)):
            return None
        return (
            f"{advice} OMP with rounds={USUAL_ROUNDS} needs none, is about ten times as fast, and errs a little more."
        )

    def _stop(self) -> greedy.StoppingRule:
        return super()._stop()._replace(penalty=float(self.penalty or 0))

    def _with_defaults(self, n_features: int) -> Self:
        return super()._with_defaults(n_features) if self.penalty is None else self

    @property
    def _is_nonnegative(self) -> bool:
        return bool(self.positive)

    def _penalty(self, coefficients: np.ndarray, atoms: np.ndarray, total: Total) -> Any:
        return super()._penalty(coefficients, atoms, total) + float(self.penalty or 0) * total(
            np.ones(len(coefficients))
        )

    def _suggest_setting(self, sample: np.ndarray, strongest: float, atom_norm: float) -> str:
        gain = strongest**2 / 2
        if self.penalty is not None and self.penalty > gain / 2:
            return f"A typical row's best atom lowers ½‖r‖² by {gain:.3g}; try penalty={gain / 16:.2g}."
        return super()._suggest_setting(sample, strongest, atom_norm)

    def _solve(self, problems: CodingProblems, n_features: int) -> CodeBatch:
        stop, dtype, width = self._stop(), problems.gram.dtype, problems.correlations.shape[1]
        capacity = min(stop.n_nonzero, problems.gram.shape[1], n_features)
        stop = stop._replace(n_nonzero=min(stop.n_nonzero, n_features))
        out = empty_batch(problems, capacity)
        is_shared = len(problems.gram) == 1 and len(problems.missing.observed) == 0
        is_wide = is_shared and dtype == np.float32 and width >= _WIDE_ATOMS and self.selection == "correlation"
        if self.positive or is_wide:
            table = rounded_gram.empty(width, capacity) if is_wide else None
            refitting.omp(problems, stop, bool(self.positive), out, empty_active_set(dtype, width, capacity), table)
            return out
        # Rows that make Gram rows of their own would overwrite each other's.
        n_rows = 1 if len(problems.missing.observed) else min(max(_GROUP_ATOMS // width, 1), 4)
        greedy.omp(
            problems, stop, self.selection == "residual", out, greedy.empty_bases(n_rows, width, capacity, dtype)
        )
        return out

    def _solve_without_gram(
        self, rows: np.ndarray, atoms: np.ndarray, unit: np.ndarray, resolution: float
    ) -> CodeBatch:
        return pursue(
            WorkingSets(rows, atoms, unit, resolution), self, self._is_nonnegative, self.selection == "residual"
        )
