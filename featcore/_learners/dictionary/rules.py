"""What one step does to the dictionary, whether its rows come from a dataset or from a stream."""

import dataclasses
import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from featcore._coding import (
    Coder,
    PreparedCoder,
    concatenate_codes,
    nearest_atoms,
    norms_of,
    reciprocal,
    to_csr,
    typical_norm,
)
from featcore._engine import Gathered, StateRecord, generator
from featcore._kernels import CodeBatch
from featcore._learners.dictionary import replacement, updates
from featcore._learners.dictionary.extremes import extremes
from featcore._learners.dictionary.gradient_statistics import OVER_RELAXATION, GradientStatistics
from featcore._learners.dictionary.grouped_atoms import propose_groups, start_groups
from featcore._learners.dictionary.initial_atoms import from_rows
from featcore._learners.dictionary.statistics import Score, StatisticsMapper, StepStatistics
from featcore._torch import to_device, to_host

_DARKEST = 0.02
"""In unmixing, the default alpha suits a material so much darker than a typical row, or it would get no code."""

_REVIEW_ROWS = 16
"""Rows for each atom that pass before the first review, and that a review looks at."""

_MOST_REVIEW_ROWS = 16_384
"""Or one for each atom, if that is more. One worker holds their residuals."""


def review_rows(n_atoms: int) -> int:
    return min(max(_REVIEW_ROWS * n_atoms, 2_048), max(_MOST_REVIEW_ROWS, n_atoms))


@dataclass
class DictionaryState(StateRecord):
    """Holds the learner's state. Arrays are replaced, never changed in place, so a shallow copy is a safe one."""

    atoms: np.ndarray  # float64; with `GradientStatistics`, they stay on the device if there is one
    A: np.ndarray  # ZᵀZ and ZᵀX, with older rows faded; with `GradientStatistics`, only the diagonal of A, and no B
    B: np.ndarray
    born: np.ndarray  # for each atom, the reviews that had been held when it was made
    coder_arguments: str  # in JSON: those that were settled on the first rows, such as alpha
    weight: float = 0.0  # the rows in A and B, faded alike
    seen: int = 0
    epoch: int = 0
    sample_used: int = 0  # in this epoch
    blocks_used: int = 0
    reviews: int = 0
    reviewed_at: int = 0
    replaced: int = 0
    split_gain_factor: float = (
        2.0  # a split's promise is multiplied by this; above 1, as an atom's loss is overestimated
    )
    fallback: np.ndarray = field(default_factory=lambda: np.empty(0))  # the atoms before the last replacements
    unfinished: int = 0
    best: float = math.inf
    best_at: int = 0
    stopped: bool = False
    steps: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))  # rows seen, objective, mean non-zeros
    scores: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))  # rows seen, held-out objective

    def usage(self) -> np.ndarray:
        """Return each atom's squared coefficients, summed."""
        return np.diag(self.A) if len(self.B) else self.A

    def next_epoch(self) -> None:
        self.epoch, self.sample_used, self.blocks_used = self.epoch + 1, 0, 0


