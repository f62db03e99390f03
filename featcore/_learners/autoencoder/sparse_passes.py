"""Taking rows through a layer that keeps few of its units, and back for the gradient."""

from typing import Any, NamedTuple

import numpy as np

from featcore import _torch
from featcore._base import ProcessLocks
from featcore._coding import Screen, is_worth_screening, largest_in_rows
from featcore._kernels import some_products, top_k_layer
from featcore._learners.autoencoder.entries import Entries, entries_where
from featcore._learners.autoencoder.outer_sum import OuterSum
from featcore._learners.autoencoder.weights import Weights
from featcore._torch import is_on_device, to_device

TILE_ROWS = 128
"""BatchTopK chooses among so many rows at a time, so that its result does not depend on how a batch is shared out."""

_NEAR = 0.1
"""A unit's input bears on its threshold's gradient if it lies within this share of the threshold."""


class Downhill(NamedTuple):
    """Holds sums over rows, of which the first three are minus a gradient."""

    encoding: Any
    decoding: Any
    biases: np.ndarray
    energies: np.ndarray  # the squared features of both matrices' gradients
    n_nonzero: float
    cut: float  # BatchTopK's least activation that was kept, once for each row
    near: Any  # for JumpReLU and each unit: how densely inputs lie at its threshold, and what they gain the fit


class _Reconstruction(NamedTuple):
    errors: Any  # of all rows; with nested dictionaries, their mean
    left: np.ndarray  # the whole dictionary's residuals
    felt: np.ndarray  # the residuals that bear on units: for each group of them in turn, one for each row
    slopes: np.ndarray | None = None  # if they were found on the way


