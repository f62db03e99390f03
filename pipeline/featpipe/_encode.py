"""Coding stored rows with a finished model."""

import os
from dataclasses import replace
from typing import Any

from distributed import Client

from featcore import _storage
from featcore._checks import warn_of
from featcore._coding.encoder import nearly_empty, unfinished_message
from featcore._model import Model, as_model
from featcore._storage import join
from featpipe._cluster import check_workers, cluster
from featpipe._codes import add_codes, is_codes, keep_only
from featpipe._coding import code_all
from featpipe._formats.base import Options
from featpipe._inputs import RowInput
from featpipe._output import check_store, metrics_beside, scratch_beside
from featpipe._progress import stage_meter
from featpipe._sections import Reading
from featpipe._settings import Settings
from featpipe._sources import find_source


def encode(
    model: Model | str | os.PathLike[str],
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    client: Client | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    settings: Settings | str | os.PathLike[str] | None = None,
    mask_nan: bool = False,
    allow_missing_chunks: bool = False,
) -> None:
    """Code every raw row of a source of rows, in the model's type, for `read_codes` to read.

    ``output`` is a new Zarr store, or one that this function wrote before. ``client`` and ``workers``
    are as for `run`, or ``scheduler`` is the address of a cluster. Files are read as the run file
    ``settings`` says, if there is one; the last two arguments are two of its keys.
    """
    store = _storage.real(_storage.absolute(output))
    model, _, rows = rows_for(model, source, settings, mask_nan=mask_nan, allow_missing_chunks=allow_missing_chunks)
    check_store(store, is_codes, "a store of codes")
    with scratch_beside(store) as folder, cluster(client, workers, scheduler) as team:
        check_workers(team, [rows.source.files[0].path, folder])
        rows.survey_and_load(team, join(folder, "rows"))
        prepared, codes = model._prepared(rows.rows), join(folder, "codes")
        with stage_meter("coding", {}) as meter:
            team.on_progress = meter.advance
            meter.set(0, prepared.shape[0])
            tally = code_all(team, model, rows.rows, codes, None)
        rows.files.save(codes)
        add_codes(store, codes, os.path.basename(folder).lstrip("."), model.id, None)
        keep_only(store, model.id)
        warn_of([unfinished_message(model.coder, tally.n_unfinished)])
        if nearly_empty(tally.n_coded - tally.n_empty, tally.n_coded):
            warn_of([model._advice_when_empty(prepared)])


def rows_for(
    model: Model | str | os.PathLike[str],
    source: str | os.PathLike[str],
    settings: Settings | str | os.PathLike[str] | None,
    **flags: bool,
) -> tuple[Model, dict[str, Any], RowInput]:
    """The model, the metrics of its run if they lie beside it, and a source of rows that it can code."""
    metrics = {}
    given, model = model, as_model(model)
    if isinstance(given, str | os.PathLike):
        metrics = metrics_beside(_storage.absolute(given), model)
    options = Options() if settings is None else Settings._of(settings)._reading().options
    options = replace(options, **{name: True for name, is_set in flags.items() if is_set})  # type: ignore[arg-type]
    found = find_source([_storage.absolute(source)], False, "a model codes rows, such as a run's patches.zarr")
    rows = RowInput(found, Reading(options, model.atoms.dtype), None)
    rows.follow(tuple(metrics.get("source", {}).get("columns", ())), "the model's source")
    if rows.outline:
        model._prepared(rows.outline)  # refuses what the model cannot code
    return model, metrics, rows
