"""The noise of a magnitude image, such as an MRI: Gaussian in both quadratures before the modulus is taken."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage, special

from featcore._images.arrays import Box, along_channels
from featcore._images.noise.base import Noise, in_words

_LEVELS = np.linspace(0, 30, 1_201)
"""Clean magnitudes, in units of σ. Above them, the mean square is the level's plus 2, and the variance is 1."""
_HALF = _LEVELS**2 / 4
_MEANS = math.sqrt(math.pi / 2) * ((1 + 2 * _HALF) * special.i0e(_HALF) + 2 * _HALF * special.i1e(_HALF))
_VARIANCES = _LEVELS**2 + 2 - _MEANS**2

_TOE = 0.2
"""Within so many σ of the background's mean, the level is drawn towards 0.

The exact inverse is vertical there, so what is left of the noise would show as a positive bias.
"""
_SMOOTHING = 1.5


def rician_variance(mean: np.ndarray) -> np.ndarray:
    """Return the variance of magnitudes that have this mean, both in units of σ."""
    return np.interp(mean, _MEANS, _VARIANCES)


@dataclass(frozen=True, eq=False)
class RicianNoise(Noise):
    """Rician noise, with ``sigma`` in each quadrature. It lifts dark values, and the inverse takes that bias out."""

    kind = "rician"

    def only(self, channels: np.ndarray) -> Self:
        return replace(self, sigma=self.sigma[channels])

    def variances(self, values: np.ndarray, box: Box) -> np.ndarray:
        planes = [rician_variance(ndimage.gaussian_filter(plane, _SMOOTHING)) for plane in self.whiten(values)]
        return np.mean(planes, axis=0)

    def unwhiten(self, estimate: np.ndarray) -> np.ndarray:
        bright = np.sqrt(np.maximum(np.square(estimate) - 1, 0))
        levels = np.where(estimate < _MEANS[-1], np.interp(estimate, _MEANS, _LEVELS), bright)
        return levels * np.clip((estimate - _MEANS[0]) / _TOE, 0, 1) * along_channels(self.sigma, estimate)

    def __str__(self) -> str:
        return f"Rician noise, sigma {in_words(self.sigma)}"
