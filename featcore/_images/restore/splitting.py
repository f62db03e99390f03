"""Recovering an image by half-quadratic splitting: fit the measurements, denoise, and repeat at a lower level.

The fit minimises ``‖Ax − y‖² / σ² + ‖x − z‖² / tolerance²`` over x, where z is the last denoised image.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from featcore._images.arrays import Box
from featcore._images.restore.prior import Prior

RECIPES = ("default", "fast")

Fit = Callable[[np.ndarray, float], np.ndarray]
"""From an image and a tolerance, to the image near it that fits the measurements."""

# These were chosen on the training photos of DnCNN, under blurs, masks and samples of their spectra.
_MOMENTUM = 0.7
_TOLERANCE, _GROUP_TOLERANCE, _LAST_TOLERANCE = 1.9, 1.4, 0.2
"""In units of the level. With more, the fit lets in noise that the denoiser takes for detail."""
_TURNS, _GROUP_TURNS = 20, 8
_FIRST_LEVEL, _LEAST_LEVEL = 0.6, 0.02
"""As shares of the contrast."""
_GROUP_LEVELS, _CONTRAST_POWER = (1.75, 0.25), 0.65
"""In units of ``contrast^power × noise^(1 − power)``: with little noise, the error is mostly what was not measured."""


@dataclass(frozen=True)
class LevelSchedule:
    """The levels of noise at which patches are coded sparsely, and then those at which groups of them are filtered."""

    sparse: list[float]
    grouped: list[float]
    momentum: float = 0.5  # among groups
    memory: float = 0.4  # the share of what their filter removed that is offered to it again, as in ADMM

    @classmethod
    def between(cls, sparse: tuple[float, float, int], grouped: tuple[float, float, int], recipe: str) -> Self:
        """Let each stage fall geometrically from a first level to a last, in so many turns."""
        return cls(np.geomspace(*sparse).tolist(), np.geomspace(*grouped).tolist() if recipe == "default" else [])

    @classmethod
    def for_noise(cls, contrast: float, noise: float, recipe: str, effort: int = 1) -> Self:
        """Fall from near the image's standard deviation to the noise's, both in the image's units."""
        last = max(noise, _LEAST_LEVEL * contrast)
        first = max(_FIRST_LEVEL * contrast, 2 * last)
        high, low = (each * contrast**_CONTRAST_POWER * last ** (1 - _CONTRAST_POWER) for each in _GROUP_LEVELS)
        return cls.between((first, last, _TURNS * effort), (high, low, _GROUP_TURNS * effort), recipe)


def recover(
    start: np.ndarray, fit: Fit, prior: Prior, schedule: LevelSchedule, threads: int, origin: Box = ()
) -> np.ndarray:
    """Follow a schedule from a first estimate of (channels, ...). ``origin`` is its box in a larger image."""
    image = previous = start
    for turn, level in enumerate(schedule.sparse):
        fitted = fit(image + _MOMENTUM * (image - previous), _TOLERANCE * level)
        previous, image = image, prior.sparse(fitted, level, turn, threads, origin)
    previous, removed = image, np.zeros_like(image)
    for turn, level in enumerate(schedule.grouped):
        pilot = image + schedule.momentum * (image - previous)
        fitted = fit(pilot - removed, _GROUP_TOLERANCE * level) + removed
        previous, image = image, prior.grouped(fitted, pilot, level, turn, threads)
        removed = schedule.memory * (fitted - image)
    # This brings back what was measured far more exactly than the last level, and nothing else.
    return fit(image, _LAST_TOLERANCE * level)
