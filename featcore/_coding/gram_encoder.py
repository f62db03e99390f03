"""The built-in coders' encoder: it works in tiles, chooses where Gram rows come from, and rechecks in float64."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from featcore._base import ProcessLocks, serial_blas
from featcore._coding.atoms import (
    gram_of,
    missing_values,
    no_missing_values,
    norms_of,
    reciprocal,
    stretch_to_unit,
    writable_view,
)
from featcore._coding.batches import concatenate_codes, take_rows, trim_codes
from featcore._coding.prepared import Encoder
from featcore._coding.solver import KernelSolver
from featcore._kernels import DOUBTFUL, CodeBatch, CodingProblems, aligned, padded

T = TypeVar("T")

GRAM_LIMIT = 512 * 2**20
"""The most bytes that a Gram matrix may take. Larger dictionaries are coded without one."""

TILE_ROWS = 4_096
"""The most rows whose correlations are made by one matrix product. With fewer, Python's share of the time shows."""

_CACHED_ATOMS = 4 * 2**20
"""With missing values, each chosen atom costs a pass over all atoms: quick while they fit in this many bytes."""


class GramEncoder(Encoder):
    """Correlates rows with all atoms in one matrix product, and hands them to a coder's kernel. Threads may share it.

    What is derived from the atoms is made on first use, in the rows' type. A ``lean`` encoder is for a few rows, which
    are not worth a large Gram matrix. ``source`` is the type that the rows came in, if they have been widened since.
    """

    def __init__(
        self, atoms: np.ndarray, solver: KernelSolver, lean: bool = False, source: np.dtype | None = None
    ) -> None:
        super().__init__(writable_view(atoms))
        self._solver, self._lean, self._source = solver, lean, source
        self._made: dict[tuple[str, np.dtype], Any] = {}
        self._locks = ProcessLocks()

    def code(self, rows: np.ndarray, has_missing: bool = False) -> CodeBatch:
        n_atoms, dtype, solver = len(self.atoms), rows.dtype, self._solver
        too_large = n_atoms * padded(n_atoms, dtype) * dtype.itemsize > GRAM_LIMIT // (16 if self._lean else 1)
        too_slow = has_missing and self.atoms.size * dtype.itemsize > _CACHED_ATOMS
        height = min(TILE_ROWS if n_atoms <= 256 else TILE_ROWS // 4, max(32, 2**23 // n_atoms))
        tiles = [rows[start : start + height] for start in range(0, max(len(rows), 1), height)]
        resolution = float(np.finfo(dtype if self._source is None else self._source).eps)
        with serial_blas():
            if solver._uses_gram and (too_large or too_slow):
                unit = self._once(self._unit, dtype)[0]
                found = concatenate_codes([solver._solve_without_gram(t, self.atoms, unit, resolution) for t in tiles])
            else:
                found = concatenate_codes([self._code_tile(tile, has_missing, resolution) for tile in tiles])
            return self._recheck_in_float64(rows, has_missing, found) if dtype == np.float32 else found

    def _once(self, make: Callable[[np.dtype], T], dtype: np.dtype) -> T:
        with self._locks.mine():
            if (key := (make.__name__, dtype)) not in self._made:
                self._made[key] = make(dtype)
            return self._made[key]

    def _unit(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """Scale the atoms to unit norm. Returns them and the factors, padded to whole vectors."""
        n_atoms, n_features = self.atoms.shape
        factors = reciprocal(norms_of(self.atoms)) if self._solver._uses_gram else np.ones(n_atoms)
        unit = np.zeros((padded(n_atoms, dtype), n_features), dtype)
        np.multiply(self.atoms, factors[:, None], out=unit[:n_atoms], casting="same_kind")
        scales = aligned((1, len(unit)), dtype, np.zeros)
        scales[0, :n_atoms] = factors
        return unit, scales

    def _gram(self, dtype: np.dtype) -> np.ndarray:
        unit, scales = self._once(self._unit, dtype)
        return gram_of(unit[None, : len(self.atoms) if self._solver._uses_gram else 0], scales, self._solver._ridge())

    def _precise(self, dtype: np.dtype) -> "GramEncoder":
        lean = self._lean or len(self.atoms) ** 2 * 8 >= GRAM_LIMIT // 2
        return GramEncoder(self.atoms, self._solver, lean, source=dtype)

    def _columns(self, dtype: np.dtype) -> np.ndarray:
        unit = self._once(self._unit, dtype)[0]
        columns = aligned(unit.shape[::-1], dtype)
        columns[:] = unit.T
        return columns

    def _code_tile(self, rows: np.ndarray, has_missing: bool, resolution: float) -> CodeBatch:
        dtype, solver = rows.dtype, self._solver
        unit, scales = self._once(self._unit, dtype)
        if has_missing:
            observed = ~np.isnan(rows)
            rows = np.where(observed, rows, 0)
        correlations = np.matmul(rows, unit.T, out=aligned((len(rows), len(unit)), dtype))
        if has_missing and solver._uses_gram:
            stretch = stretch_to_unit(unit, observed)
            correlations *= stretch
            gram, scales = aligned((1, len(self.atoms), len(unit)), dtype), scales * stretch
            missing = missing_values(observed, self._once(self._columns, dtype), stretch, solver._ridge())
        else:
            gram, missing = self._once(self._gram, dtype), no_missing_values(dtype)
        rounding, budget = float(np.finfo(dtype).eps), solver._budget(*self.atoms.shape)
        problems = CodingProblems(gram, scales, correlations, norms_of(rows), rounding, resolution, budget, missing)
        return trim_codes(solver._solve(problems, rows.shape[1]))

    def _recheck_in_float64(self, rows: np.ndarray, has_missing: bool, found: CodeBatch) -> CodeBatch:
        """Code again, in float64, the rows whose answer float32 could not vouch for."""
        doubtful = np.flatnonzero(found.status >= DOUBTFUL)
        if len(doubtful) == 0:
            return found
        again = self._once(self._precise, rows.dtype).code(rows[doubtful].astype(np.float64), has_missing)
        order = np.arange(len(rows))
        order[doubtful] = len(rows) + np.arange(len(doubtful))
        return take_rows(concatenate_codes([found, again._replace(data=again.data.astype(rows.dtype))]), order)
