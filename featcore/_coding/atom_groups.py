"""Groups of atoms: the forms in which users give them, and the forest that they all become."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from featcore._base import InputError, cached_property, check_count
from featcore._coding.arguments import comparable, plain_value

_LISTS = (list, tuple, range, np.ndarray)

_FORMS = "a label for each atom, nested lists of atoms' numbers, or one size for all groups"


@dataclass(frozen=True, eq=False)
class AtomGroups:
    """Holds groups that are disjoint or nested. Each is a range of ``order``, and follows those inside it."""

    order: np.ndarray  # (n_atoms,)
    firsts: np.ndarray  # (n_groups,)
    stops: np.ndarray
    parents: np.ndarray  # -1 for an outermost group
    homes: np.ndarray  # for each place in ``order``, the smallest group that holds it

    @classmethod
    def singles(cls, n_atoms: int) -> "AtomGroups":
        numbers = np.arange(n_atoms)
        return cls(numbers, numbers, numbers + 1, np.full(n_atoms, -1), numbers)

    def atoms_of(self, group: int) -> np.ndarray:
        return self.order[self.firsts[group] : self.stops[group]]

    def own_atoms(self, group: int) -> np.ndarray:
        """Return a group's atoms that are in no smaller one."""
        return self.atoms_of(group)[self.homes[self.firsts[group] : self.stops[group]] == group]

    def children(self, group: int) -> list[int]:
        """Return the groups directly inside this one, or for -1 the outermost."""
        return np.flatnonzero(self.parents == group).tolist()

    def norms(self, codes: sparse.csr_array) -> sparse.csr_array:
        """Return the norm of each row's coefficients in each group, (n_rows, n_groups)."""
        return (codes.astype(np.float64).power(2) @ self._members).sqrt()

    @cached_property
    def _members(self) -> sparse.csr_array:
        atoms = np.concatenate([self.atoms_of(group) for group in range(len(self.firsts))])
        indptr = np.concatenate([[0], np.cumsum(self.stops - self.firsts)])
        return sparse.csc_array((np.ones(len(atoms)), atoms, indptr), (len(self.order), len(self.firsts))).tocsr()


def checked_groups(groups: Any) -> Any:
    """Return the argument ``groups`` in a form that cannot change and can be stored, or refuse it."""
    if isinstance(groups := plain_value(groups), Integral):
        check_count("groups, as a size,", groups)
        return groups
    if isinstance(groups, str) or not (isinstance(groups, _LISTS) or hasattr(groups, "__array__")) or not len(groups):
        raise InputError(f"groups must be {_FORMS}, not {groups!r}")
    given = _as_tuples(groups if isinstance(groups, _LISTS) else np.asarray(groups))
    if any(isinstance(each, tuple) for each in given):
        _check_tree(given)
        return given
    if all(isinstance(each, str) for each in given):
        return given
    if not all(isinstance(each, Integral) or (isinstance(each, float) and each.is_integer()) for each in given):
        raise InputError("the labels in groups must all be whole numbers, or all be text")
    labels = np.array(given, np.int64)
    labels.flags.writeable = False
    return labels


def count_atoms(groups: Any) -> int | None:
    """Count the atoms that checked groups are for. A size suits any number."""
    return (
        None if isinstance(groups, Integral) else len(groups if isinstance(groups, np.ndarray) else [*_leaves(groups)])
    )


def atom_groups(groups: Any, n_atoms: int) -> AtomGroups:
    """Lay out checked groups for so many atoms."""
    return _lay_out(comparable(groups)[1] if isinstance(groups, np.ndarray) else groups, n_atoms)


def _as_tuples(value: Any) -> Any:
    value = plain_value(value)
    return tuple(map(_as_tuples, value)) if isinstance(value, _LISTS) else value


def _leaves(tree: tuple[Any, ...]) -> Iterator[Any]:
    for each in tree:
        if each == ():
            raise InputError("groups has an empty list")
        yield from _leaves(each) if isinstance(each, tuple) else [each]


def _check_tree(trees: tuple[Any, ...]) -> None:
    atoms = list(_leaves(trees))
    for atom in atoms:
        check_count("an atom's number in groups", atom, least=0)
    if loose := [each for each in trees if not isinstance(each, tuple)]:
        raise InputError(
            f"atom {loose[0]} is in no group, since the outermost list only holds the groups. "
            f"Write [{loose[0]}] for a group of its own, or put a whole tree in one more list"
        )
    numbers, counts = np.unique(atoms, return_counts=True)
    if counts.max() > 1:
        raise InputError(f"groups names atom {numbers[counts.argmax()]} twice; groups may nest, but not overlap")
    if numbers[-1] >= len(atoms):
        absent = np.flatnonzero(numbers != np.arange(len(atoms)))[0]
        raise InputError(f"groups must name every atom from 0 on, and lacks atom {absent}")


@lru_cache(8)  # a learner asks at every step
def _lay_out(groups: Any, n_atoms: int) -> AtomGroups:
    if isinstance(groups, Integral):
        groups = tuple(atom // int(groups) for atom in range(n_atoms))
    if not isinstance(groups[0], tuple):
        by_label: dict[Any, list[int]] = {}
        for atom, label in enumerate(groups):
            by_label.setdefault(label, []).append(atom)
        groups = tuple(map(tuple, by_label.values()))
    order: list[int] = []
    ranges: list[tuple[int, int]] = []
    parents: list[int] = []
    homes = np.empty(n_atoms, np.int64)

    def visit(group: tuple[Any, ...]) -> int:
        first, own = len(order), [each for each in group if not isinstance(each, tuple)]
        order.extend(own)
        for child in [visit(each) for each in group if isinstance(each, tuple)]:
            parents[child] = len(ranges)
        homes[first : first + len(own)] = len(ranges)
        ranges.append((first, len(order)))
        parents.append(-1)
        return len(ranges) - 1

    for tree in groups:
        visit(tree)
    firsts, stops = np.array(ranges).T
    return AtomGroups(np.array(order), firsts, stops, np.array(parents), homes)
