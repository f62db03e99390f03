"""Telling a last channel that is alpha from one that was measured, and has noise."""

import math
from typing import Any

import numpy as np

from featcore._base import InputError
from featcore._images.noise import Noise, sigmas_of
from featcore._images.tiled_image import TiledImage

_QUIET = 0.003
"""Of its range. Rounding a smooth mask to 8 bits leaves about 0.001."""


def without_alpha(
    tiled: TiledImage, is_guessed: bool, sigma: Any = None, noise: Any = None, is_declared: bool = False
) -> tuple[TiledImage, str | None]:
    """Leave out a last channel that is alpha. Returns the image, and a warning if that leaves noise in it.

    A file may declare alpha. Otherwise it is the fourth of a picture's channels that were guessed, if it has no noise,
    or if ``sigma`` or ``noise`` describes only three.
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
    if not _is_noisy(tiled.only(tiled.channels == tiled.channels[-1])):
        return tiled.first(count - 1), None
    if is_declared or described == count - 1:
        advice = "To denoise it too, " + (
            "save the channels as an array." if is_declared else "set channel_axis to -1."
        )
        return tiled.first(
            count - 1
        ), f"The last channel has noise, but it is taken for alpha and left as it is. {advice}"
    return tiled, None


def _is_noisy(channel: TiledImage) -> bool:
    spread = (channel.high - channel.low)[0]
    values = channel.sample_of(channel.values, (1,) * len(channel.shape), 0, 4_096)[0]
    if np.isin(values, (channel.low, channel.high)).mean() > 0.9:  # clear or opaque, with soft edges
        return False
    try:
        return bool(sigmas_of(channel)[0] > _QUIET * spread)
    except InputError:  # too small to tell, so it is denoised with the rest
        return True
