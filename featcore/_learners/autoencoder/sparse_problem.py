"""An autoencoder of one layer that keeps few of its units, with steps that are sparse wherever the mathematics is.

Only the encoder's product looks at every unit. Decoding and both gradients touch only the units that fired.
Adam's momentum would move every unit at every step, so the matrices do without it. Their second
moment is factored, much as in Adafactor (Shazeer and Stern 2018): a running one for each unit, times the step's own for
each feature.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from featcore._base import threaded_map
from featcore._coding import subtract_sparse
from featcore._engine import in_parts
from featcore._kernels import SparseProduct, top_k_layer
from featcore._learners.autoencoder.architecture import Architecture
from featcore._learners.autoencoder.objective import AutoencoderProblem
from featcore._learners.autoencoder.sparse_passes import TILE_ROWS, Downhill, SparsePasses
from featcore._learners.descent import AdamStep, Average, adam_step, along_spheres, beside, to_unit_rows
from featcore._torch import is_on_device, to_host

_WIDE_UNITS = 1_024

_FIRINGS = 128
"""Units are judged on so many rows that the average one fires so often."""

_GAIN_ROWS = 512
"""So many settle the first encoder's scale and biases."""

_CUT_MEMORY = 20
"""BatchTopK's threshold is a running mean of the least activation that was kept, over about so many steps."""

_THRESHOLD_PACE, _STEERING = 5.0, 0.2
"""A threshold's logarithm takes steps so many times as long as a weight's. With a given k, all also move together, by
this share of the logarithm of the non-zeros' excess."""


def has_sparse_steps(architecture: Architecture) -> bool:
    """Say whether `SparseProblem` serves this architecture."""
    is_linear = architecture.activation != "sigmoid" and architecture.output_activation == "identity"
    is_plain = len(architecture.widths) == 1 and not (architecture.tied or architecture.weight_decay)
    is_wide = architecture.penalty == "topk" and is_linear and is_plain and architecture.widths[0] > _WIDE_UNITS
    return is_wide or architecture.has_thresholds or bool(architecture.nested)


