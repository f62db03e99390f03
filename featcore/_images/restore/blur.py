"""A blur as a linear measurement: its point spread function (PSF), and fitting a sharp image to a blurred one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft, ndimage

from featcore._base import InputError, warn_of
from featcore._images.arrays import sliceable
from featcore._images.grid import whole
from featcore._images.restore.conjugate_gradients import conjugate_gradients, inner
from featcore._images.tiled_image import TiledImage

_NEGLIGIBLE = 1e-6
"""The share of a PSF that may be cut from its ends."""
_SEAM_RUN, _SEAM_PROMINENCE = 8, 4
"""Values along a seam that are averaged, to quiet texture; and its step's least energy, over a usual row's."""
_CLIFF = 4
"""In units of σ, the least step up from a blank area."""
_STEPS, _TOL = 14, 0.01
_SEAM_VALUES, _SEAM_ORDER, _SEAM_RATIO = 32, 3, 1.5
"""The least values in a row to judge by, the order of the differences, and how much rougher a seam may be."""


def checked_psf(psf: Any) -> np.ndarray:
    psf = sliceable(psf, "psf")
    psf = np.array(psf[whole(psf.shape)], np.float64)
    if not np.isfinite(psf).all():
        raise InputError("psf has NaN or infinity")
    if not psf.any():
        raise InputError("psf is all zero")
    return psf / np.abs(psf).max()


def fitted_psf(psf: np.ndarray, tiled: TiledImage) -> np.ndarray:
    """Return a PSF for each of an image's channels, as (channels, ...), with a sum of 1 and no empty border."""
    given, extent = psf.shape, tiled.shape[1:]
    if tiled.axis is not None and psf.ndim == len(tiled.shape):
        psf = np.moveaxis(psf, tiled.axis, 0)
        if len(psf) not in (1, count := tiled.image.shape[tiled.axis], tiled.shape[0] * tiled.copies):
            raise InputError(f"psf has the shape {given}, and so {len(psf)} channels, but the image has {count}")
    elif psf.ndim <= len(extent):
        psf = psf.reshape((1,) * (len(tiled.shape) - psf.ndim) + given)
    else:
        raise InputError(f"psf has the shape {given}, which has more axes than the image's, {tiled.image.shape}")
    psf = psf[tiled.channels if len(psf) > 1 else np.zeros_like(tiled.channels)]
    axes = tuple(range(1, psf.ndim))
    if ((sums := psf.sum(axes, keepdims=True)) <= 1e-3 * np.abs(psf).sum(axes, keepdims=True)).any():
        raise InputError("psf must have a positive sum, as a blur does; restore takes any other filter")
    psf = psf / sums
    warn_of([_doubt_of_layout(psf[0])])
    for axis in axes:
        weights = np.abs(np.moveaxis(psf, axis, 0)).reshape(psf.shape[axis], -1).sum(axis=1)
        empty = min(np.searchsorted(np.cumsum(each), _NEGLIGIBLE) for each in (weights, weights[::-1]))
        psf = psf.take(range(empty, len(weights) - empty), axis)  # from both ends, which keeps the centre
    if any(side > length for side, length in zip(psf.shape[1:], extent, strict=True)):
        raise InputError(f"psf has the shape {given}, which is larger than the image, {extent}; are the two swapped?")
    return psf


