"""A model as a ``torch.nn.Module``."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from featcore._base import InputError
from featcore._torch.search import BatchSearch, UnitAtoms

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"sigmoid": torch.sigmoid, "relu": torch.relu}


def _frozen(values: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(np.array(values, order="C")), requires_grad=False)


class LayerModule(nn.Module):
    """Computes ``activation(rows @ weight + bias)``, for the units that ``k`` or ``threshold`` keep."""

    def __init__(
        self, weight: np.ndarray, bias: np.ndarray, activation: str, k: int | None, threshold: np.ndarray | None
    ) -> None:
        super().__init__()
        self.weight, self.bias = _frozen(weight), _frozen(bias)
        self.threshold = None if threshold is None else _frozen(threshold)
        self.activation, self.k = activation, k

    def forward(self, rows: Tensor) -> Tensor:
        values = rows @ self.weight.to(rows.dtype) + self.bias.to(rows.dtype)
        scores = values.detach().abs() if self.activation == "signed" else values.detach()
        values = _ACTIVATIONS[self.activation](values) if self.activation in _ACTIVATIONS else values
        if self.k is not None:
            units = scores.topk(self.k, sorted=False).indices
            values = torch.zeros_like(values).scatter(-1, units, values.gather(-1, units))
        return values if self.threshold is None else torch.where(scores > self.threshold, values, 0)

    def extra_repr(self) -> str:
        rules = f", k={self.k}" * bool(self.k) + ", with thresholds" * (self.threshold is not None)
        return f"{len(self.weight)} to {len(self.bias)}, {self.activation}{rules}"


class NetworkCoder(nn.Module):
    def __init__(self, encoder: Sequence[LayerModule], decoder: Sequence[LayerModule]) -> None:
        super().__init__()
        self.encoder, self.decoder = nn.Sequential(*encoder), nn.Sequential(*decoder)

    def encode(self, rows: Tensor) -> Tensor:
        return self.encoder(rows)

    def decode(self, codes: Tensor) -> Tensor:
        return self.decoder(codes)


class _DictionaryCoder(nn.Module):
    def __init__(self, atoms: np.ndarray) -> None:
        super().__init__()
        self.atoms = _frozen(atoms)

    def decode(self, codes: Tensor) -> Tensor:
        return codes @ self.atoms.to(codes.dtype)


class SearchingCoder(_DictionaryCoder):
    def __init__(self, atoms: np.ndarray, search: BatchSearch) -> None:
        super().__init__(atoms)
        self.search = search

    def encode(self, rows: Tensor) -> Tensor:
        atoms = self.atoms.to(rows.dtype)
        return self.search.differentiable(rows, atoms, self.search(rows, UnitAtoms(atoms)))


class ShrinkingCoder(_DictionaryCoder):
    def __init__(self, atoms: np.ndarray, alpha: float) -> None:
        super().__init__(atoms)
        self.alpha = alpha

    def encode(self, rows: Tensor) -> Tensor:
        correlations = rows @ self.atoms.to(rows.dtype).T
        return nn.functional.softshrink(correlations, self.alpha) if self.alpha else correlations


class HostCoder(_DictionaryCoder):
    """Hands rows to another package's coder, in NumPy. Its codes have no gradient."""

    def __init__(self, atoms: np.ndarray, code: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(atoms)
        self._code = code

    def encode(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(self._code(rows.detach().cpu().numpy())).to(rows)


class AffineModule(nn.Module):
    """Centres and whitens. The mean is kept in two parts, since float32 alone would blur a large one."""

    def __init__(self, mean: np.ndarray, forward: np.ndarray, backward: np.ndarray, dtype: np.dtype) -> None:
        super().__init__()
        rough = mean.astype(dtype)
        arrays = {"mean": rough, "rest_of_mean": mean - rough, "whiten": forward, "unwhiten": backward}
        for name, values in arrays.items():
            self.register_buffer(name, torch.tensor(np.array(values, dtype, order="C")))

    def forward(self, rows: Tensor) -> Tensor:
        return _times(rows - self.mean.to(rows.dtype) - self.rest_of_mean.to(rows.dtype), self.whiten)

    def undo(self, rows: Tensor) -> Tensor:
        return _times(rows, self.unwhiten) + self.rest_of_mean.to(rows.dtype) + self.mean.to(rows.dtype)


def _times(rows: Tensor, factor: Tensor) -> Tensor:
    return rows @ factor.to(rows.dtype) if factor.ndim else rows * factor.to(rows.dtype)


class ModelModule(nn.Module):
    """Codes and reconstructs raw rows of the shape (..., n_features). `Model.to_torch` makes it.

    It computes in float32 or wider, also under autocast, and its results have the type of their input.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        coder: Any,
        affine: AffineModule | None,
        contrast: dict[str, Any],
        norm_range: tuple[float, float] | None,
    ) -> None:
        super().__init__()
        (self.n_components, self.n_features), self.affine, self.coder = shape, affine, coder
        self.contrast, self.norm_range = contrast, norm_range

    def encode(self, x: Tensor) -> Tensor:
        """Return dense codes, (..., n_components)."""
        with _in_full_precision(x):
            return _shaped_like(x, self._encode(self._flat(x, self.n_features, "x")))

    def decode(self, codes: Tensor, like: Tensor | None = None) -> Tensor:
        """Reconstruct raw rows. If the model takes away each row's mean or contrast, ``like`` gives them back."""
        with _in_full_precision(codes):
            if like is not None and like.shape[:-1] != codes.shape[:-1]:
                raise InputError(f"like must have one row for each code, not the shape {tuple(like.shape)}")
            raw = None if like is None else self._flat(like, self.n_features, "like")
            return _shaped_like(codes, self._decode(self._flat(codes, self.n_components, "codes"), raw))

    def forward(self, x: Tensor) -> Tensor:
        """Code and reconstruct. Rows whose norm is outside ``norm_range``, if that is set, come back unchanged."""
        with _in_full_precision(x):
            rows = self._flat(x, self.n_features, "x")
            if self.norm_range is None:
                return _shaped_like(x, self._decode(self._encode(rows), rows))
            norms = torch.linalg.vector_norm(rows.detach(), dim=1)
            usual = rows[is_usual := (norms >= self.norm_range[0]) & (norms <= self.norm_range[1])]
            return _shaped_like(x, rows.index_put((is_usual,), self._decode(self._encode(usual), usual)))

    def _encode(self, rows: Tensor) -> Tensor:
        rows = self._normalized(rows)[0]
        return self.coder.encode(rows if self.affine is None else self.affine(rows))

    def _decode(self, codes: Tensor, like: Tensor | None) -> Tensor:
        rows = self.coder.decode(codes)
        rows = rows if self.affine is None else self.affine.undo(rows)
        _, mean, spread = (None, 0, 1) if like is None else self._normalized(like)
        return rows * spread + mean

    def _normalized(self, rows: Tensor) -> tuple[Tensor, Any, Any]:
        """Take away each row's own mean and contrast, if the model does. Returns those too."""
        mean, spread = 0, 1
        for _ in range(2 * self.contrast.get("remove_mean", False)):  # the second takes away the first one's rounding
            by_channel = rows.unflatten(1, (-1, self.contrast.get("channels", 1)))
            more = by_channel.mean(1, keepdim=True).expand_as(by_channel).flatten(1)
            rows, mean = rows - more, mean + more
        if (epsilon := self.contrast.get("epsilon")) is not None:
            spread = (rows.square().mean(1, keepdim=True) + epsilon).clamp(min=torch.finfo(rows.dtype).tiny).sqrt()
            rows = rows / (spread + self.contrast.get("offset", 0))
        return rows, mean, spread

    def _flat(self, values: Tensor, width: int, name: str) -> Tensor:
        if values.shape[-1:] != (width,) or values.is_complex():
            raise InputError(f"{name} must be real, and have the shape (..., {width}), not {tuple(values.shape)}")
        return values.reshape(-1, width).to(torch.promote_types(values.dtype, torch.float32))


def _in_full_precision(given: Any) -> Any:
    if not isinstance(given, Tensor):
        raise InputError(f"the module takes a tensor, not a {type(given).__name__}; the model itself takes any array")
    return torch.autocast(given.device.type, enabled=False)


def _shaped_like(given: Tensor, rows: Tensor) -> Tensor:
    return rows.reshape(*given.shape[:-1], rows.shape[1]).to(given.dtype if given.is_floating_point() else rows.dtype)
