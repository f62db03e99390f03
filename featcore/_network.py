"""Feed-forward encoders and decoders: how ICA, RICA and the autoencoders code a row."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy import sparse

from featcore._coding import pieces
from featcore._kernels.network import top_k
from featcore._kernels.parts import Solutions, soft_threshold

ACTIVATIONS = ("sigmoid", "relu", "identity")


def activate(name: str, values: np.ndarray) -> np.ndarray:
    """In place."""
    if name == "relu":
        np.maximum(values, 0, out=values)
    elif name == "sigmoid":
        np.clip(values, -40, 40, out=values)  # beyond this come overflow and subnormal numbers
        np.exp(np.negative(values, out=values), out=values)
        values += 1
        np.reciprocal(values, out=values)
    return values


@dataclass(frozen=True, eq=False)
class Layer:
    """``activation(rows @ weight + bias)``, of which only each row's ``k`` largest values are kept, if it is set."""

    weight: np.ndarray  # (n_inputs, n_outputs)
    bias: np.ndarray
    activation: str = "identity"
    k: int | None = None

    def __call__(self, rows: Any) -> Any:
        """With ``k``, a CSR array that has exactly k entries a row, in no order, and may hold zeros."""
        values = rows @ self.weight.astype(rows.dtype, copy=False)
        values += self.bias.astype(rows.dtype, copy=False)
        if self.k is None:
            return activate(self.activation, values)
        kept, indices = np.empty((len(values), self.k), values.dtype), np.empty((len(values), self.k), np.int32)
        top_k(values, kept, indices)
        starts = np.arange(0, kept.size + 1, self.k, dtype=np.int32)
        return sparse.csr_array((activate(self.activation, kept).ravel(), indices.ravel(), starts), values.shape)


def through(layers: tuple[Layer, ...], rows: Any) -> Any:
    return reduce(lambda values, layer: layer(values), layers, rows)


def dense(values: Any) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else values


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """The coder of a model that needs no search: layers from a row to its code, and layers back."""

    encoder: tuple[Layer, ...]
    decoder: tuple[Layer, ...]

    @classmethod
    def linear(cls, forward: np.ndarray, backward: np.ndarray, mean: np.ndarray | None = None) -> Self:
        """With a ``mean``, its biases take that away and give it back."""
        biases = (
            (np.zeros(len(backward)), np.zeros(len(forward)))
            if mean is None
            else (-np.einsum("i,ij", mean, forward), mean)
        )
        pairs = zip((forward, backward), biases, strict=True)
        return cls(*((Layer(weight, bias.astype(weight.dtype)),) for weight, bias in pairs))

    def __repr__(self) -> str:
        widths = [len(self.encoder[0].weight), *(len(layer.bias) for layer in self.encoder)]
        last = self.encoder[-1]
        return f"Network({'-'.join(map(str, widths))}, {last.activation}{f', k={last.k}' if last.k else ''})"

    def _atoms(self) -> np.ndarray:
        """The decoder's weights; for several layers, their product."""
        return reduce(np.matmul, [layer.weight for layer in self.decoder])

    def _code(self, rows: np.ndarray) -> Solutions:
        tile = max(2**18 // max(len(layer.bias) for layer in self.encoder), 256)
        starts = range(0, max(len(rows), 1), tile)
        return pieces.joined([_compressed(through(self.encoder, rows[at : at + tile])) for at in starts])

    def _arguments(self) -> dict[str, Any]:
        return {
            "encoder": [{"activation": layer.activation, "k": layer.k} for layer in self.encoder],
            "decoder": [{"activation": layer.activation} for layer in self.decoder],
        }

    def _tensors(self) -> dict[str, np.ndarray]:
        tensors = {
            f"{side}.{number}.{name}": getattr(layer, name)
            for side in ("encoder", "decoder")
            for number, layer in enumerate(getattr(self, side))
            for name in ("weight", "bias")
        }
        if len(self.decoder) == 1:
            del tensors["decoder.0.weight"]  # it is stored as the atoms
        return tensors

    @classmethod
    def _read(cls, arguments: dict[str, Any], tensors: dict[str, np.ndarray]) -> Self:
        """Takes its own tensors out of ``tensors``."""
        tensors.setdefault("decoder.0.weight", tensors["atoms"])

        def layers(side: str) -> tuple[Layer, ...]:
            return tuple(
                Layer(tensors.pop(f"{side}.{number}.weight"), tensors.pop(f"{side}.{number}.bias"), **rest)
                for number, rest in enumerate(arguments[side])
            )

        return cls(layers("encoder"), layers("decoder"))


def _compressed(codes: Any) -> Solutions:
    status = np.zeros(codes.shape[0], np.int8)
    if sparse.issparse(codes):
        codes.eliminate_zeros()
        codes.sort_indices()
        return Solutions(codes.indptr, codes.indices, codes.data, status)
    room = np.empty(codes.size, np.int32), np.empty(codes.size, codes.dtype)
    found = Solutions(np.zeros(len(codes) + 1, np.int32), *room, status)
    soft_threshold(codes, 0.0, found)
    return pieces.trimmed(found)