@dataclass(frozen=True, eq=False)
class UpdateRules:
    coder: Coder
    update: Literal["constrained", "ridge", "ksvd"]
    ridge: float
    bounds: np.ndarray  # (n_atoms,)
    positive_atoms: bool
    init: np.ndarray | None  # None: start from rows
    replace_atoms: bool
    n_features: int
    dtype: np.dtype
    has_missing: bool
    diagonal: bool = False  # whether the statistics are `GradientStatistics`
    from_extremes: bool = False  # whether the rows that it starts from are the most extreme ones

    def begin(self, rows: np.ndarray, seed: int, attempt: int = 0) -> DictionaryState:
        """Start from shuffled rows. A later ``attempt`` takes others as its atoms, and settles the coder alike."""
        n_atoms = len(self.bounds)
        atoms = self._first_atoms(rows, seed, attempt) if self.init is None else self.init
        return DictionaryState(
            atoms=self._feasible(atoms, self.bounds, keep_norms=self.init is not None and self._free_norms),
            A=np.zeros(n_atoms if self.diagonal else (n_atoms, n_atoms)),
            B=np.zeros(0 if self.diagonal else atoms.shape),
            born=np.full(n_atoms, -1),
            coder_arguments=self.choose_coder_arguments(rows),
        )

    def _first_atoms(self, rows: np.ndarray, seed: int, attempt: int) -> np.ndarray:
        atoms, groups = from_rows(rows, len(self.bounds), seed, attempt), self.coder._atom_groups(len(self.bounds))
        if self.from_extremes:
            found = extremes(rows, len(groups.children(-1) if groups else atoms), seed, self.coder._sums_to_one)
            atoms[: len(found)] = found
        if groups is None:
            return atoms
        rows = rows[generator(seed, "attempt", attempt).permutation(len(rows))] if attempt else rows
        return start_groups(groups, atoms, rows, self._has_fixed_signs, self.from_extremes)

    def choose_coder_arguments(self, rows: np.ndarray) -> str:
        """Settle the coder's arguments that depend on the rows' values, for the state to keep."""
        sample = rows[:4_096] if np.nan_to_num(rows[:4_096]).any() else rows
        if not self.coder._sums_to_one:
            is_unmixing = self.from_extremes and self.coder._is_nonnegative and len(self.bounds) < self.n_features
            scaled = sample * _DARKEST if is_unmixing else sample
            return json.dumps(self.coder._choose_arguments(scaled, float(np.median(self.bounds))))
        return json.dumps(self.coder._with_defaults(self.n_features)._choose_arguments(sample, typical_norm(sample)))

    def settled_coder(self, now: DictionaryState) -> Coder:
        coder, chosen = self.coder._with_defaults(self.n_features), json.loads(now.coder_arguments)
        return dataclasses.replace(coder, **chosen) if chosen else coder

    def mapper(self, now: DictionaryState) -> StatisticsMapper:
        prepared = PreparedCoder(now.atoms.astype(self.dtype), self.settled_coder(now))
        return StatisticsMapper(prepared, self.has_missing, self.diagonal)

    def objective(self, now: DictionaryState, found: StepStatistics | Score, n_train: int) -> float:
        """Return the objective for a row. The ridge weighs against the whole dataset, so each row bears its share."""
        return (
            found.objective(now.atoms)
            + (self.ridge and self.ridge / 4 * float(np.vdot(now.atoms, now.atoms))) / n_train
        )

    def absorb(
        self,
        now: DictionaryState,
        found: StepStatistics,
        kept: float,
        n_train: int,
        rows: np.ndarray | None,
        ample: bool = False,
    ) -> DictionaryState:
        """Fade the old statistics, add a step's, and refit the atoms. K-SVD needs the step's ``rows`` too.

        An ``ample`` step goes past its best atoms, as the codes will then follow them.
        """
        if found.n_rows == 0:
            return now
        weight, bounds = kept * now.weight + found.n_rows, self._limits(now.atoms)
        if isinstance(found.sums, GradientStatistics):
            A, B, old = kept * now.usage() + found.sums.usage, np.empty(0), to_device(now.atoms)
            atoms = updates.all_at_once(old, *found.sums.moves(old, A), bounds, self.positive_atoms)
        else:
            (A, B), now = found.sums.quadratic(), dataclasses.replace(now, atoms=to_host(now.atoms))
            if len(now.B):
                A, B = kept * now.A + A, kept * now.B + B
            else:  # a stream's arguments have changed
                weight = found.n_rows
            atoms = self._refit(now, A, B, 1 if kept else 10, weight / n_train, rows)
            if ample and self.update == "constrained":
                shares = np.full(len(atoms), OVER_RELAXATION)
                atoms = updates.all_at_once(now.atoms, atoms - now.atoms, shares, bounds, self.positive_atoms)
        if not self._free_norms:
            # A longer atom needs smaller coefficients, so the remembered ones are rescaled with it.
            shrink = norms_of(atoms) / self.bounds
            atoms *= reciprocal(shrink)[:, None]
            atoms[shrink == 0] = now.atoms[shrink == 0]
            A, B = (A * np.outer(shrink, shrink), B * shrink[:, None]) if len(B) else (A * shrink**2, B)
        record = [now.seen + found.n_rows, self.objective(now, found, n_train), found.n_nonzero / found.n_rows]
        return dataclasses.replace(
            now,
            atoms=atoms,
            A=A,
            B=B,
            weight=weight,
            seen=now.seen + found.n_rows,
            unfinished=now.unfinished + found.n_unfinished,
            steps=np.vstack([now.steps, record]),
        )

    def _refit(
        self, now: DictionaryState, A: np.ndarray, B: np.ndarray, sweeps: int, share: float, rows: np.ndarray | None
    ) -> np.ndarray:
        """Refit the atoms to the statistics. ``share`` is that of the dataset which A and B stand for."""
        if self.update == "constrained":
            return updates.constrained(now.atoms, A, B, self._limits(now.atoms), self.positive_atoms, sweeps)
        if self.update == "ridge":
            return updates.ridge(now.atoms, A, B, self.ridge * share)
        assert rows is not None
        codes = self.mapper(now).prepared.code(rows, self.has_missing)
        return updates.ksvd(now.atoms, rows, to_csr(codes, len(A)), self.settled_coder(now))

    def review_is_due(self, now: DictionaryState) -> bool:
        wait = max(2 * _REVIEW_ROWS * len(self.bounds), now.reviewed_at // 2)
        return self.replace_atoms and now.seen - now.reviewed_at >= wait

    def review(
        self, now: DictionaryState, rows: Gathered, among: range, n_train: int, final: bool
    ) -> dict[int, np.ndarray]:
        """Judge the last replacements on some shuffled rows from ``among`` these and, unless ``final``, propose more.

        It changes ``now``: replacements that have left things worse are undone, and later ones must promise more.
        """
        now.reviews, now.reviewed_at = now.reviews + 1, now.seen
        count = min(review_rows(len(self.bounds)), len(among))
        places = among.start + (np.arange(count) + now.reviews * count) % len(among)
        earlier, now.fallback = dataclasses.replace(now, atoms=now.fallback), np.empty(0)
        if final and not len(earlier.atoms):
            return {}
        found = self.mapper(now).score_some(rows, places, keep_codes=not final)
        if len(earlier.atoms):
            before = self.objective(earlier, self.mapper(earlier).score_some(rows, places), n_train)
            if before < self.objective(now, found, n_train):
                now.atoms, now.A, now.B, now.weight = earlier.atoms, np.zeros_like(now.A), np.zeros_like(now.B), 0.0
                now.split_gain_factor /= 2
                return {}
        if final:
            return {}
        settled = now.born < now.reviews - 1  # a new atom is spared one review
        nearest, cosines = nearest_atoms(atoms := to_host(now.atoms), not self.coder._is_nonnegative, rows.map)
        factor = 0.0 if self.from_extremes else now.split_gain_factor  # a rare material does little, and must stay
        standing = replacement.Standing(atoms, now.usage() / now.weight, settled, nearest, cosines, factor)
        return rows.run(partial(_propose, self._proposer(), standing, places, concatenate_codes(found.codes)))

    def _proposer(self) -> Callable[..., dict[int, np.ndarray]]:
        if groups := self.coder._atom_groups(len(self.bounds)):
            return partial(propose_groups, groups, self._has_fixed_signs)
        return replacement.propose_corners if self.coder._sums_to_one else replacement.propose

    def replace(self, now: DictionaryState, proposal: dict[int, np.ndarray]) -> DictionaryState:
        """Put new atoms in, and take the old ones out of the statistics, which would drag them back."""
        changed = list(proposal)
        atoms, A, born = np.array(now.atoms), now.A.copy(), now.born.copy()
        if len(B := now.B):
            B = B - A[:, changed] @ atoms[changed]
            A[:, changed], B[changed] = 0, 0
        A[changed], born[changed] = 0, now.reviews
        lengths = self.bounds[changed]
        if self.update == "ridge" and self._free_norms:
            lengths = np.full(len(changed), np.linalg.norm(atoms, axis=1).max() or 1.0)
        atoms[changed] = self._feasible(np.array(list(proposal.values())), lengths, keep_norms=False)
        replaced = now.replaced + len(changed)
        return dataclasses.replace(now, atoms=atoms, A=A, B=B, born=born, replaced=replaced, fallback=now.atoms)

    @property
    def _free_norms(self) -> bool:
        """Whether the objective decides the atoms' lengths. Where it cannot, they are held at their bounds."""
        bounded = self.update == "constrained" or self.ridge > 0
        return (bounded and self.coder._shrinks) or self.coder._sums_to_one

    @property
    def _has_fixed_signs(self) -> bool:
        return self.positive_atoms or self.coder._is_nonnegative

    def _limits(self, atoms: np.ndarray) -> np.ndarray:
        """Return the bounds of one update. Where codes sum to one, atoms have none but what keeps a step in scale."""
        return np.full(len(atoms), 10 * norms_of(atoms).max()) if self.coder._sums_to_one else self.bounds

    def _feasible(self, atoms: np.ndarray, lengths: np.ndarray, keep_norms: bool) -> np.ndarray:
        atoms = atoms.astype(np.float64)
        if self.coder._sums_to_one:
            return np.maximum(atoms, 0) if self.positive_atoms else atoms
        if self.positive_atoms:  # whichever sign loses less
            atoms = np.maximum(atoms * np.where(atoms.sum(axis=1, keepdims=True) < 0, -1, 1), 0)
        factors = lengths * reciprocal(norms_of(atoms))
        if keep_norms:
            factors = np.minimum(factors, 1) if self.update == "constrained" else np.ones(len(atoms))
        atoms *= factors[:, None]
        return atoms


def _propose(
    propose: Callable[..., dict[int, np.ndarray]],
    standing: replacement.Standing,
    places: np.ndarray,
    codes: CodeBatch,
    rows: np.ndarray,
    threads: int,
) -> dict[int, np.ndarray]:
    return propose(standing, rows[places], to_csr(codes, len(standing.atoms)).astype(np.float64))
