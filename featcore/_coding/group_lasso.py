"""The group lasso, with disjoint groups or a tree."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy import sparse

from featcore._base import check_flag, check_number
from featcore._coding.atom_groups import AtomGroups, atom_groups, checked_groups, count_atoms
from featcore._coding.group_encoder import GroupEncoder
from featcore._coding.kernel_coder import PenalisedCoder, Total
from featcore._coding.memory import CoderBytes, float64_bytes
from featcore._coding.prepared import Encoder
from featcore._engine import Rows


@dataclass(frozen=True)
class GroupLasso(PenalisedCoder):
    """Sparse coding by the group lasso, which selects or drops whole groups of atoms.

    It minimises ``½‖x − zD‖² + alpha·Σ_g ‖z_g‖₂ + l1·‖z‖₁``, where ``z_g`` holds the coefficients of group g.

    Parameters
    ----------
    alpha
        The weight of the group penalty, in the units of the data. It is not scaled by each group's size. The default is
        that of `Lasso` times the square root of the median group size, up to half of a typical sample's norm.
    groups
        The groups of atoms, in one of three forms: a label per atom, as in ``[0, 0, 1, 1]``; a size for groups of
        consecutive atoms, as in ``2``; or lists of atom indices, as in ``[[0, 1], [2, 3]]``. Lists may be nested to
        form a tree, in which each list is a group of all the atoms inside it. With ``[[0, [1, 2], [3, 4]]]``, a sample
        that uses atoms 1 and 2, or 3 and 4, can add atom 0 at little cost.
    l1
        The weight of an extra ℓ1 penalty (the sparse group lasso). Above 0, a code can also drop single atoms within
        the groups that it uses.
    positive
        Constrain all coefficients to be non-negative.
    """

    _: KW_ONLY
    groups: Any
    l1: float = 0.0
    positive: bool = False

    _shrinks = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("l1", self.l1)
        check_flag("positive", self.positive)
        object.__setattr__(self, "groups", checked_groups(self.groups))

    @property
    def _n_atoms(self) -> int | None:
        return count_atoms(self.groups)

    @property
    def _is_structured(self) -> bool:
        return True

    @property
    def _is_nonnegative(self) -> bool:
        return bool(self.positive)

    def _atom_groups(self, n_atoms: int) -> AtomGroups:
        self._check_count(n_atoms)
        return atom_groups(self.groups, n_atoms)

    def _native_encoder(self, atoms: np.ndarray) -> Encoder:
        groups = self._atom_groups(len(atoms))
        weights = np.full(len(groups.firsts), self._alpha())
        return GroupEncoder(atoms, groups, weights, float(self.l1), 0.0, bool(self.positive))

    def cost(self, codes: sparse.csr_array) -> np.ndarray:
        norms = self._atom_groups(codes.shape[1]).norms(sparse.csr_array(codes))
        return self._alpha() * norms.sum(axis=1) + super().cost(codes)

    def _penalty(self, coefficients: np.ndarray, atoms: np.ndarray, total: Total) -> Any:
        return self.l1 * total(np.abs(coefficients.astype(np.float64)))

    def _default_threshold(self, n_features: int) -> float:
        if (n_atoms := self._n_atoms) is None:
            size = self.groups
        else:
            counts = np.bincount(self._atom_groups(n_atoms).homes)
            size = np.median(counts[counts > 0])
        return min(super()._default_threshold(n_features) * math.sqrt(size), 0.5)

    def _max_nonzeros(self, n_atoms: int, n_features: int) -> int:
        return min(n_atoms, 2 * n_features, 256)

    def _working_bytes(self, n_atoms: int, rows: Rows, n_rows: int) -> CoderBytes:
        return float64_bytes(n_atoms, rows, n_rows)
