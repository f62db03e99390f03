"""Finding each atom's nearest other, a band at a time, so that nothing is atoms × atoms."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from featcore import _torch
from featcore._base import cached_property
from featcore._coding.atoms import norms_of, reciprocal
from featcore._coding.screen import Screen, is_worth_screening
from featcore._kernels import some_products

_BAND_ATOMS = 1_024

_SCREENED_ATOMS, _LISTED = 8_192, 8
"""From so many atoms on, the nearest is chosen among those few that a `Screen` lists."""


def nearest_atoms(
    atoms: np.ndarray, signed: bool, share: Callable[[Any, Sequence[int]], Iterable[np.ndarray]] = map
) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of the atom that is most like each, and their cosine, from 0 to 1.

    With ``signed`` codes, an atom's negative is a copy of it. ``share`` does what `map` does, perhaps in parallel.
    """
    unit = np.multiply(atoms, reciprocal(norms_of(atoms))[:, None].astype(atoms.dtype), order="C")
    search = _NeighbourSearch(unit.astype(np.float32, copy=False), signed)
    nearest = np.concatenate(list(share(search, range(0, len(unit), _BAND_ATOMS))))
    cosines = np.empty((len(unit), 1), unit.dtype)
    some_products(unit, unit, nearest[:, None], cosines)
    cosines[nearest == np.arange(len(unit))] = 0
    return nearest, np.clip(np.abs(cosines[:, 0]) if signed else cosines[:, 0], 0, 1).astype(np.float64)


class _NeighbourSearch:
    def __init__(self, unit: np.ndarray, signed: bool) -> None:
        self._unit, self._signed = unit, signed

    @cached_property
    def _screen(self) -> Screen:
        return Screen.of_unit_atoms(self._unit, np.ones(len(self._unit)))

    @cached_property
    def _columns(self) -> np.ndarray:
        return _torch.to_device(self._unit).T

    def __call__(self, start: int) -> np.ndarray:
        unit, band = self._unit, self._unit[start : start + _BAND_ATOMS]
        if _torch.current_device():
            cosines = band @ self._columns
            cosines = np.abs(cosines) if self._signed else cosines
            cosines[np.arange(len(band)), np.arange(start, start + len(band))] = -2
            return np.asarray(_torch.top_k(cosines, 1)[1], np.int32)
        if len(unit) >= _SCREENED_ATOMS and is_worth_screening(*unit.shape):
            lists = np.sort(self._screen.best(band, _LISTED, by_size=self._signed))
            some_products(band, unit, lists, cosines := np.empty(lists.shape, np.float32))
            return self._best(start, cosines, lists)
        height, everyone = max(2**23 // len(unit), 1), np.arange(len(unit), dtype=np.int32)[None]
        starts = range(0, len(band), height)
        return np.concatenate([self._best(start + at, band[at : at + height] @ unit.T, everyone) for at in starts])

    def _best(self, start: int, cosines: np.ndarray, lists: np.ndarray) -> np.ndarray:
        if self._signed:
            np.abs(cosines, out=cosines)
        cosines[lists == np.arange(start, start + len(cosines))[:, None]] = -2
        return np.take_along_axis(lists, cosines.argmax(axis=1)[:, None], axis=1)[:, 0]
