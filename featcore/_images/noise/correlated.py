"""Noise that is smeared over neighbours and colours, as a camera's demosaicing and JPEG leave it."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import fft, ndimage

from featcore._images.arrays import Box
from featcore._images.cosines import basis, frequencies, patch_basis
from featcore._images.noise.base import Noise
from featcore._images.noise.flat_patches import LEAST_PATCHES, quantile_bins
from featcore._images.tiled_image import TiledImage

# Frequencies are shares of the Nyquist frequency.
_SIDES = {1: 64, 2: 16, 3: 8}
_SAMPLED_VALUES = 2**22
_BAND = 0.16, 0.69
"""Where a patch's flatness is judged."""
_RINGS = 0.16, 0.27, 0.4, 0.56
_STEEPER = 1.2
_FLATTEST, _MOST_EXCESS = (0.06, 0.2), 1.2
"""Between these shares of the patches count as flat: those within a factor of the least at their brightness."""
_BINS, _PATCHES_A_BIN = 8, 60
"""A bin of brightness must have room for so many patches side by side, or it may hold no flat one."""
_WIDEST_RANGE = 5.0
"""The noise's variance at any brightness is at most so many times its least."""
_BUSY_FLOOR, _MOST_GAIN = 0.1, 2.5
_FLOOR = 0.002
"""Of its peak, the spectrum is at least this, so that whitening does not blow up the finest detail."""
_MOST_ORIENTATION, _MOST_ROUGHNESS = 0.39, 0.3
"""Beyond these, in colour and in grey, the flattest patches are texture. The orientation of noise is about 0.2."""
_JPEG_FALLOFF = 20
_COLOURED = 0.15
"""Texture lies mostly in the brightness. With so much power in the colours, relative to that, it is likelier noise."""


