"""What a model does to raw rows before it codes them."""

from dataclasses import dataclass

import numpy as np

from featcore._base import serial_blas
from featcore._engine import Rows
from featcore._model.affine import Affine, AffineRows
from featcore._model.contrast import ContrastNormalization, ContrastNormalizedRows

AFFINE_TENSORS = ("mean", "whiten", "unwhiten")
"""What a model file calls the parts of an `Affine`."""


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """Normalises each row's own mean and contrast, and then centres and whitens. Either step may be absent."""

    contrast: ContrastNormalization | None = None
    affine: Affine | None = None

    @property
    def mixes_features(self) -> bool:
        """Whether each output depends on all features, as in whitening."""
        return self.affine is not None and self.affine.forward.ndim > 0

    @property
    def fills_in(self) -> bool:
        """Whether it fills in missing values, so that the coder meets none."""
        return self.affine is not None and self.affine.imputer is not None

    def apply(self, raw: np.ndarray) -> np.ndarray:
        """Preprocess checked rows that are in memory."""
        rows = raw if self.contrast is None else self.contrast.apply(raw)
        return rows if self.affine is None else self.affine.apply(rows)

    def view(self, raw: Rows) -> Rows:
        """Return a dataset whose rows are preprocessed as they are read."""
        rows = raw if self.contrast is None else ContrastNormalizedRows(raw, self.contrast)
        return rows if self.affine is None else AffineRows(rows, self.affine)

    def centre(self, raw: np.ndarray, *, is_normalized: bool = False) -> np.ndarray:
        """Preprocess rows as far as is possible without mixing or scaling their features."""
        rows = raw if is_normalized or self.contrast is None else self.contrast.apply(raw)
        return rows if self.affine is None else rows - self.affine.mean.astype(rows.dtype)

    def unwhiten(self, atoms: np.ndarray) -> np.ndarray:
        """Return atoms as they look in the input's space."""
        with serial_blas():
            return atoms if self.affine is None else np.dot(atoms, self.affine.backward)
