"""Feed-forward encoders and decoders: how ICA, RICA and the autoencoders code a row."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy import sparse

from featcore._base import InputError
from featcore._coding.batches import concatenate_codes, from_csr, times_matrix, trim_codes
from featcore._coding.coder import Coder, EncodeFunction
from featcore._coding.prepared import Encoder
from featcore._kernels import CodeBatch, soft_threshold, top_k

ACTIVATIONS = ("sigmoid", "relu", "identity")


def activate(name: str, values: np.ndarray) -> np.ndarray:
    """Apply an activation function in place."""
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
    """Computes ``activation(rows @ weight + bias)``, and keeps only each row's ``k`` largest values if that is set."""

    weight: np.ndarray  # (n_inputs, n_outputs)
    bias: np.ndarray
    activation: str = "identity"
    k: int | None = None

    def __call__(self, rows: Any) -> Any:
        """Apply the layer.

        With ``k``, the result is a CSR array of exactly k entries a row, unordered and perhaps zero.
        """
        values = times_matrix(rows, self.weight)
        values += self.bias.astype(rows.dtype, copy=False)
        if self.k is None:
            return activate(self.activation, values)
        kept, indices = np.empty((len(values), self.k), values.dtype), np.empty((len(values), self.k), np.int32)
        top_k(values, kept, indices)
        starts = np.arange(0, kept.size + 1, self.k, dtype=np.int32)
        return sparse.csr_array((activate(self.activation, kept).ravel(), indices.ravel(), starts), values.shape)


def apply_layers(layers: tuple[Layer, ...], rows: Any) -> Any:
    return reduce(lambda values, layer: layer(values), layers, rows)


def dense(values: Any) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else values


@dataclass(frozen=True)
class Network(Coder):
    """Codes with no search, by layers from a row to its code, and decodes by layers back.

    Its penalty belongs to its training, so a code has no `cost`.
    """

    encoder: tuple[Layer, ...]
    decoder: tuple[Layer, ...]

    _takes_any_atoms = False

    @classmethod
    def linear(cls, forward: np.ndarray, backward: np.ndarray, mean: np.ndarray | None = None) -> Self:
        """Make a network of one linear layer each way. With a ``mean``, its biases take that away and give it back."""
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

    def prepare(self, atoms: np.ndarray) -> EncodeFunction:
        self._check_atoms(atoms)
        return _NetworkEncoder(atoms, self.encoder)

    def _atoms(self) -> np.ndarray:
        """Return the decoder's weights; for several layers, their product."""
        return reduce(np.matmul, [layer.weight for layer in self.decoder])

    def _check_atoms(self, atoms: np.ndarray) -> None:
        if (shape := (len(self.encoder[-1].bias), len(self.encoder[0].weight))) != atoms.shape:
            raise InputError(f"{self} goes with atoms of the shape {shape}, not {atoms.shape}")

    def _max_nonzeros(self, n_atoms: int, n_features: int) -> int:
        return self.encoder[-1].k or n_atoms

    def _decode(self, codes: Any, atoms: np.ndarray) -> np.ndarray:
        return apply_layers(self.decoder, codes)

    def _to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arguments = {
            "encoder": [{"activation": layer.activation, "k": layer.k} for layer in self.encoder],
            "decoder": [{"activation": layer.activation} for layer in self.decoder],
        }
        tensors: dict[str, np.ndarray] = {}
        for side, layers in (("encoder", self.encoder), ("decoder", self.decoder)):
            for number, layer in enumerate(layers):
                tensors |= {f"{side}.{number}.weight": layer.weight, f"{side}.{number}.bias": layer.bias}
        if len(self.decoder) == 1:
            del tensors["decoder.0.weight"]  # it is stored as the atoms
        return arguments, tensors

    @classmethod
    def _from_stored(cls, arguments: dict[str, Any], tensors: dict[str, np.ndarray]) -> Self:
        tensors.setdefault("decoder.0.weight", tensors["atoms"])

        def layers(side: str) -> tuple[Layer, ...]:
            return tuple(
                Layer(tensors.pop(f"{side}.{number}.weight"), tensors.pop(f"{side}.{number}.bias"), **rest)
                for number, rest in enumerate(arguments[side])
            )

        return cls(layers("encoder"), layers("decoder"))


class _NetworkEncoder(Encoder):
    def __init__(self, atoms: np.ndarray, layers: tuple[Layer, ...]) -> None:
        super().__init__(atoms)
        self._layers = layers

    def code(self, rows: np.ndarray, has_missing: bool = False) -> CodeBatch:
        if has_missing:
            raise InputError("a network mixes all features of a row as it codes, so it cannot take missing values")
        height = max(2**18 // max(len(layer.bias) for layer in self._layers), 256)
        starts = range(0, max(len(rows), 1), height)
        return concatenate_codes([_compressed(apply_layers(self._layers, rows[at : at + height])) for at in starts])


def _compressed(codes: Any) -> CodeBatch:
    """Drop the zeros from a layer's dense or sparse output."""
    if sparse.issparse(codes):
        codes.eliminate_zeros()
        codes.sort_indices()
        return from_csr(codes)
    room = np.empty(codes.size, np.int32), np.empty(codes.size, codes.dtype)
    found = CodeBatch(np.zeros(len(codes) + 1, np.int32), *room, np.zeros(len(codes), np.int8))
    soft_threshold(codes, 0.0, found)
    return trim_codes(found)
