"""How much noise an image has."""

import math
from functools import reduce
from typing import Any

import numpy as np

from featcore._checks import InputError
from featcore._images import ChannelAxis
from featcore._restore.atoms import basis, usual_size
from featcore._restore.canvas import Canvas
from featcore._threads import serial_blas, thread_count

_PATCHES, _LEAST = 2**16, 4_096


def estimate_sigma(image: Any, *, channel_axis: ChannelAxis = "auto", n_jobs: int | None = None) -> float | np.ndarray:
    """The standard deviation of an image's noise, in its own units: one number, or one for each of its channels.

    The noise must be white. Where JPEG or a camera's demosaicing has smeared it over neighbouring
    pixels, the estimate is too low. The arguments are as for `denoise`.
    """
    canvas = Canvas.of(image, channel_axis, thread_count(n_jobs))
    found = sigmas_of(canvas)
    return float(found[0]) if canvas.axis is None else found.repeat(canvas.copies)


def sigmas_of(canvas: Canvas) -> np.ndarray:
    channels = np.arange(canvas.shape[0])
    with serial_blas():
        return np.array([_sigma(canvas.only(channels == channel)) for channel in channels])


def _sigma(canvas: Canvas) -> float:
    """From the fine detail of the patches that have the least coarse detail, whose noise is independent of it.

    The picture lifts the largest eigenvalues. The rest are noise, and lie evenly round their mean
    (Chen, Zhu and Heng, 2015).
    """
    if canvas.low == canvas.high:
        return 0.0
    canvas = canvas.in_units(canvas.high - canvas.low, exact=True)
    size = usual_size(canvas.shape)
    rows = canvas.sample(size, 0, _PATCHES)[:, 0]
    if len(rows) < 4 * math.prod(size):
        raise InputError(f"an image of the size {canvas.shape[1:]} is too small to estimate its noise; give sigma")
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
    return math.sqrt(next(tail.mean() for tail in tails if tail.mean() <= np.median(tail))) * float(canvas.unit[0])


def _is_live(rows: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Borders, masks and burnt-out skies have no noise, and would pull the estimate down."""
    return (rows[:, 1:] != rows[:, :-1]).sum(axis=1) > math.prod(size) / 4
