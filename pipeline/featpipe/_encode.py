"""Coding stored rows with a finished model."""

import os
import tempfile
from pathlib import Path

from distributed import Client

from featcore._checks import InputError, warn_of
from featcore._coding.encoder import nearly_empty, unfinished_message
from featcore._model import Model, load
from featpipe import _prepare
from featpipe._cluster import check_workers, cluster
from featpipe._codes import CODES, add_codes, is_codes, keep_only
from featpipe._coding import code_all
from featpipe._output import PATCHES, is_output, nearest_folder
from featpipe._progress import stage_meter
from featpipe._settings import absolute
from featpipe._sources import open_rows


def encode(
    model: Model | str | os.PathLike[str],
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    client: Client | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    mask_nan: bool = False,
    allow_missing_chunks: bool = False,
) -> None:
    """Code every raw row of a 2-D Zarr array or ``.npy`` file, in the model's type, for `read_codes` to read.

    ``output`` is a new Zarr store, or one that this function wrote before. ``client`` and ``workers``
    are as for `run`, or ``scheduler`` is the address of a cluster. The last two are as in a run file.
    """
    model, store = model if isinstance(model, Model) else load(model), Path(absolute(output)).resolve()
    advice = "a model codes rows, such as a run's patches.zarr"
    rows = open_rows([absolute(source)], model.atoms.dtype.name, mask_nan, allow_missing_chunks, advice)
    prepared = model._prepared(rows)
    if rows.shape[0] == 0:
        raise InputError(f"{rows.path} has no rows")
    _check_store(store)
    beside = nearest_folder(store.parent)
    with (
        tempfile.TemporaryDirectory(prefix=".attempt-", dir=beside, ignore_cleanup_errors=True) as scratch,
        cluster(client, workers, scheduler) as team,
        stage_meter("coding", {}) as meter,
    ):
        folder, team.on_progress = Path(scratch), meter.advance
        folder.chmod(beside.stat().st_mode)  # workers may run as another user
        check_workers(team, [rows.path, scratch])
        readable = _prepare.rechunk(team, meter, rows, folder / "rows") if _prepare.has_tall_chunks(rows) else rows
        meter.set(0, rows.shape[0])
        tally = code_all(team, model, readable, folder / "codes", None)
        add_codes(store, folder / "codes", folder.name.lstrip("."), model.id, None)
        keep_only(store, model.id)
    warn_of([unfinished_message(model.coder, tally.n_unfinished)])
    if nearly_empty(tally.n_coded - tally.n_empty, tally.n_coded):
        warn_of([model._advice_when_empty(prepared)])


def _check_store(store: Path) -> None:
    if store.name in (CODES, PATCHES) and is_output(store.parent):
        raise InputError(f"{store} is where a run keeps its own results; name another output")
    if store.exists() and not (store.is_dir() and (is_codes(store) or not any(store.iterdir()))):
        raise InputError(f"the output {store} already exists, and is not a store of codes; name a new one")
