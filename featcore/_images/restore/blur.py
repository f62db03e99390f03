"""A blur as a linear measurement: its point spread function (PSF), and fitting a sharp image to a blurred one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft

from featcore._base import InputError
from featcore._images.arrays import sliceable
from featcore._images.grid import whole
from featcore._images.restore.conjugate_gradients import conjugate_gradients
from featcore._images.tiled_image import TiledImage

_NEGLIGIBLE = 1e-6
"""The share of a PSF that may be cut from its ends."""
_STEPS, _TOL = 25, 0.01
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
    for axis in axes:
        weights = np.abs(np.moveaxis(psf, axis, 0)).reshape(psf.shape[axis], -1).sum(axis=1)
        empty = min(np.searchsorted(np.cumsum(each), _NEGLIGIBLE) for each in (weights, weights[::-1]))
        psf = psf.take(range(empty, len(weights) - empty), axis)  # from both ends, which keeps the centre
    if any(side > length for side, length in zip(psf.shape[1:], extent, strict=True)):
        raise InputError(f"psf has the shape {given}, which is larger than the image, {extent}; are the two swapped?")
    return psf


def wraps_round(blurred: np.ndarray, axis: int) -> bool:
    """Say whether an image is as smooth from its last row round to its first as it is between the rows near them."""
    if blurred.size < _SEAM_VALUES * blurred.shape[axis] or blurred.shape[axis] < 8 * _SEAM_ORDER:
        return False
    rows = np.moveaxis(blurred.take(range(-3 * _SEAM_ORDER, 3 * _SEAM_ORDER), axis), axis, 0)
    energies = np.square(np.diff(rows, _SEAM_ORDER, axis=0)).reshape(5, -1).mean(axis=1)
    return bool(energies[2] <= _SEAM_RATIO * (energies.sum() - energies[2]) / 4)


class Blur:
    """Fits sharp images to a blurred one whose noise has σ 1.

    A sharp image is larger than the ``frame`` by what the PSF reaches, except along axes that are ``periodic``.
    """

    def __init__(self, blurred: np.ndarray, psf: np.ndarray, periodic: Sequence[bool]) -> None:
        borders = [(0, 0)]
        for length, side, wraps in zip(blurred.shape[1:], psf.shape[1:], periodic[1:], strict=True):
            extra = 0 if wraps or side == 1 else fft.next_fast_len(length + side - 1, real=True) - length
            borders.append((extra // 2, extra - extra // 2))
        self.start = np.pad(blurred, borders, "edge")
        self.frame = tuple(slice(at, at + length) for (at, _), length in zip(borders, blurred.shape, strict=True))
        self._seen = np.pad(np.ones_like(blurred[:1]), borders)
        self._axes = [axis for axis in range(1, psf.ndim) if psf.shape[axis] > 1] or [psf.ndim - 1]
        self._lengths = [self.start.shape[axis] for axis in self._axes]
        # A real transform leaves out the mirrored frequencies. With these weights, it keeps inner products.
        mirrored = np.arange(self._lengths[-1] // 2 + 1) * 2 % self._lengths[-1] > 0
        self._weights = np.sqrt(1 + mirrored).astype(blurred.dtype).reshape(-1, *[1] * (psf.ndim - 1 - self._axes[-1]))
        spread = np.zeros(np.where(np.isin(range(psf.ndim), self._axes), self.start.shape, psf.shape))
        spread[whole(psf.shape)] = psf
        spread = np.roll(spread, [-(psf.shape[axis] // 2) for axis in self._axes], self._axes)
        self._transfer = fft.rfftn(spread.astype(blurred.dtype), axes=self._axes)
        self._power = np.square(np.abs(self._transfer))
        counted = self._power * self._weights**2
        self.gain = float(np.sqrt((counted * self._power).sum() / counted.sum()))
        """The typical singular value, as for `Operator`."""
        self._target = self._transfer.conj() * self._spectrum(self.start * self._seen)
        self._change = np.zeros_like(self._target)

    def fit(self, image: np.ndarray, tolerance: float) -> np.ndarray:
        """Solve ``(AᵀA + ρ) change = Aᵀ(y − A image)`` among spectra, where a periodic blur is the preconditioner."""
        ridge = tolerance**-2
        inverse = 1 / (self._power + ridge)
        residual = self._target - self._normal(self._spectrum(image) + self._change) - ridge * self._change
        self._change += conjugate_gradients(
            lambda each: self._normal(each) + ridge * each, residual, _STEPS, _TOL, lambda each: inverse * each
        )
        return image + self._image(self._change)

    def _normal(self, spectrum: np.ndarray) -> np.ndarray:
        return self._transfer.conj() * self._spectrum(self._image(self._transfer * spectrum) * self._seen)

    def _spectrum(self, image: np.ndarray) -> np.ndarray:
        return fft.rfftn(image, axes=self._axes, norm="ortho") * self._weights

    def _image(self, spectrum: np.ndarray) -> np.ndarray:
        return fft.irfftn(spectrum * (1 / self._weights), self._lengths, self._axes, norm="ortho")
