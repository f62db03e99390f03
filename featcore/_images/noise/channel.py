"""The noise of one channel, as a sample of its patches shows it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from featcore._base import cached_property
from featcore._images.noise.curves import Curve, fit_constant, fit_line, fit_rician
from featcore._images.noise.flat_patches import LEAST_PATCHES, PatchDetail, Variances, untied
from featcore._images.noise.rician import rician_sigma

_MOST_CELLS = 8
"""Along each axis, for a map of σ."""
_CELL_VALUES = 1_024
_CELL_SPREAD = 2.2
"""Where σ changes across a cell, its flattest patches are those with the least noise, so more must count."""
_SURE_MISFIT = 4
_TEXTURED = 0.3
_WIDEST_RANGE = 10


@dataclass(frozen=True, eq=False)
class ChannelNoise:
    detail: PatchDetail
    cells: np.ndarray  # the flat index of each patch's cell in the `grid`
    grid: tuple[int, ...]
    overlap: float
    low: float
    share_lowest: float  # of the values
    step: float  # of the values, if they are whole counts of something above the lowest; or else 0

    @classmethod
    def of(
        cls,
        patches: np.ndarray,
        starts: np.ndarray,
        size: tuple[int, ...],
        extent: tuple[int, ...],
        low: float,
        high: float,
    ) -> Self | None:
        """Take the patches whose noise is whole, or return None if those are too few."""
        kept = untied(patches, low, high)
        if kept.sum() < 2 * LEAST_PATCHES:
            return None
        side = _CELL_VALUES ** (1 / sum(each > 1 for each in size))
        grid = tuple(
            int(np.clip(n // side, 1, _MOST_CELLS)) if each > 1 else 1 for n, each in zip(extent, size, strict=True)
        )
        cells = np.ravel_multi_index(tuple(((starts[kept] + np.divide(size, 2)) * grid // extent).astype(int).T), grid)
        values = np.unique(patches[:, 0])
        step = np.diff(values).min(initial=high - low)
        counts = (values - low) / step
        is_counted = np.allclose(counts, np.rint(counts), atol=0.01, rtol=0)
        overlap = max(len(patches) * math.prod(size) / math.prod(extent), 1)
        return cls(
            PatchDetail.of(patches[kept], size),
            cells,
            grid,
            overlap,
            low,
            np.mean(patches[kept] == low),
            step * is_counted,
        )

    @cached_property
    def by_brightness(self) -> Variances:
        return self.detail.by_brightness(self.overlap)

    @cached_property
    def _filled_cells(self) -> np.ndarray:
        counts = np.bincount(self.cells)
        return np.flatnonzero(counts >= min(counts.max() / 4, LEAST_PATCHES))

    @cached_property
    def by_place(self) -> Variances:
        cells = [np.flatnonzero(self.cells == cell) for cell in self._filled_cells]
        return self.detail.within(cells, self.overlap, _CELL_SPREAD)

    @cached_property
    def _line(self) -> Curve:
        return fit_line(self.by_brightness, self.low)

    @cached_property
    def is_counted(self) -> bool:
        """Say whether the values are photons times their step, as well as any line or any constant would have it."""
        if not self.step or self.low < 0:
            return False
        losses = [each.loss(self.by_brightness) for each in (Curve(0.0, self.step), self._line, self.curve("white"))]
        return bool(losses[0] < min(losses[1] + 4, losses[2] + 1))

    def has_air(self) -> bool:
        """Say whether the darkest parts are magnitudes of pure noise, whose mean is 1.91 standard deviations."""
        means, variances = self.by_brightness.means[:3], self.by_brightness.variances[:3]
        is_rayleigh = np.abs(means / np.sqrt(variances) - 1.93) < 0.2
        is_fine = variances[0] > (2.3 * self.step) ** 2  # unlike counts of four photons, which have that ratio too
        return bool(self.low >= 0 and is_rayleigh.sum() >= 2 and is_fine and self.share_lowest < 0.01)

    def curve(self, kind: str) -> Curve:
        if kind == "poisson":
            return Curve(0.0, self.step) if self.is_counted else self._line
        return (fit_rician if kind == "rician" else fit_constant)(self.by_brightness)

    def photons(self) -> tuple[float, float, float, float]:
        """Return a typical σ, the gain, the offset and the read noise.

        The variance shows only one of the last two. If 0 is the dark level and has noise, that is put down to reading.
        Otherwise the offset is where the variance would vanish.
        """
        curve = self.curve("poisson")
        typical = float(curve(self.detail.means).mean())
        origin = -curve.floor / curve.gain
        if self.step and 0.8 < curve.gain / self.step < 1.3:
            offsets = [each for each in (0.0, self.low) if each <= self.low and abs(each - origin) < 0.5 * self.step]
            if offsets:  # the values are the counts themselves
                return typical**0.5, self.step, offsets[0], 0.0
        error = (max(curve.floor, 0) / (2 * self.detail.fine.shape[1])) ** 0.5  # of a dark patch's mean
        if origin < 0 and np.quantile(self.detail.means, 0.002) > -4 * error:
            return typical**0.5, curve.gain, 0.0, curve.floor**0.5
        return typical**0.5, curve.gain, origin, 0.0

    def sigma_map(self, is_rician: bool) -> np.ndarray:
        """Return σ in each cell of the grid. A cell with texture or without patches leans on its neighbours."""
        measured = self.by_place
        sums = np.zeros((2, math.prod(self.grid)))
        sums[1, self._filled_cells] = 1 / (np.square(measured.errors) + np.square(2 * measured.textures))
        variances = rician_sigma(measured.means, measured.variances) ** 2 if is_rician else measured.variances
        sums[0, self._filled_cells] = sums[1, self._filled_cells] * np.log(variances)
        near, far = (
            ndimage.gaussian_filter(sums.reshape(2, *self.grid), [0, *[width] * len(self.grid)], mode="nearest")
            for width in (0.4, 2)
        )
        return np.exp(np.divide(*(near + 0.01 * far)) / 2)

    def varies_by_place(self, curve: Curve) -> bool:
        """Say whether a fair part of the image has white noise of another level than the curve gives."""
        cells = self.by_place
        is_off, is_textured = _is_off(cells, curve, 1.4), cells.textures > _TEXTURED
        # A clean picture has white grain of very different levels, in its sky and in its grass.
        is_plausible = cells.variances.max() < _WIDEST_RANGE**2 * cells.variances.min()
        return bool(
            len(is_off) > 2
            and is_off.mean() > 0.2
            and is_textured.mean() < (0.6 if curve.is_rician else 0.3)
            and is_plausible
        )

    def doubt(self, curve: Curve) -> str:
        """Say at which brightness the noise is far from the curve, if at any."""
        measured = self.by_brightness
        if not (is_off := _is_off(measured, curve, 2)).any():
            return ""
        ratios = np.sqrt(measured.variances / curve(measured.means))
        worst = np.argmax(np.abs(np.log(ratios)) * is_off)
        return f"where values are near {measured.means[worst]:.3g}, the noise is {ratios[worst]:.2g} times that"

    def is_textured(self) -> bool:
        """Say whether the picture shows in the finest detail at every brightness."""
        return bool((self.by_brightness.textures > _TEXTURED).all())


def _is_off(measured: Variances, curve: Curve, factor: float) -> np.ndarray:
    expected = curve(measured.means)
    is_far = np.abs(np.log(measured.variances / expected)) > math.log(factor)
    return is_far & (np.abs(measured.misfits(expected)) > _SURE_MISFIT)
