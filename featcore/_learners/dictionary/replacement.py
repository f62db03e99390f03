"""Moving atoms from where they do least to where they would do most.

An unused atom, or a copy of another, costs nothing to lose. An atom that stands in for two
features leaves its rows an error along one direction, and gains from being split along it.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from featcore._coding import norms_of, reciprocal
from featcore._learners.dictionary.gradient_statistics import bands_of
from featcore._learners.dictionary.updates import leading_directions

_MOST_SPLITS = 512

_WIDE_ATOMS, _MOST_SPLIT_ROWS = 8_192, 256
"""Past so many atoms, a split is judged by so many of its atom's rows, since the cost grows with their cube."""


class Standing(NamedTuple):
    """Holds what is known of the atoms."""

    atoms: np.ndarray
    usage: np.ndarray  # each one's mean squared coefficient in training
    settled: np.ndarray  # whether it may be given up
    nearest: np.ndarray  # the other that is most like it
    cosines: np.ndarray  # with that one
    split_gain_factor: float


def propose(standing: Standing, rows: np.ndarray, codes: sparse.csr_array) -> dict[int, np.ndarray]:
    """Propose new directions for some atoms, by number. ``codes`` are those of ``rows``, which are shuffled."""
    atoms, usage, settled, nearest, cosines, split_gain_factor = standing
    norms = norms_of(atoms)
    unit = atoms * reciprocal(norms)[:, None]
    # Without an atom, its rows would move to its nearest neighbour, and lose what that one lacks.
    losses = len(rows) * usage * norms**2 * np.maximum(1 - cosines**2, 0)
    losses[~settled] = np.inf

    residuals, errors = codes @ atoms, np.empty(len(rows))
    for band in bands_of(rows):  # so that the residuals are held only once
        residuals[band] = np.nan_to_num(rows[band] - residuals[band])
        errors[band] = np.square(residuals[band]).sum(axis=1)
    by_atom = codes.tocsc()
    splits = _splits(unit, by_atom * norms, residuals, errors, _n_splits(losses))
    # When nothing is left to split, the rows that fit worst become atoms.
    worst = iter(i for i in np.argsort(-errors, kind="stable") if errors[i] > 0)

    negligible = 1e-6 * errors.sum() / len(atoms)
    new: dict[int, np.ndarray] = {}
    needed: set[int] = set()
    for replaced in np.argsort(losses, kind="stable").tolist():
        if replaced in new or (replaced in needed and losses[replaced] > 0) or not settled[replaced]:
            continue
        splits = [split for split in splits if split[1] != replaced and split[1] not in new]
        spare = usage[replaced] == 0 or losses[replaced] <= negligible
        if splits and (spare or split_gain_factor * splits[0][0] > losses[replaced]):
            _, parent, offset = splits.pop(0)
            new[parent], new[replaced] = unit[parent] + offset, unit[parent] - offset
        elif spare and (row := next(worst, None)) is not None:
            new[replaced] = residuals[row]
        else:
            break
        needed.add(int(nearest[replaced]))
    return new


def propose_corners(standing: Standing, rows: np.ndarray, codes: sparse.csr_array) -> dict[int, np.ndarray]:
    """Propose the rows that fit worst in place of unused atoms, where codes sum to one and atoms are like rows."""
    fitted = codes @ standing.atoms
    rows = np.where(np.isnan(rows), fitted, rows)
    worst = np.argsort(-norms_of(rows - fitted), kind="stable")
    return dict(zip(np.flatnonzero((standing.usage == 0) & standing.settled).tolist(), rows[worst], strict=False))


def _n_splits(losses: np.ndarray) -> int:
    """Choose how many splits to try.

    Each costs an eigendecomposition, so it is a few more than there are weak atoms.
    """
    finite = losses[np.isfinite(losses)]
    weak = int((finite <= 0.1 * np.median(finite)).sum()) + 8 if len(finite) else 0
    return min(weak, len(losses) // 4 + 1, _MOST_SPLITS)


def _splits(
    unit: np.ndarray, codes: sparse.sparray, residuals: np.ndarray, errors: np.ndarray, count: int
) -> list[tuple[float, int, np.ndarray]]:
    """Try splitting the atoms whose rows fit worst. Returns each split's gain, its atom, and its halves' offset."""
    by_atom = sparse.csc_array(codes)
    uses = by_atom.astype(bool).T
    is_costly = len(unit) > _WIDE_ATOMS and unit.shape[1] > _MOST_SPLIT_ROWS
    most_rows = _MOST_SPLIT_ROWS if is_costly else len(residuals)
    splits = []
    for j in np.argsort(-(uses @ (errors - errors.mean() / 2)), kind="stable")[:count].tolist():
        first_entry, n_uses = by_atom.indptr[j], by_atom.indptr[j + 1] - by_atom.indptr[j]
        entries = slice(first_entry, first_entry + min(n_uses, most_rows))
        left = residuals[by_atom.indices[entries]]
        left -= np.outer(left @ unit[j], unit[j])  # a lasso's shrinkage is no reason to split
        if len(left) > 1 and left.any():
            (first, second), direction = leading_directions(left)
            spread = np.sqrt(first / np.square(by_atom.data[entries]).sum())
            # The second direction shows what noise alone would give.
            splits.append((float(first - second) * (n_uses / len(left)), j, direction * min(spread, 1.0)))
    return sorted(splits, key=lambda split: -split[0])
