"""How much noise an image has."""

import math
from functools import reduce
from typing import Any

import numpy as np

from featcore._base import Hint, InputError, serial_blas, thread_count
from featcore._images.arrays import ChannelAxis
from featcore._images.restore.atoms import basis, usual_size
from featcore._images.restore.tiled_image import TiledImage

_PATCHES, _LEAST = 2**16, 4_096


def estimate_sigma(image: Any, *, channel_axis: ChannelAxis = "auto", n_jobs: int | None = None) -> float | np.ndarray:
    """Estimate the standard deviation of an image's noise, in its own units: one number, or one for each channel.

    The noise must be white. Where JPEG or a camera's demosaicing has smeared it over neighbouring
    pixels, the estimate is too low. The arguments are as for `denoise`.
    """
    tiled = TiledImage.of(image, channel_axis, thread_count(n_jobs))
    found = sigmas_of(tiled)
    return float(found[0]) if tiled.axis is None else found.repeat(tiled.copies)


def sigmas_of(tiled: TiledImage) -> np.ndarray:
    channels = np.arange(tiled.shape[0])
    with serial_blas():
        return np.array([_sigma(tiled.only(channels == channel)) for channel in channels])


def _sigma(tiled: TiledImage) -> float:
    """Estimate σ from the fine detail of the patches with the least coarse detail, whose noise is independent of it.

    The picture lifts the largest eigenvalues. The rest are noise, and lie evenly round their mean
    (Chen, Zhu and Heng, 2015).
    """
    if tiled.low == tiled.high:
        return 0.0
    tiled = tiled.in_units(tiled.high - tiled.low, exact=True)
    size = usual_size(tiled.shape)
    rows = tiled.sample(size, 0, _PATCHES)[:, 0]
    if len(rows) < 4 * math.prod(size):
        raise InputError(
            f"an image of the size {tiled.shape[1:]} is too small to estimate its noise",
            hint=Hint("sigma", "give sigma"),
        )
    rows = rows[_is_live(rows, size)]
    if len(rows) < 4 * math.prod(size):
        return 0.0
    # Where noise was clipped at black or white, less of it is left.
    clipped = (np.abs(rows) > 0.5 - 1e-9).sum(axis=1)
    rows = rows[clipped <= np.sort(clipped)[min(max(len(rows) // 4, _LEAST), len(rows) - 1)]]
    frequencies = reduce(np.add.outer, [np.square(np.arange(side) / side) for side in size]).ravel()
    waves = reduce(np.kron, map(basis, size))[np.argsort(frequencies, kind="stable")[1:]]
    coarse, fine = np.split(rows @ waves.T, [len(waves) // 2], axis=1)
    fine = fine[np.argsort(np.square(coarse).sum(axis=1))[: max(len(rows) // 4, _LEAST)]]
    variances = np.maximum(np.linalg.eigvalsh(fine.T @ fine), 0) / len(fine)
    tails = (variances[:count] for count in range(len(variances), 0, -1))
    return math.sqrt(next(tail.mean() for tail in tails if tail.mean() <= np.median(tail))) * float(tiled.unit[0])


def _is_live(rows: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Mark the patches that vary.

    Borders, masks and burnt-out skies have no noise, and would pull the estimate down.
    """
    return (rows[:, 1:] != rows[:, :-1]).sum(axis=1) > math.prod(size) / 4
