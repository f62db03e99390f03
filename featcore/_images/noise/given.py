"""Noise as a caller describes it: by σ, a map of σ, or an earlier estimate."""

import math
from functools import partial
from numbers import Real
from typing import Any, get_args

import numpy as np

from featcore._base import InputError, check_choice, check_number
from featcore._images.arrays import Box, sliceable
from featcore._images.grid import whole
from featcore._images.noise.base import Noise
from featcore._images.noise.correlated import CorrelatedNoise
from featcore._images.noise.estimation import NoiseKind
from featcore._images.noise.rician import RicianNoise, VaryingRicianNoise
from featcore._images.noise.white import CoarseMap, VaryingNoise, WhiteNoise
from featcore._images.tiled_image import MAX_BANDS, TiledImage


def check_noise(sigma: Any, noise: Any) -> None:
    """Check what can be checked without the image."""
    if isinstance(sigma, Noise) or isinstance(noise, Real):
        raise InputError("sigma takes numbers, and noise takes a kind or a Noise; they are the other way round")
    if not isinstance(noise, Noise):
        check_choice("noise", noise, get_args(NoiseKind))
    if sigma is None:
        return
    if noise not in ("auto", "white", "varying", "rician"):
        raise InputError(f"sigma describes white or Rician noise, and noise is {noise!s}; leave one of them out")
    if not _may_be_map(sigma):
        for each in np.asarray(sigma, object).flat:
            check_number("sigma", each)


def given_noise(tiled: TiledImage, sigma: Any, noise: str | Noise) -> Noise | None:
    """Return the noise of the image's channels as the arguments give it, or None if it is to be estimated."""
    if isinstance(noise, Noise):
        return _fitted(noise, tiled)
    if sigma is None:
        return None
    shape, count = sigma.shape if hasattr(sigma, "shape") else np.shape(sigma), tiled.shape[0] * tiled.copies
    size = math.prod(shape)
    without_alpha = tuple(count if axis == tiled.axis else n for axis, n in enumerate(tiled.image.shape))
    if shape in (tiled.image.shape, without_alpha, tiled.shape[1:]) and size not in (1, count):
        return _mapped(tiled, sliceable(sigma, "sigma"), VaryingRicianNoise if noise == "rician" else VaryingNoise)
    if size not in (1, count):
        raise InputError(
            f"sigma must be one number, one for each of the {count} channels, or a map of the shape {tiled.shape[1:]}; "
            f"it has the shape {shape}"
        )
    check_noise(numbers := np.ravel(sigma[whole(shape)] if hasattr(sigma, "shape") else sigma).tolist(), noise)
    sigmas = np.broadcast_to(np.array(numbers, np.float64), count)[tiled.channels]
    return RicianNoise(sigmas) if noise == "rician" else WhiteNoise(sigmas)


def _may_be_map(sigma: Any) -> bool:
    shape = getattr(sigma, "shape", ())
    return len(shape) > 1 or math.prod(shape) > MAX_BANDS


def _fitted(noise: Noise, tiled: TiledImage) -> Noise:
    count = tiled.shape[0]
    if len(noise.sigma) not in (1, count):
        raise InputError(f"the noise was found in {len(noise.sigma)} channels, and the image has {count}")
    if isinstance(noise, CorrelatedNoise) and noise.spectra.ndim != len(tiled.shape):
        raise InputError(f"the noise was found in an image of {noise.spectra.ndim - 1} axes beside its channels")
    cells = noise.read_map if isinstance(noise, VaryingNoise) else None
    if isinstance(cells, CoarseMap) and cells.extent != tiled.shape[1:]:
        raise InputError(f"the noise's map is of an image of the size {cells.extent}, not {tiled.shape[1:]}")
    return noise if len(noise.sigma) == count else noise.only(np.zeros(count, int))


def _mapped(tiled: TiledImage, sigmas: Any, kind: type[VaryingNoise]) -> Noise:
    read = partial(_read_map, tiled, sigmas)

    def survey(box: Box, threads: int) -> tuple[np.ndarray, float, float]:
        values = read(box)
        if not (np.isfinite(values).all() and values.min() >= 0):
            raise InputError("a map of sigma must hold only numbers of at least 0")
        return np.square(values).reshape(len(values), -1).sum(axis=1), values.min(), values.max()

    squares, lows, highs = zip(*tiled.each_tile(survey), strict=True)
    typical = np.sqrt(np.sum(squares, axis=0) / math.prod(tiled.shape[1:]))
    typical = typical.repeat(tiled.shape[0]) if len(typical) == 1 else typical[tiled.channels]
    return kind(typical, read, tiled.channels, (float(min(lows)), float(max(highs))))


def _read_map(tiled: TiledImage, sigmas: Any, box: Box) -> np.ndarray:
    return tiled.box_of(sigmas, box).astype(np.float64)
