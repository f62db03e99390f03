"""The stages of a run, in order, from the files' headers to a published version."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from featcore._base import withholding
from featcore._learners import takes_signals
from featcore._model import Preprocessing
from featpipe._config import refused_settings
from featpipe._data import Dataset
from featpipe._run.planning import RunInputs, RunPlan, check_estimators
from featpipe._run.stages import (
    Coded,
    Comparison,
    RunResults,
    Split,
    StageRunner,
    Trained,
    apply_gate,
    code_rows,
    code_whole_signals,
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
from featpipe._versions import MeanCovariance, Publisher


def run_stages(plan: RunPlan, runner: StageRunner, publisher: Publisher) -> dict[str, Any]:
    """Take the plan through every stage that it needs, and return the new version's metrics."""
    inputs = with_all_headers(plan.inputs, runner)
    check_estimators(inputs.main, plan.whitening, plan.learner, plan.start, None if plan.kept else runner.workers)
    runner.run(None, warn_of_lost_readers, inputs.main.source, publisher.current)
    with split_dataset(plan, inputs, runner) as (dataset, split):
        return _from_rows(plan, dataset, split, runner, publisher)


def with_all_headers(inputs: RunInputs, runner: StageRunner) -> RunInputs:
    return inputs if inputs.has_all_headers else runner.run("headers", read_all_headers, inputs)


@contextmanager
def split_dataset(
    plan: RunPlan, inputs: RunInputs, runner: StageRunner, must_validate: bool = False
) -> Iterator[tuple[Dataset, Split]]:
    """Cut or copy the source, and split its rows. A copy that runs share is kept for as long as the block lasts."""
    settings = plan.settings
    with copy_to_share(plan, inputs.main) as copy:
        if copy:
            runner.share(copy)
        with withholding(*refused_settings(settings)):
            dataset = runner.run(
                inputs.main.stage_name, load_rows, inputs.main, plan.keys["rows"], plan.published_patches
            )
            if inputs.main.stage_name in ("patches", "copying") and not dataset.is_cut_before:
                runner.finish_with(inputs.states.source)
            split = Split(dataset.rows)
            if settings.validation or settings.rows.norm_ratio or settings.gate or must_validate:
                split = runner.run("splitting", split_rows, settings, dataset, inputs.validation, must_validate)
        runner.finish_with(inputs.states.validation)
        yield dataset, split


def _from_rows(
    plan: RunPlan, dataset: Dataset, split: Split, runner: StageRunner, publisher: Publisher
) -> dict[str, Any]:
    """Learn, code and judge the model, and publish."""
    settings = plan.settings
    trained = keep_model(plan.kept, publisher.versions) if plan.kept else _train(plan, runner, dataset, split)
    coded: Coded
    if trained.signal_model:
        coded = runner.run("coding", code_whole_signals, plan, dataset, split, trained.signal_model)
    else:
        coded = runner.run("coding", code_rows, plan, dataset, split, trained.model)
    comparison, verdict = Comparison(), None
    if plan.kept:
        comparison = keep_comparison(plan.kept.version, publisher.versions)
    elif plan.baseline:
        comparison = runner.run("comparing", compare_data, plan, dataset, split, trained, coded, publisher.versions)
    if settings.gate and not plan.kept:
        verdict = runner.run(
            "gate", apply_gate, plan, dataset, split, trained.signal_model or trained.model, coded, comparison
        )
    elif not plan.kept:
        verdict = refuse_empty_codes(coded)
    profile = runner.run(None, profile_data, plan, dataset, split, trained, coded)
    review = runner.run("report", review_run, dataset, split, trained, coded, settings)

    runner.check_sources()
    results = RunResults(dataset, split, trained, coded, comparison, profile, verdict, review, runner.record())
    return runner.supervise("publishing", partial(publish, publisher, plan, results))


def _train(plan: RunPlan, runner: StageRunner, dataset: Dataset, split: Split) -> Trained:
    return learn_model(plan, runner, dataset, split, *settle_preprocessing(plan, runner, dataset, split))


def settle_preprocessing(
    plan: RunPlan, runner: StageRunner, dataset: Dataset, split: Split
) -> tuple[Preprocessing, MeanCovariance | None]:
    """Fit the contrast normalisation and the whitening, unless a warm start has frozen them."""
    preprocessing, covariance = Preprocessing(), None
    if takes_signals(plan.learner):  # which takes its own baseline away
        return preprocessing, covariance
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
    return preprocessing, covariance


def learn_model(
    plan: RunPlan,
    runner: StageRunner,
    dataset: Dataset,
    split: Split,
    preprocessing: Preprocessing,
    covariance: MeanCovariance | None,
) -> Trained:
    runner.run(None, warn_beforehand, plan, Preprocessing(preprocessing.contrast).view(split.training))
    return runner.run("learning", learn, plan, dataset, split, preprocessing, covariance)
