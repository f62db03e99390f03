"""The exact coders' encoder: it correlates rows with all atoms, and chooses where Gram rows come from."""

import numpy as np

from featcore._coding.atoms import gram_of, missing_values, no_missing_values, norms_of, stretch_to_unit
from featcore._coding.batches import trim_codes
from featcore._coding.gram_limit import LEAST_LIMIT, gram_bytes, gram_fits
from featcore._coding.kernel_encoder import KernelEncoder
from featcore._coding.memory import TILE_ROWS
from featcore._coding.solver import KernelSolver
from featcore._kernels import CodeBatch, CodingProblems, aligned

_PIECE_ROWS = 256

_CACHED_ATOMS = 4 * 2**20
"""With missing values, each chosen atom costs a pass over all atoms: quick while they fit in this many bytes."""


class GramEncoder(KernelEncoder):
    """Correlates rows with all atoms in one matrix product, and hands them to a coder's kernel.

    A ``lean`` encoder is for a few rows, which are not worth a large Gram matrix.
    """

    def __init__(self, atoms: np.ndarray, solver: KernelSolver, lean: bool = False) -> None:
        super().__init__(atoms)
        self._solver, self._lean = solver, lean

    def _tile_rows(self, dtype: np.dtype, has_missing: bool) -> int:
        n_atoms = len(self.atoms)
        return min(TILE_ROWS if n_atoms <= 256 else TILE_ROWS // 4, max(32, 2**23 // n_atoms))

    def _precise(self) -> "GramEncoder":
        return self._once(self._lean_twin) if len(self.atoms) ** 2 * 8 >= LEAST_LIMIT // 2 else self

    def _lean_twin(self) -> "GramEncoder":
        return GramEncoder(self.atoms, self._solver, lean=True)

    def _has_gram(self, dtype: np.dtype) -> bool:
        n_atoms = len(self.atoms)
        return gram_fits(n_atoms, dtype) and not (self._lean and gram_bytes(n_atoms, dtype) > LEAST_LIMIT // 16)

    def _scales(self) -> np.ndarray:
        return super()._scales() if self._solver._uses_gram else np.ones(len(self.atoms))

    def _gram(self, dtype: np.dtype) -> np.ndarray:
        unit, scales = self._once(self._unit, dtype)
        return gram_of(unit[None, : len(self.atoms) if self._solver._uses_gram else 0], scales, self._solver._ridge())

    def _columns(self, dtype: np.dtype) -> np.ndarray:
        unit = self._once(self._unit, dtype)[0]
        columns = aligned(unit.shape[::-1], dtype)
        columns[:] = unit.T
        return columns

    def _code_tile(self, rows: np.ndarray, has_missing: bool, resolution: float) -> CodeBatch:
        dtype, solver = rows.dtype, self._solver
        unit, scales = self._once(self._unit, dtype)
        too_slow = has_missing and self.atoms.size * dtype.itemsize > _CACHED_ATOMS
        if solver._uses_gram and (too_slow or not self._once(self._has_gram, dtype)):
            return solver._solve_without_gram(rows, self.atoms, unit, resolution)
        if has_missing:
            observed = ~np.isnan(rows)
            rows = np.where(observed, rows, 0)
        correlations = correlate(rows, unit)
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


def correlate(rows: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Compute ``rows @ unit.T``. BLAS goes over its output twice, so few atoms get pieces that stay in cache."""
    out, whole = aligned((len(rows), len(unit)), rows.dtype), len(rows) - len(rows) % _PIECE_ROWS
    if whole == 0 or len(unit) > _PIECE_ROWS:
        return np.matmul(rows, unit.T, out=out)
    np.matmul(
        rows[:whole].reshape(-1, _PIECE_ROWS, rows.shape[1]),
        unit.T,
        out=out[:whole].reshape(-1, _PIECE_ROWS, len(unit)),
    )
    np.matmul(rows[whole:], unit.T, out=out[whole:])
    return out
