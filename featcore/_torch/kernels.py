"""The counterparts of the Numba kernels that learners use. Each takes arrays of which one or more is on a device."""

import math
from typing import Any

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from featcore._torch.arrays import DeviceArray, tensor_on, tensor_type


def _tensors(*arrays: Any) -> list[torch.Tensor]:
    device = next(each.tensor.device for each in arrays if isinstance(each, DeviceArray))
    return [tensor_on(device, each) for each in arrays]


def row_norms(rows: Any) -> np.ndarray:
    """Return each row's norm to the host. It is summed in float64 where the device has that."""
    precise = tensor_type(np.float64, rows.tensor.device)
    return np.asarray(DeviceArray(torch.linalg.vector_norm(rows.tensor, dim=1, dtype=precise)), np.float64)


def moments(rows: DeviceArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' mean and their centred scatter to the host."""
    centred = rows.tensor.to(torch.float64, copy=True)
    centred -= (mean := centred.mean(0))
    centred -= (rest := centred.mean(0))  # or the first sum's rounding would pass for variance
    return (mean + rest).cpu().numpy(), (centred.T @ centred).cpu().numpy()


def zeros_beside(other: Any, shape: tuple[int, ...]) -> Any:
    return DeviceArray(other.tensor.new_zeros(shape))


def sparse_product(indptr: Any, indices: Any, data: Any, table: Any, beside: Any) -> Any:
    """Multiply a CSR matrix by a table, on the device of another array."""
    starts, picks, weights, rows = (tensor_on(beside.tensor.device, each) for each in (indptr, indices, data, table))
    return DeviceArray(_bags(starts, picks, weights.to(rows.dtype), rows))


def paired_products(rows: Any, indptr: Any, atoms: Any, indices: Any) -> Any:
    """Compute ``rows @ atoms.T`` at a CSR matrix's entries. It is the gradient of `sparse_product`, which is fused."""
    left, starts, table, picks = _tensors(rows, indptr, atoms, indices)
    with torch.enable_grad():
        weights = left.new_zeros(len(picks), requires_grad=True)
        return DeviceArray(torch.autograd.grad(_bags(starts, picks, weights, table), weights, left)[0])


def _bags(starts: torch.Tensor, picks: torch.Tensor, weights: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    return embedding_bag(picks.long(), table.contiguous(), starts[:-1].long(), mode="sum", per_sample_weights=weights)


def top_k(scores: Any, k: int) -> tuple[Any, Any]:
    """Find each row's k largest scores, in any order. Returns the rows' numbers and the columns', flat."""
    columns = scores.tensor.topk(k, sorted=False).indices
    owners = torch.arange(len(columns), device=columns.device).repeat_interleave(k)
    return DeviceArray(owners), DeviceArray(columns.reshape(-1))


def group_cuts(scores: Any, n_rows: int, k: int) -> Any:
    """Give each row the least of the k × rows largest scores in its group of so many rows, as a column."""
    whole, cuts = len(scores) - len(scores) % n_rows, []
    for part, size in ((scores.tensor[:whole], n_rows), (scores.tensor[whole:], len(scores) - whole)):
        if len(part):
            largest = part.reshape(len(part) // size, -1).topk(k * size, sorted=False).values
            cuts.append(largest.amin(1).repeat_interleave(size))
    return DeviceArray(torch.cat(cuts)[:, None] if cuts else scores.tensor[:, :1])


def adam(gradient: Any, mean: Any, square: Any, rate: float, count: int) -> None:
    """Update the running means, and turn the gradient into Adam's step, all in place."""
    slope, first, second = gradient.tensor, mean.tensor, square.tensor
    first.lerp_(slope, 0.1)
    second.mul_(0.999).addcmul_(slope, slope, value=0.001)
    torch.div(first, second.sqrt().add_(1e-10), out=slope).mul_(-rate * math.sqrt(1 - 0.999**count) / (1 - 0.9**count))
