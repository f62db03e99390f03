"""The denoisers that stand for what images look like, when one is recovered from linear measurements."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from featcore._base import InputError
from featcore._coding import OMP
from featcore._images.arrays import Box
from featcore._images.cosines import basis, patch_basis
from featcore._images.grid import PatchGrid, whole
from featcore._images.noise import FEW_CHANNELS
from featcore._images.patch_shape import Lengths, usual_size
from featcore._images.restore.atoms import (
    MAX_PATCH,
    PatchSolver,
    chosen_size,
    first_atoms,
    has_no_atoms,
    is_across_channels,
)
from featcore._images.restore.groups import filter_groups
from featcore._images.tiled_image import TiledImage

# These were chosen on the training photos of DnCNN, and on synthetic volumes and signals.
_SCALES = {1: (4, 1, 2), 2: (2, 1, 0.625), 3: (1.2, 0.8)}
"""Of the patch size, by the number of axes that it spans. They take turns: texture wants large patches, edges small."""
_OVERLAPS = {1: 8, 2: 3, 3: 2}
"""About so many patches cover a value, along each axis. The grid moves with each turn, which makes up for so few."""
_THRESHOLD, _ATOMS_GAIN = 2.66, 1.15
"""In units of the level: where a cosine is halved, and the root mean square at which coding with atoms stops."""
_TAPER = 2.0

_SAMPLE = 2**13
"""Patches, for the channels' principal axes."""
_MOST_BANDS = 512


