"""Where each stored patch or code came from."""

import os
from typing import NamedTuple

import numpy as np

from featcore import _files
from featcore._base import InputError
from featcore._model import Model
from featpipe._base import reporting_damage
from featpipe._storage.codes import describe_codes, is_codes, read_pieces
from featpipe._storage.dataset import FILES, NOTES, ORIGINS, FileCounts, check_notes
from featpipe._storage.moving import move_store
from featpipe._storage.zarr_stores import attributes_of, is_zarr, open_to_read


class Origins(NamedTuple):
    files: np.ndarray
    positions: np.ndarray


def has_origins(dataset: str) -> bool:
    """Say whether a dataset records where its patches were cut, as all but the first format do."""
    return bool(_files.kind_of(_files.join(dataset, FILES))) and is_zarr(_files.join(dataset, ORIGINS))


def move_origins(dataset: str, codes: str) -> None:
    """Hand the positions of a dataset's patches over to their codes, since the dataset is not kept."""
    move_store(_files.join(dataset, ORIGINS), _files.join(codes, ORIGINS))


def read_origins(
    path: str | os.PathLike[str], start: int | None = None, stop: int | None = None, *, model: Model | str | None = None
) -> Origins:
    """Read the source file and the position of each stored code or patch.

    ``path`` is a store of codes or a ``patches.zarr``. The other arguments are as for `read_codes`.

    For ``patches.zarr``, and for the codes of patches that `encode` cut, a position is the index of the patch's first
    pixel, without the channel axis. For the codes of a source of rows, it is the row's index in its file. With
    ``flatten``, it is the index of the sequence and the position within it, as stored in the file.

    Returns
    -------
    A named tuple of ``files``, of shape (n_rows,), and ``positions``, with one row of indices for each.
    """

    location = _files.absolute(path)
    of_codes = is_codes(location)
    folder, about = describe_codes(location, model) if of_codes else (location, {})
    if _files.kind_of(_files.join(folder, FILES)) is None:
        hint = "; for patches, ask the patches.zarr beside it" if of_codes else ""
        raise InputError(f"{location} does not say where its rows came from{hint}")
    files = FileCounts.load(folder)
    names, edges = np.array(files.names, object), np.cumsum([0, *files.counts])
    rows = range(edges[-1])[start:stop]
    if of_codes and not is_zarr(_files.join(folder, ORIGINS)):
        numbers = np.searchsorted(edges, at := np.arange(rows.start, rows.stop), "right") - 1
        if ORIGINS not in about:
            return Origins(names[numbers], (at - edges[numbers])[:, None])
        parts = read_pieces(
            location, folder, about, slice(start, stop), lambda piece, _: open_to_read(_files.join(piece, ORIGINS))[:]
        )
        return Origins(names[numbers], np.concatenate([np.empty((0, about[ORIGINS]), np.int64), *parts]))
    with reporting_damage(location):
        if not of_codes:
            check_notes(location, attributes_of(location)[NOTES])
        found = np.asarray(open_to_read(_files.join(folder, ORIGINS))[rows.start : max(rows.start, rows.stop)])
    return Origins(names[found[:, 0]], found[:, 1:])
