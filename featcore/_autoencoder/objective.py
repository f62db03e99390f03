"""An autoencoder's loss, ``½‖x̂ − x‖²`` plus its penalty and weight decay, and the gradient by backpropagation."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from featcore._autoencoder.design import Design, Survey, Units
from featcore._autoencoder.weights import Weights
from featcore._descent.problem import Average, Point, Problem
from featcore._descent.terms import SMOOTHING, along_spheres, smooth_abs, to_unit_rows
from featcore._kernels.network import some_products
from featcore._network import Layer, Network, dense, through

_RARE = 0.1
"""A unit is revived if it fires less than this share as often as the average one."""


@dataclass(frozen=True, eq=False)
class Reconstruction(Problem):
    """All in the training `Units`. The penalty is on the code, which is the last encoder layer's output."""

    design: Design
    survey: Survey
    units: Units
    start: Network | None = None  # for fine-tuning, in the rows' own units

    @property
    def width(self) -> int:
        return max(len(self.units.mean), *self.design.widths)

    @cached_property
    def strength(self) -> float:
        """The penalty's weight: beta or alpha."""
        design, units = self.design, self.units
        n_features, n_units = len(units.mean), design.widths[-1]
        if design.penalty == "kl":
            suited = 2 * units.variance * n_features / (n_units * design.rho)
            return suited if design.beta is None else design.beta / units.scale**2
        if design.penalty == "l1":
            alpha = self.suited_alpha() if design.alpha is None else design.alpha
            return alpha * units.hidden(design) / units.scale**2
        return 0.0

    def suited_alpha(self) -> float:
        """In the rows' own units."""
        spread = math.sqrt(self.units.variance) * self.units.scale
        return 0.5 * spread * (spread if self.design.activation == "sigmoid" else 1)

    @cached_property
    def decay(self) -> np.ndarray:
        """(2, n_layers): for the weights of the encoder's layers, and of the decoder's."""
        design, units = self.design, self.units
        decay = np.empty((2, len(design.widths)))
        if design.weight_decay is None:
            # A sigmoid unit would otherwise meet its penalty by being faint everywhere, under huge atoms.
            needed = design.activation == "sigmoid" and design.penalty in ("kl", "l1")
            decay[:] = needed * 0.01 * units.variance
            # Weights must be larger to read faint inputs, or to drive a sigmoid where it is flat, as codes are.
            decay[0, 0] *= units.variance
            if design.output_activation == "sigmoid":
                decay[1, 0] *= np.square(units.mean * (1 - units.mean)).mean() / (units.variance or 1)
            decay[:, 1:] *= design.rho / 5
            return np.minimum(decay, decay[::-1]) if design.tied else decay
        decay[:] = design.weight_decay / units.scale**2
        decay[:, 0] *= (units.hidden(design) / units.scale) ** np.array([2, -2])
        return decay

    def weights(self, x: np.ndarray) -> Weights:
        return Weights(self.design, len(self.units.mean), x)

    def prepare(self, rows: np.ndarray) -> np.ndarray:
        inputs = self.survey.inputs(rows)
        centred = np.subtract(inputs, self.units.mean, out=np.empty_like(inputs), casting="same_kind")
        centred /= self.units.scale
        return centred

    def first(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        weights = Weights.zeros(self.design, len(self.units.mean))
        if self.start is None:
            weights.draw(rows, self._target(rows), random)
        else:
            weights.take(self.start, self.units)
        return weights.x

    def moved(self, x: np.ndarray, step: np.ndarray) -> np.ndarray:
        weights = self.weights(x + step)
        if self.design.unit_atoms:
            for atoms in weights.decoding:
                to_unit_rows(atoms)
        return weights.x

    def evaluate(self, x: np.ndarray, average: Average) -> Point:
        design, penalty, push = self.design, 0.0, None
        if design.penalty == "kl":
            # KL is of each unit's mean over all rows of the step, so that mean takes a round of its own.
            mean, rho = np.clip(average(partial(self._activity, x))[0], 1e-12, 1 - 1e-7), design.rho
            penalty = self.strength * (rho * np.log(rho / mean) + (1 - rho) * np.log((1 - rho) / (1 - mean))).sum()
            push = self.strength * ((1 - rho) / (1 - mean) - rho / mean)
        loss, flat = average(partial(self._loss_and_gradient, x, push))
        weights, gradient = self.weights(x), self.weights(flat.astype(x.dtype, copy=False))
        sides = zip(
            self.decay, (weights.encoding, weights.decoding), (gradient.encoding, gradient.decoding), strict=True
        )
        for decays, matrices, slopes in list(sides)[design.tied :] if self.decay.any() else ():
            for decay, matrix, slope in zip(decays.tolist(), matrices, slopes, strict=True):
                penalty += decay / 2 * float(np.vdot(matrix, matrix))
                slope += decay * matrix
        if design.unit_atoms:
            for slope, atoms in zip(gradient.decoding, weights.decoding, strict=True):
                along_spheres(slope, atoms)
        return Point.of(loss + penalty, gradient.x)

    def revive(self, x: np.ndarray, rows: np.ndarray) -> tuple[int, np.ndarray]:
        if not self.design.revive or len(self.design.widths) > 1:
            return super().revive(x, rows)
        weights = self.weights(x)
        network = weights.network()
        codes = through(network.encoder, rows)
        uses = np.asarray((codes != 0).sum(axis=0))
        left = self._target(rows) - through(network.decoder, codes)
        errors = np.einsum("ij,ij->i", left, left)
        worst = np.argsort(-errors, kind="stable")[: np.count_nonzero(errors)]
        rare = np.flatnonzero(uses <= _RARE * uses.mean())[: len(worst)]
        return len(rare), weights.restart(rare, to_unit_rows(left[worst[: len(rare)]]), rows)

    def _target(self, rows: np.ndarray) -> np.ndarray:
        if self.design.output_activation == "identity":
            return rows
        return rows + (self.units.mean / self.units.scale).astype(rows.dtype)  # a bounded output cannot be centred

    def _activity(self, x: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray]:
        return (through(self.weights(x).network().encoder, rows).sum(axis=0, dtype=np.float64),)

    def _loss_and_gradient(self, x: np.ndarray, push: Any, rows: np.ndarray) -> tuple[float, np.ndarray]:
        network, depth = self.weights(x).network(), len(self.design.widths)
        layers, values = network.encoder + network.decoder, [rows]
        for layer in layers:  # only the code itself is worth keeping sparse
            values.append(layer(values[-1]) if len(values) == depth else dense(layer(values[-1])))
        delta = values[-1] - self._target(rows)
        loss = float(np.einsum("ij,ij->i", delta, delta).sum(dtype=np.float64)) / 2
        if self.design.penalty == "l1":
            size, push = self._l1(values[depth])
            loss += size
        gradient = self.weights(np.zeros(len(x), rows.dtype))
        for number in reversed(range(len(layers))):
            layer, inputs = layers[number], values[number]
            if number == depth - 1 and push is not None:
                delta += np.asarray(push, rows.dtype)
            _times_slope(layer, values[number + 1], delta)
            gradient.add(number, inputs, delta)
            if number:
                delta = _backward(layer, inputs, delta)
        return loss, gradient.x

    def _l1(self, codes: np.ndarray) -> tuple[float, Any]:
        """The penalty's sum, and its slope. Only the identity gives negative codes, and needs smoothing."""
        if self.design.activation != "identity":
            return self.strength * float(codes.sum(axis=1).sum(dtype=np.float64)), self.strength
        sizes, slopes = smooth_abs(codes / SMOOTHING)
        return self.strength * SMOOTHING * float(sizes.sum()), self.strength * slopes


def _times_slope(layer: Layer, outputs: Any, delta: Any) -> None:
    """From the loss's slope at a layer's outputs to that before its activation, in place."""
    if sparse.issparse(outputs):
        outputs, delta = outputs.data, delta.data
    if layer.activation == "sigmoid":
        delta *= outputs
        delta *= 1 - outputs
    elif layer.activation == "relu" or layer.k:
        delta *= outputs != 0


def _backward(layer: Layer, inputs: Any, delta: Any) -> Any:
    """The loss's slope at a layer's inputs; for a sparse code, only at its entries."""
    weight = layer.weight.astype(delta.dtype, copy=False)
    if not sparse.issparse(inputs):
        return delta @ weight.T
    slopes = inputs.copy()
    shape = len(delta), len(inputs.data) // max(len(delta), 1)
    some_products(delta, weight, inputs.indices.reshape(shape), slopes.data.reshape(shape))
    return slopes
