"""A wide top-k autoencoder of one layer, whose step is sparse wherever the mathematics is.

Only the encoder's product looks at every unit, and that is a product of bytes. Decoding and both gradients touch k
units for each row. Adam's momentum would move every unit at every step, so the matrices do without it. Their second
moment is factored, much as in Adafactor (Shazeer and Stern 2018): a running one for each unit, times the step's own for
each feature.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from featcore._base import ProcessLocks, threaded_map
from featcore._coding import Screen, is_worth_screening, norms_of
from featcore._kernels import adam, some_products, top_k, top_k_layer
from featcore._learners.autoencoder.architecture import Architecture
from featcore._learners.autoencoder.objective import AutoencoderProblem
from featcore._learners.autoencoder.outer_sum import OuterSum
from featcore._learners.descent import AdamStep, Average

_WIDE_UNITS = 1_024

_FIRINGS = 128
"""Units are judged on so many rows that the average one fires so often."""


def is_wide_top_k(architecture: Architecture) -> bool:
    """Say whether `TopKProblem` serves this architecture."""
    is_linear = architecture.activation != "sigmoid" and architecture.output_activation == "identity"
    is_plain = len(architecture.widths) == 1 and not (architecture.tied or architecture.weight_decay)
    return architecture.penalty == "topk" and is_linear and is_plain and architecture.widths[0] > _WIDE_UNITS


def judged_rows(architecture: Architecture, n_features: int) -> int:
    """Return the number of rows by which units are revived."""
    n_units = max(architecture.widths)
    if is_wide_top_k(architecture) and architecture.k:
        return max(4_096, min(16 * n_units, _FIRINGS * n_units // architecture.k))
    return max(4_096, 16 * max(n_features, n_units))


@dataclass(frozen=True, eq=False)
class TopKProblem(AutoencoderProblem):
    """Has the objective of an `AutoencoderProblem`, and mini-batch steps of its own."""

    is_wide, tile_rows, first_rows = True, 128, 512

    @property
    def enough_rows(self) -> int:
        return judged_rows(self.architecture, len(self.scaling.mean))

    def prepare(self, rows: np.ndarray) -> np.ndarray:
        """Centre in the rows' own type, which is quicker: first by the mean as that type holds it, then by the rest."""
        inputs, mean = self.moments.inputs(rows), self.scaling.mean
        centred = inputs - (rough := mean.astype(inputs.dtype))
        centred -= (mean - rough).astype(inputs.dtype)
        centred /= self.scaling.scale
        return centred

    def first_moments(self, x: np.ndarray) -> np.ndarray:
        """Make room for one of each for each row of both matrices, and for each bias."""
        return np.zeros((2, 3 * self.architecture.widths[0] + len(self.scaling.mean)), x.dtype)

    def forget(self, moments: np.ndarray, units: np.ndarray) -> None:
        for part in range(3):
            moments[:, part * self.architecture.widths[0] + units] = 0

    def value(self, x: np.ndarray, average: Average) -> float:
        return float(average(_Passes(self, x).loss)[0])

    def descend(self, x: np.ndarray, average: Average, step: AdamStep) -> np.ndarray:
        passes = step.kept.setdefault("passes", _Passes(self, x))
        *downhill, energies, biases = average(passes.downhill)
        weights, (n_units, n_features) = self.weights(x), passes.shape
        # A feature that these rows lack must not be blown up from rounding.
        columns = np.reciprocal(np.sqrt(energies + 1e-4 * energies.mean(axis=1, keepdims=True) + 1e-20)).astype(x.dtype)

        def move(side: int, first: int, last: int) -> None:
            rule = top_k_layer.UnitStep(
                step.moments[1, side * n_units :], columns[side], step.rate, step.number, side == 1
            )
            matrix, copy = (weights.decoding[0], (None, None)) if side else (weights.encoding[0], passes.rounded_copy())
            top_k_layer.move_units(downhill[side], matrix, first, last, rule, np.empty(n_features, x.dtype), *copy)

        edges = np.linspace(0, n_units, max(step.threads // 2, 1) + 1).astype(int).tolist()
        moves = [(side, *band) for side in (0, 1) for band in pairwise(edges)]
        list(threaded_map(lambda each: move(*each), moves, step.threads))
        if self.architecture.bias:
            change = -biases.astype(x.dtype)
            adam(change, step.moments[0, 2 * n_units :], step.moments[1, 2 * n_units :], step.rate, step.number)
            x[len(x) - len(change) :] += change
        passes.take_biases()
        return x

    def _uses_and_residuals(self, x: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        passes, uses, left = _Passes(self, x), np.zeros(self.architecture.widths[0], int), np.empty_like(rows)
        for start in range(0, len(rows), 1_024):
            units, values, left[start : start + 1_024], _ = passes.forward(rows[start : start + 1_024])
            uses += np.bincount(units[values != 0], minlength=len(uses))
        return uses, left


class _Passes:
    """Takes rows through one vector of weights. Threads may share it, and it travels as those weights alone."""

    def __init__(self, problem: TopKProblem, x: np.ndarray) -> None:
        self._problem, self._weights = problem, problem.weights(np.require(x, requirements="W"))
        self.shape = self._weights.encoding[0].shape
        self._screen: Screen | None = None
        self._locks = ProcessLocks()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Passes, (self._problem, self._weights.x)

    def forward(self, rows: np.ndarray, with_slopes: bool = False) -> tuple[np.ndarray, ...]:
        """Return each row's k units, their values, its residual, and that residual's correlations with their atoms."""
        weights, architecture = self._weights, self._problem.architecture
        [encoding], [biases], k = weights.encoding, weights.code_biases, architecture.k or 0
        values, units = np.empty((len(rows), k), rows.dtype), np.empty((len(rows), k), np.int32)
        if is_worth_screening(*self.shape) and 8 * k <= len(encoding):
            lists = self._screened().best(rows, k + max(k // 4, 4))
            some_products(rows, encoding, lists, inputs := np.empty(lists.shape, rows.dtype))
            top_k(inputs + biases[lists], values, units)
            units = np.take_along_axis(lists, units, axis=1)
        else:
            top_k(rows @ encoding.T + biases, values, units)
        if architecture.activation == "relu":
            np.maximum(values, 0, out=values)
        left, slopes = rows - weights.output_biases[0], np.empty((len(rows), k * with_slopes), rows.dtype)
        top_k_layer.decode(units, values, weights.decoding[0], left, slopes)
        return units, values, left, slopes

    def loss(self, rows: np.ndarray) -> tuple[float]:
        return (float(np.square(norms_of(self.forward(rows)[2])).sum()) / 2,)

    def downhill(self, rows: np.ndarray) -> tuple[OuterSum, OuterSum, np.ndarray, np.ndarray]:
        """Sum minus both matrices' gradients, the squared features of both, and minus the biases' gradient."""
        (units, values, left, slopes), n_units = self.forward(rows, with_slopes=True), self.shape[0]
        energies = np.array([np.einsum("ij,ij->j", each, each) for each in (rows, left)], np.float64)
        biases = np.append(np.bincount(units.ravel(), slopes.ravel(), n_units), left.sum(axis=0))
        outer = partial(OuterSum.of, n_units, units)
        return outer(slopes, rows), outer(values, left), energies, biases

    def rounded_copy(self) -> tuple[Any, Any]:
        """Return what keeps the screen in step with an encoder that moves, if this process has made one."""
        return self._screen.for_rounding() if self._screen else (None, None)

    def take_biases(self) -> None:
        if self._screen:
            self._screen.set_biases(self._weights.code_biases[0])

    def _screened(self) -> Screen:
        with self._locks.mine():
            if self._screen is None:
                self._screen = Screen.of_units(self._weights.encoding[0], self._weights.code_biases[0])
            return self._screen
