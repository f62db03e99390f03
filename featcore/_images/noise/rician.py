"""The noise of a magnitude image, such as an MRI: Gaussian in both quadratures before the modulus is taken."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage, special

from featcore._images.arrays import Box, along_channels
from featcore._images.noise.base import Noise, in_words
from featcore._images.noise.white import VaryingNoise

_LEVELS = np.linspace(0, 30, 1_201)
"""Clean magnitudes, in units of σ. Above them, the mean square is the level's plus 2, and the variance is 1."""
_HALF = _LEVELS**2 / 4
_MEANS = math.sqrt(math.pi / 2) * ((1 + 2 * _HALF) * special.i0e(_HALF) + 2 * _HALF * special.i1e(_HALF))
_VARIANCES = _LEVELS**2 + 2 - _MEANS**2

_TOE, _MAPPED_TOE = 0.2, 0.6
"""Within so many σ of the background's mean, the level is drawn towards 0.

The exact inverse is vertical there, so what is left of the noise would show as a positive bias. So would any error
in a map of σ.
"""
_SMOOTHING = 1.5


def rician_variance(mean: np.ndarray) -> np.ndarray:
    """Return the variance of magnitudes that have this mean, both in units of σ."""
    return np.interp(mean, _MEANS, _VARIANCES)


def rician_sigma(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return the σ of magnitudes that have this mean and variance."""
    return np.sqrt(variance / np.interp(mean / np.sqrt(variance), _MEANS / np.sqrt(_VARIANCES), _VARIANCES))


def _variances(magnitudes: np.ndarray) -> np.ndarray:
    return np.array([rician_variance(ndimage.gaussian_filter(plane, _SMOOTHING)) for plane in magnitudes])


def _levels(means: np.ndarray, toe: float) -> np.ndarray:
    bright = np.sqrt(np.maximum(np.square(means) - 1, 0))
    levels = np.where(means < _MEANS[-1], np.interp(means, _MEANS, _LEVELS), bright)
    return levels * np.clip((means - _MEANS[0]) / toe, 0, 1)


@dataclass(frozen=True, eq=False)
class RicianNoise(Noise):
    """Rician noise, with ``sigma`` in each quadrature. It lifts dark values, and the inverse takes that bias out."""

    kind = "rician"

    def only(self, channels: np.ndarray) -> Self:
        return replace(self, sigma=self.sigma[channels])

    def variances(self, values: np.ndarray, box: Box) -> np.ndarray:
        return _variances(self.whiten(values)).mean(axis=0)

    def unwhiten(self, estimate: np.ndarray, box: Box) -> np.ndarray:
        return _levels(estimate, _TOE) * along_channels(self.sigma, estimate)

    def __str__(self) -> str:
        return f"Rician noise, sigma {in_words(self.sigma)}"


@dataclass(frozen=True, eq=False)
class VaryingRicianNoise(VaryingNoise):
    """Rician noise with a map of σ, as parallel imaging leaves it."""

    kind = "rician"

    def variances(self, values: np.ndarray, box: Box) -> np.ndarray:
        relative = self._relative(values, box)
        return (_variances(self.whiten(values) / relative) * np.square(relative)).mean(axis=0)

    def unwhiten(self, estimate: np.ndarray, box: Box) -> np.ndarray:
        relative = self._relative(estimate, box)
        return _levels(estimate / relative, _MAPPED_TOE) * relative * along_channels(self.sigma, estimate)

    def __str__(self) -> str:
        return super().__str__().replace("white", "Rician")
