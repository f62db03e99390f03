"""The built-in coders' encoders on a device. Rows go there, and only their sparse codes come back."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from featcore import _torch
from featcore._base import ProcessLocks
from featcore._coding.batches import concatenate_codes, from_csr
from featcore._coding.prepared import Encoder
from featcore._kernels import CodeBatch

_turns = ProcessLocks()
"""A batch is sized to the whole device, so threads take turns. The others read their next rows meanwhile."""


class SearchEncoder(Encoder):
    def __init__(self, atoms: np.ndarray, search: "_torch.BatchSearch") -> None:
        super().__init__(atoms)
        self._search, self._unit = search, _torch.UnitAtoms(_torch.to_device(atoms).tensor)

    def code(self, rows: np.ndarray, has_missing: bool = False) -> CodeBatch:
        with _turns.mine():
            found = self._search(_torch.tensor_on(self._unit.atoms.device, rows), self._unit, has_missing)
            owners, atoms, values, status = (each.cpu().numpy() for each in found)
        return _as_batch(owners, atoms, values.astype(rows.dtype), (len(rows), len(self.atoms)))._replace(status=status)


class DenseEncoder(Encoder):
    """Codes by a function that gives dense codes, and whose weights are on the device. A missing value counts as 0."""

    def __init__(self, atoms: np.ndarray, function: Callable[[Any], Any], width: int) -> None:
        super().__init__(atoms)
        self._function, self._width, self._device = function, width, _torch.current_device()

    def code(self, rows: np.ndarray, has_missing: bool = False) -> CodeBatch:
        with _turns.mine(), _torch.using_device(self._device):
            size = _torch.rows_that_fit(8 * self._width * rows.dtype.itemsize)
            return concatenate_codes([self._code(rows[at : at + size]) for at in range(0, max(len(rows), 1), size)])

    def _code(self, rows: np.ndarray) -> CodeBatch:
        codes = self._function(np.nan_to_num(_torch.to_device(rows)))
        owners, atoms, values = map(np.asarray, (*(places := np.nonzero(codes)), codes[places]))
        return _as_batch(owners, atoms, values.astype(rows.dtype), codes.shape)


def _as_batch(owners: np.ndarray, atoms: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> CodeBatch:
    codes = sparse.csr_array((values, (owners, atoms)), shape)
    codes.eliminate_zeros()
    return from_csr(codes)
