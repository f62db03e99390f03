"""Products with sparse codes, which touch only the rows that the codes name."""

import numpy as np

from featcore._kernels.candidates import dot
from featcore._kernels.jit import kernel, part
from featcore._kernels.parts import less_rows
from featcore._kernels.simd import lanes, load, prefetch, rolled, store


@part
def fetch_ahead(row: np.ndarray) -> None:
    for at in range(0, len(row), lanes(row)):
        prefetch(row, at)


@part
def take_away(out: np.ndarray, table: np.ndarray, picks: np.ndarray, weights: np.ndarray) -> None:
    """Subtract ``Σ weights[i] · table[picks[i]]`` from ``out``."""
    whole = len(out) - len(out) % lanes(out)
    for at in range(0, whole, lanes(out)):
        store(out, at, less_rows(load(out, at), table, picks, weights, len(picks), at))
    for i in range(len(picks) if whole < len(out) else 0):
        rolled()
        row, weight = table[np.uint32(picks[i])], weights[i]
        for f in range(np.uint64(whole), np.uint64(len(out))):
            out[f] -= weight * row[f]


@kernel
def subtract_products(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    """Subtract a CSR matrix times ``table`` from ``out``."""
    for row in range(len(out)):
        first, last = indptr[row], indptr[row + 1]
        take_away(out[row], table, indices[first:last], data[first:last])


@kernel
def some_products(rows: np.ndarray, others: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
    """Compute ``rows @ others.T``, at only these columns of each row."""
    count = indices.shape[1]
    for row in range(len(rows)):
        for i in range(count):
            fetch_ahead(others[np.uint32(indices[row, min(i + 2, count - 1)])])
            out[row, i] = dot(rows[row], others[np.uint32(indices[row, i])])


@kernel
def paired_products(
    rows: np.ndarray, owners: np.ndarray, others: np.ndarray, indices: np.ndarray, out: np.ndarray
) -> None:
    """Compute ``rows[owners[i]] · others[indices[i]]`` for each i."""
    for i in range(len(out)):
        fetch_ahead(others[np.uint32(indices[min(i + 2, len(out) - 1)])])
        out[i] = dot(rows[np.uint32(owners[i])], others[np.uint32(indices[i])])
