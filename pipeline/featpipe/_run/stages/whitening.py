"""The stage ``whitening``: one pass that sums the covariance, and the map that follows from it."""

from dataclasses import dataclass

from featcore._engine import Rows
from featcore._learners import Whitening, affine_of, fit_in_run
from featcore._model import Affine
from featpipe._cluster import DaskEngine, StageContext
from featpipe._run.planning import check_fit_memory
from featpipe._versions import MeanCovariance


@dataclass(frozen=True)
class Whitened:
    affine: Affine
    covariance: MeanCovariance | None  # if the whitening found it on its way


def whiten(context: StageContext, whitening: Whitening, rows: Rows) -> Whitened:
    """Fit the whitening on the training rows."""
    check_fit_memory(context.workers, "whitening", whitening, rows, rows)
    fit_in_run(whitening, DaskEngine(context, rows), context.progress.set, context.checkpoints)
    return Whitened(affine_of(whitening), MeanCovariance.of_whitening(whitening))
