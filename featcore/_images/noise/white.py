"""White Gaussian noise, of one level or of a level that varies across the image."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage

from featcore._images.arrays import Box, along_channels
from featcore._images.noise.base import Noise, in_words


@dataclass(frozen=True, eq=False)
class WhiteNoise(Noise):
    kind = "white"

    def only(self, channels: np.ndarray) -> Self:
        return replace(self, sigma=self.sigma[channels])

    def __str__(self) -> str:
        return f"white noise, sigma {in_words(self.sigma)}"


@dataclass(frozen=True, eq=False)
class VaryingNoise(Noise):
    """White noise with a map of σ."""

    kind = "varying"

    read_map: Callable[[Box], np.ndarray]  # a box of the map, for one channel or for all of the image's
    channels: np.ndarray  # which of those this noise is of
    extremes: tuple[float, float]

    def only(self, channels: np.ndarray) -> Self:
        return replace(self, sigma=self.sigma[channels], channels=self.channels[channels])

    def variances(self, values: np.ndarray, box: Box) -> np.ndarray:
        return np.square(self._relative(values, box)).mean(axis=0)

    def _relative(self, values: np.ndarray, box: Box) -> np.ndarray:
        """Return σ in a box of these values, over each channel's typical one. It is never quite 0."""
        sigmas = found if len(found := self.read_map(box)) == 1 else found[self.channels]
        return np.maximum(sigmas / along_channels(self.sigma, values), 0.01)

    def __str__(self) -> str:
        return f"white noise whose sigma varies with the place, from {self.extremes[0]:.3g} to {self.extremes[1]:.3g}"


@dataclass(frozen=True, eq=False)
class CoarseMap:
    """Reads a map from its values at the centres of a grid's cells. Its slope goes on to the image's edges."""

    cells: np.ndarray  # (channels, ...)
    extent: tuple[int, ...]

    def __call__(self, box: Box) -> np.ndarray:
        steps = np.divide(self.cells.shape[1:], self.extent)
        first = (np.array([part.start for part in box[1:]]) + 0.5) * steps + 0.5
        wider = [(0, 0), *[(1, 1)] * len(steps)]
        cells = np.maximum(
            np.pad(self.cells, wider, "reflect", reflect_type="odd"), np.pad(self.cells, wider, "edge") / 2
        )
        shape = [part.stop - part.start for part in box[1:]]
        return np.array(
            [ndimage.affine_transform(each, np.diag(steps), first, shape, order=1, mode="nearest") for each in cells]
        )
