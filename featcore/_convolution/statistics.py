"""The map and the reduce: from tiles to the sums that the update needs, and that update."""

import math
from dataclasses import dataclass
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import fft

from featcore._coding import norms_of, reciprocal
from featcore._convolution.codes import Activations, offsets_in, overlapping_lines
from featcore._convolution.signals import SignalReader, spanned
from featcore._convolution.solver import ConvolutionalLasso
from featcore._convolution.tile_rows import Tiling
from featcore._engine import Sample, merge_tree
from featcore._images import Box, whole
from featcore._kernels import convolution

SCORING_TOL = 0.01
"""Of the coder, where only the objective is wanted."""

_UPDATE_STEPS = 30

LOUD = 10
"""Times the usual power."""


@dataclass(frozen=True)
class SignalScore:
    """Holds sums over some part of the signals, without their baseline."""

    n_values: int  # not counting the channels
    energy: float
    error: float
    penalty: float
    uses: np.ndarray  # for each atom, its non-zeros

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        residual: np.ndarray,
        codes: Activations,
        lasso: ConvolutionalLasso,
    ) -> "SignalScore":
        energy, error = (float(np.square(each, dtype=np.float64).sum()) for each in (values, residual))
        penalty = lasso.alpha * float(np.abs(codes.values).sum(dtype=np.float64))
        return cls(
            values[0].size,
            energy,
            error,
            penalty,
            np.bincount(codes.atoms, minlength=len(lasso.atoms)),
        )

    def __add__(self, other: "SignalScore") -> "SignalScore":
        return SignalScore(*map(add, vars(self).values(), vars(other).values()))

    @property
    def objective(self) -> float:
        """For each value."""
        return (self.error / 2 + self.penalty) / max(self.n_values, 1)


@dataclass(frozen=True)
class TileStatistics:
    score: SignalScore
    pairs: np.ndarray  # (n_atoms, *lags, n_atoms): the codes' cross-correlations within an atom's reach
    pulls: np.ndarray  # (n_atoms, channels, *size): their correlations with the residual, which is minus the gradient
    skews: np.ndarray  # for each atom, Σ z·|z|

    def __add__(self, other: "TileStatistics") -> "TileStatistics":
        return TileStatistics(*map(add, vars(self).values(), vars(other).values()))


class SolvedTile(NamedTuple):
    values: np.ndarray  # without the baseline
    residual: np.ndarray
    codes: Activations  # that begin in the core
    core: Box
    score: SignalScore


@dataclass(frozen=True, eq=False)
class TileMapper:
    """Codes tiles with their margins, and sums over their cores."""

    lasso: ConvolutionalLasso
    tiling: Tiling
    baseline: tuple[int, ...]
    usual_power: float = math.inf  # to which a loud tile is turned down

    def solve(self, row: np.ndarray) -> SolvedTile:
        values, core = tile_values(self.tiling, row, self.baseline)
        codes, residual, _ = self.lasso.solve(values := turned_down(values, self.usual_power))
        own = codes.within(core)
        score = SignalScore.of(values[:, *core], residual[:, *core], own, self.lasso)
        return SolvedTile(values, residual, own, core, score)

    def score(self, rows: np.ndarray) -> SignalScore:
        return merge_tree([self._no_score(), *(self.solve(row).score for row in rows)])

    def statistics(self, rows: np.ndarray) -> TileStatistics:
        atoms, size, score = self.lasso.atoms, self.tiling.size, self._no_score()
        pairs = np.zeros((len(atoms), *(2 * side - 1 for side in size), len(atoms)))
        pulls, skews = np.zeros(atoms.shape), np.zeros(len(atoms))
        for tile in map(self.solve, rows):
            lines, codes = overlapping_lines(extent := tile.residual.shape[1:], size), tile.codes
            convolution.add_pairs(codes.flat(extent), lines, pairs.reshape(len(atoms), len(lines), -1, len(atoms)))
            add_windows(tile.residual, codes, pulls)
            skews += np.bincount(codes.atoms, codes.values * np.abs(codes.values, dtype=np.float64), len(atoms))
            score += tile.score
        return TileStatistics(score, pairs, pulls, skews)

    def of_block(self, sample: Sample, rows: np.ndarray, start: int) -> TileStatistics:
        return self.statistics(sample.without(rows, start, held=True))

    def _no_score(self) -> SignalScore:
        return SignalScore(0, 0.0, 0.0, 0.0, np.zeros(len(self.lasso.atoms), np.int64))


