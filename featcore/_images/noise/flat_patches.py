"""Measuring white noise in the fine detail of the patches that have the least coarse detail.

White noise in one is independent of that in the other, so choosing patches that way does not bias the measure.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from featcore._images.cosines import frequencies, patch_basis

LEAST_PATCHES = 128
_LEAST_FLAT = 4_096
_HALF_CLIPPED = 0.584
"""The standard deviation of a unit Gaussian that is clipped at its mean."""


def white_sigma(patches: np.ndarray, size: tuple[int, ...], low: float, high: float) -> float:
    """Estimate σ from one channel's patches, whose values lie from ``low`` to ``high``."""
    # Borders, masks and burnt-out skies have no noise, and would pull the estimate down.
    live = patches[(patches[:, 1:] != patches[:, :-1]).sum(axis=1) > math.prod(size) / 4]
    if len(live) < 4 * math.prod(size):
        return 0.0
    # Text and drawings have blank ground, and only edges on it. Or they have just two values.
    clipped = ((live == low) | (live == high)).mean(axis=1)
    if clipped.min() == 1 or (len(live) < 0.8 * len(patches) and untied(live, low, high).mean() < 0.02):
        return 0.0
    # Where noise was clipped at black or white, less of it is left.
    whole = live[clipped <= np.sort(clipped)[min(max(len(live) // 4, _LEAST_FLAT), len(live) - 1)]]
    sigma, halved = PatchDetail.of(whole, size).sigma(), live[(clipped > 0.35) & (clipped < 0.65)]
    if len(halved) < max(len(live) / 5, 4 * math.prod(size)):
        return sigma
    # On white paper, the least clipped patches are those with the most ink, and the paper says more.
    return min(sigma, 1.1 * PatchDetail.of(halved, size).sigma() / _HALF_CLIPPED)


def untied(patches: np.ndarray, low: float, high: float) -> np.ndarray:
    """Mark the patches that have noise all over: none of it was masked or clipped away.

    Equal values show that, unless they are all within a few steps of each other, as counts of few photons are.
    """
    gaps = np.abs(np.diff(patches, axis=1))
    step = gaps[gaps > 0].min(initial=np.inf)
    steps = patches.std(axis=1) / step
    ties, extremes = (gaps == 0).mean(axis=1), ((patches == low) | (patches == high)).mean(axis=1)
    return (steps > 0) & ((steps < 2) | ((ties < 0.08 + 0.8 / np.maximum(steps, 2)) & (extremes < 0.04)))


def quantile_bins(values: np.ndarray, count: int) -> list[np.ndarray]:
    """Split the indices of values into so many equal runs, from the least value up."""
    return np.array_split(np.argsort(values, kind="stable"), count)


class Variances(NamedTuple):
    """Holds the noise's variance in each of some sets of patches."""

    means: np.ndarray
    variances: np.ndarray
    errors: np.ndarray  # the standard error of each variance's logarithm
    textures: np.ndarray  # the share of the fine detail that is the picture's

    def misfits(self, expected: np.ndarray) -> np.ndarray:
        """Compare with a model's variances, in standard errors. Texture can only add to a variance."""
        gaps = np.log(self.variances / expected)
        return gaps / np.hypot(self.errors, self.textures * np.where(gaps > 0, 2, 0.3))


@dataclass(frozen=True, eq=False)
class PatchDetail:
    """Holds the DCT of one channel's patches, in two halves by frequency."""

    means: np.ndarray
    coarse: np.ndarray  # the energy of the lower half
    fine: np.ndarray  # (patches, coefficients), with the finest last

    @classmethod
    def of(cls, patches: np.ndarray, size: tuple[int, ...]) -> Self:
        means = patches.mean(axis=1)
        waves = patch_basis(size)[np.argsort(np.square(frequencies(size)).sum(axis=0), kind="stable")[1:]]
        coarse, fine = np.split((patches - means[:, None]) @ waves.T, [len(waves) // 2], axis=1)
        return cls(means, np.einsum("ij,ij->i", coarse, coarse), fine)

    def sigma(self, variances: np.ndarray | float = 1.0) -> float:
        """Estimate σ, as a factor on each patch's expected standard deviation.

        The picture lifts the largest eigenvalues. The rest are noise, and lie evenly round their mean
        (Chen, Zhu and Heng, 2015).
        """
        flattest = np.argsort(self.coarse / variances)[: max(len(self.coarse) // 4, _LEAST_FLAT)]
        fine = (self.fine / np.sqrt(np.reshape(variances, (-1, 1))))[flattest]
        if not (unit := np.abs(fine).max()):
            return 0.0
        spectrum = np.maximum(np.linalg.eigvalsh((fine / unit).T @ (fine / unit)), 0) / len(fine)
        tails = (spectrum[:count] for count in range(len(spectrum), 0, -1))
        return math.sqrt(next(tail.mean() for tail in tails if tail.mean() <= np.median(tail))) * float(unit)

    def by_brightness(self, overlap: float) -> Variances:
        """Measure the variance at each brightness: in bins of equal counts, split further where they are wide."""
        edges = np.quantile(self.means, np.linspace(0, 1, 9))
        edges = np.union1d(edges, np.linspace(edges[0], edges[-1], 9))
        order = np.argsort(self.means, kind="stable")
        cuts = [0]
        for cut in np.searchsorted(self.means[order], edges[1:-1]):
            cuts += [cut] * bool(min(cut - cuts[-1], len(order) - cut) >= LEAST_PATCHES * overlap**0.5)
        return self.within(np.split(order, cuts[1:]), overlap)

    def within(self, sets: list[np.ndarray], overlap: float, spread: float = 0) -> Variances:
        """Measure the variance in each set of patches. ``overlap`` is how many of the sample hold each value.

        The flattest third counts, and any patch whose coarse detail is under ``spread`` times their fine detail.
        """
        found = []
        for members in sets:
            flat = members[np.argsort(self.coarse[members])[: max(len(members) // 3, 1)]]
            flat = np.union1d(
                flat, members[self.coarse[members] < spread * np.square(self.fine[flat]).sum() / len(flat)]
            )
            middle, finest = (np.square(half).mean() for half in np.array_split(self.fine[flat], 2, axis=1))
            freedom = max(len(flat) / max(overlap / 2, 1), 1) * self.fine.shape[1] / 2
            # A picture's power about triples from the finest quarter of the frequencies to the next.
            texture = max(middle / max(finest, 1e-300) - 1, 0) / 2
            variance = max(finest * max(1 - 0.6 * texture, 0.6), 1e-300)
            found.append((self.means[flat].mean(), variance, math.sqrt(4 / freedom + 0.04**2), min(texture, 3)))
        return Variances(*np.transpose(found))