class SparsePasses:
    """Takes rows through one vector of weights. Threads may share it, and it travels as those weights alone."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self._architecture = weights, weights.architecture
        self._screen: Screen | None = None
        self._locks = ProcessLocks()

    def __reduce__(self) -> tuple[Any, ...]:
        return _passes_of, (self._architecture, self._weights.encoding[0].shape[1], self._weights.x)

    def scores(self, rows: np.ndarray) -> tuple[Any, float]:
        """Sum the loss of the codes that a finished model would give, without any penalty; and count their entries."""
        codes = self.codes(rows)
        return float(self._reconstruct(rows, codes).errors) / 2, float((codes.values != 0).sum())

    def codes(self, rows: np.ndarray) -> Entries:
        weights = self._beside(rows)
        if not weights.thresholds:
            return self._top_k(rows)
        inputs, scores = self._inputs(rows)
        return entries_where(scores > weights.thresholds[0], inputs)

    def residuals(self, rows: np.ndarray, codes: Entries) -> np.ndarray:
        return self._reconstruct(rows, codes).left

    def downhill(self, rows: np.ndarray) -> Downhill:
        weights, penalty, cut = self._beside(rows), self._architecture.penalty, 0.0
        [atoms], n_units = weights.decoding, len(weights.decoding[0])
        if penalty == "batchtopk":
            codes, cut = self._batch_top_k(rows)
        elif penalty == "jumprelu":
            codes, close = self._thresholded(rows)
        else:
            codes = self._top_k(rows)
        found = self._reconstruct(rows, codes, with_slopes=True)
        grouped, order = self._grouped(codes, len(rows))
        slopes = grouped.products(found.felt, atoms) * (grouped.values != 0) if found.slopes is None else found.slopes
        inputs = codes._replace(values=_unsorted(slopes, order))
        near = self._at_thresholds(self._grouped(close, len(rows))[0], found.felt) if penalty == "jumprelu" else 0.0
        whole = found.felt[: len(rows)]
        return Downhill(
            OuterSum.of(n_units, inputs, rows),
            0.0 if self._architecture.freeze_atoms else OuterSum.of(n_units, grouped, found.felt),
            np.concatenate([inputs.sums_by_unit(n_units), whole.sum(axis=0)]),
            np.stack([np.einsum("ij,ij->j", each, each) for each in (rows, whole)]).astype(np.float64),
            len(codes.values),
            cut * len(rows),
            near,
        )

    def rounded_copy(self) -> tuple[Any, Any]:
        """Return what keeps the screen in step with an encoder that moves, if this process has made one."""
        return self._screen.for_rounding() if self._screen else (None, None)

    def take_biases(self) -> None:
        if self._screen:
            self._screen.set_biases(self._weights.code_biases[0])

    def _beside(self, rows: np.ndarray) -> Weights:
        """Return the weights, once they are where the rows are."""
        with self._locks.mine():
            if is_on_device(rows) and not is_on_device(self._weights.x):
                self._weights = Weights(self._architecture, rows.shape[1], to_device(self._weights.x))
            return self._weights

    def _inputs(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each unit's input, and the score for which it is kept."""
        inputs = rows @ self._weights.encoding[0].T
        inputs += self._weights.code_biases[0]
        return inputs, self._size(inputs)

    def _size(self, inputs: np.ndarray) -> np.ndarray:
        return np.abs(inputs) if self._architecture.activation == "signed" else inputs

    def _top_k(self, rows: np.ndarray) -> Entries:
        [encoding], [biases], k = self._weights.encoding, self._weights.code_biases, self._architecture.k or 0
        if is_on_device(rows) or not is_worth_screening(*encoding.shape) or 8 * k > len(encoding):
            inputs, scores = self._inputs(rows)
            owners, units = largest_in_rows(scores, k)
            values = inputs[owners, units]
        else:
            lists = self._screened().best(rows, k + max(k // 4, 4), self._architecture.activation == "signed")
            some_products(rows, encoding, lists, inputs := np.empty(lists.shape, rows.dtype))
            inputs += biases[lists]
            owners, places = largest_in_rows(self._size(inputs), k)
            units, values = lists[owners, places], inputs[owners, places]
        return Entries(owners, units, np.maximum(values, 0) if self._architecture.activation == "relu" else values)

    def _batch_top_k(self, rows: np.ndarray) -> tuple[Entries, float]:
        """Keep the k × rows largest activations of each tile of rows. Returns the least of them too, as a mean."""
        (inputs, scores), k = self._inputs(rows), self._architecture.k or 0
        if is_on_device(rows):  # which are many tiles
            cuts = np.maximum(_torch.group_cuts(scores, TILE_ROWS, k), 0)
            return entries_where((scores >= cuts) & (scores > 0), inputs), float(cuts.sum()) / max(len(rows), 1)
        count = len(rows) * k
        found = entries_where(scores > 0.8 * self._weights.thresholds[0][0], inputs)  # as a rule, those are enough
        if len(found.values) < count:
            found = entries_where(scores > 0, inputs)
        if len(found.values) <= count:
            return found, 0.0
        cut = float(np.partition(sizes := self._size(found.values), -count)[-count])
        return found.take(sizes >= cut), cut

    def _thresholded(self, rows: np.ndarray) -> tuple[Entries, Entries]:
        """Return the activations that are above their thresholds, and those that are near them."""
        (inputs, scores), [thresholds] = self._inputs(rows), self._weights.thresholds
        found = entries_where(scores > (1 - _NEAR) * thresholds, inputs)
        shares = self._size(found.values) / thresholds[found.units]
        return found.take(shares > 1), found.take(shares < 1 + _NEAR)

    def _at_thresholds(self, close: Entries, felt: np.ndarray) -> np.ndarray:
        """Estimate the straight-through gradient's two terms, for the logarithm of each threshold."""
        gains, n_units = close.values * close.products(felt, self._weights.decoding[0]), len(self._weights.decoding[0])
        sums = [close._replace(values=each).sums_by_unit(n_units) for each in (np.ones_like(gains), gains)]
        return np.stack(sums) / (2 * _NEAR)

    def _grouped(self, codes: Entries, n_rows: int) -> tuple[Entries, Any]:
        """Give each group of units, between two nested sizes, rows of its own. Returns the entries' new order too."""
        if not (sizes := self._architecture.nested):
            return codes, None
        groups = np.searchsorted(np.array(sizes, codes.units.dtype), codes.units, side="right").astype(
            codes.units.dtype
        )
        order = np.argsort(groups, stable=True)
        return codes._replace(owners=codes.owners + n_rows * groups).take(order), order

    def _reconstruct(self, rows: np.ndarray, codes: Entries, with_slopes: bool = False) -> _Reconstruction:
        weights, n_groups = self._weights, len(self._architecture.nested) + 1
        left, [atoms], slopes = rows - weights.output_biases[0], weights.decoding, None
        if n_groups > 1:
            parts = self._grouped(codes, len(rows))[0].times(atoms, n_groups * len(rows)).reshape(n_groups, *rows.shape)
            for group in range(n_groups):
                parts[group] = left = left - parts[group]
            errors = np.vdot(parts, parts) / n_groups
            for group in reversed(range(n_groups - 1)):  # a unit is part of its own dictionary, and of all larger ones
                parts[group] += parts[group + 1]
            return _Reconstruction(errors, left, parts.reshape(-1, rows.shape[1]) / n_groups)
        if weights.thresholds or is_on_device(rows):
            codes.subtract_from(left, atoms)
        else:  # while a row's atoms are in cache
            shape = len(rows), self._architecture.k or 0
            slopes = np.empty((len(rows), shape[1] * with_slopes), rows.dtype)
            top_k_layer.decode(codes.units.reshape(shape), codes.values.reshape(shape), atoms, left, slopes)
        errors = 0.0 if with_slopes else np.einsum("ij,ij->i", left, left).sum(dtype=np.float64)
        return _Reconstruction(errors, left, left, None if slopes is None else slopes.ravel())

    def _screened(self) -> Screen:
        with self._locks.mine():
            if self._screen is None:
                self._screen = Screen.of_units(self._weights.encoding[0], self._weights.code_biases[0])
            return self._screen


def _passes_of(architecture: Any, n_features: int, x: np.ndarray) -> SparsePasses:
    return SparsePasses(Weights(architecture, n_features, np.require(x, requirements="W")))


def _unsorted(values: np.ndarray, order: np.ndarray | None) -> np.ndarray:
    if order is None:
        return values
    found = np.empty_like(values)
    found[order] = values
    return found
