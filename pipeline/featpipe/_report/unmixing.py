"""Looking for a material that an unmixing has lost.

A dark or a rare material adds little to the squared error, so the scores hardly show its loss. By angle it does show:
its rows lie far outside the cone of the atoms, and all on the same side, which noisy rows do not.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from featcore._coding import Lasso, PreparedCoder, norms_of, reciprocal, to_csr
from featcore._model import Model, has_signed_codes, recorded_patch_shape

_MOST_MATERIALS = 32
_LEAST_ANGLE, _TIMES_USUAL = 15.0, 3.0
"""A row is far from the atoms at so many degrees, if that is also so many times the angle of rows that fit well."""

_LEAST_SHARE, _FEWEST_ROWS = 0.002, 8
_ALIKE = 0.8
"""The cosine from which two rows miss the same thing."""


@dataclass(frozen=True)
class LostMaterial:
    share: float  # of the rows
    angle: float  # their median, in degrees, to the nearest mixture of the atoms
    usual_angle: float  # that of the other rows

    @classmethod
    def of(cls, model: Model, rows: np.ndarray, has_missing: bool) -> Self | None:
        """Examine preprocessed rows, if the model is a few non-negative atoms that are mixed in non-negative shares."""
        atoms = model.atoms.astype(np.float64)
        is_unmixing = not has_signed_codes(model) and (atoms >= 0).all() and not recorded_patch_shape(model)
        rows = rows[np.nan_to_num(rows).any(axis=1)].astype(np.float64)
        if not is_unmixing or len(atoms) > min(_MOST_MATERIALS, atoms.shape[1] // 2) or len(rows) < _FEWEST_ROWS:
            return None
        rows *= reciprocal(norms_of(np.nan_to_num(rows)))[:, None]
        codes = PreparedCoder(atoms, Lasso(0.0, positive=True)).code(rows, has_missing)
        left = np.nan_to_num(rows - to_csr(codes, len(atoms)) @ atoms)
        angles = np.degrees(np.arcsin(np.minimum(sines := norms_of(left), 1)))
        far = np.flatnonzero(angles > max(_LEAST_ANGLE, _TIMES_USUAL * np.quantile(angles, 0.25)))
        if len(far) == 0:
            return None
        missed = left[far] / sines[far, None]
        alike = missed @ missed.T > _ALIKE
        lost = far[alike[alike.sum(axis=1).argmax()]]
        if len(lost) < max(_LEAST_SHARE * len(rows), _FEWEST_ROWS):
            return None
        return cls(len(lost) / len(rows), float(np.median(angles[lost])), float(np.median(np.delete(angles, lost))))