def judged_rows(architecture: Architecture, n_features: int) -> int:
    """Return the number of rows by which units are revived."""
    n_units = max(architecture.widths)
    if has_sparse_steps(architecture) and architecture.k:
        return max(4_096, min(16 * n_units, _FIRINGS * n_units // architecture.k))
    return max(4_096, 16 * max(n_features, n_units))


@dataclass(frozen=True, eq=False)
class SparseProblem(AutoencoderProblem):
    """Has the objective of an `AutoencoderProblem`, and mini-batch steps of its own."""

    is_wide, tile_rows = True, TILE_ROWS

    @property
    def first_rows(self) -> int:
        return max(_GAIN_ROWS, self.architecture.widths[0])

    def first(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Start each atom halfway between a row and noise, which tells copies apart. That saves many steps."""
        problem = self
        if self.start is None and self.atoms is None:
            atoms = to_unit_rows(random.standard_normal((self.architecture.widths[0], rows.shape[1])))
            atoms[: len(rows)] += to_unit_rows(rows[: len(atoms)].copy())
            problem = replace(self, atoms=atoms)
        return AutoencoderProblem.first(problem, rows[:_GAIN_ROWS], random)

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
        """Make room for one of each for each row of both matrices, for each bias, and for each learned threshold."""
        count = 3 + (self.architecture.penalty == "jumprelu")
        return np.zeros((2, count * self.architecture.widths[0] + len(self.scaling.mean)), x.dtype)

    def forget(self, moments: np.ndarray, units: np.ndarray) -> None:
        n_units = self.architecture.widths[0]
        for first in (0, n_units, 2 * n_units, *range(3 * n_units + len(self.scaling.mean), moments.shape[1], n_units)):
            moments[:, first + units] = 0

    def value(self, x: np.ndarray, average: Average) -> float:
        loss, n_nonzero = average(self._passes(self.placed(x)).scores)
        return float(loss + self.strength * n_nonzero)

    def descend(self, x: np.ndarray, average: Average, step: AdamStep) -> np.ndarray:
        if "passes" not in step.kept:
            step.kept["passes"] = self._passes(x)
        passes, weights = step.kept["passes"], self.weights(x)
        downhill, (n_units, n_features) = Downhill(*average(passes.downhill)), weights.encoding[0].shape
        # A feature that these rows lack must not be blown up from rounding.
        energies = beside(x, downhill.energies)
        columns = np.reciprocal(np.sqrt(energies + 1e-4 * energies.mean(axis=1, keepdims=True) + 1e-20)).astype(x.dtype)

        def move(side: int, first: int, last: int) -> None:
            squares = step.moments[1, side * n_units : (side + 1) * n_units]
            rule = top_k_layer.UnitStep(squares, columns[side], step.rate, step.number, side == 1)
            matrix, copy = (weights.decoding[0], (None, None)) if side else (weights.encoding[0], passes.rounded_copy())
            sums = downhill.decoding if side else downhill.encoding
            if is_on_device(matrix):
                return _move_all(sums, matrix, rule)
            gradient, scratch = SparseProduct(*map(to_host, sums)), np.empty(n_features, x.dtype)
            top_k_layer.move_units(gradient, matrix, first, last, rule, scratch, *copy)

        threads = 1 if is_on_device(x) else step.threads
        edges = np.linspace(0, n_units, max(threads // 2, 1) + 1).astype(int).tolist()
        moves = [(side, *band) for side in range(2 - self.architecture.freeze_atoms) for band in pairwise(edges)]
        list(threaded_map(lambda each: move(*each), moves, threads))
        biases = slice(2 * n_units, 3 * n_units + n_features)
        if self.architecture.bias:
            change = -beside(x, downhill.biases).astype(x.dtype)
            adam_step(change, step.moments[:, biases], step.rate, step.number)
            weights.code_biases[0] += change[:n_units]
            weights.output_biases[0] += change[n_units:]
        for thresholds in weights.thresholds:
            self._move_thresholds(thresholds, downhill, step._replace(moments=step.moments[:, biases.stop :]))
        passes.take_biases()
        return x

    def _move_thresholds(self, thresholds: np.ndarray, downhill: Downhill, step: AdamStep) -> None:
        architecture = self.architecture
        if architecture.penalty == "batchtopk":
            thresholds += (downhill.cut - thresholds) / min(step.number, _CUT_MEMORY)
            return
        near = beside(thresholds, downhill.near)
        density, gains, is_steered = near[0], near[1], architecture.alpha is None
        # For a given k, a non-zero's price is the one at which the thresholds on the whole neither rise nor fall.
        price = gains.sum() / (density.sum() + 1e-30) if is_steered else self.strength
        change = (gains - price * density).astype(thresholds.dtype)
        adam_step(change, step.moments, _THRESHOLD_PACE * step.rate, step.number)
        excess = min(max(downhill.n_nonzero / (architecture.k or 1), 0.5), 2)
        thresholds *= np.exp(change) * excess ** (_STEERING * is_steered)

    def _passes(self, x: np.ndarray) -> SparsePasses:
        return SparsePasses(self.weights(x if is_on_device(x) else np.require(x, requirements="W")))

    def _uses_and_residuals(self, x: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        passes, uses, left = self._passes(x), np.zeros(self.architecture.widths[0], int), np.empty_like(rows)
        for part in in_parts(range(len(rows)), 1_024):
            codes = passes.codes(rows[part])
            left[part] = passes.residuals(rows[part], codes)
            uses += np.bincount(np.asarray(codes.units[codes.values != 0]), minlength=len(uses))
        return uses, left


def _move_all(downhill: SparseProduct, matrix: np.ndarray, rule: top_k_layer.UnitStep) -> None:
    """Do what the kernel ``move_units`` does, for all units at once. One without a gradient stays where it is."""
    subtract_sparse(gradient := np.zeros_like(matrix), *downhill)
    if rule.keeps_length:
        along_spheres(gradient, matrix)
    gradient *= rule.columns
    square, squares = np.vecdot(gradient, gradient) / matrix.shape[1], rule.squares
    squares += 0.001 * (square - squares)
    size = np.maximum(np.sqrt(squares / (1 - 0.999**rule.number)), np.sqrt(square) / top_k_layer.LONGEST)
    gradient *= (rule.rate / (size + 1e-10))[:, None]
    matrix -= gradient
    if rule.keeps_length:
        to_unit_rows(matrix)
