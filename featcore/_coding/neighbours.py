"""Finding each atom's nearest others, a band at a time, so that nothing is atoms × atoms."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from featcore import _torch
from featcore._base import cached_property
from featcore._coding.atoms import norms_of, reciprocal
from featcore._coding.screen import Screen, is_worth_screening
from featcore._kernels import some_products

Share = Callable[[Any, Sequence[int]], Iterable[np.ndarray]]
"""Does what `map` does, perhaps in parallel."""

_BAND_ATOMS = 1_024

_SCREENED_ATOMS, _SPARE = 8_192, 6
"""From so many atoms on, the nearest are chosen among those that a `Screen` lists: twice as many, and a few more."""


def unit_atoms(atoms: np.ndarray) -> np.ndarray:
    """Scale each atom to the norm 1. One of zeros stays so."""
    return np.multiply(atoms, reciprocal(norms_of(atoms))[:, None].astype(atoms.dtype), order="C")


def nearest_atoms(atoms: np.ndarray, signed: bool, share: Share = map) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of the atom that is most like each, and their cosine, from 0 to 1.

    With ``signed`` codes, an atom's negative is a copy of it.
    """
    if len(atoms) == 1:
        return np.zeros(1, np.int32), np.zeros(1)
    nearest, cosines = (each[:, 0] for each in most_alike(atoms, None, 1, signed, share))
    return nearest, np.clip(np.abs(cosines) if signed else cosines, 0, 1)


def most_alike(
    atoms: np.ndarray, among: np.ndarray | None, count: int, signed: bool, share: Share = map
) -> tuple[np.ndarray, np.ndarray]:
    """List up to ``count`` atoms for each of ``atoms``, the most alike first, and their cosines with their signs.

    They are ``among`` another set, or else the other atoms of this one.
    """
    asking = unit_atoms(atoms)
    unit = asking if among is None else unit_atoms(among).astype(asking.dtype, copy=False)
    if not (count := min(count, len(unit) - (among is None))):
        return np.empty((len(atoms), 0), np.int32), np.empty((len(atoms), 0))
    others = None if among is None else asking.astype(np.float32, copy=False)
    search = _NeighbourSearch(unit.astype(np.float32, copy=False), others, count, signed)
    nearest = np.concatenate(list(share(search, range(0, len(asking), _BAND_ATOMS))))
    some_products(asking, unit, nearest, cosines := np.empty(nearest.shape, unit.dtype))
    return nearest, np.clip(cosines, -1, 1).astype(np.float64)


class _NeighbourSearch:
    def __init__(self, unit: np.ndarray, asking: np.ndarray | None, count: int, signed: bool) -> None:
        self._unit, self._asking, self._count, self._signed = unit, asking, count, signed

    @cached_property
    def _screen(self) -> Screen:
        return Screen.of_unit_atoms(self._unit, np.ones(len(self._unit)))

    @cached_property
    def _columns(self) -> np.ndarray:
        return _torch.to_device(self._unit).T

    def __call__(self, start: int) -> np.ndarray:
        unit = self._unit
        band = (unit if self._asking is None else self._asking)[start : start + _BAND_ATOMS]
        if _torch.current_device() and self._count == 1 and self._asking is None:
            cosines = band @ self._columns
            cosines = np.abs(cosines) if self._signed else cosines
            cosines[np.arange(len(band)), np.arange(start, start + len(band))] = -2
            return np.asarray(_torch.top_k(cosines, 1)[1], np.int32).reshape(-1, 1)
        if len(unit) >= _SCREENED_ATOMS and is_worth_screening(*unit.shape):
            lists = np.sort(self._screen.best(band, 2 * self._count + _SPARE, by_size=self._signed))
            some_products(band, unit, lists, cosines := np.empty(lists.shape, np.float32))
            return self._best(start, cosines, lists)
        height, everyone = max(2**23 // len(unit), 1), np.arange(len(unit), dtype=np.int32)[None]
        starts = range(0, len(band), height)
        return np.concatenate([self._best(start + at, band[at : at + height] @ unit.T, everyone) for at in starts])

    def _best(self, start: int, cosines: np.ndarray, lists: np.ndarray) -> np.ndarray:
        if self._signed:
            np.abs(cosines, out=cosines)
        if self._asking is None:
            cosines[lists == np.arange(start, start + len(cosines))[:, None]] = -2
        places = np.empty((len(cosines), self._count), np.intp)
        for place in places.T:
            place[:] = cosines.argmax(axis=1)
            cosines[np.arange(len(cosines)), place] = -2
        return np.take_along_axis(lists, places, axis=1)
