"""What the searches share: unit atoms, rows in progress, batches, and a second try in float64."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from featcore._base import TOO_LARGE, InputError
from featcore._kernels import DOUBTFUL, UNSEEN
from featcore._torch.arrays import tensor_type
from featcore._torch.devices import rows_that_fit


class FoundCodes(NamedTuple):
    """Lists non-zero coefficients in any order. A row's atom may occur several times, and then they add up."""

    owners: Tensor  # each one's row
    atoms: Tensor
    values: Tensor
    status: Tensor  # how each row ended

    def dense(self, n_atoms: int) -> Tensor:
        codes = self.values.new_zeros(len(self.status), n_atoms)
        return codes.index_put((self.owners, self.atoms), self.values, accumulate=True)


class UnitAtoms:
    """Holds atoms at unit norm, and makes them in each type that is asked for."""

    def __init__(self, atoms: Tensor) -> None:
        self.atoms, self._made = atoms, dict[tuple[torch.dtype, torch.device], tuple[Tensor, Tensor]]()

    def like(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the unit atoms in the type and on the device of some rows, and one over each atom's norm."""
        if (key := (rows.dtype, rows.device)) not in self._made:
            atoms = self.atoms.to(rows.device).to(precise(rows))
            norms = torch.linalg.vector_norm(atoms, dim=1)
            factors = torch.where(norms > 0, 1 / norms, 0)
            self._made[key] = (atoms * factors[:, None]).to(rows.dtype), factors
        return self._made[key]


def precise(like: Tensor) -> torch.dtype:
    return tensor_type(np.float64, like.device)


class OpenRows:
    """Holds the rows whose search goes on. Each is scaled by a power of two, so that no square overflows or vanishes.

    Every tensor in ``each`` has an entry for each row, and loses it when the row ends.
    """

    def __init__(self, rows: Tensor, atoms: UnitAtoms, has_missing: bool, resolution: float) -> None:
        self.unit, self._factors = atoms.like(rows)
        self.rounding, self.resolution = torch.finfo(rows.dtype).eps, resolution
        self.status = torch.zeros(len(rows), dtype=torch.int8, device=rows.device)
        self.each: dict[str, Tensor] = {"numbers": torch.arange(len(rows), device=rows.device)}
        self._found: list[tuple[Tensor, Tensor, Tensor]] = []
        if has_missing:
            observed = ~rows.isnan()
            seen, rows = observed.to(rows.dtype) @ self.unit.detach().square().T, torch.where(observed, rows, 0)
            self.each |= {"observed": observed, "stretch": torch.where(seen > UNSEEN, seen.rsqrt(), 0)}
        largest = rows.detach().abs().amax(1).to(precise(rows))
        if not largest.square().isfinite().all():
            raise InputError(TOO_LARGE if largest.isfinite().all() else "the rows hold NaN or infinity")
        scales = torch.where(largest > 0, largest, 1).log2().ceil().exp2()
        rows = (rows / scales[:, None]).to(rows.dtype)
        self.each |= {"scales": scales, "rows": rows, "norms": norms_of(rows), "left": rows}

    def __len__(self) -> int:
        return len(self["numbers"])

    def __getitem__(self, name: str) -> Tensor:
        return self.each[name]

    def correlations(self, vectors: Tensor) -> Tensor:
        """Correlate a vector for each row with all atoms, which have unit norm over that row's observed entries."""
        found = vectors.detach() @ self.unit.detach().T
        return found.mul_(self["stretch"]) if "stretch" in self.each else found

    def vectors(self, atoms: Tensor) -> Tensor:
        """Return some atoms for each row, (n_rows, count, n_features), as `correlations` takes them."""
        if "stretch" not in self.each:
            return self.unit[atoms]
        return self.unit[atoms] * self["observed"][:, None] * self["stretch"].gather(1, atoms)[:, :, None]

    def factors(self, atoms: Tensor | None = None) -> Tensor:
        """Return what some atoms for each row, or all, were multiplied by."""
        factors = self._factors if atoms is None else self._factors[atoms]
        if "stretch" not in self.each:
            return factors
        return factors * (self["stretch"] if atoms is None else self["stretch"].gather(1, atoms))

    def mark(self, rows: Tensor, status: int) -> None:
        """Note a status for the rows of a mask."""
        self.status[self["numbers"]] = self.status[self["numbers"]].maximum(rows.to(torch.int8) * status)

    def record(self, atoms: Tensor, amounts: Tensor, wanted: Tensor) -> None:
        """Keep the ``wanted`` coefficients of unit atoms. All three are (n_rows, count)."""
        values = amounts * self.factors(atoms) * self["scales"][:, None]
        self._found.append((self["numbers"][:, None].expand_as(atoms)[wanted], atoms[wanted], values[wanted]))

    def keep(self, rows: Tensor) -> None:
        """End all rows but those of a mask."""
        if len(places := rows.nonzero()[:, 0]) < len(self):
            self.each = {name: values[places] for name, values in self.each.items()}

    def found(self) -> FoundCodes:
        none = self["numbers"][:0]
        owners, atoms, values = map(torch.cat, zip((none, none, self["scales"][:0]), *self._found, strict=True))
        return FoundCodes(owners, atoms, values.to(self.unit.dtype), self.status)


def norms_of(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows.detach(), dim=1).to(precise(rows))


class BatchSearch(ABC):
    """Codes a whole batch of rows at once, each step being a product with all atoms. No Gram matrix is needed."""

    @abstractmethod
    def _solve(self, rows: OpenRows) -> None:
        """Record the codes of all rows."""

    def _values_a_row(self, n_atoms: int, n_features: int) -> int:
        """Estimate the values that a row's search holds."""
        return 4 * n_atoms + 8 * n_features

    def differentiable(self, rows: Tensor, atoms: Tensor, found: FoundCodes) -> Tensor:
        """Return dense codes whose gradient is the one that they have while their atoms stay chosen."""
        return found.dense(len(atoms))

    def __call__(self, rows: Tensor, atoms: UnitAtoms, has_missing: bool = False) -> FoundCodes:
        """Code rows. With ``has_missing``, a NaN is a missing value."""
        resolution = torch.finfo(rows.dtype).eps
        found = self._in_batches(rows, atoms, has_missing, resolution)
        if rows.dtype == torch.float64 or not len(doubtful := (found.status >= DOUBTFUL).nonzero()[:, 0]):
            return found
        device: Any = rows.device if precise(rows) == torch.float64 else "cpu"
        again = self._in_batches(rows[doubtful].to(device).double(), atoms, has_missing, resolution)
        again = FoundCodes(*(new.to(old.dtype).to(old.device) for new, old in zip(again, found, strict=True)))
        sure, later = found.status[found.owners] < DOUBTFUL, (doubtful[again.owners], again.atoms, again.values)
        owners, chosen, values = (torch.cat([old[sure], new]) for old, new in zip(found, later, strict=False))
        return FoundCodes(owners, chosen, values, found.status.index_put((doubtful,), again.status))

    def _in_batches(self, rows: Tensor, atoms: UnitAtoms, has_missing: bool, resolution: float) -> FoundCodes:
        row_bytes = (1 + has_missing) * self._values_a_row(*atoms.atoms.shape) * rows.itemsize
        size, start, parts = rows_that_fit(row_bytes, rows.device), 0, list[FoundCodes]()
        while start < len(rows) or not parts:
            batch = rows[start : start + size]
            try:
                found = self._solved(OpenRows(batch, atoms, has_missing, resolution))
            except torch.OutOfMemoryError:  # the codes are longer than usual, or another model has the memory
                if (size := len(batch) // 2) == 0:
                    raise
                continue
            parts.append(found._replace(owners=found.owners + start))
            start += size
        return FoundCodes(*map(torch.cat, zip(*parts, strict=True)))

    def _solved(self, rows: OpenRows) -> FoundCodes:
        self._solve(rows)
        return rows.found()
