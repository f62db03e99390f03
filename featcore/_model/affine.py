"""Centring followed by a linear map: what PCA and whitening do to a row."""

from dataclasses import dataclass

import numpy as np

from featcore._engine import Rows, RowsView, all_blocks, reduce_blocks


@dataclass(frozen=True, eq=False)
class Affine:
    """Maps ``y = (x − mean) @ forward``, and back, ``x ≈ y @ backward + mean``.

    ``forward`` and ``backward`` are both matrices, or both single factors.
    """

    mean: np.ndarray
    forward: np.ndarray
    backward: np.ndarray

    @classmethod
    def shift(cls, mean: np.ndarray) -> "Affine":
        return cls(mean, np.array(1.0), np.array(1.0))

    @property
    def n_outputs(self) -> int:
        return self.forward.shape[1] if self.forward.ndim else len(self.mean)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        # The mean is float64, so that a large offset leaves no bias in float32 rows.
        centred = np.subtract(rows, self.mean, out=np.empty_like(rows), casting="same_kind")
        return np.dot(centred, self.forward.astype(rows.dtype, copy=False))

    def undo(self, rows: np.ndarray) -> np.ndarray:
        restored = np.dot(rows, self.backward.astype(rows.dtype, copy=False))
        return np.add(restored, self.mean, out=restored, casting="same_kind")

    def then(self, other: "Affine") -> "Affine":
        mean = self.mean + np.dot(other.mean, self.backward)
        return Affine(
            mean, np.asarray(np.dot(self.forward, other.forward)), np.asarray(np.dot(other.backward, self.backward))
        )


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

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.affine.apply(self.source.read(start, stop))


def apply_to_all(affine: Affine, rows: Rows, threads: int) -> np.ndarray:
    out = np.empty((rows.shape[0], affine.n_outputs), rows.dtype)

    def fill(block: np.ndarray, start: int) -> int:
        out[start : start + len(block)] = affine.apply(block)
        return len(block)

    reduce_blocks(rows, fill, all_blocks(rows.shape) or [0], threads)
    return out
