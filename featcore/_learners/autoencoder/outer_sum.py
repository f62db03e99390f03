"""The gradient of a matrix whose rows are units, when each row of the data touches few of them."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np

from featcore._coding import subtract_sparse, zeros_beside
from featcore._kernels import SparseProduct
from featcore._learners.autoencoder.entries import Entries


@dataclass(frozen=True)
class OuterSum:
    """Holds ``Zᵀ R`` for sparse Z: as those factors while they are the smaller, and from then on multiplied out."""

    n_units: int
    factors: tuple[tuple[Entries, np.ndarray], ...]
    whole: np.ndarray | None = None  # in place of the factors

    @classmethod
    def of(cls, n_units: int, codes: Entries, rows: np.ndarray) -> Self:
        return cls(n_units, ((codes, rows),))

    def __add__(self, other: "OuterSum") -> "OuterSum":
        both = OuterSum(self.n_units, self.factors + other.factors)
        wholes = [each.whole for each in (self, other) if each.whole is not None]
        if len(wholes) == 2:
            return OuterSum(self.n_units, (), wholes[0] + wholes[1])
        if not wholes and sum(len(rows) for _, rows in both.factors) <= self.n_units:
            return both
        less = both / -1
        whole = zeros_beside(less.table, (self.n_units, less.table.shape[1]))
        if wholes:
            whole[...] = wholes[0]
        subtract_sparse(whole, *less)
        return OuterSum(self.n_units, (), whole)

    def __truediv__(self, divisor: float) -> SparseProduct:
        """Return the quotient, with a sparse row for each unit."""
        factor = 1 / divisor
        if self.whole is not None:
            places = np.arange(self.n_units + 1, dtype=np.int32)
            return SparseProduct(places, places[:-1], np.full(self.n_units, factor, self.whole.dtype), self.whole)
        pieces, tables = zip(*self.factors, strict=True)
        firsts = accumulate(map(len, tables), initial=0)
        moved = [each._replace(owners=each.owners + first) for each, first in zip(pieces, firsts, strict=False)]
        owners, units, values = map(np.concatenate, zip(*moved, strict=True))
        return Entries(owners, units, values * factor).by_unit(self.n_units, np.concatenate(tables))