@dataclass(frozen=True, eq=False)
class CorrelatedNoise(Noise):
    """Stationary noise with a spectrum for the brightness and for each colour difference, and a level by brightness."""

    kind = "correlated"
    margin = 16

    spectra: np.ndarray  # (channels, *patch): the variance of each DCT coefficient, the channels' DCT included
    brightness: np.ndarray
    levels: np.ndarray  # at each brightness, a factor for the spectra

    def only(self, channels: np.ndarray) -> Self:
        if len(channels) == len(self.sigma):
            return self
        return replace(
            self, sigma=self.sigma[channels], spectra=self.spectra.mean(axis=0)[None].repeat(len(channels), 0)
        )

    def whiten(self, values: np.ndarray) -> np.ndarray:
        return self._filtered(values, -0.5)

    def variances(self, values: np.ndarray, box: Box) -> np.ndarray:
        brightness = ndimage.uniform_filter(
            values.mean(axis=0), [(side + 1) // 2 | 1 for side in self.spectra.shape[1:]]
        )
        return np.interp(brightness, self.brightness, self.levels)

    def unwhiten(self, estimate: np.ndarray, box: Box) -> np.ndarray:
        return self._filtered(estimate, 0.5)

    def _filtered(self, values: np.ndarray, power: float) -> np.ndarray:
        """Multiply by a power of the spectrum. The DCT mirrors the edges."""
        axes = [0, *(axis for axis, side in enumerate(self.spectra.shape) if axis and side > 1)]
        gains = power * np.log(self.spectra)
        for axis in axes[1:]:
            side, length = gains.shape[axis], values.shape[axis]
            weights = [np.interp(np.arange(length) * side / length, np.arange(side), row) for row in np.eye(side)]
            gains = np.moveaxis(np.tensordot(gains, weights, (axis, 0)), -1, axis)
        return fft.idctn(fft.dctn(values, axes=axes, norm="ortho") * np.exp(gains), axes=axes, norm="ortho")

    def __str__(self) -> str:
        return f"correlated noise, sigma {self.sigma.max():.3g}"


class SpectrumFit(NamedTuple):
    """Holds the flattest patches' spectrum, taken for noise, and the evidence on whether it is."""

    noise: CorrelatedNoise
    is_white: bool  # at the highest frequencies
    is_texture: bool | None  # None in a signal, where nothing tells coloured noise from what was recorded


def fit_spectrum(tiled: TiledImage, spanned: tuple[bool, ...]) -> SpectrumFit | None:
    """Measure the spectrum of the patches that are the flattest of their brightness. None if there are too few."""
    side = _SIDES[sum(spanned)]
    size = tuple(min(side, n) if each else 1 for n, each in zip(tiled.shape[1:], spanned, strict=True))
    if max(size) < 8 or (sampled := _sampled_cosines(tiled, size)) is None:
        return None
    brightness, cosines = sampled
    powers, radii = np.square(cosines), np.linalg.norm(frequencies(size), axis=0)
    band = (radii > _BAND[0]) & (radii < _BAND[1])
    energies = powers[:, 0, band].mean(axis=1)
    if not (rough := powers[energies <= np.quantile(energies, 0.25), 0].mean(axis=0)[band]).all():
        return None
    energies = (powers[:, 0, band] / rough).mean(axis=1)
    apart = min(math.prod(tiled.shape[1:]) // math.prod(size), len(brightness))
    bins = quantile_bins(brightness, min(max(apart // _PATCHES_A_BIN, 1), _BINS))
    centres, floors = np.transpose([(brightness[each].mean(), np.quantile(energies[each], 0.05)) for each in bins])
    if not floors.all():
        return None
    expected = np.interp(brightness, centres, floors)
    excess = energies / expected
    few, many = np.quantile(excess, _FLATTEST)
    flat = excess <= np.clip(_MOST_EXCESS, few, many)
    levels = np.minimum(floors, _WIDEST_RANGE * floors.min())
    spectra = (powers[flat] / expected[flat, None, None]).mean(axis=0) * np.median(levels)
    spectra += 1e-9 * spectra[:, band].max()
    spectra = np.array([_extended(each, radii, size, at == 0) for at, each in enumerate(spectra)])
    sigma = np.full(len(spectra), spectra.mean() ** 0.5)
    noise = CorrelatedNoise(sigma, _raised(spectra), centres, levels / np.median(levels))
    return SpectrumFit(noise, *_judged(spectra, cosines[excess <= many, 0][:, band] / np.sqrt(rough), radii, band))


def _sampled_cosines(tiled: TiledImage, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray] | None:
    """Draw patches that are not blank or clipped. Returns their means, and their DCT across places and channels."""
    shape = tiled.shape[0], *size
    patches = tiled.sample_of(tiled.values, shape, 0, max(_SAMPLED_VALUES // math.prod(shape), 2_048))[0]
    is_clipped = (patches == tiled.low[:, None]) | (patches == tiled.high[:, None])
    is_blank = (patches[..., 1:] == patches[..., :-1]).mean(axis=(1, 2)) > 0.9
    patches = patches[~is_blank & (np.median(is_clipped.mean(axis=2), axis=1) < 0.25)]
    if len(patches) < 2 * LEAST_PATCHES:
        return None
    mixed = basis(shape[0]) @ (patches - patches.mean(axis=2, keepdims=True))
    return patches.mean(axis=(1, 2)), (mixed.reshape(-1, math.prod(size)) @ patch_basis(size).T).reshape(mixed.shape)


def _extended(spectrum: np.ndarray, radii: np.ndarray, size: tuple[int, ...], is_brightness: bool) -> np.ndarray:
    """Cap the lowest frequencies by a Gaussian through the two rings above them, and smooth the whole.

    The picture is stronger in the brightness than in the colours, so there the rings lie further out.
    """
    edges = _RINGS[1:] if is_brightness else _RINGS[:-1]
    rings = [(radii > least) & (radii <= most) for least, most in pairwise(edges)]
    (near, far), (inner, outer) = ([each[ring].mean() for ring in rings] for each in (radii**2, spectrum))
    cap = inner * np.clip(inner / outer, 1, 8) ** (_STEEPER * np.maximum(near - radii**2, 0) / (far - near))
    capped = np.where(radii <= edges[0], np.minimum(spectrum, cap), spectrum)
    capped[0] = capped[1:][radii[1:] == radii[1:].min()].max()  # the patches have lost their means
    return np.exp(ndimage.gaussian_filter(np.log(capped).reshape(size), 0.5, mode="nearest"))


def _raised(spectra: np.ndarray) -> np.ndarray:
    """Allow for the noise in busy parts. Cameras and JPEG smooth flat ones more, above all in their fine detail."""
    peaks = spectra.max(axis=tuple(range(1, spectra.ndim)), keepdims=True)
    return np.minimum(spectra + _BUSY_FLOOR * peaks, _MOST_GAIN * spectra) + _FLOOR * peaks


def _judged(spectra: np.ndarray, whitened: np.ndarray, radii: np.ndarray, band: np.ndarray) -> tuple[bool, bool | None]:
    """Say whether spectra are white, and whether they are texture's, given flat patches' whitened cosines in a band.

    Noise has no direction, and no sharp spots or edges.
    """
    size, spectra = spectra.shape[1:], spectra.reshape(len(spectra), -1)
    finest = radii > 0.82 * min(radii.max(), 1)
    falloff = spectra[0, (radii > _RINGS[-1]) & ~finest].mean() / spectra[0, finest].mean()
    along = frequencies(size)[np.array(size) > 1][:, band]
    if len(along) < 2:
        return True, None
    halves = [
        np.square(whitened[:, side]).mean(axis=1) + 1e-12 for side in (along[-1] > along[-2], along[-1] < along[-2])
    ]
    orientation = np.median(np.abs(np.log(halves[0] / halves[1])))
    squares = np.square(whitened @ patch_basis(size)[band]) + 1e-12
    kurtosis = np.median(np.square(squares).mean(axis=1) / np.square(squares.mean(axis=1)))
    is_coloured = spectra[1:, radii < _RINGS[1]].sum() > _COLOURED * spectra[0, radii < _RINGS[1]].sum()
    is_rough = orientation + (kurtosis - 3) / 4 > _MOST_ROUGHNESS
    # Texture over white noise makes the spectrum fall too, so the more there is, the steeper it must fall.
    is_white = falloff < 1.3 + 8 * np.clip(orientation - 0.22, 0, 0.1)
    if is_coloured:  # JPEG may leave the brightness white, and keep the colours at half the resolution
        is_white &= (
            spectra[1:, (radii > _RINGS[0]) & (radii < _RINGS[2])].mean() < _JPEG_FALLOFF * spectra[1:, finest].mean()
        )
    return bool(is_white), bool(orientation > _MOST_ORIENTATION if is_coloured else is_rough)
