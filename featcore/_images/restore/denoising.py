"""Taking white noise out of an image. All of it works in units of the noise, so σ is 1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Literal

import numpy as np
from scipy import sparse

from featcore._base import InputError, check_choice, check_number, serial_blas, thread_count
from featcore._coding import OMP
from featcore._images.arrays import Box, ChannelAxis
from featcore._images.grid import PatchGrid, within
from featcore._images.patch_shape import Lengths
from featcore._images.restore.atoms import PatchSolver, basis, first_atoms, learn_atoms, usual_size
from featcore._images.restore.noise import sigmas_of
from featcore._images.restore.tiled_image import TiledImage

# These were chosen on the training photos of DnCNN, at σ 15, 25 and 50.
_CODING_MARGIN, _LEARNING_MARGIN = 0.9, 1.9
"""A patch's noise has a χ² energy. Coding stops at so many standard deviations above its mean."""
_STEPS = 24
_TAPER = 2.0
_WIENER_NOISE = 0.7

_PAPER_GAIN, _PAPER_TRUST = 1.15, 30 / 255

_FAINTEST = 1e-12
"""Noise below this share of a channel's range is none."""


def denoise(
    image: Any,
    sigma: float | Sequence[float] | None = None,
    model: Any = None,
    *,
    channel_axis: ChannelAxis = "auto",
    patch_size: Lengths | None = None,
    recipe: Literal["default", "paper"] = "default",
    out: Any = None,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> Any:
    """Code every patch until what is left of it could be noise, and average the overlaps.

    Parameters
    ----------
    image
        Grey or colour, a volume or a signal. An array on a disk, such as Zarr's, is read a tile at a time.
    sigma
        The noise's standard deviation in the image's own units, or one for each channel. By default, `estimate_sigma`.
    model
        Whose atoms to use: a `Model`, its path, a fitted estimator, an array of atoms, or ``"dct"``.
        By default they are learned from the image.
    channel_axis
        ``"auto"`` takes the last of three or more axes if it is at most 4 long, and leaves a fourth channel as it is.
    patch_size
        One side, or one for each axis but the channels. A model from a run knows its own.
    recipe
        ``"paper"`` is that of Elad and Aharon (2006). The default stops later, trusts sparse patches
        more, and averages the result with a Wiener filter that it guides.
    out
        Another array of the image's shape, which is written a tile at a time.
    random_state, n_jobs
        A seed, and a number of threads (all cores by default). The result does not depend on ``n_jobs``.

    Returns
    -------
    An array of the image's shape and type. Integers are rounded and clipped; floats are not.
    """
    check_arguments(sigma, recipe)
    solver = PatchSolver(random_state, thread_count(n_jobs))
    tiled = TiledImage.of(image, channel_axis, solver.threads)
    tiled.check_out(out)
    return denoise_tiled(tiled, sigma, model, patch_size, recipe, out, solver)[0]


def check_arguments(sigma: Any, recipe: str) -> None:
    check_choice("recipe", recipe, ("default", "paper"))
    for each in np.asarray(sigma, object).flat if sigma is not None else ():
        check_number("sigma", each)


def denoise_tiled(
    tiled: TiledImage, sigma: Any, model: Any, patch_size: Lengths | None, recipe: str, out: Any, solver: PatchSolver
) -> tuple[Any, np.ndarray]:
    """Denoise an image. Returns it, and σ as it was given or found."""
    sigmas = sigmas_of(tiled) if sigma is None else _per_channel(sigma, tiled)
    spread = tiled.high - tiled.low
    noisy = (sigmas > _FAINTEST * spread) & (spread > 0)
    tiled = tiled.only(noisy)
    if not noisy.any():
        return tiled.restored(None, out), sigmas
    with serial_blas():
        tiled = tiled.in_units(sigmas[noisy])
        work = _Denoiser.of(tiled, model, patch_size, recipe == "paper", solver)
        return tiled.restored(work.paper_tile if recipe == "paper" else work.tile, out), sigmas


def _per_channel(sigma: Any, tiled: TiledImage) -> np.ndarray:
    sigmas, count = np.ravel(sigma).astype(np.float64), tiled.shape[0] * tiled.copies
    if len(sigmas) not in (1, count):
        raise InputError(f"sigma must be one number, or one for each of the {count} channels, not {len(sigmas)}")
    return np.broadcast_to(sigmas, count)[tiled.channels]


def _noise_energy(size: tuple[int, ...], margin: float) -> float:
    freedom = math.prod(size) - size[0]  # each channel has lost its mean
    return freedom + margin * math.sqrt(2 * freedom)


def _energies(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


@dataclass(frozen=True, eq=False)
class _Denoiser:
    tiled: TiledImage
    size: tuple[int, ...]
    atoms: np.ndarray
    tol: float
    code: Callable[[np.ndarray], sparse.csr_array]
    trust: float  # the paper's weight for a noisy pixel

    @classmethod
    def of(
        cls, tiled: TiledImage, model: Any, patch_size: Lengths | None, paper: bool, solver: PatchSolver
    ) -> "_Denoiser":
        atoms, size = first_atoms(tiled, model, patch_size)
        tol, learning_tol = (_noise_energy(size, margin) for margin in (_CODING_MARGIN, _LEARNING_MARGIN))
        if paper:
            tol = learning_tol = math.prod(size) * _PAPER_GAIN**2
        most, trust = max(math.prod(size) // 2, 1), 0.0
        if paper:  # the range of the picture stands in for 255
            trust = _PAPER_TRUST * float(np.ptp(tiled.sample(size, solver.seed, 2**14).mean(axis=2)))
        if model is None:
            rows = tiled.sample(size, solver.seed)
            rows -= rows.mean(axis=2, keepdims=True)
            rows = rows.reshape(len(rows), -1)
            rows = rows[_energies(rows) > learning_tol]
            atoms = learn_atoms(solver, rows, atoms, OMP(most, learning_tol), _STEPS)
        return cls(tiled, size, atoms, tol, solver.coding(atoms, OMP(most, tol), False), trust)

    def paper_tile(self, box: Box, threads: int) -> np.ndarray:
        grid = PatchGrid.touching(box, self.tiled.shape, self.size)
        noisy = self.tiled.read(grid.box)
        sums, weights = grid.sums(partial(self._sparse, grid, noisy, False), 0, noisy.dtype, threads)
        return ((sums + self.trust * noisy) / (weights + self.trust))[within(box, grid.box)]

    def tile(self, box: Box, threads: int) -> np.ndarray:
        """Denoise one tile.

        Every patch that bears on the box is coded, so the result does not depend on where tiles meet.
        """
        wide = self._wiener_grid(box)
        grid = PatchGrid.touching((box[0], *wide.box[1:]), self.tiled.shape, self.size)
        noisy = self.tiled.read(grid.box)
        first = np.divide(*grid.sums(partial(self._sparse, grid, noisy, True), _TAPER, noisy.dtype, threads))
        reach = within((box[0], *wide.box[1:]), grid.box)
        second = _wiener(wide, noisy[reach], first[reach], threads)
        return ((first[reach] + second) / 2)[(box[0], *within(box[1:], wide.box[1:]))]

    def _wiener_grid(self, box: Box) -> PatchGrid:
        """Lay out the Wiener filter's one-channel patches: half as wide again as grey ones, a few pixels apart."""
        extent = 1, *self.tiled.shape[1:]
        usual = usual_size((1, *(length if side > 1 else 1 for length, side in zip(extent, self.size, strict=True))))
        size = [min(side * 3 // 2, length) for side, length in zip(usual[1:], extent, strict=True)]
        stride = [min(max(side // 4, 2), side) for side in size]
        return PatchGrid.touching((slice(0, 1), *box[1:]), extent, size, stride)

    def _sparse(self, grid: PatchGrid, noisy: np.ndarray, weigh: bool, starts: np.ndarray) -> tuple[np.ndarray, ...]:
        patches = grid.cut(noisy, starts).reshape(len(starts), self.size[0], -1)
        means = patches.mean(axis=2, keepdims=True)
        rows = (patches - means).reshape(len(starts), -1)
        busy, weights = np.flatnonzero(_energies(rows) > self.tol), np.ones(len(starts))
        patches[:] = means
        if len(busy):
            codes = self.code(rows := rows[busy])
            left = rows - codes @ self.atoms
            # What the atoms cannot reach stays in the image, as far as it is more than noise.
            rows -= left * np.sqrt(self.tol / np.maximum(_energies(left), self.tol))[:, None]
            patches[busy] += rows.reshape(len(busy), self.size[0], -1)
            if weigh:  # each atom lets some noise through
                weights[busy] = 1 / (np.diff(codes.indptr) + 1)
        return starts, patches.reshape(len(starts), -1), weights


def _wiener(grid: PatchGrid, noisy: np.ndarray, guide: np.ndarray, threads: int) -> np.ndarray:
    """Shrink the cosine coefficients of each noisy patch by how much signal the guide has in them."""
    waves = reduce(np.kron, map(basis, grid.size)).astype(noisy.dtype)

    def estimate(noisy: np.ndarray, guide: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, ...]:
        gains = np.square(grid.cut(guide, starts) @ waves.T)
        gains /= gains + _WIENER_NOISE
        gains[:, 0] = 1
        return starts, (grid.cut(noisy, starts) @ waves.T * gains) @ waves, 1 / _energies(gains)

    turn = basis(len(noisy)).astype(noisy.dtype)
    planes = zip(np.tensordot(turn, noisy, 1), np.tensordot(turn, guide, 1), strict=True)
    filtered = [np.divide(*grid.sums(partial(estimate, *pair), _TAPER, noisy.dtype, threads))[0] for pair in planes]
    return np.tensordot(turn.T, filtered, 1)
