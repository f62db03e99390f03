"""Telling a last channel that is alpha from one that was measured, and has noise."""

import math
from typing import Any

import numpy as np

from featcore._images.noise import Noise
from featcore._images.tiled_image import TiledImage

_QUIET = 0.005
"""Of its range. Rounding a smooth mask to 8 bits leaves up to 0.003."""


def without_alpha(
    tiled: TiledImage, is_guessed: bool, sigma: Any = None, noise: Any = None, is_declared: bool = False
) -> tuple[TiledImage, str | None]:
    """Leave out a last channel that is alpha. Returns the image, and a warning if that leaves noise in it.

    A file may declare alpha. Otherwise it is the fourth of a picture's channels that were guessed, if it has far
    less noise than the others, or if ``sigma`` or ``noise`` describes only three.
    """
    count = tiled.shape[0] * tiled.copies
    if not (is_declared or (is_guessed and count == 4 and len(tiled.shape) > 2)):
        return tiled, None
    described = (
        len(noise.sigma)
        if isinstance(noise, Noise)
        else math.prod(getattr(sigma, "shape", np.shape(sigma) if isinstance(sigma, list | tuple) else ()))
    )
    if described == count and not is_declared:
        return tiled, None
    levels = _noise_levels(tiled)
    if levels[-1] < _QUIET:
        return tiled.first(count - 1), None
    if is_declared or described == count - 1 or levels[-1] < np.median(levels[:-1]) / 4:
        advice = "save the channels as an array" if is_declared else "set channel_axis to -1"
        remark = f"The last channel has noise, but it is taken for alpha and left as it is. To restore it, {advice}."
        return tiled.first(count - 1), remark
    return tiled, None


def _noise_levels(tiled: TiledImage) -> np.ndarray:
    """Estimate each channel's noise roughly, as a share of its range, from the median of second differences."""
    if tiled.shape[0] == 1 or max(tiled.shape[1:]) < 3:  # the same in all channels, or too small to tell
        return np.ones(max(tiled.shape[0], 2))
    longest = int(np.argmax(tiled.shape[1:]))
    size = tiled.shape[0], *(3 if axis == longest else 1 for axis in range(len(tiled.shape) - 1))
    values = tiled.sample_of(tiled.values, size, 0, 2**14)[0]
    levels = np.median(np.abs(values @ [1, -2, 1]), axis=0) / (0.6745 * math.sqrt(6))
    is_mask = np.mean((values == tiled.low[:, None]) | (values == tiled.high[:, None]), axis=(0, 2)) > 0.9
    return np.where(is_mask, 0, levels) / np.where(is_mask, 1, tiled.high - tiled.low)
