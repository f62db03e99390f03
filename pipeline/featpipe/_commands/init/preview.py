"""A look at a source that no run file describes yet: what its files are, and the keys that reading them needs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from featcore._base import DamagedFileError, InputError
from featpipe._base import AmbiguousFileError
from featpipe._config import ReadOptions
from featpipe._data import (
    NO_ROWS,
    Family,
    Skipped,
    SourceFile,
    StoredArray,
    StoredTable,
    find_files,
    headers_of,
    read_box,
    skip_or_raise,
)

_MOST_FILES = 64
"""Whose values are read, spread over the source."""

_MOST_VALUES = 2**22
"""From one place in one file."""

_LEAST_VALUES = 2**11
"""So few are not the data, if files of another kind were refused."""


@dataclass(eq=False)
class SourcePreview:
    files: list[SourceFile]
    others: list[SourceFile]  # of another family, or in no format that is read
    family: Family
    headers: list[Any]
    options: ReadOptions
    choices: list[AmbiguousFileError]  # what was unclear, for each guess that the options hold
    skipped: Skipped
    low: float = math.nan
    high: float = math.nan
    has_nan: bool = False
    norms: list[np.ndarray] = field(default_factory=list)  # of the rows that were read
    n_read: int = 0

    @property
    def largest(self) -> StoredArray | None:
        """The largest array, unless the headers are those of tables."""
        if not all(isinstance(header, StoredArray) for header in self.headers):
            return None
        return max(self.headers, key=lambda stored: math.prod(stored.shape), default=None)


def preview_source(entry: str, array: str | None) -> SourcePreview:
    """Read a source's headers.

    Of several kinds of files, it takes the one that holds the most values.
    """
    everything = [file._replace(reader=None) if file.reader == NO_ROWS else file for file in find_files(entry)]

    def of(*families: Family) -> SourcePreview:
        files = [file for file in everything if file.reader and file.reader.family in families]
        options = ReadOptions(array=array, skip_unreadable=True, mask_nan=True)
        choose_options(look := SourcePreview(files, [], families[0], [], options, [], {}), options, as_rows=False)
        return _main_arrays(look)

    looks, errors = list[SourcePreview](), list[InputError]()
    for family in dict.fromkeys(file.reader.family for file in everything if file.reader):
        try:
            looks.append(of(family))
        except InputError as error:
            errors.append(error)
    if not looks or (errors and max(map(_n_values, looks)) < _LEAST_VALUES):
        raise errors[0]
    found = max(looks, key=_n_values)
    shards = [look for look in looks if look.family in ("arrays", "tables")]
    if found in shards and len(shards) == 2 and len({_width(each) for look in shards for each in look.headers}) == 1:
        found = of("tables", "arrays")
    taken = set(found.files)
    found.others = [file for file in everything if file not in taken]
    if any(each.lacks_chunks() for each in found.headers if isinstance(each, StoredArray) and not each.dataset_notes):
        found.options = replace(found.options, allow_missing_chunks=True)
        found.headers = [h.allowing_missing_chunks() if isinstance(h, StoredArray) else h for h in found.headers]
    _refuse_nothing(entry, found)
    return found


def read_values(entry: str, found: SourcePreview) -> None:
    """Read some values, and note their range and the files that turn out to be damaged."""
    _read_some(found)
    _refuse_nothing(entry, found)
    if math.isinf(found.low) or math.isinf(found.high):
        raise InputError(
            f"{entry} holds infinite values, which no run takes; replace them, with NaN if they are missing"
        )


def _refuse_nothing(entry: str, found: SourcePreview) -> None:
    if not found.headers:
        path, reason = next(iter(found.skipped.items()), (entry, "has no rows"))
        raise InputError(f"{path} {reason}")


def choose_options(found: SourcePreview, options: ReadOptions, as_rows: bool) -> None:
    """Read the headers with these options, and with a guess for whatever they leave unclear."""
    while True:
        try:
            (found.headers, found.skipped), found.options = headers_of(found.files, options, as_rows), options
            return
        except AmbiguousFileError as ambiguous:
            if (guessed := replace(options, **ambiguous.keys)) == options or len(found.choices) > 8:  # type: ignore[arg-type]
                raise
            options = guessed
            found.choices.append(ambiguous)


def _main_arrays(found: SourcePreview) -> SourcePreview:
    """Leave out the files that only describe the others, such as a vector of labels beside a matrix."""
    if found.family == "arrays" and (largest := found.largest):
        aside = {stored.path for stored in found.headers if len(stored.shape) < min(len(largest.shape), 2)}
        found.files = [file for file in found.files if file.path not in aside]
        found.headers = [stored for stored in found.headers if stored.path not in aside]
    return found


def _width(header: Any) -> int | None:
    return header.width if isinstance(header, StoredTable) else header.shape[1] if len(header.shape) == 2 else None


def _n_values(found: SourcePreview) -> int:
    return sum(
        math.prod(each.shape) if isinstance(each, StoredArray) else each.estimated_rows * each.width
        for each in found.headers
    )


def _read_some(found: SourcePreview) -> None:
    count = len(found.headers)
    for number in np.unique(np.linspace(0, count - 1, min(count, _MOST_FILES)).astype(int)):
        header = found.headers[number]
        try:
            for values in _values(header, 8 if count < 8 else 1):
                if values.size and values.dtype.kind in "biuf":
                    _note(found, values)
            found.n_read += 1
        except DamagedFileError as error:
            skip_or_raise(header.path, error, found.skipped)
    found.headers = [header for header in found.headers if header.path not in found.skipped]


def _note(found: SourcePreview, values: np.ndarray) -> None:
    low, high = (float(extreme.reduce(values, axis=None)) for extreme in (np.fmin, np.fmax))
    found.low, found.high = float(np.fmin(found.low, low)), float(np.fmax(found.high, high))
    found.has_nan |= values.dtype.kind == "f" and bool(np.isnan(values).any())
    if values.ndim == 2 and found.family in ("arrays", "tables"):
        found.norms.append(np.sqrt(np.nansum(np.square(values, dtype=np.float64), axis=1)))


def _values(header: StoredArray | StoredTable, places: int) -> Iterator[np.ndarray]:
    """Read boxes along the diagonal of an array, or the first rows of a table."""
    if isinstance(header, StoredTable):
        yield from (batch.values for part, _ in header.parts()[:1] for batch in islice(header.batches(part), 1))
        return
    sizes = list(header.shape)
    if not math.prod(sizes):
        return
    for axis in range(len(sizes)) if header.chunks != header.shape else ():
        sizes[axis] = min(max(_MOST_VALUES * sizes[axis] // math.prod(sizes), 1), sizes[axis])
    for share in np.linspace(0, 1, places) if tuple(sizes) != header.shape else [0]:
        starts = [int(share * (length - size)) for length, size in zip(header.shape, sizes, strict=True)]
        yield read_box(header, tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True)))
