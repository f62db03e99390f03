"""What the built-in coders' encoders share: tiles, arrays that are made once, and a second try in float64."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from featcore._base import ProcessLocks, serial_blas
from featcore._coding.atoms import norms_of, reciprocal, writable_view
from featcore._coding.batches import concatenate_codes, replace_rows
from featcore._coding.prepared import Encoder
from featcore._kernels import DOUBTFUL, CodeBatch, aligned, padded

T = TypeVar("T")


class KernelEncoder(Encoder):
    """Codes rows a tile at a time. Threads may share it.

    What is derived from the atoms is made on first use, in the rows' type.
    """

    def __init__(self, atoms: np.ndarray) -> None:
        super().__init__(writable_view(atoms))
        self._made: dict[tuple[Any, ...], Any] = {}
        self._locks = ProcessLocks()

    def code(self, rows: np.ndarray, has_missing: bool = False) -> CodeBatch:
        resolution = float(np.finfo(rows.dtype).eps)
        with serial_blas():
            found = self._code_tiles(rows, has_missing, resolution)
            doubtful = np.flatnonzero(found.status >= DOUBTFUL)
            if rows.dtype != np.float32 or len(doubtful) == 0:
                return found
            again = self._precise()._code_tiles(rows[doubtful].astype(np.float64), has_missing, resolution)
        return replace_rows(found, doubtful, again)

    def _code_tiles(self, rows: np.ndarray, has_missing: bool, resolution: float) -> CodeBatch:
        height = self._tile_rows(rows.dtype, has_missing)
        tiles = [rows[start : start + height] for start in range(0, max(len(rows), 1), height)]
        return concatenate_codes([self._code_tile(tile, has_missing, resolution) for tile in tiles])

    @abstractmethod
    def _tile_rows(self, dtype: np.dtype, has_missing: bool) -> int: ...

    @abstractmethod
    def _code_tile(self, rows: np.ndarray, has_missing: bool, resolution: float) -> CodeBatch:
        """Code a tile. ``resolution`` is the relative rounding error of the type that the rows came in."""

    def _precise(self) -> "KernelEncoder":
        """Return the encoder for the few rows whose answer float32 could not vouch for."""
        return self

    def _once(self, make: Callable[..., T], *arguments: Any) -> T:
        with self._locks.mine():
            if (key := (make.__name__, *arguments)) not in self._made:
                self._made[key] = make(*arguments)
            return self._made[key]

    def _scales(self) -> np.ndarray:
        """Return the factors that take the atoms to unit norm."""
        return reciprocal(norms_of(self.atoms))

    def _unit(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """Scale the atoms to unit norm. Returns them and the factors, padded to whole vectors."""
        (n_atoms, n_features), factors = self.atoms.shape, self._once(self._scales)
        unit = np.zeros((padded(n_atoms, dtype), n_features), dtype)
        np.multiply(self.atoms, factors[:, None], out=unit[:n_atoms], casting="same_kind")
        scales = aligned((1, len(unit)), dtype, np.zeros)
        scales[0, :n_atoms] = factors
        return unit, scales
