"""The stage ``covariance``: measure the data for the drift between versions, if no whitening has."""

from featcore._engine import Rows
from featpipe._cluster import StageContext
from featpipe._versions import MeanCovariance


def measure_covariance(context: StageContext, rows: Rows) -> MeanCovariance:
    """Sum the mean and the covariance of the training rows."""
    context.progress.begin(rows.shape[0], "rows")
    return MeanCovariance.measured(context, rows)
