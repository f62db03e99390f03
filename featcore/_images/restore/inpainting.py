"""Filling in an image's missing values."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage, sparse

from featcore._base import InputError, serial_blas, thread_count
from featcore._coding import OMP
from featcore._images.arrays import Box, ChannelAxis
from featcore._images.grid import PatchGrid, within
from featcore._images.patch_shape import Lengths
from featcore._images.restore.atoms import PatchSolver, first_atoms, learn_atoms
from featcore._images.restore.fill import SmoothSurface
from featcore._images.tiled_image import TiledImage

# These were chosen on the training photos of DnCNN, with pixels missing at random and in strokes.
_PIXELS_PER_ATOM, _PIXELS_PER_LEARNED_ATOM = 4, 12
"""Observed pixels for each atom of a code. With fewer, a code fits them and strays in between."""
_ERROR = 0.05
"""Coding stops at this share of a typical patch's contrast."""
_STEPS = 48
_TAPER = 2.0
_REACH = 2
"""A missing value with none observed within so many pixels is taken from a smooth surface."""

_SPARSITIES = np.array([1, 2, 3, 4, 6, 8, 12, 16])


def inpaint(
    image: Any,
    mask: Any = None,
    model: Any = None,
    *,
    channel_axis: ChannelAxis = "auto",
    patch_size: Lengths | None = None,
    out: Any = None,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> Any:
    """Code the observed values of every patch, and average what the codes put in the gaps.

    It suits scattered pixels, scratches and text. The middle of a hole that is wider than a patch comes out smooth.

    Parameters
    ----------
    mask
        True where a value was observed; of the image's shape, with or without its channel axis. NaN is missing too.
    image, model, channel_axis, patch_size, out, random_state, n_jobs
        As for `denoise`.

    Returns
    -------
    An array of the image's shape and type, with the observed values unchanged.
    """
    solver = PatchSolver(random_state, thread_count(n_jobs))
    tiled = TiledImage.of(image, channel_axis, solver.threads, mask, has_missing=True)
    tiled.check_out(out)
    return inpaint_tiled(tiled, model, patch_size, out, solver)


def inpaint_tiled(tiled: TiledImage, model: Any, patch_size: Lengths | None, out: Any, solver: PatchSolver) -> Any:
    if tiled.mask is None and tiled.image_dtype.kind != "f" and not tiled.n_missing:
        raise InputError("an image of integers has no NaN to mark what is missing, so it needs a mask")
    if not tiled.n_missing:
        return tiled.restored(None, out)
    with serial_blas():
        widest = (spread := tiled.high - tiled.low).max() or 1.0
        # Colours share a unit. A channel of a much smaller range is another quantity, and would count for nothing.
        tiled = tiled.in_units(np.where((spread > 0) & (4 * spread < widest), spread, widest))
        return tiled.restored(_Inpainter.of(tiled, model, patch_size, solver).tile, out)


def _centred(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Centre (count, channels, values). Returns rows less each channel's mean, the means, and the observed counts."""
    counts = (observed := ~np.isnan(patches)).sum(axis=2, keepdims=True, dtype=patches.dtype)
    means = np.where(observed, patches, 0).sum(axis=2, keepdims=True) / np.maximum(counts, 1)
    return (patches - means).reshape(len(patches), -1), means, counts.sum(axis=(1, 2))


@dataclass(frozen=True, eq=False)
class _Inpainter:
    tiled: TiledImage
    size: tuple[int, ...]
    atoms: np.ndarray
    codings: list[Callable[[np.ndarray], sparse.csr_array]]  # for each of the sparsities
    floor: float  # the energy of a patch that is as good as flat
    surface: SmoothSurface

    @classmethod
    def of(cls, tiled: TiledImage, model: Any, patch_size: Lengths | None, solver: PatchSolver) -> "_Inpainter":
        atoms, size = first_atoms(tiled, model, patch_size)
        rows, _, counts = _centred(tiled.sample(size, solver.seed))
        energies = np.nansum(np.square(rows), axis=1)
        error = _ERROR**2 * float(energies.sum(dtype=np.float64) / max(counts.sum(dtype=np.float64), 1)) or 1e-12
        if model is None and counts.any():
            usual = float(counts[counts > 0].mean())
            coder = OMP(min(max(round(usual / size[0] / _PIXELS_PER_LEARNED_ATOM), 1), 8), error * usual)
            atoms = learn_atoms(solver, rows[(counts >= usual / 2) & (energies > error * usual)], atoms, coder, _STEPS)
        # The mean of the observed values is not quite the patch's.
        flat = np.kron(np.eye(size[0]), np.ones(math.prod(size[1:])))
        atoms = np.vstack([flat, atoms], dtype=atoms.dtype)
        coders = [OMP(int(most), error * most * size[0] * _PIXELS_PER_ATOM) for most in _SPARSITIES]
        codings = [solver.coding(atoms, coder, True) for coder in coders]
        return cls(tiled, size, atoms, codings, error * math.prod(size), SmoothSurface.of(tiled))

    def tile(self, box: Box, threads: int) -> np.ndarray:
        grid = PatchGrid.touching(box, self.tiled.shape, self.size)
        values = self._shallow(grid.box)
        sums, weights = grid.sums(partial(self._estimate, grid, values), _TAPER, values.dtype, threads)
        return np.divide(sums, weights, out=values, where=np.isnan(values))[within(box, grid.box)]

    def _shallow(self, box: Box) -> np.ndarray:
        """Read a box with the middle of deep holes filled, so that every patch has a value in each channel."""
        window = [1, *(2 * min((side - 1) // 2, _REACH) + 1 for side in self.size[1:])]
        around = PatchGrid.touching(box, self.tiled.shape, list(map(min, window, self.tiled.shape))).box
        values = self.tiled.read(around)
        deep = ndimage.minimum_filter(np.isnan(values), window, mode="nearest")
        values[deep] = self.surface.at(np.array(np.nonzero(deep)) + [[part.start] for part in around])
        return np.ascontiguousarray(values[within(box, around)])

    def _estimate(self, grid: PatchGrid, values: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, ...]:
        patches = grid.cut(values, starts)
        gapped = np.isnan(patches).any(axis=1)
        if not gapped.any():
            return starts[:0], patches[:0], np.empty(0)
        rows, means, counts = _centred(patches[gapped].reshape(-1, self.size[0], math.prod(self.size[1:])))
        kinds = np.maximum(np.searchsorted(_SPARSITIES, counts / self.size[0] / _PIXELS_PER_ATOM + 0.5, "right") - 1, 0)
        for kind in np.unique(kinds):
            rows[kinds == kind] = self.codings[kind](rows[kinds == kind]) @ self.atoms
        # A code that strays in the gaps shows as a patch of high contrast.
        weights = 1 / np.sqrt(1 + np.square(rows).sum(axis=1) / self.floor)
        filled = rows.reshape(len(rows), self.size[0], -1) + means
        return starts[gapped], filled.reshape(rows.shape), weights
