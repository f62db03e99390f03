"""The noise at the frequencies that a blur all but removed, which are those that deblurring amplifies.

JPEG and a camera's processing leave no noise at the finest scale, where white noise is measured, but some here.
"""

from functools import reduce

import numpy as np
from scipy import fft

from featcore._images.tiled_image import TiledImage

_SIDES = {1: 256, 2: 48, 3: 16}
"""Of the windows whose spectra are averaged, by the number of blurred axes."""
_WINDOWS, _RINGS, _LEAST_IN_RING = 256, 12, 8
_STOPPED = 0.02
"""A frequency is in the stopband if the blur passes less than this share of its power."""
_FIRST_RING = 5
"""Nearer to the centre, the image leaks into the stopband through the taper."""
_SLOPE = 1.5
"""A sharp image's power is taken to fall at least by this power of the frequency."""


def stopband_noise(tiled: TiledImage, psf: np.ndarray, seed: int) -> np.ndarray:
    """Return, for each channel, the σ of white noise with as much power as no blurred image would have."""
    axes = [axis for axis in range(1, psf.ndim) if psf.shape[axis] > 1]
    if len(axes) not in _SIDES:
        return np.zeros(len(psf))
    sides = [min(max(_SIDES[len(axes)], psf.shape[axis]), tiled.shape[axis]) for axis in axes]
    size = tuple(sides[axes.index(axis)] if axis in axes else 1 for axis in range(1, psf.ndim))
    taper = reduce(np.multiply.outer, [np.hanning(side + 2)[1:-1] for side in sides])
    taper /= np.linalg.norm(taper)
    radii = np.linalg.norm(np.meshgrid(*map(fft.fftfreq, sides), indexing="ij"), axis=0)
    found = np.zeros(len(psf))
    for at, kernel in enumerate(psf):
        channel = tiled.only(np.arange(len(psf)) == at)
        channel = channel.in_units(channel.high - channel.low, exact=True)
        if len(windows := channel.sample((1, *size), seed, _WINDOWS)):
            windows = (windows - windows.mean(axis=2, keepdims=True)).reshape(-1, *sides)
            power = np.square(np.abs(fft.fftn(windows * taper, sides))).mean(axis=0)
            found[at] = np.sqrt(_excess(power, _passed(np.squeeze(kernel), taper), radii)) * channel.unit[0]
    return found


def _passed(psf: np.ndarray, taper: np.ndarray) -> np.ndarray:
    """Return the share of each frequency's power that the blur passes, as seen through the taper."""
    doubled = [2 * side for side in taper.shape]
    of_psf, of_taper = (fft.ifftn(np.square(np.abs(fft.fftn(each, doubled)))) for each in (psf, taper))
    return np.maximum(fft.fftn(of_psf * of_taper).real[(slice(None, None, 2),) * psf.ndim], 1e-12)


def _excess(power: np.ndarray, passed: np.ndarray, radii: np.ndarray) -> float:
    """Go outwards in rings. The lower frequencies bound the sharp image's power, and what is more is noise.

    The upper quartile allows for an image with much more detail in some directions than in others.
    """
    rings, bound, most = np.rint(2 * _RINGS * radii), np.inf, 0.0
    for ring in range(2, _RINGS + 1):
        if (inside := rings == ring).any():
            bound = min(bound, float(np.quantile(power[inside] / passed[inside], 0.75)) * ring**_SLOPE)
        if ring >= _FIRST_RING and (stopped := inside & (passed < _STOPPED)).sum() >= _LEAST_IN_RING:
            most = max(most, float(np.median((power - bound / ring**_SLOPE * passed)[stopped])))
    return most
