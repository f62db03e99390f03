"""An autoencoder's loss, ``½‖x̂ − x‖²`` plus its penalty and weight decay, and the gradient by backpropagation."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from featcore import _torch
from featcore._base import cached_property
from featcore._coding import Layer, Network, apply_layers, dense, zeros_beside
from featcore._engine import in_parts
from featcore._kernels import some_products
from featcore._learners.autoencoder.architecture import Architecture, InputMoments, Scaling
from featcore._learners.autoencoder.weights import Weights
from featcore._learners.descent import (
    SMOOTHING,
    Average,
    Evaluation,
    Problem,
    along_spheres,
    beside,
    smooth_abs,
    to_unit_rows,
)

_RARE = 0.1
"""A unit is revived if it fires less than this share as often as the average one."""


@dataclass(frozen=True, eq=False)
class AutoencoderProblem(Problem):
    """Gives an autoencoder's objective, in the training `Scaling`.

    The penalty is on the last encoder layer's output.
    """

    architecture: Architecture
    moments: InputMoments
    scaling: Scaling
    start: Network | None = None  # for fine-tuning, in the rows' own units
    atoms: np.ndarray | None = None  # or else, to start from

    uses_device = True

    @property
    def width(self) -> int:
        return max(len(self.scaling.mean), *self.architecture.widths)

    @cached_property
    def strength(self) -> float:
        """The penalty's weight: beta or alpha."""
        architecture, scaling = self.architecture, self.scaling
        n_features, n_units = len(scaling.mean), architecture.widths[-1]
        if architecture.penalty == "kl":
            suited = 2 * scaling.variance * n_features / (n_units * architecture.rho)
            return suited if architecture.beta is None else architecture.beta / scaling.scale**2
        if architecture.penalty == "jumprelu":
            return (architecture.alpha or 0) / scaling.scale**2
        if architecture.penalty == "l1":
            alpha = self.suited_alpha() if architecture.alpha is None else architecture.alpha
            return alpha * scaling.hidden(architecture) / scaling.scale**2
        return 0.0

    def suited_alpha(self) -> float:
        """Return the default alpha, in the rows' own units."""
        spread = math.sqrt(self.scaling.variance) * self.scaling.scale
        return 0.5 * spread * (spread if self.architecture.activation == "sigmoid" else 1)

    @cached_property
    def decay(self) -> np.ndarray:
        """The weight decay, (2, n_layers): for the encoder's layers, and for the decoder's."""
        architecture, scaling = self.architecture, self.scaling
        decay = np.empty((2, len(architecture.widths)))
        if architecture.weight_decay is None:
            # A sigmoid unit would otherwise meet its penalty by being faint everywhere, under huge atoms.
            needed = architecture.activation == "sigmoid" and architecture.penalty in ("kl", "l1")
            decay[:] = needed * 0.01 * scaling.variance
            # Weights must be larger to read faint inputs, or to drive a sigmoid where it is flat, as codes are.
            decay[0, 0] *= scaling.variance
            if architecture.output_activation == "sigmoid":
                decay[1, 0] *= np.square(scaling.mean * (1 - scaling.mean)).mean() / (scaling.variance or 1)
            decay[:, 1:] *= architecture.rho / 5
            return np.minimum(decay, decay[::-1]) if architecture.tied else decay
        decay[:] = architecture.weight_decay / scaling.scale**2
        decay[:, 0] *= (scaling.hidden(architecture) / scaling.scale) ** np.array([2, -2])
        return decay

    def weights(self, x: np.ndarray) -> Weights:
        return Weights(self.architecture, len(self.scaling.mean), x)

    def prepare(self, rows: np.ndarray) -> np.ndarray:
        inputs = self.moments.inputs(rows)
        centred = np.subtract(inputs, self.scaling.mean, out=np.empty_like(inputs), casting="same_kind")
        centred /= self.scaling.scale
        return centred

    def first(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        weights = Weights.zeros(self.architecture, len(self.scaling.mean))
        if self.start is None:
            atoms = self.atoms
            if atoms is not None and self.architecture.freeze_atoms:  # so that they come out of `unscaled` as they were
                atoms = atoms * np.float64(self.scaling.hidden(self.architecture) / self.scaling.scale)
            weights.draw(rows, self._target(rows), random, atoms)
        else:
            weights.take(self.start, self.scaling)
            weights.calibrate(rows, keep_positive=True)
        return weights.x

    def moved(self, x: np.ndarray, step: np.ndarray) -> np.ndarray:
        weights = self.weights(x + step)
        if self.architecture.unit_atoms:
            for atoms in weights.decoding:
                to_unit_rows(atoms)
        return weights.x

    def evaluate(self, x: np.ndarray, average: Average) -> Evaluation:
        architecture, penalty, push = self.architecture, 0.0, None
        if architecture.penalty == "kl":
            # KL is of each unit's mean over all rows of the step, so that mean takes a round of its own.
            mean, rho = (
                np.clip(np.asarray(average(partial(self._activity, x))[0], np.float64), 1e-12, 1 - 1e-7),
                architecture.rho,
            )
            penalty = self.strength * (rho * np.log(rho / mean) + (1 - rho) * np.log((1 - rho) / (1 - mean))).sum()
            push = self.strength * ((1 - rho) / (1 - mean) - rho / mean)
        loss, flat = average(partial(self._loss_and_gradient, x, push))
        weights, gradient = self.weights(x), self.weights(beside(x, flat).astype(x.dtype, copy=False))
        sides = zip(
            self.decay, (weights.encoding, weights.decoding), (gradient.encoding, gradient.decoding), strict=True
        )
        for decays, matrices, slopes in list(sides)[architecture.tied :] if self.decay.any() else ():
            for decay, matrix, slope in zip(decays.tolist(), matrices, slopes, strict=True):
                penalty += decay / 2 * float(np.vdot(matrix, matrix))
                slope += decay * matrix
        if architecture.unit_atoms:
            for slope, atoms in zip(gradient.decoding, weights.decoding, strict=True):
                along_spheres(slope, atoms)
        if architecture.freeze_atoms:
            gradient.decoding[0][...] = 0
        return Evaluation.of(loss + penalty, gradient.x)

    def revive(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if not self.architecture.revive or len(self.architecture.widths) > 1:
            return super().revive(x, rows)
        size = _torch.rows_that_fit(32 * self.width) if _torch.is_on_device(rows) else len(rows)
        parts = [self._uses_and_residuals(x, rows[part]) for part in in_parts(range(len(rows)), size)]
        uses = np.sum([each for each, _ in parts], axis=0)
        left = parts[0][1] if len(parts) == 1 else np.concatenate([each for _, each in parts])
        errors = np.asarray(np.einsum("ij,ij->i", left, left))
        worst = np.argsort(-errors, kind="stable")[: np.count_nonzero(errors)]
        rare = np.flatnonzero(uses <= _RARE * uses.mean())[: len(worst)]
        self.weights(x).restart(rare, to_unit_rows(left[worst[: len(rare)]]))
        return rare

    def forget(self, moments: np.ndarray, units: np.ndarray) -> None:
        for each in moments:
            self.weights(each).clear(units)

    def _uses_and_residuals(self, x: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        network = self.weights(x).network()
        codes = apply_layers(network.encoder, rows)
        return np.asarray((codes != 0).sum(axis=0)), self._target(rows) - apply_layers(network.decoder, codes)

    def _target(self, rows: np.ndarray) -> np.ndarray:
        if self.architecture.output_activation == "identity":
            return rows
        return rows + (self.scaling.mean / self.scaling.scale).astype(rows.dtype)  # a bounded output cannot be centred

    def _activity(self, x: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray]:
        return (apply_layers(self.weights(beside(rows, x)).network().encoder, rows).sum(axis=0, dtype=np.float64),)

    def _loss_and_gradient(self, x: np.ndarray, push: Any, rows: np.ndarray) -> tuple[float, np.ndarray]:
        network, depth = self.weights(beside(rows, x)).network(), len(self.architecture.widths)
        layers, values = network.encoder + network.decoder, [rows]
        for layer in layers:  # only the code itself is worth keeping sparse
            values.append(layer(values[-1]) if len(values) == depth else dense(layer(values[-1])))
        delta = values[-1] - self._target(rows)
        loss = float(np.einsum("ij,ij->i", delta, delta).sum(dtype=np.float64)) / 2
        if self.architecture.penalty == "l1":
            size, push = self._l1(values[depth])
            loss += size
        gradient = self.weights(zeros_beside(rows, x.shape))
        for number in reversed(range(len(layers))):
            layer, inputs = layers[number], values[number]
            if number == depth - 1 and push is not None:
                delta += push if _torch.is_on_device(push) else np.asarray(push, rows.dtype)
            _times_slope(layer, values[number + 1], delta)
            gradient.add(number, inputs, delta)
            if number:
                delta = _backward(layer, inputs, delta)
        return loss, gradient.x

    def _l1(self, codes: np.ndarray) -> tuple[float, Any]:
        """Return the penalty's sum, and its slope. Only the identity gives negative codes, and needs smoothing."""
        if self.architecture.activation != "identity":
            return self.strength * float(codes.sum(axis=1).sum(dtype=np.float64)), self.strength
        sizes, slopes = smooth_abs(codes / SMOOTHING)
        return self.strength * SMOOTHING * float(sizes.sum()), self.strength * slopes


def _times_slope(layer: Layer, outputs: Any, delta: Any) -> None:
    """Carry the loss's slope from a layer's outputs to before its activation, in place."""
    if sparse.issparse(outputs):
        outputs, delta = outputs.data, delta.data
    if layer.activation == "sigmoid":
        delta *= outputs
        delta *= 1 - outputs
    elif layer.activation == "relu" or layer.k:
        delta *= outputs != 0


def _backward(layer: Layer, inputs: Any, delta: Any) -> Any:
    """Return the loss's slope at a layer's inputs; for a sparse code, only at its entries."""
    weight = layer.weight.astype(delta.dtype, copy=False)
    if not sparse.issparse(inputs):
        return delta @ weight.T
    slopes = inputs.copy()
    shape = len(delta), len(inputs.data) // max(len(delta), 1)
    some_products(delta, weight, inputs.indices.reshape(shape), slopes.data.reshape(shape))
    return slopes
