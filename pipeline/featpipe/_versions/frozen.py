"""What a warm start's frozen whitening cannot see: directions that had no variance when it was fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from featcore._base import serial_blas
from featcore._model import Affine
from featpipe._versions.drift import MeanCovariance
from featpipe._versions.previous import PreviousVersion


@dataclass(frozen=True)
class FrozenLoss:
    """Says what the whitening drops of the data. Each version hands the first two fields on to the next."""

    share_at_first: float  # of the variance, when it was fitted; it may drop weak directions on purpose
    constant_at_first: list[int]  # the columns that it ignores for having been constant then
    share: float
    blind_columns: list[int]  # those of them that vary now


def frozen_loss(start: PreviousVersion, handed_on: dict[str, Any] | None, now: MeanCovariance) -> FrozenLoss | None:
    """Measure what the start's whitening drops of today's data, if it has one. ``handed_on`` is its own such record."""
    affine = start.model.preprocessing.affine
    if affine is None or affine.forward.ndim == 0:
        return None
    ignored = np.abs(np.einsum("ij,ji->i", affine.forward, affine.backward)) < 1e-9
    if handed_on:
        share, constant = handed_on["share_at_first"], handed_on["constant_at_first"]
    else:
        then = MeanCovariance.stored(start.folder)
        is_first = then is not None and not start.version.started_from
        share = _dropped_share(affine, then or now)
        constant = np.flatnonzero(ignored & ~_varies(then) if then and is_first else ignored).tolist()
    varies = _varies(now)
    return FrozenLoss(share, constant, _dropped_share(affine, now), [column for column in constant if varies[column]])


def _varies(moments: MeanCovariance) -> np.ndarray:
    return moments.variances > np.square(1e-7 * moments.mean)


def _dropped_share(affine: Affine, moments: MeanCovariance) -> float:
    """Compute the share of the variance that whitening and unwhitening lose. It needs the whole covariance."""
    if moments.covariance.ndim < 2 or not (total := moments.variances.sum()):
        return 0.0
    with serial_blas():
        dropped = np.eye(len(affine.mean)) - affine.forward.astype(np.float64) @ affine.backward
        return max(float(np.vdot(dropped, moments.covariance @ dropped) / total), 0.0)
