"""An autoencoder's parameters, as views of one flat vector; where they start; and their value in the rows' units."""

import dataclasses
import math
from itertools import pairwise
from typing import Any, Self

import numpy as np

from featcore._base import InputError
from featcore._coding import Layer, Network, norms_of, reciprocal
from featcore._learners.autoencoder.architecture import Architecture, Scaling
from featcore._learners.descent import to_unit_rows

_BAND_VALUES = 2**24
"""So many entries of the codes are held in float64 at once."""

_FIRST_ROWS = 512
"""So many tell which way an atom should point, and where a threshold should start."""


class Weights:
    """Gives an autoencoder's matrices and biases as views of one flat vector.

    Each list runs from the input inwards. Both of a layer's matrices have one row for each of its units.
    """

    def __init__(self, architecture: Architecture, n_features: int, x: np.ndarray) -> None:
        self.architecture, self.x, self._used = architecture, x, 0
        sizes = list(pairwise((n_features, *architecture.widths)))
        self.encoding = [self._next(units, inputs) for inputs, units in sizes]
        self.decoding = self.encoding if architecture.tied else [self._next(units, inputs) for inputs, units in sizes]
        self.code_biases = [self._next(units) for _, units in sizes]
        self.output_biases = [self._next(inputs) for inputs, _ in sizes]
        self.thresholds = [self._next(architecture.widths[0])] if architecture.has_thresholds else []

    def _next(self, *shape: int) -> np.ndarray:
        start, self._used = self._used, self._used + math.prod(shape)
        return self.x[start : self._used].reshape(shape)

    @classmethod
    def zeros(cls, architecture: Architecture, n_features: int) -> Self:
        return cls(architecture, n_features, np.zeros(count_parameters(architecture, n_features)))

    def network(self) -> Network:
        architecture = self.architecture
        rule = (None, *self.thresholds) if self.thresholds else (architecture.k,)
        encoder = [
            Layer(matrix.T, bias, architecture.activation, *rule)
            for matrix, bias in zip(self.encoding, self.code_biases, strict=True)
        ]
        decoder = [
            Layer(matrix, bias, architecture.activation if number else architecture.output_activation)
            for number, (matrix, bias) in enumerate(zip(self.decoding, self.output_biases, strict=True))
        ]
        return Network(tuple(encoder), tuple(reversed(decoder)))

    def add(self, number: int, inputs: Any, delta: Any) -> None:
        """Add one layer's share to this gradient.

        Layers are numbered through the encoder, and on through the decoder.
        """
        depth = len(self.encoding)
        if number < depth:
            self.encoding[number] += delta.T @ inputs
            bias = self.code_biases[number]
        else:
            self.decoding[2 * depth - 1 - number] += inputs.T @ delta
            bias = self.output_biases[2 * depth - 1 - number]
        if self.architecture.bias:
            bias += np.ones(delta.shape[0], delta.dtype) @ delta

    def draw(self, rows: np.ndarray, target: np.ndarray, random: np.random.Generator, atoms: Any = None) -> None:
        """Start one layer at these atoms, or at random ones. The encoder is their copy, and the output the mean row."""
        architecture, [encoding], [decoding] = self.architecture, self.encoding, self.decoding
        decoding[:] = random.standard_normal(decoding.shape) if atoms is None else atoms
        if not architecture.freeze_atoms:
            to_unit_rows(decoding)
        if atoms is not None and architecture.activation == "relu" and not architecture.freeze_atoms:
            decoding *= np.where(np.power(rows[:_FIRST_ROWS] @ decoding.T, 3).sum(axis=0) < 0, -1, 1)[:, None]
        encoding[:] = decoding if atoms is None else decoding * np.square(reciprocal(norms_of(decoding)))[:, None]
        self.calibrate(rows)
        if architecture.penalty == "kl" and architecture.bias:
            self.code_biases[0][:] = _logit(np.array(architecture.rho))
        if architecture.activation != "sigmoid" and not (architecture.tied and architecture.unit_atoms):
            height = max(_BAND_VALUES // len(decoding), 1)
            bands = np.split(rows, range(height, len(rows), height))
            output = np.concatenate([self._codes(band) @ decoding for band in bands])
            gain = min(float(np.vdot(output, rows) / (np.vdot(output, output) or 1)), 1) or 1
            encoding *= math.sqrt(abs(gain)) if architecture.tied else abs(gain)
            self.calibrate(rows)
        elif (
            architecture.output_activation == "sigmoid" and not architecture.tied
        ):  # such rows are not scaled to unit variance
            encoding /= float(rows.std()) or 1
        if architecture.bias:
            mean = target.mean(axis=0, dtype=np.float64)
            made = self._codes(rows).mean(axis=0) @ decoding
            self.output_biases[0][:] = (_logit(mean) if architecture.output_activation == "sigmoid" else mean) - made

    def calibrate(self, rows: np.ndarray, keep_positive: bool = False) -> None:
        """Set the thresholds, if there are any, to the one under which these rows have k units on average.

        None may stay at zero or below, since JumpReLU's steps multiply them.
        """
        for thresholds in self.thresholds:
            inputs = (rows[:_FIRST_ROWS] @ self.encoding[0].T + self.code_biases[0]).ravel()
            scores = np.abs(inputs) if self.architecture.activation == "signed" else inputs
            count = min(len(rows), _FIRST_ROWS) * (self.architecture.k or 1)
            thresholds[(thresholds <= 0) | (not keep_positive)] = max(np.partition(scores, -count)[-count], 1e-6)

    def _codes(self, rows: np.ndarray) -> Any:
        return self.network().encoder[0](rows)

    def restart(self, units: np.ndarray, directions: np.ndarray) -> None:
        """Point some units of one layer along these directions."""
        [encoding], [decoding], [biases] = self.encoding, self.decoding, self.code_biases
        if len(units) == 0:
            return
        others = np.delete(np.arange(len(biases)), units)
        for matrix in (encoding, decoding):
            matrix[units] = directions * (np.median(norms_of(matrix)[others]) if len(others) else 1)
        for each in (biases, *self.thresholds) if len(others) else ():
            each[units] = np.median(each[others])
        if not len(others):
            biases[units] = 0

    def clear(self, units: np.ndarray) -> None:
        """Set all that belongs to these units of one layer to zero."""
        self.encoding[0][units] = self.decoding[0][units] = self.code_biases[0][units] = 0

    def unscaled(self, scaling: Scaling) -> Network:
        """Return the same network for rows that are not scaled, and still hold the offset."""
        copy = Weights(dataclasses.replace(self.architecture, tied=False), len(scaling.mean), self._untied())
        copy._rescale(scaling, 1)
        if self.architecture.output_activation == "identity":
            copy.output_biases[0] += scaling.offset
        copy.code_biases[0] -= copy.encoding[0] @ scaling.offset
        return copy.network()

    def take(self, network: Network, scaling: Scaling) -> None:
        """Set these weights from a network, which is the reverse of `unscaled`."""
        architecture, encoder, decoder = self.architecture, network.encoder, network.decoder[::-1]
        parts = [layer.weight.T for layer in encoder] + [layer.weight for layer in decoder]
        parts += [layer.bias for layer in encoder + decoder]
        parts += [encoder[0].threshold if encoder[0].threshold is not None else each for each in self.thresholds]
        flat = np.concatenate([part.ravel() for part in parts], dtype=np.float64)
        copy = Weights(dataclasses.replace(architecture, tied=False), len(scaling.mean), flat)
        copy.code_biases[0] += copy.encoding[0] @ scaling.offset
        if architecture.output_activation == "identity":
            copy.output_biases[0] -= scaling.offset
        copy._rescale(scaling, -1)
        for mine, theirs in zip(self._parts(), copy._parts(), strict=True):
            mine[:] = theirs

    def _parts(self) -> list[np.ndarray]:
        return [*self.encoding, *self.decoding, *self.code_biases, *self.output_biases, *self.thresholds]

    def _untied(self) -> np.ndarray:
        return np.concatenate([part.ravel() for part in self._parts()], dtype=np.float64)

    def _rescale(self, scaling: Scaling, power: int) -> None:
        outer, hidden = scaling.scale**power, scaling.hidden(self.architecture) ** power
        self.encoding[0] *= hidden / outer
        self.decoding[0] *= outer / hidden
        self.output_biases[0] *= outer
        for bias in self.code_biases + self.output_biases[1:] + self.thresholds:
            bias *= hidden


def count_parameters(architecture: Architecture, n_features: int) -> int:
    count = sum((2 - architecture.tied) * a * b + a + b for a, b in pairwise((n_features, *architecture.widths)))
    return count + architecture.widths[0] * architecture.has_thresholds


def check_layers(network: Network, architecture: Architecture) -> None:
    """Refuse to go on from a network that has other layers than this architecture."""
    wanted = Weights.zeros(architecture, len(network.encoder[0].weight)).network()
    if _describe_layers(wanted) != _describe_layers(network):
        raise InputError(f"its layers are {_describe_layers(network)}, and these would be {_describe_layers(wanted)}")


def _describe_layers(network: Network) -> str:
    return ", ".join(f"{len(layer.bias)} {layer.activation}" for layer in network.encoder + network.decoder)


def network_as_type(network: Network, dtype: np.dtype) -> Network:
    sides = network.encoder, network.decoder
    return Network(
        *(tuple(layer.converted(lambda each: each.astype(dtype, order="C")) for layer in side) for side in sides)
    )


def _logit(shares: np.ndarray) -> np.ndarray:
    shares = np.clip(shares, 1e-3, 1 - 1e-3)
    return np.log(shares / (1 - shares))
