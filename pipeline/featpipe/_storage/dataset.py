"""``patches.zarr``: rows in a Zarr array, and inside its folder, where each one came from."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from featcore import _files
from featcore._base import InputError, check_version
from featcore._engine import block_rows
from featpipe._base import reporting_damage
from featpipe._storage.zarr_stores import attributes_of, create_array, is_zarr

FORMAT_VERSION = 2
"""Version 1 has only the rows and their ``patch_shape``."""

NOTES = "featcore"
"""The attribute that marks our own datasets."""

FILES, ORIGINS, LABELS = "files.json", "origins", "labels"


def label_arrays(count: int) -> list[str]:
    """Name the arrays that hold so many columns of labels."""
    return [f"{LABELS}-{column}" if column else LABELS for column in range(count)]


@dataclass(frozen=True)
class FileCounts:
    """Lists the files that a dataset's rows came from, in order, and how many rows each gave."""

    names: list[str]
    counts: list[int]

    @classmethod
    def load(cls, folder: str) -> Self:
        with reporting_damage(file := _files.join(folder, FILES)):
            return cls(**json.loads(_files.read_bytes(file)))

    def save(self, folder: str) -> None:
        _files.write_bytes(_files.join(folder, FILES), json.dumps(vars(self), indent=0).encode())

    @property
    def paths(self) -> list[str]:
        """A name may end in the number of a page."""
        return [re.sub(r"#\d+$", "", name) for name in self.names]


def create_rows(location: str, shape: tuple[int, int], dtype: str, **notes: Any) -> None:
    """Create an empty dataset whose chunks are the learners' blocks."""
    chunks = (min(block_rows(shape[1]), shape[0]), shape[1])
    notes = {"format_version": FORMAT_VERSION, **notes}
    create_array(location, shape=shape, chunks=chunks, dtype=dtype, attributes={NOTES: notes})


def create_beside(location: str, name: str, shape: tuple[int, int], width: tuple[int, ...], dtype: Any) -> None:
    """Create an array with an entry for each of a dataset's rows, in the same chunks."""
    chunks = (min(block_rows(shape[1]), shape[0]), *width)
    create_array(_files.join(location, name), shape=(shape[0], *width), chunks=chunks, dtype=dtype)


def check_notes(location: str, notes: dict[str, Any]) -> None:
    check_version(location, notes.get("format_version", FORMAT_VERSION), FORMAT_VERSION)


def is_dataset(location: str) -> bool:
    with reporting_damage(location):
        return is_zarr(location) and NOTES in attributes_of(location)


def key_of(location: str) -> str | None:
    """Return the digest of what a run's patches were cut from, and how.

    It is None unless they are there, and a run's.
    """
    with suppress(InputError):
        return attributes_of(location)[NOTES].get("key") if is_dataset(location) else None
    return None
