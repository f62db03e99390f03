"""A report on any model and any rows: one that was fitted in memory, or last month's on today's data."""

import os
from typing import Any

from distributed import Client

import featcore
from featcore import _storage
from featcore._checks import InputError
from featcore._model import Model
from featcore._sampling import Sample
from featpipe._cluster import check_workers, cluster
from featpipe._coding import code_all
from featpipe._encode import rows_for
from featpipe._output import check_new_file, scratch_beside
from featpipe._picture import draw_atoms
from featpipe._progress import noting_warnings, stage_meter
from featpipe._report.look import look
from featpipe._report.page import page
from featpipe._settings import Settings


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
    """Score a model on a source of raw rows, and write the page that a run would. Returns what its metrics would be.

    ``output`` must be a new ``.html`` file, unless ``replace`` is set. The rest is as for `encode`.
    """
    if not (target := _storage.absolute(output)).lower().endswith((".html", ".htm")):
        raise InputError(f"{target} must end in .html")
    check_new_file(target, replace)
    model, of_run, given = rows_for(
        model, source, settings, mask_nan=mask_nan, allow_missing_chunks=allow_missing_chunks
    )
    metrics: dict[str, Any] = {"featcore": featcore.__version__, "model": model.id, "source": given.found}
    metrics |= {"validation": {"by": "given"}, "warnings": [], "seconds": {}, "history": of_run.get("history", {})}
    with (
        scratch_beside(target) as folder,
        cluster(client, workers, scheduler) as team,
        noting_warnings(metrics["warnings"]),
    ):
        check_workers(team, [given.source.files[0].path, folder])
        given.survey_and_load(team, _storage.join(folder, "rows"))
        model._prepared(rows := given.rows)
        with stage_meter("report", {}) as meter:
            team.on_progress = meter.advance
            meter.set(0, rows.shape[0])
            tally = code_all(team, model, rows, None, Sample.to_score(rows.shape, 0), noting=True)
            metrics |= {"held_out": {**tally.scores(), "kept_out_of_training": False}, **tally.usage()}
            found = look(team, model, metrics, tally, rows, None, None, 0)
    title = os.path.basename(_storage.absolute(source))
    _storage.make_folder(os.path.dirname(target))
    _storage.write_bytes(target, page(title, model, metrics, tally, found, given.first_files(), draw_atoms(model)))
    return metrics
