"""The range of norms that ``norm_ratio`` allows, and the rows that lie outside a model's."""

from functools import partial

import numpy as np

from featcore._base import InputError, warn_of
from featcore._engine import Rows, Sample, sample_rows
from featcore._model import count_outliers, estimated_norms, outlier_message
from featpipe._cluster import DaskEngine, StageContext


def usual_norms(context: StageContext, rows: Rows, ratio: float, seed: int) -> tuple[float, float]:
    """Return the range within that ratio of a sample's median norm. Padding is all zeros, and does not count."""
    sample = Sample(rows.shape, seed, min(rows.shape[0], sample_rows(rows.shape[1])), 0)
    norms = np.concatenate(DaskEngine(context, rows).reduce(partial(_sampled_norms, sample), sample.blocks()))
    if not norms.any():
        raise InputError(f"norm_ratio has no norm to go by: the {len(norms):,} sampled rows are all blank")
    median = float(np.median(norms[norms > 0]))
    return median / ratio, median * ratio


def _sampled_norms(sample: Sample, rows: np.ndarray, start: int) -> list[np.ndarray]:
    return [estimated_norms(sample.pick(rows, start)[0])]


def warn_of_outliers(context: StageContext, rows: Rows, norm_range: tuple[float, float]) -> None:
    """Read all rows, and warn of those whose norm is outside the range that a model trained on."""
    context.progress.begin(rows.shape[0], "rows")
    count = DaskEngine(context, rows).reduce(partial(count_outliers, norm_range))
    warn_of([outlier_message(norm_range, count, rows.shape[0])])
