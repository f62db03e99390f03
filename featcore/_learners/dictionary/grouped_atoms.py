"""Starting and replacing atoms that a coder uses in groups.

A group is of use if the same rows need all of its atoms. So its atoms are made together, from a row and those that are
most like it, and they are given up together. In a tree, a group is made from what the groups around it leave.
"""

import numpy as np
from scipy import sparse

from featcore._coding import AtomGroups, norms_of, reciprocal
from featcore._learners.dictionary.replacement import Standing

_POOL_ROWS = 4_096
"""A group's rows are sought among so many."""

_PEERS = 4
"""Rows for each atom of a group."""

_MOST_REPLACED = 256


def start_groups(groups: AtomGroups, atoms: np.ndarray, rows: np.ndarray, positive: bool, seeded: bool) -> np.ndarray:
    """Make first atoms from shuffled rows. Where those run out, the given ``atoms`` stay.

    If ``seeded``, the outermost groups form around the first of the given atoms, and otherwise around rows that the
    groups before them fit badly.
    """
    seeds, atoms = iter(atoms if seeded else ()), atoms.copy()
    pool = np.nan_to_num(rows[: max(_POOL_ROWS, 2 * len(atoms))]).astype(np.float64)

    def share_out(parent: int, left: np.ndarray) -> None:
        if not (children := groups.children(parent)) or not left.any():
            return
        unit = _unit(left)[:_POOL_ROWS]
        unfitted = unit.any(axis=1).astype(np.float64)
        for child in children:
            # The very worst row is often an outlier, and has no peers.
            row = np.argsort(-unfitted, kind="stable")[np.count_nonzero(unfitted) // 50]
            own, size = groups.own_atoms(child), len(groups.atoms_of(child))
            count = _PEERS * size if len(own) == size else max(_PEERS * size, len(unit) // len(children))
            peers = left[_most_like(next(seeds, unit[row]) if parent < 0 else unit[row], unit, count, positive)]
            new = _atoms_for(peers, len(own), positive)
            atoms[own[: len(new)]] = new
            basis = _directions(new if len(new) else peers, len(new) or size)
            unfitted = np.minimum(unfitted, np.maximum(1 - np.square(unit @ basis.T).sum(axis=1), 0))
            if len(own) < size:
                share_out(child, peers - peers @ basis.T @ basis if len(new) and not positive else peers)

    share_out(-1, pool)
    return atoms


def propose_groups(
    groups: AtomGroups, positive: bool, standing: Standing, rows: np.ndarray, codes: sparse.csr_array
) -> dict[int, np.ndarray]:
    """Propose new atoms, by number, for the groups that do least, and for unused atoms in the others."""
    fitted = codes @ standing.atoms
    rows = np.where(np.isnan(rows), fitted, rows)
    residuals, by_atom = rows - fitted, codes.tocsc()
    units = [group for group in range(len(groups.firsts)) if len(groups.own_atoms(group))]
    losses = _losses([groups.own_atoms(group) for group in units], standing, by_atom)
    # A row that no group suits is spread over many, which shows in its penalty more than in its error.
    strain = groups.norms(codes).sum(axis=1) + 2 * norms_of(residuals) - norms_of(rows)
    strain = np.where(rows.any(axis=1), np.maximum(strain, 1e-9 * norms_of(residuals)), 0)
    usual = np.median(losses[np.isfinite(losses)]) if np.isfinite(losses).any() else 0.0
    new: dict[int, np.ndarray] = {}
    for rank, place in enumerate(np.argsort(losses, kind="stable")[:_MOST_REPLACED].tolist()):
        group, own = units[place], groups.own_atoms(units[place])
        is_unused = not standing.usage[own].any()
        is_weak = losses[place] < 0.25 * standing.split_gain_factor * usual and rank <= len(units) // 16
        if not standing.settled[own].all():
            continue
        if is_unused or (is_weak and len(own) == len(groups.atoms_of(group))):
            among, source = _rows_within(groups, group, by_atom, rows, residuals, positive)
            if len(among := among[strain[among] > 0][:_POOL_ROWS]):
                unit, row = _unit(source[among]), np.argsort(-strain[among], kind="stable")[len(among) // 200]
                peers = among[_most_like(unit[row], unit, _PEERS * len(own), positive)]
                new.update(zip(own.tolist(), _atoms_for(source[peers], len(own), positive), strict=False))
                strain[peers] = 0
        elif len(idle := own[standing.usage[own] == 0]):
            left = residuals[np.unique(by_atom[:, own].indices)]
            new.update(zip(idle.tolist(), _atoms_for(left, len(idle), positive), strict=False))
    return {atom: direction for atom, direction in new.items() if direction.any()}


def _losses(units: list[np.ndarray], standing: Standing, by_atom: sparse.csc_array) -> np.ndarray:
    """Estimate what each set of atoms would cost to lose: the energy of its part of the rows that another lacks."""
    owners = np.empty(len(standing.atoms), int)
    for number, own in enumerate(units):
        owners[own] = number
    losses = np.full(len(units), np.inf)
    for number, own in enumerate(units):
        if standing.settled[own].all():
            atoms, moments = standing.atoms[own], (by_atom[:, own].T @ by_atom[:, own]).toarray()
            rivals = [units[other] for other in set(owners[standing.nearest[own]].tolist()) - {number}]
            bases = [_directions(standing.atoms[rival], len(rival)) for rival in rivals]
            parts = [atoms, *(atoms - atoms @ basis.T @ basis for basis in bases)]
            losses[number] = min(np.vdot(moments @ part, part) for part in parts)
    return losses


def _rows_within(
    groups: AtomGroups, group: int, by_atom: sparse.csc_array, rows: np.ndarray, residuals: np.ndarray, positive: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of the rows that could use a group, and what it would be made from."""
    if (parent := int(groups.parents[group])) < 0:
        return np.arange(len(rows)), rows
    users = np.unique(by_atom[:, groups.atoms_of(parent)].indices)
    return users if len(users) else np.arange(len(rows)), rows if positive else residuals


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows * reciprocal(norms_of(rows))[:, None]


def _most_like(row: np.ndarray, unit: np.ndarray, count: int, positive: bool) -> np.ndarray:
    cosines = unit @ row
    return np.argsort(-(cosines if positive else np.abs(cosines)), kind="stable")[:count]


def _directions(rows: np.ndarray, count: int) -> np.ndarray:
    """Return up to so many leading directions, as far as the rows have any."""
    _, lengths, directions = np.linalg.svd(rows, full_matrices=False)
    return directions[lengths > 1e-6 * lengths.max(initial=0)][:count]


def _atoms_for(peers: np.ndarray, count: int, positive: bool) -> np.ndarray:
    """Return up to so many atoms for some rows. Where signs are not free, they are some of those rows."""
    if positive:
        return peers[peers.any(axis=1)][:: max(len(peers) // max(count, 1), 1)][:count]
    return _directions(peers, count)
