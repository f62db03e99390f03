"""A top-k autoencoder of one layer, whose step is sparse wherever the mathematics is.

Only the encoder's product looks at every unit, and for a wide layer that is a product of bytes. Decoding and both
gradients touch k units for each row, and Adam makes one pass over the weights.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from featcore._base import ProcessLocks, threaded_map
from featcore._coding import Screen, is_worth_screening, norms_of
from featcore._kernels import adam, adam_on_rows, some_products, subtract_products, top_k
from featcore._learners.autoencoder.architecture import Architecture
from featcore._learners.autoencoder.objective import AutoencoderProblem
from featcore._learners.autoencoder.outer_sum import OuterSum
from featcore._learners.descent import AdamStep, Average

_FIRINGS = 128
"""A wide layer's units are judged on so many rows that the average one fires so often."""

_WIDE_UNITS = 1_024

_BAND_VALUES = 2**19
"""The weights that one thread moves at a time."""


def is_plain_top_k(architecture: Architecture) -> bool:
    """Say whether `TopKProblem` serves this architecture."""
    is_linear = architecture.activation != "sigmoid" and architecture.output_activation == "identity"
    is_plain = len(architecture.widths) == 1 and not (architecture.tied or architecture.weight_decay)
    return architecture.penalty == "topk" and is_linear and is_plain


def is_wide_top_k(architecture: Architecture) -> bool:
    return is_plain_top_k(architecture) and architecture.widths[0] > _WIDE_UNITS


def judged_rows(architecture: Architecture, n_features: int) -> int:
    """Return the number of rows by which units are revived."""
    n_units = max(architecture.widths)
    if is_wide_top_k(architecture) and architecture.k:
        return max(4_096, min(16 * n_units, _FIRINGS * n_units // architecture.k))
    return max(4_096, 16 * max(n_features, n_units))


@dataclass(frozen=True, eq=False)
class TopKProblem(AutoencoderProblem):
    """Gives Adam a faster way to the steps of an `AutoencoderProblem`."""

    @property
    def is_wide(self) -> bool:
        return is_wide_top_k(self.architecture)

    @property
    def enough_rows(self) -> int:
        return judged_rows(self.architecture, len(self.scaling.mean))

    @property
    def tile_rows(self) -> int:
        return 128 if is_worth_screening(self.architecture.widths[0], len(self.scaling.mean)) else super().tile_rows

    def first(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return super().first(rows[:512] if self.is_wide else rows, random)

    def value(self, x: np.ndarray, average: Average) -> float:
        return float(average(_Passes(self, x).loss)[0])

    def descend(self, x: np.ndarray, average: Average, step: AdamStep) -> np.ndarray:
        encoding, decoding, biases = average(_Passes(self, x, step.threads).gradients)
        weights, means, squares = (self.weights(each) for each in (x, *step.moments))
        n_units, n_features = weights.encoding[0].shape

        def move(task: tuple[Any, str, slice]) -> None:
            gradient, side, band = task
            matrices = (getattr(each, side)[0][band] for each in (weights, means, squares))
            own = gradient._replace(indptr=gradient.indptr[band.start :])
            adam_on_rows(own, *matrices, step.rate, step.count, side == "decoding", np.empty(n_features, x.dtype))

        height = n_units if step.threads == 1 else max(_BAND_VALUES // n_features, 1)
        bands = [slice(start, start + height) for start in range(0, n_units, height)]
        sides = {"encoding": encoding, "decoding": decoding}
        list(threaded_map(move, [(sides[side], side, band) for side in sides for band in bands], step.threads))
        if self.architecture.bias:
            last, change = slice(len(x) - len(biases), None), biases.astype(x.dtype)
            adam(change, step.moments[0, last], step.moments[1, last], step.rate, step.count)
            x[last] += change
        return x

    def _uses_and_residuals(self, x: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        passes, uses, left = _Passes(self, x), np.zeros(self.architecture.widths[0], int), np.empty_like(rows)
        for start in range(0, len(rows), 1_024):
            units, values, left[start : start + 1_024] = passes.forward(rows[start : start + 1_024])
            uses += np.bincount(units[values != 0], minlength=len(uses))
        return uses, left


class _Passes:
    """Takes rows through one set of weights. Threads may share it, and it travels as those weights alone."""

    def __init__(self, problem: TopKProblem, x: np.ndarray, threads: int = 1) -> None:
        self._problem, self._weights, self._threads = problem, problem.weights(np.require(x, requirements="W")), threads
        self._screen: Screen | None = None
        self._locks = ProcessLocks()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Passes, (self._problem, self._weights.x)

    def forward(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's k units, their values, and its residual."""
        weights, architecture = self._weights, self._problem.architecture
        [encoding], [biases], k = weights.encoding, weights.code_biases, architecture.k or 0
        values, units = np.empty((len(rows), k), rows.dtype), np.empty((len(rows), k), np.int32)
        if is_worth_screening(*encoding.shape) and 8 * k <= len(encoding):
            lists = self._screened().best(rows, k + max(k // 4, 4))
            some_products(rows, encoding, lists, inputs := np.empty(lists.shape, rows.dtype))
            top_k(inputs + biases[lists], values, units)
            units = np.take_along_axis(lists, units, axis=1)
        else:
            top_k(rows @ encoding.T + biases, values, units)
        if architecture.activation == "relu":
            np.maximum(values, 0, out=values)
        left, starts = rows - weights.output_biases[0], np.arange(len(rows) + 1, dtype=np.int32) * k
        subtract_products(starts, units.ravel(), values.ravel(), weights.decoding[0], left)
        return units, values, left

    def loss(self, rows: np.ndarray) -> tuple[float]:
        return (float(np.square(norms_of(self.forward(rows)[2])).sum()) / 2,)

    def gradients(self, rows: np.ndarray) -> tuple[OuterSum, OuterSum, np.ndarray]:
        """Sum the gradients of the encoder, of the decoder, and of both biases."""
        (units, values, left), [decoding] = self.forward(rows), self._weights.decoding
        delta = np.negative(left, out=left)
        some_products(delta, decoding, units, slopes := np.empty_like(values))
        slopes *= values != 0
        biases = np.append(np.bincount(units.ravel(), slopes.ravel(), len(decoding)), delta.sum(axis=0))
        outer = partial(OuterSum.of, len(decoding), units)
        return outer(slopes, rows), outer(values, delta), biases

    def _screened(self) -> Screen:
        with self._locks.mine():
            if self._screen is None:
                self._screen = Screen.of_units(self._weights.encoding[0], self._weights.code_biases[0], self._threads)
            return self._screen
