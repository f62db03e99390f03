"""What is settled from the first tiles, and finding a waveform that recurs in them."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from featcore._base import InputError
from featcore._convolution.codes import Activations, with_atoms_added
from featcore._convolution.solver import PeakSearch
from featcore._convolution.statistics import add_windows, power_of, tile_values
from featcore._convolution.tile_rows import Tiling

_BASELINE_SHARE = 0.2
"""Of the energy. A smaller baseline is left in, since it may be no more than the waveforms' own mean."""

_STRONG_SHARE, _NOISE_FACTOR = 0.2, 3.0

_REFINEMENTS = 2


def usual_baseline(size: Sequence[int]) -> tuple[int, ...]:
    """Choose blocks in which a waveform does not decide the median: in an image, it fills less of its own window."""
    is_signal = sum(side > 1 for side in size) == 1
    return tuple(side * (2 if is_signal and side > 1 else 1) for side in size)


def has_baseline(tiling: Tiling, rows: np.ndarray) -> bool:
    """Go by the median tile, so that an artefact does not decide."""
    with_it, without = (
        np.array([power_of(tile_values(tiling, row, block)[0]) for row in rows])
        for block in ((), usual_baseline(tiling.size))
    )
    return bool(with_it.any() and np.median(without[with_it > 0] / with_it[with_it > 0]) < 1 - _BASELINE_SHARE)


def usual_power(tiles: Sequence[np.ndarray]) -> float:
    """Return the mean square of a tile that is louder than most, and still no artefact."""
    powers = np.array(list(map(power_of, tiles)))
    if not powers.any():
        raise InputError("there is nothing to learn from: the signals are blank, apart from any baseline")
    return float(np.quantile(powers[powers > 1e-12 * powers.max()], 0.75, method="lower"))


def window_energies(values: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Return the energy of the window that begins at each position."""
    energies = np.square(values, dtype=np.float64).sum(axis=0)
    for axis, side in enumerate(size):
        sums = np.moveaxis(np.cumsum(np.insert(energies, 0, 0, axis), axis), axis, 0)
        energies = np.moveaxis(sums[side:] - sums[:-side], 0, axis)
    return np.maximum(energies, 0)


def level_and_alpha(tiles: Sequence[np.ndarray], size: Sequence[int]) -> tuple[float, float]:
    """Return a strong window's norm, and a fifth of it or three times the noise in the quiet ones if that is more."""
    energies = np.sort(np.concatenate([window_energies(each, size).ravel() for each in tiles]))
    energies = energies[energies > 1e-12 * energies[-1]]
    # Half of the energy lies in stronger windows, where an artefact counts only as much as the 99th percentile does.
    weights = np.cumsum(np.minimum(energies, energies[len(energies) * 99 // 100]))
    strong = math.sqrt(energies[np.searchsorted(weights, weights[-1] / 2)])
    noise = math.sqrt(energies[len(energies) // 20] / (len(tiles[0]) * math.prod(size)))
    alpha = min(max(_STRONG_SHARE * strong, _NOISE_FACTOR * noise), strong / 2)
    return float(f"{strong:.4g}"), float(f"{alpha:.4g}")


class WaveformSearch:
    """Finds, one after another, the waveforms that would explain most of some tiles, and takes each away from them."""

    def __init__(self, tiles: Sequence[np.ndarray], size: tuple[int, ...], alpha: float, positive: bool) -> None:
        self._tiles, self._size, self._alpha, self._positive = list(tiles), size, alpha, positive

    def next_atom(self, random: np.random.Generator, n_tries: int) -> tuple[np.ndarray, float]:
        """Return an atom, and by how much it would lower the objective.

        Each try is a window, drawn by its energy, that is then averaged with the places where it recurs.
        """
        energies = [window_energies(each, self._size) for each in self._tiles]
        chances = np.cumsum(np.concatenate([each.ravel() for each in energies]))
        if not chances[-1] > 0:
            noise = random.standard_normal((len(self._tiles[0]), *self._size))
            return noise / np.linalg.norm(noise), 0.0
        edges, tries = np.cumsum([0, *(each.size for each in energies)]), []
        for drawn in np.searchsorted(chances, random.random(n_tries) * chances[-1], "right"):
            number = int(np.searchsorted(edges, drawn, "right")) - 1
            start = _centred_start(
                self._tiles[number], np.unravel_index(drawn - edges[number], energies[number].shape), self._size
            )
            tries.append(self._refined(self._tiles[number][:, *map(slice, start, np.add(start, self._size))]))
        atom, gain, matches = max(tries, key=lambda each: each[1])
        self._tiles = [
            with_atoms_added(tile, atom[None], codes, -1.0) for tile, codes in zip(self._tiles, matches, strict=True)
        ]
        return atom, gain

    def _refined(self, window: np.ndarray) -> tuple[np.ndarray, float, list[Activations]]:
        atom = window.astype(np.float64) / (np.linalg.norm(window.astype(np.float64)) or 1)
        for turn in range(_REFINEMENTS + 1):
            matches, sums = [self._matches(tile, atom) for tile in self._tiles], np.zeros((1, *atom.shape))
            values = np.concatenate([codes.values for codes in matches]).astype(np.float64)
            if turn == _REFINEMENTS or not len(values):
                break
            for tile, codes in zip(self._tiles, matches, strict=True):
                add_windows(
                    tile,
                    Activations(codes.positions, codes.atoms, codes.values - np.copysign(self._alpha, codes.values)),
                    sums,
                )
            atom = sums[0] / np.linalg.norm(sums)
        gains = np.sort(np.square(np.abs(values) - self._alpha)) / 2
        return atom, float(gains[:-1].sum()), matches  # without the best, which may be the window itself

    def _matches(self, tile: np.ndarray, atom: np.ndarray) -> Activations:
        """Find the separate places where an atom's correlation passes alpha, and that correlation."""
        search = PeakSearch(tile, atom[None], self._alpha, self._positive)
        places, atoms, _ = search.peaks([side // 2 for side in self._size], 0.0)
        values = search.flat[places[:, None] + search.atoms.tap_offsets] @ search.atoms.taps[0]
        return Activations(np.column_stack(np.unravel_index(places, tile.shape[1:])), atoms, values)


def _centred_start(tile: np.ndarray, start: Sequence[np.intp], size: tuple[int, ...]) -> list[int]:
    """Move a window so that its energy lies about its middle."""
    energies = np.square(tile[:, *map(slice, start, np.add(start, size))], dtype=np.float64).sum(axis=0)
    offsets = np.round(ndimage.center_of_mass(energies) - np.subtract(size, 1) / 2) if energies.any() else 0
    return np.clip(np.add(start, offsets), 0, np.subtract(tile.shape[1:], size)).astype(int).tolist()
