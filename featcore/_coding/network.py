"""Feed-forward encoders and decoders: how ICA, RICA and the autoencoders code a row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np
from scipy import sparse

from featcore import _torch
from featcore._base import InputError
from featcore._coding.batches import concatenate_codes, from_csr, times_matrix, trim_codes
from featcore._coding.coder import Coder, EncodeFunction
from featcore._coding.device_encoder import DenseEncoder
from featcore._coding.prepared import Encoder
from featcore._kernels import CodeBatch, soft_threshold, top_k

ACTIVATIONS = ("sigmoid", "relu", "identity", "signed")
"""The last is the identity too, but its values are kept for their size, whatever their sign."""

_SIDES = ("encoder", "decoder")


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
    """Computes ``activation(rows @ weight + bias)``.

    With ``k``, only each row's k largest inputs to the activation count. With a ``threshold``, only those above it do.
    """

    weight: np.ndarray  # (n_inputs, n_outputs)
    bias: np.ndarray
    activation: str = "identity"
    k: int | None = None
    threshold: np.ndarray | None = None  # for each output

    def __call__(self, rows: Any) -> Any:
        """Apply the layer.

        With ``k`` on the host, the result is a CSR array of exactly k entries a row, unordered and perhaps zero.
        """
        values = times_matrix(rows, self.weight)
        values += self.bias.astype(rows.dtype, copy=False)
        if self.k is None and self.threshold is None:
            return activate(self.activation, values)
        scores = np.abs(values) if self.activation == "signed" else values
        if self.k is None:
            is_kept = scores > self.threshold
            return activate(self.activation, values) * is_kept
        owners, units = largest_in_rows(scores, self.k)
        kept = activate(self.activation, values[owners, units])
        if self.threshold is not None:
            kept *= scores[owners, units] > self.threshold[units]
        if _torch.is_on_device(values):
            values[...] = 0
            values[owners, units] = kept
            return values
        return sparse.csr_array((kept, units, np.arange(0, len(kept) + 1, self.k, dtype=np.int32)), values.shape)

    def converted(self, convert: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Return the layer with each of its arrays converted."""
        threshold = None if self.threshold is None else convert(self.threshold)
        return replace(self, weight=convert(self.weight), bias=convert(self.bias), threshold=threshold)


def largest_in_rows(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Find each row's k largest scores, in any order. Returns the rows' numbers and the columns', flat."""
    if _torch.is_on_device(scores):
        return _torch.top_k(scores, k)
    top_k(scores, np.empty((len(scores), k), scores.dtype), columns := np.empty((len(scores), k), np.int32))
    return np.repeat(np.arange(len(scores), dtype=np.int32), k), columns.ravel()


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
        rules = f", k={last.k}" * bool(last.k) + ", with thresholds" * (last.threshold is not None)
        return f"Network({'-'.join(map(str, widths))}, {last.activation}{rules})"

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

    @property
    def _is_nonnegative(self) -> bool:
        return self.encoder[-1].activation in ("relu", "sigmoid")

    def _decode(self, codes: Any, atoms: np.ndarray) -> np.ndarray:
        return apply_layers(self.decoder, codes)

    def _to_torch(self, atoms: np.ndarray) -> Any:
        sides = ([_torch.LayerModule(**vars(layer)) for layer in layers] for layers in (self.encoder, self.decoder))
        return _torch.NetworkCoder(*sides)

    def _to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arguments = {
            "encoder": [{"activation": layer.activation, "k": layer.k} for layer in self.encoder],
            "decoder": [{"activation": layer.activation} for layer in self.decoder],
        }
        tensors: dict[str, np.ndarray] = {}
        for side, layers in (("encoder", self.encoder), ("decoder", self.decoder)):
            for number, layer in enumerate(layers):
                tensors |= {f"{side}.{number}.weight": layer.weight, f"{side}.{number}.bias": layer.bias}
                if layer.threshold is not None:
                    tensors[f"{side}.{number}.threshold"] = layer.threshold
        if len(self.decoder) == 1:
            del tensors["decoder.0.weight"]  # it is stored as the atoms
        return arguments, tensors

    @classmethod
    def _from_stored(cls, arguments: dict[str, Any], tensors: dict[str, np.ndarray]) -> Self:
        tensors.setdefault("decoder.0.weight", tensors["atoms"])

        def layer(name: str, rest: dict[str, Any]) -> Layer:
            weight, bias = tensors.pop(f"{name}.weight"), tensors.pop(f"{name}.bias")
            return Layer(weight, bias, threshold=tensors.pop(f"{name}.threshold", None), **rest)

        sides = ([layer(f"{side}.{at}", rest) for at, rest in enumerate(arguments[side])] for side in _SIDES)
        return cls(*map(tuple, sides))

    @property
    def _format_version(self) -> int:
        return 5 if any(each.threshold is not None or each.activation == "signed" for each in self.encoder) else 1


class _NetworkEncoder(Encoder):
    def __init__(self, atoms: np.ndarray, layers: tuple[Layer, ...]) -> None:
        super().__init__(atoms)
        self._layers, self._on_device = layers, None
        if _torch.current_device():
            there = partial(apply_layers, tuple(layer.converted(_torch.to_device) for layer in layers))
            self._on_device = DenseEncoder(atoms, there, max(len(layer.bias) for layer in layers))

    def code(self, rows: np.ndarray, has_missing: bool = False) -> CodeBatch:
        if has_missing:
            raise InputError("a network mixes all features of a row as it codes, so it cannot take missing values")
        if self._on_device:
            return self._on_device.code(rows)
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
