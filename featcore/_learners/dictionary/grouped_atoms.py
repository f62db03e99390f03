"""Starting and replacing atoms that a coder uses in groups.

A group is of use if the same rows need all of its atoms. So its atoms are made together, from rows that are alike, and
they are given up together. In a tree, a group is made from what the groups around it leave. Where signs are fixed
(``positive``), atoms are such rows themselves, and otherwise their leading directions.
"""

import numpy as np
from scipy import sparse

from featcore._coding import AtomGroups, norms_of, reciprocal
from featcore._learners.dictionary.replacement import Standing
from featcore._learners.dictionary.subspaces import around, directions_of, exchanges, fits_in, most_needed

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

    def share_out(parent: int, left: np.ndarray) -> None:
        if not (children := groups.children(parent)) or not len(left := left[left.any(axis=1)]):
            return
        unit, fits = _unit(left), np.zeros(len(left))
        for child in children:
            own, size = groups.own_atoms(child), len(groups.atoms_of(child))
            seed = next(seeds, None) if parent < 0 else None
            if len(own) == size and not positive:
                new = most_needed(unit, fits, size, _n_tries(atoms)) if seed is None else around(seed, unit, size)
                basis = new
            else:
                seed = unit[np.argsort(fits, kind="stable")[len(fits) // 50]] if seed is None else seed
                count = _PEERS * size if len(own) == size else max(_PEERS * size, len(unit) // len(children))
                new = _atoms_for(peers := left[_most_like(seed, unit, count, positive)], len(own), positive)
                basis = directions_of(new if len(new) else peers, size)
                share_out(child, peers - peers @ basis.T @ basis if len(new) and not positive else peers)
            atoms[own[: len(new)]], fits = new, np.maximum(fits, fits_in(unit, basis))

    share_out(-1, np.nan_to_num(rows[:_POOL_ROWS]).astype(np.float64))
    return atoms


def propose_groups(
    groups: AtomGroups, positive: bool, standing: Standing, rows: np.ndarray, codes: sparse.csr_array
) -> dict[int, np.ndarray]:
    """Propose new atoms, by number: for groups that span the wrong subspace or are unused, and for unused atoms."""
    fitted, by_atom = codes @ standing.atoms, codes.tocsc()
    rows = np.where(np.isnan(rows), fitted, rows)
    residuals, new = rows - fitted, {} if positive else _better_subspaces(groups, standing, rows)
    errors, is_idle = norms_of(residuals), (standing.usage == 0) & standing.settled
    is_idle[list(new)] = False
    for group in np.unique(groups.homes[is_idle[groups.order]])[:_MOST_REPLACED].tolist():
        own, parent = groups.own_atoms(group), int(groups.parents[group])
        if not is_idle[own].all():  # its rows' errors show what else it needs
            idle, source = own[is_idle[own]], residuals[np.unique(by_atom[:, own].indices)]
            new.update(zip(idle.tolist(), _atoms_for(source, len(idle), positive), strict=False))
            continue
        users = np.unique(by_atom[:, groups.atoms_of(parent)].indices) if parent >= 0 else np.empty(0, int)
        among, source = users if len(users) else np.arange(len(rows)), rows if positive else residuals
        if len(among := among[errors[among] > 0][:_POOL_ROWS]):
            unit, row = _unit(source[among]), np.argsort(-errors[among], kind="stable")[len(among) // 200]
            peers = among[_most_like(unit[row], unit, _PEERS * len(own), positive)]
            new.update(zip(own.tolist(), _atoms_for(source[peers], len(own), positive), strict=False))
            errors[peers] = 0
    return {atom: direction for atom, direction in new.items() if direction.any()}


def _better_subspaces(groups: AtomGroups, standing: Standing, rows: np.ndarray) -> dict[int, np.ndarray]:
    """Propose atoms for the groups that are in no other and hold no other."""
    members = [
        own for group in groups.children(-1) if len(own := groups.own_atoms(group)) == len(groups.atoms_of(group))
    ]
    unit = _unit(rows[rows.any(axis=1)][:_POOL_ROWS])
    if len(members) < 2 or len(unit) == 0:
        return {}
    bases = [directions_of(standing.atoms[own], len(own)) for own in members]
    sizes = {place: len(own) for place, own in enumerate(members) if standing.settled[own].all()}
    found = exchanges(unit, bases, sizes, standing.split_gain_factor / 2, 2 * _n_tries(standing.atoms))
    return {int(atom): new for place, basis in found.items() for atom, new in zip(members[place], basis, strict=False)}


def _n_tries(atoms: np.ndarray) -> int:
    return 4 if atoms.size <= 2**18 else 1


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows * reciprocal(norms_of(rows))[:, None]


def _most_like(row: np.ndarray, unit: np.ndarray, count: int, positive: bool) -> np.ndarray:
    cosines = unit @ row
    return np.argsort(-(cosines if positive else np.abs(cosines)), kind="stable")[:count]


def _atoms_for(peers: np.ndarray, count: int, positive: bool) -> np.ndarray:
    """Return up to so many atoms for some rows."""
    if positive:
        return peers[peers.any(axis=1)][:: max(len(peers) // max(count, 1), 1)][:count]
    return directions_of(peers, count)