def tile_values(tiling: Tiling, row: np.ndarray, baseline: tuple[int, ...]) -> tuple[np.ndarray, Box]:
    """Return a tile's values without their baseline, and where its core is."""
    (values, core), baseline = tiling.unpacked(row), spanned(baseline, tiling.size)
    return SignalReader.of_array(values, tiling.size).read(
        whole(values.shape[1:]), baseline
    ) if baseline else values, core


def power_of(values: np.ndarray) -> float:
    return float(np.square(values, dtype=np.float64).mean())


def turned_down(values: np.ndarray, usual_power: float) -> np.ndarray:
    """Scale a loud tile down, so that an artefact counts for no more in learning than any other tile."""
    power = power_of(values)
    return values * math.sqrt(usual_power / power) if power > LOUD * usual_power else values


def add_windows(signal: np.ndarray, codes: Activations, out: np.ndarray) -> None:
    """Add the signal's window at each coefficient, times that, to ``out``, which is (n_atoms, channels, *window)."""
    runs = offsets_in(signal.shape, [*map(range, out.shape[1:-1]), range(1)])
    flat = np.ascontiguousarray(signal).ravel()
    convolution.add_windows(flat, codes.flat(signal.shape[1:]), runs, out.reshape(len(out), len(runs), -1))


class Curvature:
    """Multiplies atoms by the Hessian of ``½‖x − Σ z_k * d_k‖²``, which is a convolution with the codes' ``pairs``."""

    def __init__(self, pairs: np.ndarray) -> None:
        lags = pairs.shape[1:-1]
        self._lengths, self._axes = [fft.next_fast_len(count, True) for count in lags], tuple(range(len(lags)))
        self._window = tuple(slice(count // 2, count) for count in lags)
        self._spectra = np.ascontiguousarray(fft.rfftn(np.moveaxis(pairs, 0, -2), self._lengths, self._axes))

    def __call__(self, atoms: np.ndarray) -> np.ndarray:
        spectra = fft.rfftn(np.moveaxis(atoms, (0, 1), (-2, -1)), self._lengths, self._axes)
        return np.moveaxis(
            fft.irfftn(self._spectra @ spectra, self._lengths, self._axes)[self._window], (-2, -1), (0, 1)
        )

    def bounds(self) -> np.ndarray:
        """Return a number for each atom such that the Hessian is below their diagonal, by Gershgorin's circles."""
        return np.abs(self._spectra).sum(axis=-1).max(axis=self._axes)


def refitted(atoms: np.ndarray, pairs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Lower ``½ dᵀHd − targets·d`` with each atom's norm at most 1, by accelerated projected gradient steps."""
    curvature, along = Curvature(pairs), (-1, *[1] * (atoms.ndim - 1))
    bounds = curvature.bounds()
    steps, ahead, pace = reciprocal(np.where(bounds > 1e-12 * bounds.max(), bounds, 0)).reshape(along), atoms, 1.0
    for _ in range(_UPDATE_STEPS):
        moved = ahead + steps * (targets - curvature(ahead))
        moved /= np.maximum(norms_of(moved.reshape(len(moved), -1)), 1).reshape(along)
        pace, before = (1 + math.sqrt(1 + 4 * pace**2)) / 2, pace
        atoms, ahead = moved, moved + (before - 1) / pace * (moved - atoms)
    return atoms
