"""The update: refitting the atoms D, given A = ZᵀZ and B = ZᵀX."""

import numpy as np
from scipy import sparse

from featcore._coding import Coder, PreparedCoder, norms_of, reciprocal, to_csr
from featcore._kernels import descend
from featcore._learners.dictionary.gradient_statistics import bands_of

_GROUP = 16
"""Atoms are moved in groups, so that most of a sweep is one matrix product for each group."""


def constrained(
    atoms: np.ndarray, A: np.ndarray, B: np.ndarray, bounds: np.ndarray, positive: bool, sweeps: int
) -> np.ndarray:
    """Lower ``‖X − ZD‖²`` subject to ``‖d_j‖ ≤ bounds[j]``, by block coordinate descent (Mairal et al., 2010)."""
    atoms = atoms.copy()
    for _ in range(sweeps):
        before = atoms.copy() if sweeps > 1 else atoms
        for start in range(0, len(atoms), _GROUP):
            group = slice(start, start + _GROUP)
            among = np.ascontiguousarray(A[group, group])
            descend(among, B[group] - A[group] @ atoms, atoms[group], bounds[group], positive)
        if np.abs(atoms - before).max() < 1e-6 * bounds.max():
            break
    return atoms


def all_at_once(
    atoms: np.ndarray, moves: np.ndarray, shares: np.ndarray, bounds: np.ndarray, positive: bool
) -> np.ndarray:
    """Move each atom by a share of its move, then take it to the nearest place within its bound."""
    moved = np.empty_like(atoms)
    for band in bands_of(atoms):
        some = np.add(atoms[band], moves[band] * shares[band, None].astype(moves.dtype), out=moved[band])
        if positive:
            np.maximum(some, 0, out=some)
        some *= np.minimum(bounds[band] * reciprocal(norms_of(some)), 1)[:, None]
    return moved


def ridge(atoms: np.ndarray, A: np.ndarray, B: np.ndarray, weight: float) -> np.ndarray:
    """Minimise ``‖X − ZD‖² + (weight/2)‖D‖²``: ``D = (A + (weight/2) I)⁻¹ B``. At 0 this is MOD.

    Solved for the change in D, with a trace of damping, so that whatever the codes leave
    undetermined stays where it is. So does an atom that no row uses.
    """
    used = np.flatnonzero(np.diag(A) > 0)
    system = A[np.ix_(used, used)] + weight / 2 * np.eye(len(used))
    slack = B[used] - system @ atoms[used]
    system[np.diag_indices_from(system)] *= 1 + 1e-9
    atoms = atoms.copy()
    atoms[used] += np.linalg.solve(system, slack)
    return atoms


def ksvd(atoms: np.ndarray, rows: np.ndarray, codes: sparse.csr_array, coder: Coder) -> np.ndarray:
    """Refit each atom in turn, together with its coefficients (Aharon, Elad and Bruckstein, 2006).

    The pair becomes the best rank-one fit to its rows' residual without it. That would
    ignore a lasso's or an ℓp penalty, so there the atom and then its coefficients take their best
    values in turn. Missing values count as what the codes put there.
    """
    atoms, by_atom = atoms.copy(), codes.tocsc()
    residuals = np.nan_to_num(rows - codes @ atoms)
    for j in range(len(atoms)):
        entries = slice(by_atom.indptr[j], by_atom.indptr[j + 1])
        rows_using = by_atom.indices[entries]
        residual_without_atom = residuals[rows_using] + np.outer(by_atom.data[entries], atoms[j])
        if not residual_without_atom.any():
            continue
        if coder._shrinks:
            direction = by_atom.data[entries] @ residual_without_atom
            atoms[j] = direction / np.linalg.norm(direction) if direction.any() else atoms[j]
            z = to_csr(PreparedCoder(atoms[j : j + 1], coder).code(residual_without_atom), 1).toarray()
        else:
            direction = leading_directions(residual_without_atom)[1]
            atoms[j] = direction if direction @ atoms[j] >= 0 else -direction
            z = residual_without_atom @ atoms[j]
        residuals[rows_using] = residual_without_atom - np.outer(z, atoms[j])
    return atoms


def leading_directions(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' energy along their two leading directions, and the first of those."""
    tall = len(rows) >= rows.shape[1]
    energies, vectors = np.linalg.eigh(rows.T @ rows if tall else rows @ rows.T)
    direction = vectors[:, -1] if tall else vectors[:, -1] @ rows
    return np.append(energies[::-1], 0)[:2], direction / np.linalg.norm(direction)
