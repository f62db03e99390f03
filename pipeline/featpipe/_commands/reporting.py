"""A report on any model and any rows: one that was fitted in memory, or last month's on today's data."""

import os
from typing import Any

import numpy as np
from distributed import Client

import featcore
from featcore import _files
from featcore._base import InputError
from featcore._engine import Rows, Sample
from featcore._model import Model
from featpipe._cluster import StageContext, cluster, noting_warnings, shown_stage
from featpipe._commands.model_and_rows import ModelAndRows
from featpipe._config import Settings
from featpipe._data import RowFilter, filter_rows
from featpipe._report import (
    RowPlaces,
    ScoredModel,
    finite_or_none,
    largest_places,
    picture_of,
    render_page,
    review_model,
)
from featpipe._scoring import atom_usage, code_all, usual_norms
from featpipe._storage import check_new_file, scratch_beside, unchanged_meanwhile
from featpipe._versions import TrainedModel


def report(
    model: Model | str | os.PathLike[str],
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    client: Client | None = None,
    *,
    replace: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    settings: Settings | str | os.PathLike[str] | None = None,
    mask_nan: bool = False,
    allow_missing_chunks: bool = False,
) -> dict[str, Any]:
    """Evaluate a model on a source, and write the same HTML report as a run does.

    Parameters
    ----------
    model, source, mask_nan, allow_missing_chunks
        As for `encode`.
    output
        The ``.html`` file to write.
    replace
        Overwrite ``output`` if it exists. Otherwise it must be new.
    settings
        As for `encode`. If it sets ``norm_ratio``, outliers are left out of the scores, as in a run.
    client, workers, scheduler
        Where the work runs. See `run`.

    Returns
    -------
    The metrics, as a dict like that of `run`.
    """
    if not (target := _files.absolute(output)).lower().endswith((".html", ".htm")):
        raise InputError(f"{target} must end in .html")
    check_new_file(target, replace)
    given = ModelAndRows.open(TrainedModel.open(model), source, settings, mask_nan, allow_missing_chunks)
    loaded, history, warned = given.model, given.run_metrics.get("history", {}), list[str]()
    with (
        scratch_beside(target) as folder,
        cluster(client, workers, scheduler) as unchecked,
        noting_warnings(warned),
        unchanged_meanwhile(given.state),
    ):
        checked, dataset = given.load(unchecked, folder)
        with shown_stage(checked, "report") as context:
            usual, outliers = _without_outliers(context, rows := dataset.rows, given.settings)
            context.progress.begin(rows.shape[0] + usual.shape[0] * (usual is not rows), "rows")
            totals = of_usual = code_all(context, loaded, rows, None, Sample.to_score(rows.shape, 0), noting=True)
            if usual is not rows:
                of_usual = code_all(context, loaded, usual, None, Sample.to_score(usual.shape, 0), name="scores")
            scores, summary = {**of_usual.scores(), "kept_out_of_training": False}, dataset.summary | outliers
            scored = ScoredModel(loaded, totals, summary, scores, history)
            review = review_model(context, scored, usual, None, None, RowPlaces(dataset, usual), 0)
        largest = largest_places(totals, dataset)
        files = dataset.original_files()
    metrics = {
        "featcore": featcore.__version__,
        "model": loaded.id,
        "source": summary,
        "validation": {"by": "given"},
        "warnings": warned,
        "seconds": {},
        "history": history,
        "held_out": scores,
        **atom_usage(totals.uses, totals.n_coded),
        **review.metrics(),
    }
    metrics = finite_or_none(metrics)
    title = os.path.basename(_files.absolute(source))
    page = render_page(title, loaded, metrics, totals, review, files, largest, picture_of(loaded, totals))
    _files.make_folder(os.path.dirname(target))
    _files.write_bytes(target, page)
    return metrics


def _without_outliers(context: StageContext, rows: Rows, settings: Settings | None) -> tuple[Rows, dict[str, Any]]:
    """Leave out the rows that a run with these settings would. Returns the rest, and what the metrics say of that."""
    if not (settings and settings.rows.norm_ratio):
        return rows, {}
    norms = usual_norms(context, rows, settings.rows.norm_ratio, settings.seed)
    [usual] = filter_rows(context, rows, [RowFilter(np.empty(0, np.int64), norms=norms)])
    if not usual.shape[0]:
        raise InputError("no row's norm is within [rows] norm_ratio of the median; raise it")
    return usual, {"outliers": rows.shape[0] - usual.shape[0], "norms": list(norms)}
