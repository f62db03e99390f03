"""The gradient of a matrix whose rows are units, when each row of the data touches few of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from featcore._kernels import SparseProduct, subtract_products


@dataclass(frozen=True)
class OuterSum:
    """Holds ``Zᵀ R`` for sparse Z: as those factors while they are the smaller, and from then on multiplied out."""

    n_units: int
    factors: tuple[tuple[np.ndarray, np.ndarray, np.ndarray], ...]  # Z's units and values, each (n_rows, k), and R
    whole: np.ndarray | None = None  # in place of the factors

    @classmethod
    def of(cls, n_units: int, units: np.ndarray, values: np.ndarray, rows: np.ndarray) -> Self:
        return cls(n_units, ((units, values, rows),))

    def __add__(self, other: "OuterSum") -> "OuterSum":
        both = OuterSum(self.n_units, self.factors + other.factors)
        wholes = [each.whole for each in (self, other) if each.whole is not None]
        if len(wholes) == 2:
            return OuterSum(self.n_units, (), wholes[0] + wholes[1])
        if not wholes and sum(len(rows) for _, _, rows in both.factors) <= self.n_units:
            return both
        less = both / -1
        whole = wholes[0].copy() if wholes else np.zeros((self.n_units, less.table.shape[1]), less.table.dtype)
        subtract_products(*less, whole)
        return OuterSum(self.n_units, (), whole)

    def __truediv__(self, divisor: float) -> SparseProduct:
        """Return the quotient, with a sparse row for each unit."""
        factor = 1 / divisor
        if self.whole is not None:
            places = np.arange(self.n_units + 1, dtype=np.int32)
            return SparseProduct(places, places[:-1], np.full(self.n_units, factor, self.whole.dtype), self.whole)
        units, values, rows = (np.concatenate(each) for each in zip(*self.factors, strict=True))
        starts = np.arange(len(rows) + 1, dtype=np.int32) * units.shape[1]
        codes = sparse.csr_array((values.ravel() * factor, units.ravel(), starts), (len(rows), self.n_units)).tocsc()
        codes.eliminate_zeros()
        return SparseProduct(codes.indptr, codes.indices, codes.data, rows)
