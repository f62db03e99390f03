"""Reviewing the atoms between steps: moving each to the middle of its window, and replacing those that do least."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from featcore._convolution.occurrences import likeness
from featcore._convolution.starting import WaveformSearch, window_energies
from featcore._convolution.statistics import SolvedTile, add_windows

_CENTRING, _TWINS_CENTRING = 0.3, 5.0
"""Times the square of a waveform's distance from the middle, in windows: the share of its energy that this counts as.

Atoms with the same sharp peak would otherwise hold it at opposite ends, and share each occurrence between them.
"""

_TWINS, _SHARP = 0.6, 0.2
"""The cosine of such atoms, and the share of the window that their energy fills."""
_WORTH = 0.01
"""The share of the energy for which an atom is shifted by even a little."""

_TRIES = 4

_SURE = 1.5
"""A new atom must promise so many times what the old one would be missed by."""


def usage_of(tiles: Sequence[SolvedTile], n_atoms: int) -> np.ndarray:
    """Sum each atom's squared coefficients."""
    return sum(
        (np.bincount(tile.codes.atoms, np.square(tile.codes.values, dtype=np.float64), n_atoms) for tile in tiles),
        np.zeros(n_atoms),
    )


def recentred(atoms: np.ndarray, tiles: Sequence[SolvedTile]) -> dict[int, np.ndarray]:
    """Shift the atoms whose waveform a shifted window would hold better, or as well and more in its middle.

    What lies beyond an atom's window is estimated from the residual around its occurrences.
    """
    size, usage = np.array(atoms.shape[2:]), usage_of(tiles, len(atoms))
    reach = (size + 1) // 3
    padding = [(0, 0), *zip(reach, reach, strict=True)]
    sums, changed = np.zeros((*atoms.shape[:2], *(size + 2 * reach))), {}
    energies = np.square(atoms).sum(axis=1).reshape(len(atoms), -1)
    is_sharp = np.square(energies.mean(axis=1)) < _SHARP * np.square(energies).mean(axis=1)
    centring = np.where(is_sharp & (likeness(atoms, False).max(axis=1) > _TWINS), _TWINS_CENTRING, _CENTRING)
    for tile in tiles:
        add_windows(np.pad(tile.residual, padding), tile.codes, sums)
    for number in map(int, np.flatnonzero(usage)):
        wide = np.pad(atoms[number], padding) + sums[number] / usage[number]
        held = window_energies(wide, atoms.shape[2:])
        middle = ndimage.center_of_mass(np.square(wide).sum(axis=0) ** 2) - (size - 1) / 2
        distances = np.square((np.moveaxis(np.indices(held.shape), 0, -1) - middle) / size).sum(axis=-1)
        merits = held / held.max() - centring[number] * distances
        start = np.array(np.unravel_index(merits.argmax(), merits.shape))
        if merits.max() > merits[*reach] + _WORTH or (np.abs(start - reach) > np.maximum(size / 12, 1)).any():
            window = wide[:, *map(slice, start, start + size)]
            changed[number] = window / np.linalg.norm(window)
    return changed


def replacements(
    atoms: np.ndarray,
    tiles: Sequence[SolvedTile],
    is_settled: np.ndarray,
    alpha: float,
    positive: bool,
    random: np.random.Generator,
) -> dict[int, np.ndarray]:
    """Put waveforms that recur in the residual in the places of unused atoms, copies, and any that do far less."""
    cosines, usage = likeness(atoms, positive), usage_of(tiles, len(atoms))
    # Without an atom, its occurrences would move to its nearest neighbour, and lose what that one lacks.
    losses = np.where(is_settled, usage / 2 * np.maximum(1 - np.maximum(cosines.max(axis=1), 0) ** 2, 0), np.inf)
    search = WaveformSearch([tile.residual for tile in tiles], atoms.shape[2:], alpha, positive)
    changed, needed = dict[int, np.ndarray](), set[int]()
    for number in np.argsort(losses, stable=True).tolist():
        if not is_settled[number] or (number in needed and usage[number]):
            continue
        atom, gain = search.next_atom(random, _TRIES)
        if usage[number] and gain <= _SURE * losses[number]:
            break
        changed[number] = atom
        needed.add(int(cosines[number].argmax()))
    return changed
