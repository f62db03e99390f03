"""The encoder of simultaneous OMP."""

import numpy as np

from featcore._base import InputError, serial_blas
from featcore._coding.atoms import no_missing_values, norms_of
from featcore._coding.batches import concatenate_codes, replace_rows, trim_codes
from featcore._coding.gram_encoder import GramEncoder, correlate
from featcore._coding.prepared import JointEncoder
from featcore._coding.row_groups import RowGroups, in_whole_groups
from featcore._coding.solver import KernelSolver, empty_batch
from featcore._kernels import DOUBTFUL, CodeBatch, CodingProblems, StoppingRule, simultaneous

_TILE_VALUES = 2**21
"""Correlations in a tile. With fewer, joining the tiles' codes costs more than the cache saves."""


class SimultaneousEncoder(GramEncoder, JointEncoder):
    """Codes groups of rows. One whose answer float32 may have decided is coded again in float64."""

    def __init__(self, atoms: np.ndarray, solver: KernelSolver, stop: StoppingRule, by_residual: bool) -> None:
        super().__init__(atoms, solver)
        self._stop, self._by_residual = stop, by_residual

    def code_groups(self, rows: np.ndarray, starts: np.ndarray, has_missing: bool = False) -> CodeBatch:
        if has_missing and np.isnan(rows).any():
            raise InputError("simultaneous OMP takes no missing values; with a mask and row_groups, use Lasso")
        resolution = float(np.finfo(rows.dtype).eps)
        with serial_blas():
            found = self._code_groups(rows, starts, resolution, self)
            doubtful = np.flatnonzero(found.status[starts[:-1]] >= DOUBTFUL)
            if rows.dtype != np.float32 or len(doubtful) == 0:
                return found
            some = RowGroups(None, starts).rows_of(doubtful)
            again = self._code_groups(rows[some.places].astype(np.float64), some.starts, resolution, self._precise())
        return replace_rows(found, some.places, again)

    def _code_groups(self, rows: np.ndarray, starts: np.ndarray, resolution: float, source: GramEncoder) -> CodeBatch:
        """Code with the unit atoms and the Gram matrix that ``source`` keeps."""
        dtype = rows.dtype
        (unit, scales), nothing = source._once(source._unit, dtype), np.empty((1, 0, 0), dtype)
        if source._once(source._has_gram, dtype):
            gram, columns = source._once(source._gram, dtype), nothing[0]
        else:
            gram, columns = nothing, source._once(source._columns, dtype)
        capacity, rounding = min(self._stop.n_nonzero, *self.atoms.shape), float(np.finfo(dtype).eps)
        scratch = simultaneous.empty(int(np.diff(starts).max(initial=1)), len(unit), capacity, dtype)
        found = []
        for part, own in in_whole_groups(starts, max(_TILE_VALUES // len(unit), 256)):
            correlations, norms = correlate(rows[part], unit), norms_of(rows[part])
            missing = no_missing_values(dtype)
            problems = CodingProblems(gram, scales, correlations, norms, rounding, resolution, capacity, missing)
            simultaneous.omp(
                problems, columns, own, self._stop, self._by_residual, out := empty_batch(problems, capacity), scratch
            )
            found.append(trim_codes(out))
        return concatenate_codes(found)
