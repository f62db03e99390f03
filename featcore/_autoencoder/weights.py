"""An autoencoder's parameters, as views of one flat vector; where they start; and their value in the rows' units."""

import dataclasses
import math
from itertools import pairwise
from typing import Any, Self

import numpy as np

from featcore._autoencoder.design import Design, Units
from featcore._descent.terms import to_unit_rows
from featcore._network import Layer, Network, dense


class Weights:
    """Each list runs from the input inwards. Both of a layer's matrices have one row for each of its units."""

    def __init__(self, design: Design, n_features: int, x: np.ndarray) -> None:
        self.design, self.x, self._used = design, x, 0
        sizes = list(pairwise((n_features, *design.widths)))
        self.encoding = [self._next(units, inputs) for inputs, units in sizes]
        self.decoding = self.encoding if design.tied else [self._next(units, inputs) for inputs, units in sizes]
        self.code_biases = [self._next(units) for _, units in sizes]
        self.output_biases = [self._next(inputs) for inputs, _ in sizes]

    def _next(self, *shape: int) -> np.ndarray:
        start, self._used = self._used, self._used + math.prod(shape)
        return self.x[start : self._used].reshape(shape)

    @classmethod
    def zeros(cls, design: Design, n_features: int) -> Self:
        return cls(design, n_features, np.zeros(count_parameters(design, n_features)))

    def network(self) -> Network:
        design = self.design
        encoder = [
            Layer(matrix.T, bias, design.activation, design.k)
            for matrix, bias in zip(self.encoding, self.code_biases, strict=True)
        ]
        decoder = [
            Layer(matrix, bias, design.activation if number else design.output_activation)
            for number, (matrix, bias) in enumerate(zip(self.decoding, self.output_biases, strict=True))
        ]
        return Network(tuple(encoder), tuple(reversed(decoder)))

    def add(self, number: int, inputs: Any, delta: Any) -> None:
        """As a gradient: take in the share of the network's layer of this number, counting on through the decoder."""
        depth = len(self.encoding)
        if number < depth:
            self.encoding[number] += delta.T @ inputs
            bias = self.code_biases[number]
        else:
            self.decoding[2 * depth - 1 - number] += inputs.T @ delta
            bias = self.output_biases[2 * depth - 1 - number]
        if self.design.bias:
            bias += np.ones(delta.shape[0], delta.dtype) @ delta

    def draw(self, rows: np.ndarray, target: np.ndarray, random: np.random.Generator) -> None:
        """A start for one layer. The encoder is the decoder's copy, and the output is the mean row."""
        design, [encoding], [decoding] = self.design, self.encoding, self.decoding
        decoding[:] = encoding[:] = to_unit_rows(random.standard_normal(decoding.shape))
        if design.penalty == "kl" and design.bias:
            self.code_biases[0][:] = _logit(np.array(design.rho))
        if design.activation != "sigmoid" and not (design.tied and design.unit_atoms):
            output = dense(self.network().encoder[0](rows)) @ decoding
            gain = min(float(np.vdot(output, rows) / (np.vdot(output, output) or 1)), 1) or 1
            encoding *= math.sqrt(abs(gain)) if design.tied else abs(gain)
        elif design.output_activation == "sigmoid" and not design.tied:  # such rows are not scaled to unit variance
            encoding /= float(rows.std()) or 1
        if design.bias:
            mean = target.mean(axis=0, dtype=np.float64)
            made = dense(self.network().encoder[0](rows)).mean(axis=0) @ decoding
            self.output_biases[0][:] = (_logit(mean) if design.output_activation == "sigmoid" else mean) - made

    def restart(self, units: np.ndarray, directions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Point some units of one layer along these directions. Returns the places in ``x`` that changed."""
        [encoding], [decoding], [biases] = self.encoding, self.decoding, self.code_biases
        others = np.delete(np.arange(len(biases)), units)
        for matrix in (encoding, decoding):
            matrix[units] = directions * (np.median(np.linalg.norm(matrix[others], axis=1)) if len(others) else 1)
        biases[units] = np.median(biases[others]) if len(others) else 0
        marks = Weights(self.design, rows.shape[1], np.zeros(len(self.x), bool))
        marks.encoding[0][units] = marks.decoding[0][units] = marks.code_biases[0][units] = True
        return np.flatnonzero(marks.x)

    def in_own_units(self, units: Units) -> Network:
        """The same network for rows that are not scaled, and still hold the offset."""
        copy = Weights(dataclasses.replace(self.design, tied=False), len(units.mean), self._untied())
        copy._rescale(units, 1)
        if self.design.output_activation == "identity":
            copy.output_biases[0] += units.offset
        copy.code_biases[0] -= copy.encoding[0] @ units.offset
        return copy.network()

    def take(self, network: Network, units: Units) -> None:
        """The reverse of `in_own_units`."""
        design, encoder, decoder = self.design, network.encoder, network.decoder[::-1]
        parts = [layer.weight.T for layer in encoder] + [layer.weight for layer in decoder]
        parts += [layer.bias for layer in encoder + decoder]
        flat = np.concatenate([part.ravel() for part in parts], dtype=np.float64)
        copy = Weights(dataclasses.replace(design, tied=False), len(units.mean), flat)
        copy.code_biases[0] += copy.encoding[0] @ units.offset
        if design.output_activation == "identity":
            copy.output_biases[0] -= units.offset
        copy._rescale(units, -1)
        for mine, theirs in zip(self._parts(), copy._parts(), strict=True):
            mine[:] = theirs

    def _parts(self) -> list[np.ndarray]:
        return [*self.encoding, *self.decoding, *self.code_biases, *self.output_biases]

    def _untied(self) -> np.ndarray:
        return np.concatenate([part.ravel() for part in self._parts()], dtype=np.float64)

    def _rescale(self, units: Units, power: int) -> None:
        outer, hidden = units.scale**power, units.hidden(self.design) ** power
        self.encoding[0] *= hidden / outer
        self.decoding[0] *= outer / hidden
        self.output_biases[0] *= outer
        for bias in self.code_biases + self.output_biases[1:]:
            bias *= hidden


def count_parameters(design: Design, n_features: int) -> int:
    return sum((2 - design.tied) * a * b + a + b for a, b in pairwise((n_features, *design.widths)))


def _logit(shares: np.ndarray) -> np.ndarray:
    shares = np.clip(shares, 1e-3, 1 - 1e-3)
    return np.log(shares / (1 - shares))
