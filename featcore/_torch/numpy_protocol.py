"""The NumPy functions that a `DeviceArray` computes where it is."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

UFUNCS: dict[Any, Callable[..., Any]] = {
    np.add: torch.add,
    np.subtract: torch.sub,
    np.multiply: torch.mul,
    np.divide: torch.div,
    np.negative: torch.neg,
    np.reciprocal: torch.reciprocal,
    np.absolute: torch.abs,
    np.square: torch.square,
    np.sqrt: torch.sqrt,
    np.exp: torch.exp,
    np.log: torch.log,
    np.tanh: torch.tanh,
    np.maximum: torch.maximum,
    np.minimum: torch.minimum,
    np.greater: torch.gt,
    np.greater_equal: torch.ge,
    np.less: torch.lt,
    np.less_equal: torch.le,
    np.equal: torch.eq,
    np.not_equal: torch.ne,
    np.bitwise_and: torch.bitwise_and,
    np.matmul: torch.matmul,
    np.vecdot: torch.linalg.vecdot,
}


def _searchsorted(edges: torch.Tensor, values: torch.Tensor, side: str = "left") -> torch.Tensor:
    return torch.searchsorted(edges.contiguous(), values.contiguous(), side=side)


def _einsum(subscripts: str, *operands: torch.Tensor) -> torch.Tensor:
    """Sum products along an axis directly. PyTorch would make each sum a matrix product of its own."""
    axis = {"ij,ij->i": 1, "ij,ij->j": 0}.get(subscripts)
    return torch.einsum(subscripts, *operands) if axis is None else (operands[0] * operands[1]).sum(axis)


def _bincount(numbers: torch.Tensor, weights: torch.Tensor | None = None, minlength: int = 0) -> torch.Tensor:
    """Count numbers that are all below ``minlength``, which spares waiting for the largest."""
    weights = torch.ones_like(numbers) if weights is None else weights
    return weights.new_zeros(minlength).index_add_(0, numbers, weights)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.empty_like: torch.empty_like,
    np.zeros_like: torch.zeros_like,
    np.ones_like: torch.ones_like,
    np.concatenate: torch.cat,
    np.stack: torch.stack,
    np.einsum: _einsum,
    np.vdot: lambda a, b: (a * b).sum(),
    np.clip: torch.clamp,
    np.where: torch.where,
    np.nonzero: lambda mask: mask.nonzero(as_tuple=True),
    np.argsort: lambda values, stable: torch.argsort(values, stable=stable),
    np.searchsorted: _searchsorted,
    np.bincount: _bincount,
    np.nan_to_num: torch.nan_to_num,
}
