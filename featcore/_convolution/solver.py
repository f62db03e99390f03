"""The convolutional lasso, ``min ½‖x − Σ z_k * d_k‖² + alpha·Σ‖z_k‖₁``, for a signal that is in memory.

A round correlates the residual with every atom at every place, admits the local peaks that break their optimality
conditions to a working set, and runs coordinate descent on that set alone. It ends when no place breaks them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from featcore._convolution.codes import Activations, flat_copy, offsets_in, placed, steps_of
from featcore._kernels import convolution

TOL = 1e-3

_RELAXATION = 1.6

_LOOSENESS = 0.5
"""A round's descent ends within this share of the typical violation that it admitted, since more will follow."""

_ROUNDS, _PASSES = 1_000, 2_000

_LONG = 24
"""Along a longer side, neighbouring shifts are so alike that they are never admitted together."""

_LEAST_ZONE = 64


class ConvolutionalSolution(NamedTuple):
    codes: Activations  # in the order of their positions
    residual: np.ndarray
    has_converged: bool


@dataclass(frozen=True, eq=False)
class ConvolutionalLasso:
    atoms: np.ndarray
    alpha: float
    positive: bool = False
    tol: float = TOL  # by which share of alpha a correlation may miss its optimality condition

    @property
    def size(self) -> tuple[int, ...]:
        return self.atoms.shape[2:]

    def solve(
        self, signal: np.ndarray, is_free: np.ndarray | None = None, start: Activations | None = None
    ) -> ConvolutionalSolution:
        """Code a signal. ``is_free`` has its extent, and says at which positions an atom may begin; by default all."""
        search, n_atoms = PeakSearch(signal, self.atoms, self.alpha, self.positive, is_free), len(self.atoms)
        rounding = 4 * float(np.finfo(signal.dtype).eps * np.abs(signal).max()) * math.sqrt(self.atoms[0].size)
        tol = max(self.tol * self.alpha / (math.sqrt(search.atoms.energies.max()) or 1), rounding)
        keys, values = np.empty(0, np.int64), np.empty(0, signal.dtype)  # a key is place × n_atoms + atom
        if start is not None:
            places, atoms, values = codes = start.in_order().flat(signal.shape[1:])
            convolution.add_atoms(search.flat, search.atoms, codes, -1.0)
            keys = places * n_atoms + atoms
        is_tight = is_done = False
        for number in range(_ROUNDS):
            # Early peaks stand well apart, so that each goes to the atom and the shift that fit it best.
            radii = [min(max(side // 4 >> number, side > _LONG), side - 1) for side in self.size]
            places, atoms, excesses = search.peaks(radii, tol)
            before = np.count_nonzero(values)
            keys, values = _admitted(keys, values, places * n_atoms + atoms)
            if is_done := is_tight and len(keys) == before:
                break
            loose = max(tol, _LOOSENESS * float(np.median(excesses))) if len(places) else tol
            codes = convolution.Coefficients(keys // n_atoms, (keys % n_atoms).astype(np.int32), values)
            edges, is_awake = np.searchsorted(codes.places, search.zones), np.ones_like(search.has_changed)
            has_converged = convolution.descend_coordinates(
                search.flat,
                search.atoms,
                codes,
                edges,
                is_awake,
                search.has_changed,
                float(self.alpha),
                bool(self.positive),
                loose,
                _RELAXATION,
                _PASSES,
            )
            is_tight = has_converged and loose == tol
        keys, values = keys[values != 0], values[values != 0]
        positions = np.column_stack(np.unravel_index(keys // n_atoms, signal.shape[1:]))
        found = Activations(positions, (keys % n_atoms).astype(np.int32), values)
        return ConvolutionalSolution(found, search.residual, is_done)

    def can_tell(self, change: np.ndarray) -> bool:
        """Say whether a change of the residual would move any atom's correlation by more than the tolerance."""
        return len(PeakSearch(change, self.atoms, self.tol * self.alpha, False).peaks([0] * len(self.size), 0.0)[0]) > 0


class PeakSearch:
    """Holds a residual, and finds where atoms correlate with it by more than ``alpha``.

    Its places are divided into zones of an atom's reach. Only those in which it ``has_changed`` are correlated again.
    """

    def __init__(
        self, signal: np.ndarray, atoms: np.ndarray, alpha: float, positive: bool, is_free: np.ndarray | None = None
    ) -> None:
        self._extent, size, self._alpha, self._positive = (
            signal.shape[1:],
            atoms.shape[2:],
            float(alpha),
            bool(positive),
        )
        self.atoms, (self.flat, self.residual) = placed(atoms, self._extent, signal.dtype), flat_copy(signal)
        fitting = tuple(slice(0, n - side + 1) for n, side in zip(self._extent, size, strict=True))
        self._is_free = np.zeros(self._extent, bool)
        self._is_free[fitting] = True if is_free is None else is_free[fitting]
        reach = int(steps_of(self._extent) @ np.subtract(size, 1)) + 1
        n_places = self._is_free.size - reach + 1
        self.zones = np.append(np.arange(0, n_places, max(reach, _LEAST_ZONE)), n_places)
        self.has_changed = np.ones(len(self.zones) + 1, bool)
        self._excesses, self._owners = np.zeros((2, n_places + _LEAST_ZONE), signal.dtype)
        self._peaks = np.empty(n_places, np.int64)

    def peaks(self, radii: Sequence[int], least: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the places whose excess is above ``least`` and the largest within ``radii``, their atoms, and it."""
        self.has_changed[0] = self.has_changed[-1] = False
        spans = self.zones[np.flatnonzero(self.has_changed[1:] != self.has_changed[:-1])].reshape(-1, 2)
        convolution.strongest_atoms(
            self.flat, self.atoms, spans, self._alpha, self._positive, self._excesses, self._owners
        )
        self.has_changed[:] = False
        neighbours = _neighbours(self._extent, tuple(radii))
        count = convolution.local_peaks(self._excesses, self._is_free.ravel(), neighbours, least, self._peaks)
        return (places := self._peaks[:count]), self._owners[places].astype(np.int32), self._excesses[places]


@lru_cache(maxsize=64)
def _neighbours(extent: tuple[int, ...], radii: tuple[int, ...]) -> np.ndarray:
    """Return the offsets of the other places within these radii, the nearest first."""
    offsets = offsets_in(extent, [range(-radius, radius + 1) for radius in radii])
    return offsets[np.argsort(np.abs(offsets), stable=True)[1:]]


def _admitted(keys: np.ndarray, values: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop the zeros from a working set, and add new keys as zeros."""
    merged, merged_values = np.empty(len(keys) + len(new), np.int64), np.empty(len(keys) + len(new), values.dtype)
    count = convolution.merge_keys(keys, values, new, merged, merged_values)
    return merged[:count], merged_values[:count]
