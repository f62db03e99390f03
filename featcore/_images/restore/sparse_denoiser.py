"""Denoising patch by patch, by sparse coding. Values are (channels, ...), in units of the noise's σ."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse

from featcore._coding import OMP
from featcore._images.arrays import Box
from featcore._images.cosines import basis, patch_basis
from featcore._images.grid import PatchGrid, patch_means, whole
from featcore._images.patch_shape import usual_size
from featcore._images.restore.atoms import PatchSolver, learn_atoms

# These were chosen on the training photos of DnCNN, at σ 15, 25 and 50.
_CODING_MARGIN, _LEARNING_MARGIN = 0.9, 1.9
"""A patch's noise has a χ² energy. Coding stops at so many standard deviations above its mean."""
_STEPS = 24
_PILOT_ATOMS = 24
"""At most, in a code that only guides the groups. Faint noise would ask for many more, which are slow."""
_TAPER = 2.0
_WIENER_NOISE = 0.7

_PAPER_GAIN, _PAPER_TRUST = 1.15, 30 / 255


def _noise_energy(size: tuple[int, ...], margin: float) -> float:
    freedom = math.prod(size) - size[0]  # each channel has lost its mean
    return freedom + margin * math.sqrt(2 * freedom)


def _energies(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


@dataclass(frozen=True, eq=False)
class SparseDenoiser:
    """Codes every patch until what is left of it could be noise, and averages the overlaps."""

    size: tuple[int, ...]
    wiener_size: tuple[int, ...] | None  # of the filter that follows, which the paper's recipe has not
    atoms: np.ndarray
    tol: float
    code: Callable[[np.ndarray], sparse.csr_array]
    trust: float  # the paper's weight for a noisy pixel

    @classmethod
    def of(
        cls,
        atoms: np.ndarray,
        size: tuple[int, ...],
        extent: tuple[int, ...],
        sample: Callable[[int], np.ndarray],
        solver: PatchSolver,
        *,
        learns: bool,
        recipe: str,
    ) -> Self:
        """Prepare for an image. ``sample`` draws about so many of its patches, as (count, channels, values)."""
        tol, learning_tol = (_noise_energy(size, margin) for margin in (_CODING_MARGIN, _LEARNING_MARGIN))
        most, trust, paper = max(math.prod(size) // 2, 1), 0.0, recipe == "paper"
        most = min(most, _PILOT_ATOMS) if recipe == "default" else most
        if paper:  # the range of the picture stands in for 255
            tol = learning_tol = math.prod(size) * _PAPER_GAIN**2
            trust = _PAPER_TRUST * float(np.ptp(sample(2**14).mean(axis=2)))
        if learns:
            rows = sample(2**17)
            rows = (rows - rows.mean(axis=2, keepdims=True)).reshape(len(rows), math.prod(size))
            atoms = learn_atoms(solver, rows[_energies(rows) > learning_tol], atoms, OMP(most, learning_tol), _STEPS)
        # The Wiener filter's patches are of one channel, and half as wide again as grey ones.
        usual = usual_size((1, *(length if side > 1 else 1 for length, side in zip(extent, size[1:], strict=True))))
        wiener_size = 1, *(min(side * 3 // 2, length) for side, length in zip(usual[1:], extent, strict=True))
        return cls(size, None if paper else wiener_size, atoms, tol, solver.coding(atoms, OMP(most, tol)), trust)

    @property
    def margin(self) -> tuple[int, ...]:
        """How far a value's estimate reaches along each axis. With that around a tile, seams leave no trace."""
        return tuple(
            a + b - 2 for a, b in zip(self.size[1:], (self.wiener_size or (1,) * len(self.size))[1:], strict=True)
        )

    def estimate(self, noisy: np.ndarray, variances: np.ndarray | None, box: Box, threads: int) -> np.ndarray:
        """Denoise a box of the image. If it has more channels than a patch, they are taken one by one."""
        if len(noisy) > self.size[0]:
            return np.concatenate([self.estimate(plane[None], variances, box, threads) for plane in noisy])
        grid = PatchGrid.touching(whole(noisy.shape), noisy.shape, self.size)
        estimate = partial(self._coded, grid, noisy, _patch_variances(variances, self.size))
        if self.wiener_size is None:
            sums, weights = grid.sums(estimate, 0, noisy.dtype, threads)
            return (sums + self.trust * noisy) / (weights + self.trust)
        coded = np.divide(*grid.sums(estimate, _TAPER, noisy.dtype, threads))
        wide = _strided_grid(box, self.wiener_size)
        return (coded + _wiener(wide, noisy, coded, _patch_variances(variances, wide.size), threads)) / 2

    def _coded(
        self, grid: PatchGrid, noisy: np.ndarray, variances: np.ndarray | None, starts: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        patches = grid.cut(noisy, starts).reshape(len(starts), self.size[0], -1)
        means = patches.mean(axis=2, keepdims=True)
        rows = (patches - means).reshape(len(starts), -1)
        if variances is not None:
            rows /= (sigmas := np.sqrt(variances[starts])[:, None])
        busy, weights = np.flatnonzero(_energies(rows) > self.tol), np.ones(len(starts))
        patches[:] = means
        if len(busy):
            codes = self.code(rows := rows[busy])
            left = rows - codes @ self.atoms
            # What the atoms cannot reach stays in the image, as far as it is more than noise.
            rows -= left * np.sqrt(self.tol / np.maximum(_energies(left), self.tol))[:, None]
            patches[busy] += (rows if variances is None else rows * sigmas[busy]).reshape(len(busy), self.size[0], -1)
            if self.wiener_size:  # each atom lets some noise through
                weights[busy] = 1 / (np.diff(codes.indptr) + 1)
        return starts, patches.reshape(len(starts), -1), weights


def _patch_variances(variances: np.ndarray | None, size: tuple[int, ...]) -> np.ndarray | None:
    return None if variances is None else patch_means(variances, size[1:]).ravel()


def _strided_grid(box: Box, size: tuple[int, ...]) -> PatchGrid:
    """Cover a box with patches a few values apart, in step with those of the whole image."""
    places = [np.arange(1)]
    for part, side in zip(box[1:], size[1:], strict=True):
        stride, last = min(max(side // 4, 2), side), part.stop - part.start - side
        places.append(np.unique([0, *range(-part.start % stride, last, stride), last]))
    return PatchGrid(tuple(places), size)


def _wiener(
    grid: PatchGrid, noisy: np.ndarray, guide: np.ndarray, variances: np.ndarray | None, threads: int
) -> np.ndarray:
    """Shrink the cosine coefficients of each noisy patch by how much signal the guide has in them."""
    waves = patch_basis(grid.size).astype(noisy.dtype)

    def estimate(noisy: np.ndarray, guide: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, ...]:
        gains = np.square(grid.cut(guide, starts) @ waves.T)
        gains /= gains + (_WIENER_NOISE if variances is None else _WIENER_NOISE * variances[starts, None])
        gains[:, 0] = 1
        return starts, (grid.cut(noisy, starts) @ waves.T * gains) @ waves, 1 / _energies(gains)

    turn = basis(len(noisy)).astype(noisy.dtype)
    planes = zip(np.tensordot(turn, noisy, 1), np.tensordot(turn, guide, 1), strict=True)
    filtered = [np.divide(*grid.sums(partial(estimate, *pair), _TAPER, noisy.dtype, threads))[0] for pair in planes]
    return np.tensordot(turn.T, filtered, 1)
