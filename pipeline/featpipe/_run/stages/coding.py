"""The stage ``coding``: code every row with the finished model, store the codes, and score the held-out rows."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from featcore._base import InputError, warn_of
from featcore._coding import unfinished_message
from featcore._convolution import ConvolutionalModel, TileRows
from featcore._engine import Rows, Sample
from featcore._learners import Moments, held_out_sample
from featcore._model import Model, preprocessed
from featpipe._cluster import StageContext
from featpipe._data import Dataset
from featpipe._run.planning import RunPlan
from featpipe._run.stages.splitting import Split
from featpipe._scoring import CodingTotals, SignalTotals, code_all, code_signals, score_tiles, tile_sample
from featpipe._storage import CODES

Totals = TypeVar("Totals", CodingTotals, SignalTotals)


@dataclass(frozen=True)
class Coded(Generic[Totals]):
    totals: Totals  # of the pass over all rows
    held_out: Sample | None  # of the training rows, if the learner left some out
    scores: dict[str, Any]  # the metrics' ``held_out``
    training_scores: dict[str, Any] | None  # the same for training rows, if the scored ones are from other files
    moments: Moments  # for each feature, of rows that stand for the source


def code_rows(
    context: StageContext, plan: RunPlan, dataset: Dataset, split: Split, model: Model
) -> Coded[CodingTotals]:
    """Code and score in one pass, or in two if the scored rows are not simply some of the dataset's."""
    rows, seed, scored = dataset.rows, plan.settings.seed, split.validation or split.training
    held_out = None if split.validation else held_out_sample(plan.learner, preprocessed(model, split.training))
    sample, model_id = held_out or Sample.to_score(scored.shape, seed), model.id
    target = context.path(CODES) if plan.settings.codes else None
    if scored is rows:
        context.progress.begin(rows.shape[0], "rows")
        scores = totals = code_all(context, model, rows, target, sample, noting=True, name=f"codes-{model_id}")
    else:
        context.progress.begin(scored.shape[0] + rows.shape[0], "rows")
        scores = code_all(context, model, scored, None, sample, name=f"scores-{model_id}")
        some = None if target else Sample.to_score(rows.shape, seed)  # enough to show which atoms are used
        totals = code_all(context, model, rows, target, some, noting=True, name=f"codes-{model_id}")
    if target and not plan.inputs.cuts_patches:
        dataset.files.save(target)
    _check_finite([scores.error, scores.objective, scores.moments.scatter.sum(), model.atoms.sum()], rows)
    warn_of([unfinished_message(model.coder, totals.n_unfinished)])
    kept_out = held_out is not None or split.validation is not None
    reported = {**scores.scores(), "kept_out_of_training": kept_out}
    if not split.validation:
        return Coded(totals, held_out, reported, None, scores.moments)
    # Other files may be unlike the source, and it is the source that the next run compares its own with.
    sample = Sample.to_score(split.training.shape, seed)
    context.progress.begin(split.training.shape[0], "training rows read for scoring")
    training = code_all(context, model, split.training, None, sample, name=f"training-{model_id}")
    return Coded(totals, held_out, reported, training.scores(), training.moments)


def code_whole_signals(
    context: StageContext, plan: RunPlan, dataset: Dataset, split: Split, model: ConvolutionalModel
) -> Coded[SignalTotals]:
    """Score a convolutional model on some tiles, and code all signals if their codes are kept."""
    rows, seed = dataset.rows, plan.settings.seed
    assert isinstance(rows, TileRows)
    held_out = None if split.validation else held_out_sample(plan.learner, split.training)
    context.progress.begin(0, "tiles scored")
    scores = own = score_tiles(context, model, rows.tiling, split.training, tile_sample(split.training, seed))
    if split.validation or held_out:
        scored = split.validation or split.training
        scores = score_tiles(context, model, rows.tiling, scored, held_out or tile_sample(scored, seed))
    _check_finite([scores.score.error, own.score.error, own.score.penalty, model.atoms.sum()], rows)
    totals = SignalTotals(own.score.uses, 0)
    if plan.settings.codes:
        totals = code_signals(context, model, rows.signals, context.path(CODES), is_its_source=True)
    reported = {**scores.scores(), "kept_out_of_training": scores is not own}
    moments = Moments(own.scores()["rows"], np.zeros(1), np.array([own.energy * own.scores()["rows"]]))
    return Coded(totals, held_out, reported, None if scores is own else own.scores(), moments)


def _check_finite(sums: list[Any], rows: Rows) -> None:
    if not np.isfinite(sums).all():
        wider = 'set dtype = "float64", or ' * (rows.dtype == np.float32)
        raise InputError(f"the model's error is not a finite number, so it is not published; {wider}rescale the data")
