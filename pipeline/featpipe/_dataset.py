"""``patches.zarr``: rows in a Zarr array, and inside its folder, where each one came from."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from featcore import _storage
from featcore._blocks import block_rows
from featcore._checks import InputError, check_version
from featpipe._formats.base import reading
from featpipe._formats.zarr_arrays import NOTES
from featpipe._stores import attributes_of, create_array, is_zarr, open_to_read

FORMAT_VERSION = 2
"""Version 1 has only the rows and their ``patch_shape``."""

FILES, ORIGINS, LABELS = "files.json", "origins", "labels"


@dataclass(frozen=True)
class Files:
    """The files that a dataset's rows came from, in order, and how many rows each gave."""

    names: list[str]
    counts: list[int]

    @classmethod
    def load(cls, folder: str) -> Self:
        with reading(file := _storage.join(folder, FILES)):
            return cls(**json.loads(_storage.read_bytes(file)))

    def save(self, folder: str) -> None:
        _storage.write_bytes(_storage.join(folder, FILES), json.dumps(vars(self), indent=0).encode())

    @property
    def paths(self) -> list[str]:
        """A name may end in the number of a page."""
        return [re.sub(r"#\d+$", "", name) for name in self.names]


def create_rows(location: str, shape: tuple[int, int], dtype: str, **notes: Any) -> None:
    """An empty dataset whose chunks are the learners' blocks."""
    chunks = (min(block_rows(shape[1]), shape[0]), shape[1])
    notes = {"format_version": FORMAT_VERSION, **notes}
    create_array(location, shape=shape, chunks=chunks, dtype=dtype, attributes={NOTES: notes})


def create_beside(location: str, name: str, shape: tuple[int, int], width: tuple[int, ...], dtype: Any) -> None:
    """An array with an entry for each of a dataset's rows, in the same chunks."""
    chunks = (min(block_rows(shape[1]), shape[0]), *width)
    create_array(_storage.join(location, name), shape=(shape[0], *width), chunks=chunks, dtype=dtype)


def check_notes(location: str, notes: dict[str, Any]) -> None:
    check_version(location, notes.get("format_version", FORMAT_VERSION), FORMAT_VERSION)


def is_dataset(location: str) -> bool:
    with reading(location):
        return is_zarr(location) and NOTES in attributes_of(location)


def key_of(location: str) -> str | None:
    """What a run's patches were cut from, and how. None unless they are there, and a run's."""
    with suppress(InputError):
        return attributes_of(location)[NOTES].get("key") if is_dataset(location) else None
    return None


class Origins(NamedTuple):
    files: np.ndarray
    positions: np.ndarray


def read_origins(path: str | os.PathLike[str], start: int | None = None, stop: int | None = None) -> Origins:
    """Where each row came from, or the rows ``start:stop``: its file, and its position there.

    For ``patches.zarr``, a position is the index of the patch's first pixel, without the channel axis.
    For the codes of a source of rows, it is the row's number in its file.
    """
    from featpipe._codes import describe_codes, is_codes

    location = _storage.absolute(path)
    of_codes = is_codes(location)
    folder = describe_codes(location)[0] if of_codes else location
    if _storage.kind_of(_storage.join(folder, FILES)) is None:
        hint = "; for patches, ask the patches.zarr beside it" if of_codes else ""
        raise InputError(f"{location} does not say where its rows came from{hint}")
    files = Files.load(folder)
    names, edges = np.array(files.names, object), np.cumsum([0, *files.counts])
    rows = range(edges[-1])[start:stop]
    if of_codes:
        numbers = np.searchsorted(edges, at := np.arange(rows.start, rows.stop), "right") - 1
        return Origins(names[numbers], (at - edges[numbers])[:, None])
    with reading(location):
        check_notes(location, attributes_of(location)[NOTES])
        found = np.asarray(open_to_read(_storage.join(folder, ORIGINS))[rows.start : max(rows.start, rows.stop)])
    return Origins(names[found[:, 0]], found[:, 1:])
