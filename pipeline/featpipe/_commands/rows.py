"""Writing rows that a program holds or makes, as a source for runs."""

import os
from collections.abc import Iterator
from itertools import chain
from typing import Any

import dask.array as da
import numpy as np

from featcore import _files
from featcore._base import InputError, check_flag, warn_of
from featcore._engine import checked
from featpipe._commands.batches import labelled_batches
from featpipe._data import MOST_IN_PLACE
from featpipe._storage import LabelledRows, RowFolder, RowSchema, has_parts, in_blocks, read_parts, rows_of_part


def write_rows(batches: Any, output: str | os.PathLike[str], append: bool = False) -> str:
    """Write batches of rows to a folder that a run can use as its ``source``.

    The write is atomic: a call's rows appear all at once, or not at all. Only about one batch is in memory at a time.

    Parameters
    ----------
    batches
        One batch, or an iterable of them such as a generator or a DataLoader. A batch is an array, a data frame or a
        tensor, of shape (rows, features) or (batch, position, feature), or a pair of that and its labels. Several label
        columns can be given as a dict. You can also pass the path of a folder that this function wrote, to merge its
        parts into one.
    output
        The path or the URL of a new or empty folder, or of one that this function wrote.
    append
        Add to the existing rows instead of replacing them. This is safe while runs read them and other processes
        append.

    Returns
    -------
    The folder's absolute path or URL.
    """
    check_flag("append", append)
    if not isinstance(output, str | os.PathLike):
        raise InputError(
            f"the rows come first, and then the output, which must be a path, not a {type(output).__name__}"
        )
    folder, merged = RowFolder(_files.absolute(output)), None
    if isinstance(batches, str | os.PathLike):
        parts = _parts_in(origin := _files.absolute(batches))
        given, merged = read_parts(parts), parts if origin == folder.location else None
    else:
        given = labelled_batches(batches)
    schema = folder.schema() if append else None
    filled = (rows for rows in given if len(rows.values))
    if (first := next(filled, None)) is None:
        if schema is None:
            raise InputError(f"there are no rows to write to {folder.location}")
        return folder.location
    whose = f"the rows of {folder.location}" if schema else "the first rows"
    schema = schema or RowSchema.of(first)
    blocks = in_blocks(_alike(chain([first], filled), schema, whose, first.values.dtype.newbyteorder("=")))
    blocks = chain([next(blocks)], blocks)  # so that most refusals come before anything is written
    if not append:
        folder.replace(schema, blocks, merged)
    elif folder.append(schema, blocks) == MOST_IN_PLACE + 1:
        warn_of(
            [
                f"{folder.location} has had over {MOST_IN_PLACE:,} appends, so each run will first copy it. "
                "write_rows(folder, folder) merges its parts."
            ]
        )
    return folder.location


def open_rows(path: str | os.PathLike[str]) -> da.Array:
    """Open the rows that `write_rows` has stored so far in ``path``, as a Dask array that any estimator accepts."""
    return da.concatenate([rows_of_part(part) for part in _parts_in(_files.absolute(path))])


def _parts_in(location: str) -> list[str]:
    if not has_parts(location) or not (parts := RowFolder(location).parts()):
        raise InputError(
            f"{location} holds no rows that write_rows wrote; other files can be a run's source as they are",
            path=location,
        )
    return parts


def _alike(batches: Iterator[LabelledRows], schema: RowSchema, whose: str, dtype: np.dtype) -> Iterator[LabelledRows]:
    """Give all batches one order of columns and one type, and refuse values that would be lost or that no run reads."""
    n_rows = 0
    for batch in batches:
        batch = schema.matched(batch, whose)
        checked(batch.values, batch.values.dtype, "the input", n_rows, has_missing=True)
        with np.errstate(all="ignore"):
            values = batch.values.astype(dtype, copy=False)
        if values is not batch.values and not np.array_equal(values, batch.values, equal_nan=True):
            raise InputError(
                f"the first rows are {dtype}, which cannot hold the {batch.values.dtype} values "
                f"from row {n_rows:,} on; give all batches one type"
            )
        n_rows += len(values)
        yield batch._replace(values=values)
