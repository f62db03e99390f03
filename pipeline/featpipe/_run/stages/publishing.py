"""The stage ``publishing``: write the version's files, and make it the current one if it has passed the gate."""

import dataclasses
import html
import json
import os
from dataclasses import dataclass
from typing import Any

import featcore
from featcore._model import file_of
from featpipe._base import log
from featpipe._cluster import packages
from featpipe._data import Dataset
from featpipe._report import (
    Review,
    SignalReview,
    finite_or_none,
    largest_places,
    picture_of,
    render_page,
    render_signal_page,
)
from featpipe._run.planning import RunPlan
from featpipe._run.stages.coding import Coded
from featpipe._run.stages.comparing import Comparison
from featpipe._run.stages.gate import unseen_rows
from featpipe._run.stages.learning import Trained
from featpipe._run.stages.runner import RunRecord
from featpipe._run.stages.splitting import Split
from featpipe._scoring import atom_usage
from featpipe._storage import CODES, METRICS, MODEL, PICTURE, REPORT
from featpipe._versions import COVARIANCE, PROFILE, DataProfile, GateVerdict, Publisher, Version

METRICS_VERSION = 1


@dataclass(frozen=True)
class RunResults:
    """Holds what each of the earlier stages gave."""

    dataset: Dataset
    split: Split
    trained: Trained
    coded: Coded
    comparison: Comparison
    profile: DataProfile
    verdict: GateVerdict | None
    review: Review | SignalReview
    record: RunRecord


def publish(publisher: Publisher, plan: RunPlan, results: RunResults) -> dict[str, Any]:
    """Record the results as a new version, clear away the work of other runs, and return the metrics."""
    model, number = results.trained.model, publisher.next_number()
    stored, picture = file_of(results.trained.signal_model or model), picture_of(model, results.coded.totals)
    if not (plan.is_fresh or plan.kept) and (same := publisher.rolled_back_from(stored)):
        publisher.check_current()
        log.info("this run gives the model of version %s again, which was rolled back", same)
        again = {"unchanged": True, "current": publisher.pointer.current}
        return finite_or_none(_metrics(results, stored.id, same)) | again
    page, metrics = _page(plan, results, _metrics(results, stored.id, number), picture)
    metrics = finite_or_none(metrics)
    files = {MODEL: stored.to_bytes(), PICTURE: picture, REPORT: page, PROFILE: results.profile.as_file()}
    files[METRICS] = (json.dumps(metrics, indent=2, allow_nan=False) + "\n").encode()
    if covariance := results.trained.covariance:
        files[COVARIANCE] = covariance.as_file()
    if plan.settings.codes:
        publisher.work.seal("coding", plan.keys["coding"], CODES)
    publisher.publish(_version(plan, results, stored.id, number), files)
    publisher.work.keep_only([publisher.work.path(*pair) for pair in plan.keys.items()])
    return metrics


def _metrics(results: RunResults, model_id: str, number: int) -> dict[str, Any]:
    """Assemble ``metrics.json``."""
    trained, verdict = results.trained, results.verdict
    return {
        "format_version": METRICS_VERSION,
        "featcore": featcore.__version__,
        "model": model_id,
        "version": number,
        "source": results.dataset.summary | results.split.outliers,
        **dataclasses.asdict(results.record),
        "history": trained.history,
        **({"drift": trained.drift} if trained.drift else {}),
        "held_out": results.coded.scores,
        **({"training": results.coded.training_scores} if results.coded.training_scores else {}),
        "validation": results.split.summary,
        **atom_usage(results.coded.totals.uses, results.coded.totals.n_coded),
        **({"comparison": results.comparison.summary} if results.comparison.summary else {}),
        **({"gate": dataclasses.asdict(verdict)} if verdict else {}),
        **results.review.metrics(),
    }


def _version(plan: RunPlan, results: RunResults, model_id: str, number: int) -> Version:
    """Assemble ``version.json``."""
    digests, (source, validation) = plan.digests, plan.digests.fingerprints
    keys = {"training": digests.training, "request": digests.request, "salt": digests.salt}
    keys |= {"patches": plan.keys["rows"]} if plan.inputs.cuts_patches else {}
    keys |= {"codes": plan.keys["coding"]} if plan.settings.codes else {}
    parent = plan.kept.version.started_from if plan.kept else None
    return Version(
        number,
        model_id,
        passed=results.verdict is None or results.verdict.passed,
        started_from=plan.start.version.version if plan.start else parent,
        settings=plan.settings.model_dump(),
        data={"fingerprint": source, "validation_fingerprint": validation, "columns": results.dataset.columns},
        packages=packages() | digests.extensions,
        unseen=unseen_rows(plan, results.split),
        keys=keys,
    )


def _page(plan: RunPlan, results: RunResults, metrics: dict[str, Any], picture: bytes) -> tuple[bytes, dict[str, Any]]:
    """Draw the report. If that fails, the page and the metrics that come back say so."""
    title, model, totals = os.path.basename(plan.settings.output), results.trained.model, results.coded.totals
    try:
        if isinstance(review := results.review, SignalReview):
            return render_signal_page(title, metrics, review, results.dataset.files, picture), metrics
        files, largest = results.dataset.original_files(), largest_places(totals, results.dataset)
        return render_page(title, model, metrics, totals, review, files, largest, picture), metrics
    except ConnectionError:
        raise
    except Exception as error:  # no reason to lose a finished model
        fault = f"The report could not be drawn: {type(error).__name__}: {error}"
        log.warning("warning: %s", fault)
        page = f'<!doctype html><meta charset="utf-8"><p>{html.escape(fault)}'.encode(errors="backslashreplace")
        return page, {**metrics, "warnings": [*metrics["warnings"], fault]}
