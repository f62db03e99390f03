"""Filling in an image's missing values."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy import ndimage

from featcore._base import InputError, check_choice, serial_blas, thread_count
from featcore._images.arrays import Box, ChannelAxis, along_channels, sliceable
from featcore._images.grid import within
from featcore._images.patch_shape import Lengths
from featcore._images.restore.atoms import PatchSolver, channel_axis_beside
from featcore._images.restore.fill import SmoothSurface, smooth_fill
from featcore._images.restore.prior import Prior
from featcore._images.restore.spline_trial import SplineTrial, depths_of
from featcore._images.restore.splitting import RECIPES, LevelSchedule, recover
from featcore._images.tiled_image import TiledImage


class _Plan(NamedTuple):
    """Holds each stage's first and last level, in units of the spline's error, and its turns."""

    sparse: tuple[float, float, int]
    grouped: tuple[float, float, int]
    trust: float  # the patches' largest share of the result, against the spline's


# These were chosen on photos and on volumes, under regular and random masks.
_USUAL = _Plan((1.3, 0.15, 18), (1.7, 0.35, 8), 0.95)
_VOLUME = _Plan((0.3, 0.08, 6), (1.7, 0.35, 8), 0.95)
"""A volume's small patches lose shape at high levels."""
_REGULAR = _Plan((0.1, 0.08, 2), (1.15, 0.3, 6), 0.7)
"""Under a regular mask, a wave and its alias fit equally well, and sparse coding may pick the wrong one."""
_TENSION_ACROSS = 1.0
_MOMENTUM, _MEMORY = 0.2, 0.8
"""With more momentum, groups amplify the pattern of a regular mask."""
_HALF_TRUST_DEPTHS = {1: 48.0, 2: 6.0, 3: 6.0}
"""So far from observed values, the patches' share has fallen to half."""

_MARGINS = {1: 1_024, 2: 48, 3: 12}
"""Around a tile, by the number of axes that patches span."""
_MANY_BANDS = 32
"""With more, tiles are small and heavy, and their margins narrower."""


def inpaint(
    image: Any,
    mask: Any = None,
    model: Any = None,
    *,
    channel_axis: ChannelAxis = "auto",
    patch_size: Lengths | None = None,
    recipe: Literal["default", "fast"] = "default",
    out: Any = None,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> Any:
    """Fill in the missing values of an image, a volume or a signal.

    It starts from a smooth interpolation, and denoises that repeatedly while holding the observed values fixed. It
    suits scattered pixels, regular grids, missing rows or slices, scratches and text. The middle of a hole that is
    wider than a patch comes out smooth.

    Parameters
    ----------
    mask
        True where a value was observed. It has the image's shape, with or without the channel axis. NaN in the image
        also counts as missing.
    model, recipe
        As for `restore`.
    image, channel_axis, patch_size, out, random_state, n_jobs
        As for `denoise`.

    Returns
    -------
    An array with the image's shape and dtype. The observed values are unchanged, and the filled values lie within their
    range.
    """
    check_choice("recipe", recipe, RECIPES)
    solver = PatchSolver(random_state, thread_count(n_jobs))
    image = sliceable(image, "image")
    channel_axis = channel_axis_beside(len(image.shape), channel_axis, model, patch_size)
    tiled = TiledImage.of(image, channel_axis, solver.threads, mask, has_missing=True)
    tiled.check_out(out)
    return inpaint_tiled(tiled, model, patch_size, recipe, out, solver)


def inpaint_tiled(
    tiled: TiledImage, model: Any, patch_size: Lengths | None, recipe: str, out: Any, solver: PatchSolver
) -> Any:
    if tiled.mask is None and tiled.image_dtype.kind != "f" and not tiled.n_missing:
        raise InputError("an image of integers has no NaN to mark what is missing, so it needs a mask")
    if not tiled.n_missing:
        return tiled.restored(None, out)
    with serial_blas():
        widest = (spread := tiled.high - tiled.low).max() or 1.0
        # Colours share a unit. A channel of a much smaller range is another quantity, and would count for nothing.
        tiled = tiled.in_units(np.where((spread > 0) & (4 * spread < widest), spread, widest))
        return tiled.restored(_Inpainter.of(tiled, model, patch_size, recipe, solver).tile, out)


@dataclass(frozen=True, eq=False)
class _Inpainter:
    tiled: TiledImage
    prior: Prior
    schedule: LevelSchedule
    axes: tuple[int, ...]  # that patches span
    trial: SplineTrial
    trust: float
    surface: SmoothSurface | None  # if one spline cannot span the whole image

    @classmethod
    def of(cls, tiled: TiledImage, model: Any, patch_size: Lengths | None, recipe: str, solver: PatchSolver) -> Self:
        prior = Prior.of(tiled, model, patch_size, solver)
        long = tuple(axis for axis in range(1, len(tiled.shape)) if tiled.shape[axis] > 1)
        axes = tuple(axis for axis in long if prior.spanned[axis - 1]) or long
        trial = SplineTrial.of(tiled, axes, solver.seed)
        error = trial.error / trial.smoothness**2
        plan = _VOLUME if prior.depth == 3 else _REGULAR if trial.is_regular else _USUAL
        sparse, grouped = ((first * error, last * error, turns) for first, last, turns in (plan.sparse, plan.grouped))
        surface = None if tiled.tile == tiled.shape and axes == long else SmoothSurface.of(tiled, trial.tension)
        schedule = replace(LevelSchedule.between(sparse, grouped, recipe), momentum=_MOMENTUM, memory=_MEMORY)
        return cls(tiled, prior, schedule, axes, trial, plan.trust, surface)

    def tile(self, box: Box, threads: int) -> np.ndarray:
        margin = _MARGINS[self.prior.depth] // (3 if self.tiled.shape[0] > _MANY_BANDS else 1)
        margins = [margin * (axis in self.axes) for axis in range(len(box))]
        around = self.tiled.around(box, margins[1:])
        values, inner = self.tiled.read(around), within(box, around)
        if not (missing := np.isnan(values))[inner].any():
            return values[inner]
        if self.surface:
            deep = ndimage.minimum_filter(missing, [each + 1 for each in margins], mode="nearest")
            values[deep] = self.surface.at(np.array(np.nonzero(deep)) + [[part.start] for part in around])
        spline = smooth_fill(values, self.trial.tension, self.axes)

        def fit(image: np.ndarray, tolerance: float) -> np.ndarray:
            return np.where(missing, image, values)

        found = recover(spline, fit, self.prior, self.schedule, threads, around)
        depths = ndimage.maximum_filter(depths_of(missing), 9, axes=self.axes)
        trust = self.trust / (1 + (depths * self.trial.smoothness / _HALF_TRUST_DEPTHS[self.prior.depth]) ** 4)
        found = spline + trust * (found - spline)
        # Patches know nothing of a slice with no observed value, so it is interpolated between its neighbours.
        is_empty = missing.all(axis=self.axes, keepdims=True)
        if is_empty.any() and not is_empty.reshape(len(is_empty), -1).all(axis=1).any():
            across = tuple(axis for axis in range(1, found.ndim) if is_empty.shape[axis] > 1)
            found = smooth_fill(np.where(is_empty, np.nan, found), _TENSION_ACROSS, across)
        found = found[inner]
        reach = along_channels((self.tiled.high - self.tiled.low) / self.tiled.unit / 2, found)
        return np.clip(found, -reach, reach)
