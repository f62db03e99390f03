"""Many bands as the few principal components that rise above their noise."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from featcore._images.arrays import along_channels

_RARE = 5.0
"""A pixel keeps what the components miss if that is so many standard deviations more energy than noise has."""


@dataclass(frozen=True, eq=False)
class BandSubspace:
    """Holds orthonormal components of bands whose noise is white, with unit variance."""

    mean: np.ndarray
    components: np.ndarray  # (components, bands)

    @classmethod
    def of(cls, pixels: np.ndarray) -> Self:
        """Keep each component of (bands, pixels) that has more variance than the largest of pure noise would."""
        mean = pixels.mean(axis=1)
        centred = pixels - mean[:, None]
        variances, directions = np.linalg.eigh(centred @ centred.T / centred.shape[1])
        edge = 1.02 * (1 + math.sqrt(len(centred) / centred.shape[1])) ** 2
        return cls(mean, directions.T[::-1][: max((variances > edge).sum(), 1)])

    def project(self, values: np.ndarray) -> np.ndarray:
        return np.tensordot(self.components, values - along_channels(self.mean, values), 1)

    def expand(self, estimate: np.ndarray, values: np.ndarray, variances: np.ndarray | None) -> np.ndarray:
        """Turn denoised components back into bands. A rare spectrum among the noisy ``values`` is not lost."""
        left = values - along_channels(self.mean, values) - np.tensordot(self.components.T, self.project(values), 1)
        freedom = max(len(values) - len(self.components), 1)
        energies = np.square(left).sum(axis=0) / (1 if variances is None else variances)
        is_rare = energies > freedom + _RARE * math.sqrt(2 * freedom) + _RARE**2 / 2
        left *= is_rare * (1 - freedom / np.maximum(energies, freedom))
        return np.tensordot(self.components.T, estimate, 1) + along_channels(self.mean, values) + left
