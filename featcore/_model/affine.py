"""Centring followed by a linear map: what PCA and whitening do to a row."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from featcore._base import serial_blas
from featcore._engine import ChunkMap, GivenRows, RowsView, block_rows
from featcore._model.imputation import Imputer

DENSE_WIDTH = 1_024
"""Sparse rows of up to this width are made dense a block at a time. Wider ones are multiplied as they are."""


@dataclass(frozen=True, eq=False)
class Affine:
    """Maps ``y = (x − mean) @ forward``, and back, ``x ≈ y @ backward + mean``.

    ``forward`` and ``backward`` are both matrices, or both single factors. An ``imputer`` first fills in any NaN.
    """

    mean: np.ndarray
    forward: np.ndarray
    backward: np.ndarray
    imputer: Imputer | None = field(default=None, kw_only=True)

    @classmethod
    def shift(cls, mean: np.ndarray) -> "Affine":
        return cls(mean, np.array(1.0), np.array(1.0))

    @property
    def n_outputs(self) -> int:
        return self.forward.shape[1] if self.forward.ndim else len(self.mean)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        rows = self.imputer.fill(rows) if self.imputer else rows
        # The mean is float64, so that a large offset leaves no bias in float32 rows.
        centred = np.subtract(rows, self.mean, out=np.empty_like(rows), casting="same_kind")
        return np.dot(centred, self.forward.astype(rows.dtype, copy=False))

    def undo(self, rows: np.ndarray) -> np.ndarray:
        restored = np.dot(rows, self.backward.astype(rows.dtype, copy=False))
        return np.add(restored, self.mean, out=restored, casting="same_kind")

    def then(self, other: "Affine") -> "Affine":
        mean = self.mean + np.dot(other.mean, self.backward)
        forward, backward = np.dot(self.forward, other.forward), np.dot(other.backward, self.backward)
        imputer = self.imputer
        if (later := other.imputer) and not (imputer or self.forward.ndim):  # missing values pass through to it
            scale = float(self.backward)
            imputer = Imputer(self.mean + later.mean * scale, later.factors * scale, later.noise * scale**2)
        return Affine(mean, np.asarray(forward), np.asarray(backward), imputer=imputer)


@dataclass(frozen=True)
class AffineRows(RowsView):
    """Gives rows as they are after an affine map. Nothing is stored: each read maps its own rows."""

    affine: Affine

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape[0], self.affine.n_outputs

    @property
    def stored_dtype(self) -> np.dtype:
        # Mapped values keep a float's relative precision, but not an integer's step of 1.
        return self.source.stored_dtype if self.source.stored_dtype.kind == "f" else self.dtype

    @property
    def has_missing(self) -> bool:
        return self.source.has_missing and self.affine.imputer is None

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.affine.apply(self.source.read(start, stop))


def apply_to_all(affine: Affine, rows: GivenRows, n_jobs: int | None, lazy: bool = False) -> Any:
    """Map all rows where they are, into one array; or with ``lazy``, into a Dask array."""
    if lazy:
        return rows.map_lazily(ChunkMap(affine.apply, affine.n_outputs, rows.dtype))
    if affine.forward.ndim and rows.shape[1] > DENSE_WIDTH and (matrix := rows.as_sparse()) is not None:
        forward = affine.forward.astype(np.float64)  # since the mean comes off afterwards
        with serial_blas():
            return (matrix @ forward - affine.mean @ forward).astype(rows.dtype, copy=False)
    out, height = np.empty((rows.shape[0], affine.n_outputs), rows.dtype), block_rows(rows.shape[1])
    for number, part in enumerate(rows.map(affine.apply, height, n_jobs)):
        out[number * height : (number + 1) * height] = part
    return out