def _doubt_of_layout(psf: np.ndarray) -> str | None:
    if np.median(psf) == psf.max() == psf.flat[0] > psf.min():
        return "The PSF is dark on a bright ground. It should be bright where the light goes."
    is_split = all(np.moveaxis(psf, axis, 0)[-1].max() > 0.1 * psf.max() for axis in range(psf.ndim))
    if (
        psf.flat[0] == psf.max() > 100 * abs(psf[tuple(side // 2 for side in psf.shape)])
        and is_split
        and psf.flat[0] > psf.flat[-1]
    ):
        return "The PSF is brightest in its corners. Its centre should be at shape // 2, as after fftshift."
    return None


def wraps_round(blurred: np.ndarray, psf: np.ndarray, axis: int) -> bool:
    """Say whether the blur went from an image's last row round to its first. Both arrays are (channels, ...)."""
    length = blurred.shape[axis]
    if blurred.size < _SEAM_VALUES * length or length < 8 * _SEAM_ORDER:
        return False
    rows = np.moveaxis(blurred.take(range(-3 * _SEAM_ORDER, 3 * _SEAM_ORDER), axis), axis, 0)
    before, near, seam, next_, after = np.square(np.diff(rows, _SEAM_ORDER, axis=0)).reshape(5, -1).mean(axis=1)
    return bool(seam <= _SEAM_RATIO * np.mean([before, near, next_, after])) or _has_blurred_seam(blurred, psf, axis)


def _has_blurred_seam(blurred: np.ndarray, psf: np.ndarray, axis: int) -> bool:
    """Say whether the step between opposite edges stands out, and is spread as the PSF spreads it and not sudden.

    This is for a PSF with sharp peaks, which leaves even a blurred seam rough.
    """
    profile = np.moveaxis(psf, axis, 0).reshape(psf.shape[axis], -1).sum(axis=1)
    rows = np.moveaxis(blurred, axis, 0).reshape(blurred.shape[axis], -1)
    rows = rows[:, : rows.shape[1] // _SEAM_RUN * _SEAM_RUN].reshape(len(rows), -1, _SEAM_RUN).mean(axis=2)
    steps = rows - np.roll(rows, 1, axis=0)
    profile = profile / np.linalg.norm(profile)
    heights = ndimage.correlate1d(steps, profile, 0, mode="wrap")
    spread, sudden = np.square(heights).mean(axis=1), np.square(steps[0]).mean()
    left = np.square(steps[0] - profile[len(profile) // 2] * heights[0]).mean()
    is_explained = left < _SEAM_PROMINENCE * np.median(np.square(steps).mean(axis=1))
    return bool(is_explained and spread[0] > max(sudden, _SEAM_PROMINENCE * np.median(spread)))


def blanked(values: np.ndarray, blurred: np.ndarray) -> np.ndarray:
    """Mark areas of zeros whose edge is too sharp for a blur, such as padding. ``blurred`` is in units of σ."""
    block = np.ones([min(3, length) for length in values.shape[1:]], bool)
    areas = ndimage.binary_opening((values == 0).all(axis=0), block)
    if areas.any():
        near, far = (ndimage.binary_dilation(areas, block, steps) for steps in (1, 2))
        if (far & ~near).any():
            heights = np.abs(blurred - blurred[:, areas][:, 0].reshape(-1, *[1] * areas.ndim)).max(axis=0)
            first, second = heights[near & ~areas].mean(), heights[far & ~near].mean()
            if first > max(_CLIFF, 2 * (second - first)):
                return areas
    return np.zeros_like(areas)


class Blur:
    """Fits sharp images to a blurred one whose noise has σ 1.

    A sharp image is larger than the ``frame`` by what the PSF reaches, except along axes that are ``periodic``.
    Blank places count as outside the frame.
    """

    def __init__(self, blurred: np.ndarray, psf: np.ndarray, periodic: Sequence[bool], is_blank: np.ndarray) -> None:
        borders = [(0, 0)]
        for length, side, wraps in zip(blurred.shape[1:], psf.shape[1:], periodic[1:], strict=True):
            extra = 0 if wraps or side == 1 else fft.next_fast_len(length + side - 1, real=True) - length
            borders.append((extra // 2, extra - extra // 2))
        if is_blank.any():
            nearest = ndimage.distance_transform_edt(is_blank, return_distances=False, return_indices=True)
            blurred = blurred[:, *nearest]
        self.start = np.pad(blurred, borders, "edge")
        self.frame = tuple(slice(at, at + length) for (at, _), length in zip(borders, blurred.shape, strict=True))
        self._seen = np.pad((~is_blank)[None].astype(blurred.dtype), borders)
        self._axes = [axis for axis in range(1, psf.ndim) if psf.shape[axis] > 1] or [psf.ndim - 1]
        self._lengths = [self.start.shape[axis] for axis in self._axes]
        spread = np.zeros(np.where(np.isin(range(psf.ndim), self._axes), self.start.shape, psf.shape))
        spread[whole(psf.shape)] = psf
        spread = np.roll(spread, [-(psf.shape[axis] // 2) for axis in self._axes], self._axes)
        self._transfer = fft.rfftn(spread.astype(blurred.dtype), axes=self._axes)
        self._power = np.square(np.abs(self._transfer))
        # A real transform leaves out the mirrored frequencies, which count too.
        mirrored = np.arange(self._lengths[-1] // 2 + 1) * 2 % self._lengths[-1] > 0
        counted = self._power * (1 + mirrored).reshape(-1, *[1] * (psf.ndim - 1 - self._axes[-1]))
        self.gain = float(np.sqrt((counted * self._power).sum() / counted.sum()))
        """The typical singular value, as for `Operator`."""
        self._weights = np.zeros_like(self.start)

    def fit(self, image: np.ndarray, tolerance: float) -> np.ndarray:
        """Return ``image + Aᵀw``, where ``(AAᵀ + ρ) w = y − A image``. A periodic blur is the preconditioner.

        In this form each step brings the image nearer to the solution, so stopping early is safe. Solved for the image
        itself, it would leave large stripes along the frame.
        """
        ridge = tolerance**-2
        inverse = 1 / (self._power + ridge)

        def normal(weights: np.ndarray) -> np.ndarray:
            return self._filtered(weights, self._power) * self._seen + ridge * weights

        residual = (self.start - self._filtered(image, self._transfer)) * self._seen
        if curvature := inner(self._weights, applied := normal(self._weights)):  # the last solution, as far as it helps
            share = inner(self._weights, residual) / curvature
            self._weights, residual = share * self._weights, residual - share * applied
        self._weights += conjugate_gradients(
            normal, residual, _STEPS, _TOL, lambda each: self._filtered(each, inverse) * self._seen
        )
        return image + self._filtered(self._weights, self._transfer.conj())

    def _filtered(self, image: np.ndarray, gains: np.ndarray) -> np.ndarray:
        return fft.irfftn(fft.rfftn(image, axes=self._axes) * gains, self._lengths, self._axes)
