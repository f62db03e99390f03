"""The lasso and the elastic net."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from featcore import _torch
from featcore._base import InputError, check_flag, check_number
from featcore._coding.atom_groups import AtomGroups
from featcore._coding.batches import to_csr
from featcore._coding.group_encoder import GroupEncoder
from featcore._coding.kernel_coder import PenalisedCoder, Total
from featcore._coding.memory import CoderBytes, float64_bytes
from featcore._coding.prepared import Encoder, JointEncoder
from featcore._coding.solver import empty_active_set, empty_batch
from featcore._coding.sum_to_one import SumToOneEncoder
from featcore._coding.working_set import WorkingSets, screen
from featcore._engine import Rows
from featcore._kernels import CodeBatch, CodingProblems, active_set


@dataclass(frozen=True)
class Lasso(PenalisedCoder):
    """Sparse coding by the lasso or the elastic net: minimise ``½‖x − zD‖² + alpha·‖z‖₁ + ½·l2·‖z‖²``.

    The solver runs until the optimality conditions hold.

    Parameters
    ----------
    alpha
        The weight of the ℓ1 penalty, in the units of the data. For unit-norm atoms, the default is a typical sample's
        norm times ``min(1.2/√n_features, 0.25)``.
    l2
        The weight of the elastic net's ℓ2 penalty.
    positive
        Constrain all coefficients to be non-negative.
    weights : (n_components,)
        A penalty factor for each atom, which makes the ℓ1 term ``alpha·Σ weights[j]·|z_j|``. An atom of weight 0 is not
        penalised.
    sum_to_one
        Constrain each sample's coefficients to sum to 1. With ``positive``, they are then the atoms' proportions in a
        mixture. Their ℓ1 norm is always 1 in that case, so ``alpha`` has an effect only through ``weights``, and
        defaults to 0 without them. With ``weights``, ``alpha`` must be given.
    """

    _: KW_ONLY
    l2: float = 0.0
    positive: bool = False
    weights: Any = None
    sum_to_one: bool = False

    _shrinks = True
    _later_arguments = ("weights", "sum_to_one")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("l2", self.l2)
        check_flag("positive", self.positive)
        check_flag("sum_to_one", self.sum_to_one)
        if self.weights is not None:
            object.__setattr__(self, "weights", _checked_weights(self.weights))
            if self.sum_to_one and self.alpha is None:
                raise InputError("with sum_to_one, weights move the shares towards the cheaper atoms; give an alpha")

    def _alpha_for(self, threshold: float, atom_norm: float) -> float:
        has_weights = self.weights is not None and self.weights.any()
        usual = float(np.median(self.weights[self.weights > 0])) if has_weights else 1.0
        return super()._alpha_for(threshold, atom_norm) / usual

    @property
    def _n_atoms(self) -> int | None:
        return None if self.weights is None else len(self.weights)

    @property
    def _is_structured(self) -> bool:
        return self.weights is not None or self._sums_to_one

    @property
    def _sums_to_one(self) -> bool:
        return bool(self.sum_to_one)

    def _with_defaults(self, n_features: int) -> Self:
        is_idle = self.sum_to_one and self.positive and self.weights is None
        return replace(self, alpha=0.0) if is_idle and self.alpha is None else self

    def _penalties(self, n_atoms: int) -> np.ndarray:
        """Return the weight of each atom's size."""
        self._check_count(n_atoms)
        return self._alpha() * (np.ones(n_atoms) if self.weights is None else self.weights)

    def _native_encoder(self, atoms: np.ndarray) -> Encoder:
        if self.sum_to_one:
            return SumToOneEncoder(atoms, self, self._penalties(len(atoms)))
        return super()._native_encoder(atoms)

    def _working_bytes(self, n_atoms: int, rows: Rows, n_rows: int) -> CoderBytes:
        return (
            float64_bytes(n_atoms, rows, n_rows) if self.sum_to_one else super()._working_bytes(n_atoms, rows, n_rows)
        )

    def _check_row_groups(self) -> None:
        super()._check_row_groups()
        if self.sum_to_one:
            raise InputError("sum_to_one cannot be used with row_groups")

    def _joint_encoder(self, atoms: np.ndarray) -> JointEncoder:
        groups, penalties = AtomGroups.singles(len(atoms)), self._penalties(len(atoms))
        return GroupEncoder(atoms, groups, penalties, 0.0, self._ridge(), bool(self.positive))

    def _joint_cost(self, codes: CodeBatch, starts: np.ndarray, n_atoms: int) -> float:
        squares, sizes = to_csr(codes, n_atoms).astype(np.float64).power(2), np.diff(starts)
        members = sparse.csr_array((np.repeat(sizes, sizes), np.arange(starts[-1]), starts), (len(sizes), starts[-1]))
        return float(((members @ squares).sqrt() @ self._penalties(n_atoms)).sum() + 0.5 * self.l2 * squares.sum())

    def _ridge(self) -> float:
        return float(self.l2)

    def _penalty(self, coefficients: np.ndarray, atoms: np.ndarray, total: Total) -> Any:
        z = coefficients.astype(np.float64)
        sizes = np.abs(z) if self.weights is None else np.abs(z) * self.weights[atoms]
        return self._alpha() * total(sizes) + (0.5 * self.l2 * total(np.square(z)) if self.l2 else 0)

    @property
    def _is_nonnegative(self) -> bool:
        return bool(self.positive)

    def _budget(self, n_atoms: int, n_features: int) -> int:
        return super()._budget(n_atoms, n_atoms if self.l2 else n_features)

    def _weights(self, scales: np.ndarray) -> np.ndarray:
        """Return what ``alpha`` is multiplied by, for atoms that these factors have brought to unit norm."""
        return scales if self.weights is None else _times_padded(scales, self.weights)

    def _search(self, n_atoms: int, n_features: int) -> "_torch.BatchSearch":
        return _torch.ActiveSetLasso(
            self._alpha(), self._budget(n_atoms, n_features), self._ridge(), bool(self.positive)
        )

    def _solve(self, problems: CodingProblems, n_features: int) -> CodeBatch:
        return self._solve_weighted(self._weights(problems.scales), problems, n_features)

    def _solve_among(self, candidates: np.ndarray, problems: CodingProblems, n_features: int) -> CodeBatch:
        if self.weights is None:
            return self._solve(problems, n_features)
        return self._solve_weighted(_times_padded(problems.scales, self.weights[candidates]), problems, n_features)

    def _solve_weighted(self, weights: np.ndarray, problems: CodingProblems, n_features: int) -> CodeBatch:
        n_atoms = problems.gram.shape[1]
        capacity = n_atoms if self.l2 else min(n_atoms, n_features)
        out = empty_batch(problems, capacity)
        scratch = empty_active_set(problems.gram.dtype, problems.correlations.shape[1], capacity)
        active_set.lasso(problems, self._alpha(), weights, bool(self.positive), out, scratch)
        return out

    def _solve_without_gram(
        self, rows: np.ndarray, atoms: np.ndarray, unit: np.ndarray, resolution: float
    ) -> CodeBatch:
        return screen(
            WorkingSets(rows, atoms, unit, resolution), self, self, self._alpha(), self._weights, self._is_nonnegative
        )


def _checked_weights(weights: Any) -> np.ndarray:
    wanted = "weights must hold a finite number of at least 0 for each atom"
    try:
        given = np.asarray(weights)
    except ValueError:
        raise InputError(f"{wanted}, not lists of them") from None
    if given.ndim != 1 or len(given) == 0 or given.dtype.kind not in "biuf":
        raise InputError(f"{wanted}, not {given.dtype} of the shape {given.shape}")
    if len(wrong := given[~((given >= 0) & (given < np.inf))]):
        raise InputError(f"{wanted}, not {wrong[0]}")
    copy = given.astype(np.float64)
    copy.flags.writeable = False
    return copy


def _times_padded(scales: np.ndarray, weights: np.ndarray) -> np.ndarray:
    product = scales.copy()
    product[..., : weights.shape[-1]] *= weights
    return product
