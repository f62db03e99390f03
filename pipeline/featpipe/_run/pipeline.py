"""The stages of a run, in order, from the files' headers to a published version."""

from functools import partial
from typing import Any

from featcore._base import withholding
from featcore._model import Preprocessing
from featpipe._config import refused_settings
from featpipe._data import Dataset
from featpipe._run.planning import RunInputs, RunPlan, check_estimators
from featpipe._run.stages import (
    Comparison,
    RunResults,
    Split,
    StageRunner,
    Trained,
    apply_gate,
    code_rows,
    compare_data,
    copy_to_share,
    keep_comparison,
    keep_model,
    learn,
    load_rows,
    measure_covariance,
    profile_data,
    publish,
    read_all_headers,
    refuse_empty_codes,
    review_run,
    settle_contrast,
    split_rows,
    warn_beforehand,
    warn_of_lost_readers,
    whiten,
)
from featpipe._versions import Publisher


def run_stages(plan: RunPlan, runner: StageRunner, publisher: Publisher) -> dict[str, Any]:
    """Take the plan through every stage that it needs, and return the new version's metrics."""
    inputs = plan.inputs
    if not inputs.has_all_headers:
        inputs = runner.run("headers", read_all_headers, inputs)
    check_estimators(inputs.main, plan.whitening, plan.learner, plan.start, None if plan.kept else runner.workers)

    runner.run(None, warn_of_lost_readers, inputs.main.source, publisher.current)
    with copy_to_share(plan, inputs.main) as copy:
        if copy:
            runner.share(copy)
        return _from_rows(plan, inputs, runner, publisher)


def _from_rows(plan: RunPlan, inputs: RunInputs, runner: StageRunner, publisher: Publisher) -> dict[str, Any]:
    """Run the stages that read rows, and publish."""
    settings = plan.settings
    with withholding(*refused_settings(settings)):
        dataset = runner.run(inputs.main.stage_name, load_rows, inputs.main, plan.keys["rows"], plan.published_patches)
        if inputs.main.stage_name in ("patches", "copying") and not dataset.is_cut_before:
            runner.finish_with(inputs.states.source)
        split = Split(dataset.rows)
        if settings.validation or settings.rows.norm_ratio or settings.gate:
            split = runner.run("splitting", split_rows, settings, dataset, inputs.validation)
    runner.finish_with(inputs.states.validation)

    trained = keep_model(plan.kept, publisher.versions) if plan.kept else _train(plan, runner, dataset, split)
    coded = runner.run("coding", code_rows, plan, dataset, split, trained.model)
    comparison, verdict = Comparison(), None
    if plan.kept:
        comparison = keep_comparison(plan.kept.version, publisher.versions)
    elif plan.baseline:
        comparison = runner.run("comparing", compare_data, plan, dataset, split, trained, coded, publisher.versions)
    if settings.gate and not plan.kept:
        verdict = runner.run("gate", apply_gate, plan, dataset, split, trained.model, coded, comparison)
    elif not plan.kept:
        verdict = refuse_empty_codes(coded)
    profile = runner.run(None, profile_data, plan, dataset, split, trained, coded)
    review = runner.run("report", review_run, dataset, split, trained, coded, settings)

    runner.check_sources()
    results = RunResults(dataset, split, trained, coded, comparison, profile, verdict, review, runner.record())
    return runner.supervise("publishing", partial(publish, publisher, plan, results))


def _train(plan: RunPlan, runner: StageRunner, dataset: Dataset, split: Split) -> Trained:
    """Settle the preprocessing, unless a warm start has frozen it, and learn the model."""
    preprocessing, covariance = Preprocessing(), None
    if plan.start:
        preprocessing = plan.start.model.preprocessing
    elif spec := dataset.patch_spec:
        preprocessing = Preprocessing(runner.run(None, settle_contrast, split.training, spec, plan.settings.seed))

    normalized = Preprocessing(preprocessing.contrast).view(split.training)
    if plan.whitening:
        whitened = runner.run("whitening", whiten, plan.whitening, normalized)
        preprocessing, covariance = Preprocessing(preprocessing.contrast, whitened.affine), whitened.covariance
    if plan.settings.warm_start and not covariance:
        covariance = runner.run("covariance", measure_covariance, normalized)
    runner.run(None, warn_beforehand, plan, normalized)
    return runner.run("learning", learn, plan, dataset, split, preprocessing, covariance)
