"""How far the atoms, and the data's mean and covariance, have moved since the version that a run started from."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy

from featcore._base import serial_blas
from featcore._coding import norms_of, reciprocal
from featcore._engine import Rows
from featcore._learners import Moments, Whitening, eigendecomposition_of, moments_bytes, sums_bytes
from featcore._model import Model
from featpipe._cluster import DaskEngine, MemoryNeed, StageContext
from featpipe._versions.checksums import Checksums
from featpipe._versions.folders import COVARIANCE
from featpipe._versions.previous import PreviousVersion

MOST_FEATURES = 2_048
"""Of wider rows, only each feature's variance is kept."""


@dataclass(frozen=True)
class MeanCovariance:
    """Holds the mean and the covariance of the training rows, after contrast normalisation."""

    mean: np.ndarray
    covariance: np.ndarray  # or its diagonal

    @classmethod
    def measured(cls, context: StageContext, rows: Rows) -> Self:
        width, wide = rows.shape[1], rows.shape[1] > MOST_FEATURES
        sums, each = sums_bytes(8 * width * (1 if wide else width), rows), moments_bytes(rows, wide)
        context.workers.check_memory(MemoryNeed.of_pass(rows, sums, (1 + rows.has_missing) * each), "the covariance")
        moments = DaskEngine(context, rows).reduce(partial(_moments, rows.has_missing))
        return cls(moments.mean, moments.scatter / max(moments.count - 1, 1))

    @classmethod
    def of_whitening(cls, whitening: Whitening) -> Self | None:
        """Take them from a fitted whitening, if it has found them on its way."""
        if not (found := eigendecomposition_of(whitening)):
            return None
        variances, axes = found
        with serial_blas():
            wide = len(variances) > MOST_FEATURES
            return cls(whitening.mean_, variances @ np.square(axes) if wide else (axes.T * variances) @ axes)

    @classmethod
    def stored(cls, folder: str) -> Self | None:
        try:
            return cls(**safetensors.numpy.load(Checksums.usable(folder).read_intact(folder, COVARIANCE) or b""))
        except safetensors.SafetensorError:
            return None

    @property
    def variances(self) -> np.ndarray:
        return self.covariance.diagonal() if self.covariance.ndim == 2 else self.covariance

    def as_file(self) -> bytes:
        return safetensors.numpy.save({name: np.ascontiguousarray(value) for name, value in vars(self).items()})


def _moments(has_missing: bool, rows: np.ndarray, start: int) -> Moments:
    if has_missing:  # each counts as its feature's mean in the block
        means = np.nansum(rows, axis=0, dtype=np.float64) / np.maximum((~np.isnan(rows)).sum(axis=0), 1)
        rows = np.where(np.isnan(rows), means, rows)
    return Moments.of(rows, diagonal=rows.shape[1] > MOST_FEATURES)


def measure_drift(
    start: PreviousVersion, model: Model, current: MeanCovariance | None, n_replaced: int
) -> dict[str, Any]:
    """Compute what the metrics hold under ``drift``."""
    old, new = (
        atoms * reciprocal(norms_of(atoms))[:, None] for atoms in (start.model.atoms.astype(np.float64), model.atoms)
    )
    degrees = np.degrees(2 * np.arcsin(np.minimum(norms_of(new - old) / 2, 1)))  # exact for small angles too
    atoms = {"median_degrees": float(np.median(degrees)), "largest_degrees": float(degrees.max())}
    found: dict[str, Any] = {"from_version": start.version.version, **atoms, "most_moved": int(degrees.argmax())}
    found |= {"replaced": n_replaced, "covariance": None, "mean": None, "degrees": degrees.round(2).tolist()}
    if current and (before := MeanCovariance.stored(start.folder)) and before.covariance.any():
        total = before.variances.sum()
        change = np.square(current.covariance - before.covariance).sum() / np.square(before.covariance).sum()
        found |= {
            "covariance": float(np.sqrt(change)),
            "mean": float(np.sqrt(np.square(current.mean - before.mean).sum() / total)),
        }
    return found
