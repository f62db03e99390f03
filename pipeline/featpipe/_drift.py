"""How far the atoms, and the data's mean and covariance, have moved since the version that a run started from."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy

from featcore import _storage
from featcore._blocks import all_blocks
from featcore._coding.atoms import norms_of, reciprocal
from featcore._model import Model
from featcore._moments import Moments
from featcore._rows import Rows
from featcore._threads import serial_blas
from featcore._whitening import Whitening
from featpipe._earlier import Earlier
from featpipe._engine import DaskEngine
from featpipe._workers import Workers

COVARIANCE = "covariance.safetensors"

_MOST_FEATURES = 2_048
"""Of wider rows, only each feature's variance is kept."""


@dataclass(frozen=True)
class Spread:
    """Of the training rows, once they are levelled."""

    mean: np.ndarray
    covariance: np.ndarray  # or its diagonal

    @classmethod
    def measured(cls, workers: Workers, rows: Rows) -> Self:
        moments = DaskEngine(workers, rows).reduce(partial(_moments, rows.holes), all_blocks(rows.shape))
        return cls(moments.mean, moments.scatter / max(moments.count - 1, 1))

    @classmethod
    def of_whitening(cls, whitening: Whitening) -> Self | None:
        """If it has found them on its way."""
        state = whitening._found
        if not whitening.center or "axes" not in state:
            return None
        axes, variances = state["axes"], state["variances"]
        with serial_blas():
            wide = len(variances) > _MOST_FEATURES
            return cls(state["mean"], variances @ np.square(axes) if wide else (axes.T * variances) @ axes)

    @classmethod
    def stored(cls, folder: str) -> Self | None:
        try:
            return cls(**safetensors.numpy.load(_storage.read_bytes(_storage.join(folder, COVARIANCE))))
        except (FileNotFoundError, safetensors.SafetensorError):
            return None

    def as_file(self) -> bytes:
        return safetensors.numpy.save({name: np.ascontiguousarray(value) for name, value in vars(self).items()})


def _moments(holes: bool, rows: np.ndarray, start: int) -> Moments:
    if holes:  # each counts as its feature's mean in the block
        means = np.nansum(rows, axis=0, dtype=np.float64) / np.maximum((~np.isnan(rows)).sum(axis=0), 1)
        rows = np.where(np.isnan(rows), means, rows)
    return Moments.of(rows, diagonal=rows.shape[1] > _MOST_FEATURES)


def drift(start: Earlier, model: Model, spread: Spread, n_replaced: int) -> dict[str, Any]:
    """What the metrics hold under ``drift``."""
    old, new = (
        atoms * reciprocal(norms_of(atoms))[:, None] for atoms in (start.model.atoms.astype(np.float64), model.atoms)
    )
    degrees = np.degrees(2 * np.arcsin(np.minimum(norms_of(new - old) / 2, 1)))  # exact for small angles too
    atoms = {"median_degrees": float(np.median(degrees)), "largest_degrees": float(degrees.max())}
    found: dict[str, Any] = {"from_version": start.version.version, **atoms, "most_moved": int(degrees.argmax())}
    found |= {"replaced": n_replaced, "covariance": None, "mean": None, "degrees": degrees.round(2).tolist()}
    if (before := Spread.stored(start.folder)) and before.covariance.any():
        total = before.covariance.trace() if before.covariance.ndim == 2 else before.covariance.sum()
        change = np.square(spread.covariance - before.covariance).sum() / np.square(before.covariance).sum()
        found |= {
            "covariance": float(np.sqrt(change)),
            "mean": float(np.sqrt(np.square(spread.mean - before.mean).sum() / total)),
        }
    return found
