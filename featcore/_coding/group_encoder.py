"""The encoder of the group lasso and of the multi-task lasso."""

import numpy as np

from featcore._base import InputError, serial_blas, usable_memory
from featcore._coding.atom_groups import AtomGroups
from featcore._coding.atoms import gram_of, norms_of, writable_view
from featcore._coding.batches import concatenate_codes, trim_codes
from featcore._coding.gram_limit import gram_fits
from featcore._coding.prepared import JointEncoder
from featcore._coding.row_groups import in_whole_groups
from featcore._kernels import CodeBatch, aligned, group_lasso, padded

_FLOAT64 = np.dtype(np.float64)

_BUDGET = 50_000
"""Steps of FISTA for one row. A hundred or so do as a rule."""

_BYTES_A_COEFFICIENT = 90

_ACCURACY = {4: 1e-3, 8: 1e-9}
"""Of the optimality conditions, as a share of the least penalty, by the bytes of the rows' type."""


class GroupEncoder(JointEncoder):
    """Minimises ``½‖r‖² + Σ weights[g]·‖z_g‖ + l1·‖z‖₁ + ½·l2·‖z‖²``, in float64."""

    def __init__(
        self, atoms: np.ndarray, groups: AtomGroups, weights: np.ndarray, l1: float, l2: float, positive: bool
    ) -> None:
        super().__init__(atoms)
        (n_atoms, n_features), ordered = atoms.shape, atoms[groups.order].astype(np.float64)
        scales = _tree_scales(np.square(norms_of(ordered)) + l2, groups)
        ordered *= scales[:, None]
        places = np.argsort(groups.order)
        self._penalty = group_lasso.GroupPenalty(
            firsts=groups.firsts.astype(np.uint32),
            stops=groups.stops.astype(np.uint32),
            weights=weights * scales[groups.firsts],
            l1=_widened(l1 * scales[None])[0],
            ridge=_widened(l2 * np.square(scales)[None])[0],
            positive=positive,
        )
        self._dictionary = group_lasso.GroupDictionary(
            _widened(ordered),
            _widened(ordered.T),
            groups.homes.astype(np.uint32),
            places.astype(np.uint32),
            scales[places],
            steepest=float(n_atoms),
        )
        penalties = self._penalty.weights + l1 * scales[groups.firsts]
        self._least_penalty = float(penalties[penalties > 0].min()) if penalties.any() else 0.0
        self._gram = gram_of(ordered[None, : n_atoms * gram_fits(n_atoms, _FLOAT64)], scales, 0.0)[0]
        self._height = min(max(2**18 // max(n_atoms, n_features), 16), 1_024)

    def code_groups(self, rows: np.ndarray, starts: np.ndarray, has_missing: bool = False) -> CodeBatch:
        largest = int(np.diff(starts).max(initial=1))
        if (needed := _BYTES_A_COEFFICIENT * largest * len(self.atoms)) > usable_memory():
            raise InputError(f"a group of {largest:,} rows would take {needed / 2**30:,.0f} GiB to code; split it")
        with serial_blas():
            tiles = in_whole_groups(starts, self._height)
            return concatenate_codes([self._code_tile(rows[part], own, has_missing) for part, own in tiles])

    def _code_tile(self, rows: np.ndarray, starts: np.ndarray, has_missing: bool) -> CodeBatch:
        (n_atoms, n_features), dictionary = self.atoms.shape, self._dictionary
        given = np.nan_to_num(rows) if has_missing else writable_view(rows)
        norms_of(given)  # which refuses values whose squares overflow
        values = _widened(given)
        problems = group_lasso.GroupProblems(
            values,
            _widened(~np.isnan(rows[: len(rows) * has_missing])),
            values[:, :n_features] @ dictionary.columns,
            starts,
            self._gram[:0] if has_missing else self._gram,
            _ACCURACY[rows.dtype.itemsize],
            self._least_penalty,
            _BUDGET,
        )
        room = len(rows) * n_atoms
        indptr, status = np.zeros(len(rows) + 1, np.int32), np.zeros(len(rows), np.int8)
        out = CodeBatch(indptr, np.empty(room, np.int32), np.empty(room), status)
        scratch = group_lasso.empty(int(np.diff(starts).max(initial=1)), n_atoms, n_features, self._penalty)
        group_lasso.group_lasso(dictionary, self._penalty, problems, out, scratch)
        return (found := trim_codes(out))._replace(data=found.data.astype(rows.dtype, copy=False))


def _tree_scales(squared_lengths: np.ndarray, groups: AtomGroups) -> np.ndarray:
    """Return factors that bring each tree's longest atom to unit norm, so that one step size suits all of them."""
    roots = groups.parents < 0
    longest = np.sqrt(np.maximum.reduceat(squared_lengths, groups.firsts[roots]))
    return np.repeat(1 / np.where(longest > 0, longest, 1), (groups.stops - groups.firsts)[roots])


def _widened(matrix: np.ndarray) -> np.ndarray:
    """Copy a matrix into float64, with its rows padded to whole vectors."""
    wide = aligned((len(matrix), padded(matrix.shape[1], _FLOAT64)), _FLOAT64, np.zeros)
    wide[:, : matrix.shape[1]] = matrix
    return wide
