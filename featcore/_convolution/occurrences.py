"""From coefficients to events: one for each occurrence of a waveform.

The lasso shares an occurrence among neighbouring shifts, and among atoms that are alike. So each coefficient joins the
largest one whose waveform is much like its own, and one that joins no other is an event.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from featcore._coding import norms_of, unit_atoms
from featcore._convolution.codes import Activations, overlapping_lines
from featcore._kernels import convolution

_ALIKE = 0.5

_SLACK = 16
"""Alike atoms that miss each other by up to an atom's length over this are one occurrence, however sharp they are."""
LEAST_AMPLITUDE = 1.5
"""By default, in multiples of alpha. What just passes alpha is as likely noise, or a stronger event's misfit."""


class Events(NamedTuple):
    """Holds occurrences of atoms, in the order of their starts."""

    positions: np.ndarray  # (n_events, n_axes): of the atom's peak
    starts: np.ndarray  # of its first value
    atoms: np.ndarray
    amplitudes: np.ndarray


def shifted_cosines(atoms: np.ndarray) -> np.ndarray:
    """Return the cosine of each atom with each other that lies at some lag after it: (n_atoms, *lags, n_atoms)."""
    size, unit = atoms.shape[2:], unit_atoms(atoms.reshape(len(atoms), -1)).reshape(atoms.shape)
    lags, axes = [2 * side - 1 for side in size], tuple(range(1, len(size) + 1))
    spectra = fft.rfftn(unit, lags, tuple(range(2, atoms.ndim)))
    products = np.einsum("kc...,lc...->k...l", spectra, spectra.conj())
    return np.roll(fft.irfftn(products, lags, axes), [side - 1 for side in size], axes)


def likeness(atoms: np.ndarray, positive: bool) -> np.ndarray:
    """Return the cosine of each atom with each other at their best shift, and zero with itself."""
    cosines = shifted_cosines(atoms)
    best = np.array((cosines if positive else np.abs(cosines)).max(axis=tuple(range(1, cosines.ndim - 1))))
    np.fill_diagonal(best, 0)
    return best


def find_events(
    codes: Activations, atoms: np.ndarray, cosines: np.ndarray, links: np.ndarray, alpha: float
) -> Activations:
    """Merge ordered coefficients. An event's value is the multiple of its atom that fits, without shrinkage.

    ``cosines`` are the atoms' `shifted_cosines`, and ``links`` those `with_slack`.
    """
    if not len(codes):
        return codes
    size, norms, near = (
        atoms.shape[2:],
        norms_of(atoms.reshape(len(atoms), -1)),
        codes.moved(-codes.positions.min(axis=0)),
    )
    extent, sizes = near.positions.max(axis=0) + size, codes.values * norms[codes.atoms]
    lines, leaders = overlapping_lines(extent, size), np.arange(len(codes))
    table = links.reshape(len(atoms), len(lines), -1, len(atoms))
    convolution.largest_alike(near.flat(extent)._replace(values=sizes), lines, table, _ALIKE, leaders)
    while not np.array_equal(further := leaders[leaders], leaders):
        leaders = further
    lags = (codes.positions - codes.positions[leaders] + size - 1).T
    overlaps = ((lags >= 0) & (lags < np.multiply(size, 2)[:, None] - 1)).all(axis=0)
    shares = cosines[codes.atoms[leaders], *np.where(overlaps, lags, 0), codes.atoms] * overlaps
    totals, is_event = np.bincount(leaders, sizes * shares, len(codes)), leaders == np.arange(len(codes))
    events, own = codes[is_event], norms[codes.atoms[is_event]]
    values = (totals[is_event] + np.sign(events.values) * alpha / own) / own
    return Activations(events.positions, events.atoms, values.astype(codes.values.dtype))


def with_slack(cosines: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Give each lag at which two atoms are unlike the strongest cosine near it, as the kernel takes them."""
    window = [1, *(2 * (side // _SLACK) + 1 for side in size), 1]
    highest, lowest = ndimage.maximum_filter(cosines, window), ndimage.minimum_filter(cosines, window)
    strongest = np.where(highest >= -lowest, highest, lowest)
    return np.ascontiguousarray(np.where(np.abs(cosines) > _ALIKE, cosines, strongest), np.float64)


def peaks_of(atoms: np.ndarray) -> np.ndarray:
    """Return where in its window each atom is largest, over all channels: (n_atoms, n_axes)."""
    energies = np.square(atoms).sum(axis=1)
    return np.column_stack(np.unravel_index(energies.reshape(len(atoms), -1).argmax(axis=1), atoms.shape[2:]))
