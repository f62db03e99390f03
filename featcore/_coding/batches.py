"""Joining and converting the pieces of a sparse code matrix."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from featcore import _torch
from featcore._kernels import CodeBatch, subtract_products


def trim_codes(batch: CodeBatch) -> CodeBatch:
    """Return a batch without the spare room that the kernel was given."""
    used = batch.indptr[-1]
    if used == len(batch.data):
        return batch
    return batch._replace(indices=batch.indices[:used].copy(), data=batch.data[:used].copy())


def concatenate_codes(batches: Sequence[CodeBatch]) -> CodeBatch:
    if len(batches) == 1:
        return batches[0]
    return collect_codes(
        batches, sum(len(batch.status) for batch in batches), sum(len(batch.data) for batch in batches)
    )


def collect_codes(batches: Iterable[CodeBatch], n_rows: int, room: int = 0) -> CodeBatch:
    """Join pieces as they come, so that the codes are never held twice. ``room`` is their size, if it is known."""
    indptr, status = np.zeros(n_rows + 1, np.int64), np.empty(n_rows, np.int8)
    row = used = 0
    for number, batch in enumerate(batches):
        rows, entries = slice(row, row + len(batch.status)), slice(used, used + len(batch.data))
        if entries.stop > room:
            room = math.ceil(1.25 * entries.stop * n_rows / rows.stop)  # if the other rows are like these
        if number == 0:
            indices, data = np.empty(room, np.int32), np.empty(room, batch.data.dtype)
        elif room > len(data):
            indices.resize(room, refcheck=False)
            data.resize(room, refcheck=False)
        indices[entries], data[entries], status[rows] = batch.indices, batch.data, batch.status
        np.add(batch.indptr[1:], used, out=indptr[1:][rows], dtype=np.int64)
        row, used = rows.stop, entries.stop
    indices.resize(used, refcheck=False)
    data.resize(used, refcheck=False)
    return CodeBatch(indptr.astype(np.int32 if used < 2**31 else np.int64), indices, data, status)


def take_rows(batch: CodeBatch, rows: np.ndarray) -> CodeBatch:
    """Return these rows, in this order."""
    counts = np.diff(batch.indptr)[rows]
    indptr = np.concatenate([[0], np.cumsum(counts)]).astype(batch.indptr.dtype)
    places = np.repeat(batch.indptr[rows] - indptr[:-1], counts) + np.arange(indptr[-1])
    return CodeBatch(indptr, batch.indices[places], batch.data[places], batch.status[rows])


def replace_rows(batch: CodeBatch, rows: np.ndarray, new: CodeBatch) -> CodeBatch:
    """Return a batch that has new codes for these rows."""
    order = np.arange(len(batch.status))
    order[rows] = len(order) + np.arange(len(rows))
    return take_rows(concatenate_codes([batch, new._replace(data=new.data.astype(batch.data.dtype))]), order)


def residuals_of(rows: np.ndarray, codes: CodeBatch, atoms: np.ndarray) -> np.ndarray:
    """Return what the codes leave of the rows."""
    left = rows.copy() if _torch.is_on_device(rows) else np.array(rows, order="C")
    subtract_sparse(left, codes.indptr, codes.indices, codes.data, atoms)
    return left


def subtract_sparse(out: np.ndarray, indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, table: Any) -> None:
    """Subtract a CSR matrix times a table from ``out``, wherever that is."""
    if _torch.is_on_device(out):
        out -= _torch.sparse_product(indptr, indices, data, table, out)
    else:
        subtract_products(indptr, indices, data, np.asarray(table), out)


def zeros_beside(other: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Make zeros of another array's type, on its device."""
    return _torch.zeros_beside(other, shape) if _torch.is_on_device(other) else np.zeros(shape, other.dtype)


def times_matrix(codes: Any, matrix: np.ndarray) -> np.ndarray:
    """Multiply sparse or dense codes by a matrix, in their own type. Few codes convert only the rows that they use."""
    if matrix.dtype != codes.dtype and sparse.issparse(codes) and codes.format == "csr" and codes.nnz < len(matrix):
        used, places = np.unique(codes.indices, return_inverse=True)
        codes, matrix = sparse.csr_array((codes.data, places, codes.indptr), (codes.shape[0], len(used))), matrix[used]
    product = codes @ matrix.astype(codes.dtype, copy=False)
    return product if _torch.is_on_device(product) else np.asarray(product)


def to_csr(batch: CodeBatch, n_atoms: int) -> sparse.csr_array:
    return sparse.csr_array((batch.data, batch.indices, batch.indptr), shape=(len(batch.status), n_atoms))


def from_csr(codes: sparse.csr_array) -> CodeBatch:
    """Return codes as a batch in which every row has converged."""
    indptr, indices = (each.astype(np.int32, copy=False) for each in (codes.indptr, codes.indices))
    return CodeBatch(indptr, indices, codes.data, np.zeros(codes.shape[0], np.int8))
