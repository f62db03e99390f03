"""The stage ``learning``: fit the learner on preprocessed rows, and join it with the preprocessing as one model."""

from dataclasses import dataclass, replace
from typing import Any

from featcore._base import warn_of
from featcore._convolution import ConvolutionalModel
from featcore._engine import Rows
from featcore._learners import advice_beforehand, fit_in_run, with_validation
from featcore._model import Model, Preprocessing, as_any_model, with_rows
from featpipe._cluster import DaskEngine, StageContext
from featpipe._config import units_of
from featpipe._data import Dataset
from featpipe._run.planning import RunPlan, check_fit_memory
from featpipe._run.stages.splitting import Split
from featpipe._versions import MeanCovariance, PreviousVersion, VersionFolders, measure_drift


@dataclass(frozen=True)
class Trained:
    """Holds a finished model. ``history`` and ``drift`` are as the metrics hold them."""

    model: Model  # of a convolutional one, its atoms as patches
    covariance: MeanCovariance | None
    history: dict[str, list[float]]
    drift: dict[str, Any] | None
    signal_model: ConvolutionalModel | None = None


def learn(
    context: StageContext,
    plan: RunPlan,
    dataset: Dataset,
    split: Split,
    preprocessing: Preprocessing,
    covariance: MeanCovariance | None,
) -> Trained:
    """Fit the plan's learner, from its checkpoint if there is one."""
    validation = split.validation and preprocessing.view(split.validation)
    engine = DaskEngine(context, with_validation(plan.learner, preprocessing.view(split.training), validation))
    check_fit_memory(context.workers, "learner", plan.learner, split.training, engine.rows)
    summary = fit_in_run(plan.learner, engine, context.progress.set, context.checkpoints)

    learned = as_any_model([plan.whitening, plan.learner] if plan.whitening else plan.learner)
    patches = {"patches": dataset.patch_spec.described()} if dataset.patch_spec else {}
    if isinstance(learned, ConvolutionalModel):
        whole = replace(learned, settings=learned.settings | patches | units_of(plan.settings))
        drift = measure_drift(plan.start, whole.as_patches(), None, summary.n_replaced) if plan.start else None
        return Trained(whole.as_patches(), None, summary.history, drift, whole)
    assert isinstance(learned, Model)
    columns = dataset.columns or (plan.start.columns if plan.start else None)
    learned = replace(
        learned,
        settings=with_rows(learned.settings | patches | units_of(plan.settings), columns, split.outliers.get("norms")),
    )
    if not (plan.start and covariance):
        model = replace(learned, preprocessing=Preprocessing(preprocessing.contrast, learned.preprocessing.affine))
        return Trained(model, covariance, summary.history, None)
    model = plan.start.successor(learned)
    return Trained(model, covariance, summary.history, measure_drift(plan.start, model, covariance, summary.n_replaced))


def warn_beforehand(context: StageContext, plan: RunPlan, rows: Rows) -> None:
    """Say what would make the learning slow, before it begins."""
    warn_of([advice_beforehand(plan.learner, rows)])


def keep_model(kept: PreviousVersion, versions: VersionFolders) -> Trained:
    """Take an earlier version's model in place of learning, since the data and the settings are the same."""
    metrics = versions.metrics(kept.version.version)
    history, covariance = metrics.get("history", {}), MeanCovariance.stored(kept.folder)
    return Trained(kept.model, covariance, history, metrics.get("drift"), kept.signal_model)
