"""Coding stored rows with a finished model."""

import os
from contextlib import AbstractContextManager

from distributed import Client

from featcore import _files
from featcore._base import InputError, warn_of
from featcore._coding import empty_message, limiting_gram, nearly_empty, slow_message, spread_sample, unfinished_message
from featcore._convolution import ConvolutionalModel
from featcore._model import prepared_coder, preprocessed
from featcore._torch import NATIVE, using_device
from featpipe._cluster import Workers, cluster, shown_stage
from featpipe._commands.model_and_rows import ROWS, ModelAndRows
from featpipe._commands.model_and_signals import ModelAndSignals
from featpipe._config import ReadOptions, Settings, as_settings
from featpipe._scoring import code_all, code_signals
from featpipe._storage import (
    add_codes,
    check_store,
    is_codes,
    keep_only,
    move_origins,
    scratch_beside,
    unchanged_meanwhile,
)
from featpipe._versions import ModelOrPath, TrainedModel


def encode(
    model: ModelOrPath,
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    client: Client | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    settings: Settings | str | os.PathLike[str] | None = None,
    mask_nan: bool = False,
    allow_missing_chunks: bool = False,
    device: str | None = None,
) -> None:
    """Encode every row of a source with a trained model, and write the codes to a Zarr store for `read_codes`.

    Rows are converted to the model's dtype. A convolutional model encodes whole signals, and stores one row for each
    position at which an atom starts.

    Parameters
    ----------
    model
        A model, or the path of a model file, a run's output folder, a version's folder or a run file.
    source
        The raw data: a file, a folder, a glob or a URL.
    output
        A new Zarr store, or one that this function wrote before, whose codes are replaced.
    client, workers, scheduler
        Where the work runs. See `run`.
    settings
        A run file or a `Settings` that says how to read the files and cut them into patches. By default they are read
        and cut as in the model's run.
    mask_nan, allow_missing_chunks, device
        See the run-file keys of the same names.
    """
    store = _files.real(_files.absolute(output))
    if isinstance((trained := TrainedModel.open(model)).whole, ConvolutionalModel):
        if mask_nan or device not in (None, NATIVE):
            raise InputError("a convolutional model takes no missing values and no device")
        keys, options = settings and as_settings(settings), ReadOptions(allow_missing_chunks=allow_missing_chunks)
        signals = ModelAndSignals.open(trained, [_files.absolute(source)], options, keys or None)
        return _encode_signals(signals, store, cluster(client, workers, scheduler))
    given = ModelAndRows.open(trained, source, settings, mask_nan, allow_missing_chunks)
    check_store(store, is_codes, "a store of codes")
    there = using_device(device or (given.settings.device if given.settings else NATIVE), here=False)
    with there, scratch_beside(store) as folder, cluster(client, workers, scheduler) as unchecked:
        with unchanged_meanwhile(given.state):
            checked, dataset = given.load(unchecked, folder)
            rows, codes, model_id = dataset.rows, _files.join(folder, "codes"), given.model.id
            with limiting_gram(checked.gram_limit):
                warn_of([slow_message(given.model.coder, len(given.model.atoms), rows)])
            with shown_stage(checked, "coding") as context:
                context.progress.begin(rows.shape[0], "rows")
                totals = code_all(context, given.model, rows, codes, None)
        dataset.files.save(codes)
        if given.cuts_patches:
            move_origins(_files.join(folder, ROWS), codes)
        _replace_codes(store, folder, codes, model_id)
        warn_of([unfinished_message(given.model.coder, totals.n_unfinished)])
        if nearly_empty(totals.n_coded - totals.n_empty, totals.n_coded):
            sample = spread_sample(prepared := preprocessed(given.model, rows))
            warn_of([empty_message(prepared_coder(given.model, rows), sample, prepared.has_missing)])


def _encode_signals(given: ModelAndSignals, store: str, starting: AbstractContextManager[Workers]) -> None:
    check_store(store, is_codes, "a store of codes")
    with scratch_beside(store) as folder, starting as unchecked:
        with unchanged_meanwhile(given.state):
            checked, signals, _ = given.load(unchecked, folder)
            with shown_stage(checked, "coding") as context:
                totals = code_signals(context, given.model, signals, codes := _files.join(folder, "codes"))
        _replace_codes(store, folder, codes, given.model.id)
    if not totals.n_coded:
        warn_of(["All codes are zero. Are the values in the units that the model trained in?"])


def _replace_codes(store: str, scratch: str, codes: str, model_id: str) -> None:
    """Move finished codes into the store, under the scratch folder's name, and drop any others."""
    add_codes(store, codes, os.path.basename(scratch).lstrip("."), model_id, None)
    keep_only(store, model_id)