@dataclass(frozen=True, eq=False)
class Prior:
    """Denoises arrays of (channels, ...) at any level of noise. ``turn`` counts the calls, and moves the patches."""

    sizes: tuple[tuple[int, ...], ...]  # of the patches, in turn
    colours: np.ndarray  # orthonormal rows that decorrelate the channels
    atoms: np.ndarray | None  # a model's, in place of cosines
    code: Callable[[np.ndarray], sparse.csr_array] | None

    @classmethod
    def of(cls, tiled: TiledImage, model: Any, patch_size: Lengths | None, solver: PatchSolver) -> Self:
        if tiled.shape[0] > _MOST_BANDS:
            raise InputError(
                f"the image has {tiled.shape[0]:,} channels, and the limit is {_MOST_BANDS}, but for denoise"
            )
        if has_no_atoms(model):
            size = chosen_size((1, *tiled.shape[1:]), patch_size)
            sizes = tuple(_scaled(size, scale, tiled.shape) for scale in _SCALES[_depth(size)])
            return cls(sizes, _principal_colours(tiled, solver.seed), None, None)
        is_apart = tiled.shape[0] > FEW_CHANNELS and not is_across_channels(tiled, model, patch_size)
        atoms, size = first_atoms(tiled.only(np.arange(tiled.shape[0]) == 0) if is_apart else tiled, model, patch_size)
        atoms, coder = atoms.astype(np.float32), OMP(max(math.prod(size) // 2, 1), math.prod(size) * _ATOMS_GAIN**2)
        colours = _principal_colours(tiled, solver.seed) if is_apart else np.eye(size[0])
        return cls((size,), colours, atoms, solver.coding(atoms, coder))

    @property
    def spanned(self) -> tuple[bool, ...]:
        """For each axis but the channels, whether patches span it."""
        return tuple(side > 1 for side in self.sizes[0][1:])

    @property
    def depth(self) -> int:
        return _depth(self.sizes[0])

    def sparse(self, noisy: np.ndarray, level: float, turn: int, threads: int, origin: Box = ()) -> np.ndarray:
        """Code each patch sparsely, and average the overlaps. ``origin`` is the array's box in a larger image."""
        if np.iscomplexobj(noisy):
            return self.sparse(noisy.real, level, turn, threads) + 1j * self.sparse(noisy.imag, level, turn, threads)
        size = self.sizes[turn % len(self.sizes)]
        strides = [1, *(max(side // _OVERLAPS[self.depth], min(side, 2)) for side in size[1:])]
        # Mirrored borders give the outermost values as many patches as the rest.
        borders = [(0, 0), *((side // 2, side // 2) for side in size[1:])]
        values = np.pad(self._turned(noisy), borders, "symmetric") / level
        shifts = np.random.default_rng(turn).integers(strides) - [part.start for part in origin or whole(noisy.shape)]
        places = tuple(
            np.unique([0, *range(shift % stride, length - side, stride), length - side])
            for shift, stride, length, side in zip(shifts, strides, values.shape, size, strict=True)
        )
        grid = PatchGrid(places, size)
        estimate = partial(self._coded if self.code else _shrunk, grid, np.ascontiguousarray(values))
        found = np.divide(*grid.sums(estimate, _TAPER, values.dtype, threads)) * level
        found = found[tuple(slice(at, at + length) for (at, _), length in zip(borders, noisy.shape, strict=True))]
        return self._turned(found, back=True)

    def grouped(self, noisy: np.ndarray, pilot: np.ndarray, level: float, turn: int, threads: int) -> np.ndarray:
        """Filter groups of patches that are alike in the pilot, by the pilot's covariance."""
        if np.iscomplexobj(noisy):
            real, imaginary = (
                self.grouped(part(noisy), part(pilot), level, turn, threads) for part in (np.real, np.imag)
            )
            return real + 1j * imaginary
        axes = [axis for axis, side in enumerate(self.sizes[0]) if axis and side > 1]
        flipped = tuple(axis for bit, axis in enumerate(axes) if turn >> bit & 1)  # so that other patches lead
        noisy, pilot = (np.flip(each / level, flipped) for each in (noisy, pilot))
        found = filter_groups(noisy, pilot, threads, self.spanned, passes=1)
        return np.flip(found, flipped) * level

    def _turned(self, values: np.ndarray, back: bool = False) -> np.ndarray:
        if len(values) == 1:
            return values
        return np.tensordot((self.colours.T if back else self.colours).astype(values.dtype), values, 1)

    def _coded(self, grid: PatchGrid, values: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, ...]:
        assert self.code is not None
        patches = grid.cut(values, starts).reshape(len(starts), grid.size[0], -1)
        rows = (patches - patches.mean(axis=2, keepdims=True)).reshape(len(starts), -1).astype(np.float32)
        codes = self.code(rows)
        left = rows - codes @ self.atoms
        # What the atoms cannot reach stays in the image, as far as it is more than noise.
        left /= np.maximum(np.sqrt(np.square(left).mean(axis=1, keepdims=True)) / _ATOMS_GAIN, 1)
        return starts, patches.reshape(left.shape) - left, 1 / (np.diff(codes.indptr) + 1)


def _depth(size: tuple[int, ...]) -> int:
    return min(max(sum(side > 1 for side in size[1:]), 1), 3)


def _scaled(size: tuple[int, ...], scale: float, shape: tuple[int, ...]) -> tuple[int, ...]:
    sides = zip(size, shape, strict=True)
    scaled = tuple(min(max(round(side * scale), 2), length) if side > 1 else 1 for side, length in sides)
    return scaled if math.prod(scaled) <= MAX_PATCH else size


@lru_cache(16)
def _waves(size: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return patch_basis(size).astype(dtype)


def _shrunk(grid: PatchGrid, values: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Shrink each cosine coefficient c by ``c⁴ / (c⁴ + t⁴)``. A hard threshold would let rounding steer the result."""
    waves = _waves(grid.size, values.dtype)
    coefficients = grid.cut(values, starts) @ waves.T
    gains = np.square(coefficients)
    gains *= gains
    gains += _THRESHOLD**4
    gains = 1 - _THRESHOLD**4 / gains
    gains[:, 0] = 1
    coefficients *= gains
    return starts, coefficients @ waves, 1 / np.einsum("ij,ij->i", gains, gains)


def _principal_colours(tiled: TiledImage, seed: int) -> np.ndarray:
    """Find the principal axes of the channels, from the step between the halves of a patch, which gaps leave known."""
    size = usual_size(tiled.shape)
    if size[0] == 1 or math.prod(size[1:]) == 1:
        return np.eye(size[0])
    halves = np.array_split(tiled.sample(size, seed, _SAMPLE).astype(np.float64), 2, axis=2)
    with np.errstate(invalid="ignore"):
        steps = np.subtract(*(np.nansum(half, axis=2) / np.isfinite(half).sum(axis=2) for half in halves))
    steps = steps[np.isfinite(steps).all(axis=1)]
    if len(steps) < 8 * size[0]:
        return basis(size[0])
    return np.linalg.eigh(steps.T @ steps)[1].T[::-1]
