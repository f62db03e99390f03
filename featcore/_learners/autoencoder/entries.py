"""The entries of sparse codes, and the products with them, on the host or on a device."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from featcore import _torch
from featcore._coding import subtract_sparse, zeros_beside
from featcore._kernels import SparseProduct, paired_products


class Entries(NamedTuple):
    """Lists a sparse matrix row by row. An entry may be zero."""

    owners: np.ndarray  # each one's row
    units: np.ndarray
    values: np.ndarray

    def take(self, which: np.ndarray) -> Self:
        return type(self)(*(each[which] for each in self))

    def sums_by_unit(self, n_units: int) -> np.ndarray:
        return np.bincount(self.units, self.values, minlength=n_units)

    def subtract_from(self, out: np.ndarray, table: np.ndarray) -> None:
        """Subtract this matrix times a table."""
        subtract_sparse(out, _starts(self.owners, len(out)), self.units, self.values, table)

    def times(self, table: np.ndarray, n_rows: int) -> np.ndarray:
        self._replace(values=-self.values).subtract_from(
            product := zeros_beside(table, (n_rows, table.shape[1])), table
        )
        return product

    def products(self, rows: np.ndarray, atoms: np.ndarray) -> np.ndarray:
        """Compute ``rows @ atoms.T`` at these entries."""
        if _torch.is_on_device(rows):
            return _torch.paired_products(rows, _starts(self.owners, len(rows)), atoms, self.units)
        paired_products(rows, self.owners, atoms, self.units, found := np.empty(len(self.units), rows.dtype))
        return found

    def by_unit(self, n_units: int, table: np.ndarray) -> SparseProduct:
        """Return this matrix's transpose times a table, not yet multiplied out."""
        if _torch.is_on_device(*self):
            turned = self.take(np.argsort(self.units, stable=True))
            return SparseProduct(_starts(turned.units, n_units), turned.owners, turned.values, table)
        starts = _starts(self.owners, len(table))
        codes = sparse.csr_array((self.values, self.units, starts), (len(table), n_units)).tocsc()
        codes.eliminate_zeros()
        return SparseProduct(codes.indptr, codes.indices, codes.data, table)


def _starts(numbers: np.ndarray, count: int) -> np.ndarray:
    """Return where each of so many numbers begins among sorted ones, and their end."""
    return np.searchsorted(numbers, np.arange(count + 1, dtype=numbers.dtype)).astype(np.int32)


def entries_where(is_wanted: np.ndarray, values: np.ndarray) -> Entries:
    """Take some entries of a dense matrix."""
    if _torch.is_on_device(values):
        owners, units = np.nonzero(is_wanted)
        return Entries(owners, units, values[owners, units])
    flat = np.flatnonzero(is_wanted)  # many times as quick as by two axes
    rows, columns = np.divmod(flat, values.shape[1])
    return Entries(rows.astype(np.int32), columns.astype(np.int32), values.ravel()[flat])
