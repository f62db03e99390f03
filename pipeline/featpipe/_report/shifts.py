"""Finding atoms that are one shape at several offsets, as patches that start anywhere tend to give."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from featcore._coding import unit_atoms
from featcore._model import SAME_ATOM, Model, recorded_patch_shape

_WORK = 2**34
"""Multiplications. Only so many of the first atoms are compared as this allows."""

_MOST_ATOMS = 2_048


@dataclass(frozen=True, eq=False)
class ShiftedCopies:
    """Holds, for each atom that was looked at, the one that is most like it after a shift."""

    partners: np.ndarray  # −1 where none is alike enough
    cosines: np.ndarray
    shifts: np.ndarray  # (n_atoms, n_axes): how much later the shape lies in the partner
    groups: list[list[int]]  # of atoms that are linked by such pairs, the largest first

    @classmethod
    def of(cls, model: Model, signed: bool) -> Self | None:
        """Compare the atoms as they look in the input's space. What a shift moves out of the patch counts as lost."""
        area, channels = recorded_patch_shape(model) or ((1,), 1)
        reach = product(*(range(-(side // 2), side // 2 + 1) for side in area))
        if not (shifts := [shift for shift in reach if next(filter(None, shift), 0) > 0]):
            return None
        count = min(len(model.atoms), math.isqrt(_WORK // (len(shifts) * model.n_features)), _MOST_ATOMS)
        if count < 2:
            return None
        flat = unit_atoms(model.preprocessing.unwhiten(model.atoms[:count])).astype(np.float32)
        atoms, unshifted = flat.reshape(count, *area, channels), _likeness(flat, flat, signed)
        best, best_shift = np.zeros((count, count), np.float32), np.zeros((count, count), np.int32)
        for number, shift in enumerate(shifts, 1):
            cosines = _likeness(_overlap(atoms, shift, 1), _overlap(atoms, shift, -1), signed)
            best_shift[cosines > best] = number
            np.maximum(best, cosines, out=best)
        best_shift, best = np.where(best >= best.T, best_shift, -best_shift.T), np.maximum(best, best.T)
        best[best <= unshifted] = 0  # each atom itself, and plain duplicates
        best[best < SAME_ATOM] = 0
        partners, everyone = best.argmax(axis=1), np.arange(count)
        chosen, table = best_shift[everyone, partners], np.array([(0,) * len(area), *shifts])
        labels = connected_components(best > 0, directed=False)[1]
        groups = [np.flatnonzero(labels == label).tolist() for label in np.flatnonzero(np.bincount(labels) > 1)]
        return cls(
            np.where(best.any(axis=1), partners, -1),
            np.minimum(best[everyone, partners], 1),
            table[np.abs(chosen)] * np.sign(chosen)[:, None],
            sorted(groups, key=len, reverse=True),
        )

    @property
    def count(self) -> int:
        return int((self.partners >= 0).sum())


def shift_text(shift: np.ndarray, sample_rate: float | None) -> str:
    if len(shift) > 1:
        return f"{shift.tolist()} pixels"
    size = abs(int(shift[0]))
    return f"{1e3 * size / sample_rate:.3g} ms" if sample_rate else f"{size:,} sample" + "s" * (size > 1)


def _overlap(atoms: np.ndarray, shift: tuple[int, ...], side: int) -> np.ndarray:
    """Cut what stays inside a patch that is moved by the shift, or with the ``side`` −1, where that then lies."""
    box = [
        slice(0, n - step * side) if step * side >= 0 else slice(-step * side, n)
        for n, step in zip(atoms.shape[1:], shift, strict=False)
    ]
    return atoms[:, *box].reshape(len(atoms), -1)


def _likeness(first: np.ndarray, second: np.ndarray, signed: bool) -> np.ndarray:
    return np.abs(first @ second.T) if signed else first @ second.T
