"""Undoing a known blur. All of it works in units of the noise, so σ is 1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from featcore._base import InputError, check_choice, serial_blas, thread_count, warn_of
from featcore._images.arrays import Box, ChannelAxis, sliceable
from featcore._images.grid import within
from featcore._images.noise import check_noise
from featcore._images.patch_shape import Lengths
from featcore._images.restore.alpha import without_alpha
from featcore._images.restore.atoms import PatchSolver, channel_axis_beside
from featcore._images.restore.blur import Blur, blanked, checked_psf, fitted_psf, wraps_round
from featcore._images.restore.denoising import noise_in, units_remark
from featcore._images.restore.prior import Prior
from featcore._images.restore.splitting import RECIPES, LevelSchedule, recover
from featcore._images.restore.stopband import stopband_noise
from featcore._images.tiled_image import TiledImage

_MARGINS = {1: 512, 2: 24, 3: 6}
"""Around a tile, beyond what the blur needs, by the number of axes that patches span."""
_LEAST_NOISE, _MOST_NOISE = 1e-3, 1e3
"""As a share of a channel's standard deviation. No PSF is exact enough for less."""
_LEAST_OF_NOISIEST = 0.05
"""Channels share one schedule, which a clean one must not stretch."""
_COLOURED, _COLOURED_IN_PHOTO = 2.6, 1.5
"""Noise that is so many times stronger in the stopband than at the finest scale is not white.

In colour, less is enough, since even the best JPEG halves the resolution of the colours.
"""
_COLOURED_MARGIN = 1.4
"""Such noise is stronger still at lower frequencies, where the image hides it."""
_ROUNDING = math.sqrt(1 / 12)


def deblur(
    image: Any,
    psf: Any,
    model: Any = None,
    sigma: float | Sequence[float] | None = None,
    *,
    channel_axis: ChannelAxis = "auto",
    patch_size: Lengths | None = None,
    recipe: Literal["default", "fast"] = "default",
    out: Any = None,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> Any:
    """Deconvolve an image with a known point spread function and remove its noise, by the method of `restore`.

    The scene just outside the frame is estimated too, so no boundary condition is needed: the blur may have come from
    outside the frame, been reflected at the edges, or wrapped around.

    Parameters
    ----------
    psf
        The point spread function (PSF) of the blur. It is normalised to sum to 1, and its centre is at
        ``shape // 2``, as in ``scipy.ndimage.convolve``. If it has fewer axes than the image, it applies to the last
        axes, not counting the channel axis. If it includes the channel axis, it gives one PSF per channel.
    sigma
        The standard deviation of the white noise in the blurred image: one number, or one per channel. By default it is
        estimated. A larger value gives a smoother result, and less ringing if the PSF is inexact.
    model, recipe
        As for `restore`.
    image, channel_axis, patch_size, out, random_state, n_jobs
        As for `denoise`.

    Returns
    -------
    The deblurred array, with the image's shape and dtype. Integers are rounded and clipped; floats are not.
    """
    check_noise(sigma, "white")
    check_choice("recipe", recipe, RECIPES)
    psf, solver = checked_psf(psf), PatchSolver(random_state, thread_count(n_jobs))
    image = sliceable(image, "image")
    tiled = TiledImage.of(image, channel_axis_beside(len(image.shape), channel_axis, model, patch_size), solver.threads)
    tiled.check_out(out)
    tiled, remark = without_alpha(tiled, channel_axis == "auto", sigma)
    warn_of([remark])
    return deblur_tiled(tiled, psf, sigma, model, patch_size, recipe, out, solver)[0]


def deblur_tiled(
    tiled: TiledImage,
    psf: np.ndarray,
    sigma: Any,
    model: Any,
    patch_size: Lengths | None,
    recipe: str,
    out: Any,
    solver: PatchSolver,
) -> tuple[Any, np.ndarray]:
    """Deblur an image. Returns it, and σ as it was given or found."""
    psf = fitted_psf(psf, tiled)
    if (noise := noise_in(tiled, sigma, "white", patch_size)).kind != "white":
        raise InputError("sigma must be one number, or one for each channel; deblur takes no map")
    sigmas = noise.sigma.copy()
    warn_of([units_remark(tiled, noise)])
    if not (varies := tiled.high > tiled.low).any():
        return tiled.restored(None, out), sigmas
    with serial_blas():
        tiled = tiled.only(varies)
        if sigma is None:
            found = stopband_noise(tiled, psf[varies], solver.seed)
            if found.mean() > (_COLOURED_IN_PHOTO if len(found) == 3 else _COLOURED) * sigmas[varies].mean():
                sigmas[varies] = np.maximum(_COLOURED_MARGIN * found, sigmas[varies])
        contrasts = _contrasts(tiled)
        least = np.maximum(_LEAST_NOISE * contrasts, _ROUNDING * (tiled.image_dtype.kind != "f"))
        least = np.maximum(least, _LEAST_OF_NOISIEST * (sigmas[varies] / contrasts).max() * contrasts)
        tiled = tiled.in_units(np.clip(np.maximum(sigmas[varies], least), None, _MOST_NOISE * contrasts))
        prior = Prior.of(tiled, model, patch_size, solver)
        work = _Deblurrer(tiled, psf[varies], prior, float((contrasts / tiled.unit).mean()), recipe)
        return tiled.restored(work.tile, out), sigmas


def _contrasts(tiled: TiledImage) -> np.ndarray:
    """Return each channel's standard deviation. That of a sample could miss a few bright points."""

    def moments(box: Box, threads: int) -> np.ndarray:
        values = scaled.read(box).reshape(tiled.shape[0], -1)
        return np.array([values.sum(axis=1), np.square(values).sum(axis=1)])

    scaled = tiled.in_units(tiled.high - tiled.low, exact=True)
    means, squares = np.sum(list(scaled.each_tile(moments)), axis=0) / math.prod(tiled.shape[1:])
    return np.sqrt(squares - means**2) * scaled.unit


@dataclass(frozen=True, eq=False)
class _Deblurrer:
    tiled: TiledImage
    psf: np.ndarray  # (channels, ...)
    prior: Prior
    contrast: float
    recipe: str

    def tile(self, box: Box, threads: int) -> np.ndarray:
        reaches = zip(self.psf.shape[1:], self.prior.spanned, strict=True)
        margins = [side - 1 + _MARGINS[self.prior.depth] * spanned for side, spanned in reaches]
        around = self.tiled.around(box, margins)
        blurred = self.tiled.read(around)
        periodic = [
            length == self.tiled.shape[axis] and wraps_round(blurred, self.psf, axis)
            for axis, length in enumerate(blurred.shape)
        ]
        blur = Blur(blurred, self.psf, periodic, is_blank := blanked(self.tiled.values(around), blurred))
        schedule = LevelSchedule.for_noise(self.contrast, 1 / blur.gain, self.recipe)
        sharp = recover(blur.start, blur.fit, self.prior, schedule, threads)[blur.frame]
        return np.where(is_blank, blurred, sharp)[within(box, around)]
