"""Photon noise: Poisson counts, times a gain, with Gaussian read noise."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from scipy import ndimage, special

from featcore._images.arrays import Box, along_channels
from featcore._images.noise.base import Noise, in_words

_TABULATED = 100
"""Above so many photons, the transform's mean has a closed form."""
_SMOOTHING = 2.5
_KNEE, _SLACK = 0.1, 0.5
"""Below the knee the transform goes on as a line, and more than the slack below darkness so does its inverse.

So an offset that was put too high does not flatten the darkest parts.
"""


@dataclass(frozen=True, eq=False)
class PoissonNoise(Noise):
    """Values are ``offset + gain · photons``, plus Gaussian noise of the standard deviation ``read``.

    The generalised Anscombe transform whitens them. It is inverted through its exact mean at each level of light, so
    that the result has no bias (Mäkitalo and Foi, 2013).
    """

    kind = "poisson"

    gain: np.ndarray
    offset: np.ndarray
    read: np.ndarray

    def only(self, channels: np.ndarray) -> Self:
        sigma, gain, offset, read = (each[channels] for each in (self.sigma, self.gain, self.offset, self.read))
        return replace(self, sigma=sigma, gain=gain, offset=offset, read=read)

    def whiten(self, values: np.ndarray) -> np.ndarray:
        return _anscombe(self._photons(values), along_channels(np.square(self.read / self.gain), values))

    def variances(self, values: np.ndarray, box: Box) -> np.ndarray | None:
        """Below a few photons, the transform leaves less than unit variance."""
        found = np.zeros(values.shape[1:])
        for photons, read in zip(self._photons(values), self.read / self.gain, strict=True):
            levels, _, variances = _moments(float(read))
            found += np.interp(ndimage.gaussian_filter(photons, _SMOOTHING), levels, variances, right=1)
        return np.maximum(found / len(values), 0.05)

    def unwhiten(self, estimate: np.ndarray, box: Box) -> np.ndarray:
        photons = np.empty(estimate.shape)
        for channel, read in enumerate(self.read / self.gain):
            levels, means, _ = _moments(float(read))
            bright = np.square(estimate[channel] / 2) - 1 / 8 - read**2
            photons[channel] = np.where(
                estimate[channel] < means[-1], np.interp(estimate[channel], means, levels), bright
            )
            photons[channel] -= np.maximum(means[0] - _SLACK - estimate[channel], 0) * _KNEE**0.5
        return photons * along_channels(self.gain, estimate) + along_channels(self.offset, estimate)

    def _photons(self, values: np.ndarray) -> np.ndarray:
        return (values - along_channels(self.offset, values)) / along_channels(self.gain, values)

    def __str__(self) -> str:
        parts = [("gain", self.gain), ("offset", self.offset), ("read noise", self.read)]
        return "Poisson noise, " + "; ".join(f"{name} {in_words(each)}" for name, each in parts if each.any())


def _anscombe(photons: np.ndarray, read_variance: np.ndarray | float) -> np.ndarray:
    shifted = photons + 3 / 8 + read_variance
    return 2 * np.sqrt(np.maximum(shifted, _KNEE)) + np.minimum(shifted - _KNEE, 0) / _KNEE**0.5


@lru_cache(maxsize=1_024)
def _moments(read: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Tabulate levels of light, and the transform's mean and variance at each. ``read`` is in photons."""
    levels, counts = np.linspace(0, _TABULATED**0.5, 200) ** 2, np.arange(2 * _TABULATED)
    nodes, weights = np.polynomial.hermite_e.hermegauss(41)
    transformed = _anscombe(counts[:, None] + read * nodes, read**2)
    chances = np.exp(special.xlogy(counts, levels[:, None]) - levels[:, None] - special.gammaln(counts + 1))
    first = transformed[0, len(nodes) // 2]  # taken off, for the variance's sake
    mean, square = (chances @ (transformed - first) ** power @ weights / weights.sum() for power in (1, 2))
    return levels, mean + first, square - mean**2
