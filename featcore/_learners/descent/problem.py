"""An objective that is a mean over rows, and the two ways to sum it: over rows at hand, or over blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from featcore import _torch
from featcore._base import threaded_map
from featcore._engine import Engine, Gathered, RowsAtHand, Sample, in_batches, in_parts, merge_tree
from featcore._kernels import adam


@dataclass(frozen=True)
class Sums:
    """Holds sums over some rows."""

    n_rows: int
    parts: tuple[Any, ...]

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.n_rows + other.n_rows, tuple(a + b for a, b in zip(self.parts, other.parts, strict=True)))

    def means(self) -> list[Any]:
        return [part / self.n_rows for part in self.parts]


Summand = Callable[[np.ndarray], tuple[Any, ...]]
"""From a tile of prepared rows to sums over them."""

Average = Callable[[Summand], list[Any]]
"""One map round: the means of a summand over all rows of a step."""


class Evaluation(NamedTuple):
    """Holds the objective at one place.

    It is ``terms @ signs``; only ICA has several terms, and chooses their signs.
    """

    terms: np.ndarray
    signs: np.ndarray
    gradient: np.ndarray  # flat, and along the constraints
    curvature: np.ndarray  # the Hessian's diagonal, if it is known; else empty

    @classmethod
    def of(cls, value: float, gradient: np.ndarray) -> "Evaluation":
        return cls(np.array([value], np.float64), np.ones(1), gradient, np.empty(0))

    @property
    def value(self) -> float:
        return float(self.terms @ self.signs)


class AdamStep(NamedTuple):
    moments: np.ndarray  # the running means of the gradient and of its square, which the step updates in place
    rate: float
    number: int  # of this step, from 1
    threads: int
    kept: dict[str, Any]  # what a problem has derived from the parameters; it is emptied if anyone else changes them


class Problem:
    """Defines an objective that is a mean over rows.

    Its parameters are one flat vector, in units that make them about 1.
    """

    uses_device = False
    """Whether its arithmetic also takes arrays that are on a device."""

    @property
    def width(self) -> int:
        """The most values that are made of one row at a time."""
        raise NotImplementedError

    @property
    def enough_rows(self) -> int:
        """The number of rows that `revive` needs, and that suffice for `first`."""
        return max(4_096, 16 * self.width)

    @property
    def first_rows(self) -> int:
        """The number of rows from which Adam starts."""
        return self.enough_rows

    @property
    def is_wide(self) -> bool:
        """Whether it has so many parameters that Adam's steps should grow fast, and its checks be few."""
        return False

    @property
    def tile_rows(self) -> int:
        """The rows that are summed at a time, so that the working arrays stay in cache."""
        return min(max(2**16 // self.width, 256), 8_192)

    def placed(self, values: np.ndarray) -> np.ndarray:
        """Bring rows or parameters to the current device, if there is one and this problem can work there."""
        return _torch.to_device(values) if self.uses_device and _torch.current_device() else _torch.to_host(values)

    def prepare(self, rows: np.ndarray) -> np.ndarray:
        """Do to rows what does not depend on the parameters, so that rows in memory need it only once."""
        return rows

    def first(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Choose where to start, given some prepared rows."""
        raise NotImplementedError

    def evaluate(self, x: np.ndarray, average: Average) -> Evaluation:
        raise NotImplementedError

    def moved(self, x: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Return the parameters after a step, back within their constraints."""
        raise NotImplementedError

    def value(self, x: np.ndarray, average: Average) -> float:
        return self.evaluate(self.placed(x), average).value

    def first_moments(self, x: np.ndarray) -> np.ndarray:
        return np.zeros((2, len(x)), x.dtype)

    def forget(self, moments: np.ndarray, units: np.ndarray) -> None:
        """Clear the moments of units that have been revived."""
        raise NotImplementedError

    def descend(self, x: np.ndarray, average: Average, step: AdamStep) -> np.ndarray:
        """Return the parameters after one of Adam's steps. It may change ``x`` in place."""
        change = self.evaluate(x, average).gradient
        adam_step(change, step.moments, step.rate, step.number)
        return self.moved(x, change)

    def revive(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Start afresh, in place, the units that these prepared rows hardly use. Returns their numbers."""
        return np.empty(0, int)

    def unsettled(self, point: Evaluation, recent: np.ndarray) -> float:
        """Return what ``tol`` bounds: the share by which the objective fell over its recent values, oldest first."""
        return float(recent[0] - recent[-1]) / (abs(recent[-1]) + FLOOR) if len(recent) > WINDOW else np.inf

    def rough_tol(self, tol: float, n_rows: int) -> float:
        """Return the tolerance that is close enough on a sample of this size."""
        return tol


def adam_step(gradient: np.ndarray, moments: np.ndarray, rate: float, number: int) -> None:
    """Update the running means, and turn the gradient into Adam's step, all in place."""
    (_torch.adam if _torch.is_on_device(gradient) else adam)(gradient, moments[0], moments[1], rate, number)


def beside(x: np.ndarray, values: Any) -> Any:
    """Bring an array to where ``x`` is. A task's sums come back on the host, or if it ran here, on its device."""
    return _torch.to_device(values) if _torch.is_on_device(x) else _torch.to_host(values)


WINDOW = 10
"""The iterations over which a fall in the objective is measured."""

FLOOR = 1e-3
"""An objective that tends to zero always falls by a large share, so this much is added to it."""


def tiles_of(problem: Problem, rows: np.ndarray, threads: int = 1) -> list[np.ndarray]:
    """Prepare rows, a tile at a time."""
    pieces = [rows[part] for part in in_parts(range(len(rows)), _tile_rows(problem))]
    return list(threaded_map(lambda piece: problem.prepare(problem.placed(piece)), pieces, threads))


def _is_for_device(problem: Problem) -> bool:
    return problem.uses_device and _torch.wanted_device() != _torch.NATIVE


def _tile_rows(problem: Problem) -> int:
    n_tiles = _torch.rows_that_fit(32 * problem.width * problem.tile_rows) if _is_for_device(problem) else 1
    return n_tiles * problem.tile_rows


def over_rows(problem: Problem, rows: np.ndarray, threads: int) -> Average:
    threads = 1 if _is_for_device(problem) else threads  # whose tiles each take its whole memory
    tiles = tiles_of(problem, rows, threads)
    return lambda summand: _sum(summand, tiles, threads).means()


def over_gathered(problem: Problem, rows: Gathered, places: range | np.ndarray) -> Average:
    """Average over some gathered rows, to the same bits as `over_rows`."""
    if isinstance(rows, RowsAtHand):  # where a second round need not prepare them again
        return over_rows(problem, rows.rows[in_parts(places, max(len(places), 1))[0]], rows.threads)
    return lambda summand: rows.reduce(
        partial(_sum_tile, problem, summand), in_parts(places, _tile_rows(problem))
    ).means()


def over_blocks(problem: Problem, engine: Engine, blocks: Sequence[int], sample: Sample) -> Average:
    """Average over these blocks, less the sample's held-out rows."""
    return lambda summand: engine.reduce(partial(_sum_block, problem, sample, summand), blocks).means()


def _sum(summand: Summand, tiles: list[np.ndarray], threads: int) -> Sums:
    return merge_tree(threaded_map(lambda tile: Sums(len(tile), summand(tile)), tiles, threads))


def _sum_tile(problem: Problem, summand: Summand, rows: np.ndarray) -> Sums:
    return Sums(len(rows), summand(problem.prepare(problem.placed(rows))))


def _sum_block(problem: Problem, sample: Sample, summand: Summand, rows: np.ndarray, start: int) -> Sums:
    def sum_rows(some: np.ndarray) -> Sums:
        return _sum(summand, tiles_of(problem, some), 1)

    rows = sample.without(rows, start, held=True) if sample.n_held else rows
    return in_batches(sum_rows, rows) if problem.uses_device else sum_rows(rows)
