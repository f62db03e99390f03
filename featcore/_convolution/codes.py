"""Convolutional codes, and laying atoms out over a signal.

In this folder a signal is (channels, *extent), and atoms are (n_atoms, channels, *size).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np

from featcore._coding import norms_of, reciprocal
from featcore._images import Box
from featcore._kernels import SHORT, convolution

_SPARE = 128
"""Values after a flat signal's end, which a vector may read."""


@dataclass(frozen=True, eq=False)
class Activations:
    """Holds the non-zero coefficients of a signal. A position is the index of the atom's first value."""

    positions: np.ndarray  # (n, n_axes)
    atoms: np.ndarray
    values: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Activations"]) -> "Activations":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: np.ndarray) -> "Activations":
        return Activations(self.positions[which], self.atoms[which], self.values[which])

    def are_in(self, box: Box) -> np.ndarray:
        is_inside = (self.positions >= corner_of(box)) & (self.positions < [part.stop for part in box])
        return np.asarray(is_inside.all(axis=1))

    def within(self, box: Box) -> "Activations":
        return self[self.are_in(box)]

    def moved(self, offset: np.ndarray) -> "Activations":
        return Activations(self.positions + offset, self.atoms, self.values)

    def in_order(self) -> "Activations":
        """Sort them by position, and then by atom."""
        return self[np.lexsort((self.atoms, *self.positions.T[::-1]))]

    def flat(self, extent: Sequence[int]) -> convolution.Coefficients:
        """Return them as the kernels take them, for a signal of this extent."""
        return convolution.Coefficients(self.positions @ steps_of(extent), self.atoms, self.values)


def corner_of(box: Box) -> np.ndarray:
    return np.array([part.start for part in box], np.int64)


def steps_of(shape: Sequence[int]) -> np.ndarray:
    """Return how far apart neighbours along each axis are in a flat array."""
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)


def offsets_in(shape: Sequence[int], ranges: Sequence[range]) -> np.ndarray:
    """Return the flat offset of each combination of these offsets along the axes, in C order. Do not change it."""
    return _offsets_in(tuple(shape), tuple(ranges))


@lru_cache(maxsize=64)
def _offsets_in(shape: tuple[int, ...], ranges: tuple[range, ...]) -> np.ndarray:
    along = [np.array(each, np.int64) * step for each, step in zip(ranges, steps_of(shape), strict=True)]
    return reduce(np.add.outer, along).ravel()


def overlapping_lines(extent: Sequence[int], size: Sequence[int]) -> np.ndarray:
    """Return where each line of the places that overlap an atom begins, from that atom's own place."""
    return offsets_in(extent, [*(range(1 - side, side) for side in size[:-1]), range(1 - size[-1], 2 - size[-1])])


def placed(atoms: np.ndarray, extent: Sequence[int], dtype: np.dtype) -> convolution.PlacedAtoms:
    n_atoms, *size = atoms.shape
    shape, n_pieces = (size[0], *extent), -(-size[-1] // SHORT)
    pieces = np.zeros((*atoms.shape[:-1], n_pieces * SHORT), dtype)
    pieces[..., : size[-1]] = atoms
    taps = np.zeros((n_atoms + -n_atoms % convolution.ATOMS_AT_ONCE, math.prod(size)), dtype)
    taps[:n_atoms] = atoms.reshape(n_atoms, -1)
    norms = norms_of(taps)
    return convolution.PlacedAtoms(
        pieces.reshape(n_atoms, -1),
        offsets_in(shape, [*map(range, size[:-1]), range(0, size[-1], SHORT)]),
        taps,
        offsets_in(shape, list(map(range, size))),
        np.square(norms[:n_atoms]),
        reciprocal(norms),
    )


def flat_copy(signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Copy a signal to a flat array with room at its end. Returns that, and a view of it in the signal's shape."""
    flat = np.zeros(signal.size + _SPARE, signal.dtype)
    (view := flat[: signal.size].reshape(signal.shape))[...] = signal
    return flat, view


def with_atoms_added(signal: np.ndarray, atoms: np.ndarray, codes: Activations, sign: float = 1.0) -> np.ndarray:
    """Return the signal plus, or with the ``sign`` −1 less, the atoms at their positions, which must lie within it."""
    flat, view = flat_copy(signal)
    if len(codes):
        convolution.add_atoms(flat, placed(atoms, signal.shape[1:], signal.dtype), codes.flat(signal.shape[1:]), sign)
    return view
