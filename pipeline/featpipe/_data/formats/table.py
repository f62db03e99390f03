"""A file as rows, and the choice of its columns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self

import numpy as np

from featcore._base import Hint, InputError
from featpipe._base import AmbiguousFileError, abbreviate
from featpipe._config import ReadOptions

BATCH_BYTES = 2**24

BAND_BYTES = 2**27
"""The most that a task holds to read tall chunks only once, unless one chunk is larger."""

_COUNTERS = ("id", "index", "idx", "level_0", "row_id")


class RowBatch(NamedTuple):
    values: np.ndarray  # as stored
    labels: list[list[str]]  # for each column of labels
    first_row: int
    origins: np.ndarray | None = None  # each row's sequence and position, if it has them


class SequencesError(AmbiguousFileError):
    """Says that a file's vectors lie along several axes, so that they are rows only with ``flatten``."""

    def __init__(self, message: str, path: str, hint: Hint, may_be_masked: bool = False) -> None:
        super().__init__(message, path, hint, {"flatten": True})
        self.may_be_masked = may_be_masked  # since something else in the file has a value for each position


@dataclass(frozen=True)
class StoredTable(ABC):
    """Describes a file of rows, from its header, and reads it in batches."""

    path: str
    n_rows: int | None  # of a text file, unknown until it has been read
    width: int
    dtype: np.dtype
    columns: tuple[Any, ...] | None  # how the reader finds each feature; None for all, in order
    names: tuple[str, ...] | None  # of the features
    label_keys: tuple[Any, ...]  # how the reader finds each column of labels
    label_names: tuple[str, ...]

    @abstractmethod
    def parts(self) -> Sequence[tuple[Any, int]]:
        """List what one task can read by itself, with roughly its size in bytes."""

    @abstractmethod
    def batches(self, part: Any) -> Iterator[RowBatch]:
        """Read one part."""

    @property
    def stored_dtype(self) -> np.dtype:
        """The type that its values were rounded to."""
        return self.dtype

    @property
    def origin_width(self) -> int:
        """How many numbers say where a row is in the file, unless its own number does."""
        return 0

    @property
    def peak_bytes(self) -> int:
        return BATCH_BYTES

    @property
    def estimated_rows(self) -> int:
        return self.n_rows or 0

    def in_order_of(self, names: tuple[str, ...], whose: str) -> Self:
        """Reorder the columns to match these names, if the table names its own."""
        if not (self.names and names and self.columns) or self.names == names:
            return self
        if sorted(self.names) != sorted(names) or len(set(self.names)) < self.width:
            odd = sorted(set(self.names) ^ set(names)) or self.names
            raise InputError(f"{self.path} and {whose} name their columns differently: {abbreviate(list(odd))}")
        places = dict(zip(self.names, self.columns, strict=True))
        return replace(self, names=names, columns=tuple(places[name] for name in names))


@dataclass(frozen=True)
class SeekableTable(StoredTable):
    """Reads any range of its rows, if it is `seekable`."""

    @property
    @abstractmethod
    def seekable(self) -> bool:
        """Whether a block is read without decoding many times its size."""

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray: ...

    @abstractmethod
    def labels(self, start: int, stop: int, column: int = 0) -> list[str]: ...

    @abstractmethod
    def origins(self, start: int, stop: int) -> np.ndarray:
        """Return `origin_width` numbers for each row."""


def as_labels(values: Any) -> list[str]:
    """Write labels as text, the same for 3 and 3.0, so that the format of the file does not show."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    return [_as_label(value) for value in values]


def _as_label(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return (
        ""
        if value is None or value != value
        else str(int(value) if isinstance(value, float) and value.is_integer() else value)
    )


def choose_columns(
    path: str, names: Sequence[str], options: ReadOptions, aside: Sequence[int] = ()
) -> tuple[list[int], list[int]]:
    """Return the numbers of the features' columns, and of the labels'.

    Those ``aside`` are taken only by name or number.
    """

    def find(key: str, wanted: str | int) -> list[int]:
        if isinstance(wanted, int):
            found = [wanted % len(names)] if -len(names) <= wanted < len(names) else []
        else:
            found = [at for at, name in enumerate(names) if name == wanted]
            found = found or [
                at for at, name in enumerate(names) if name and fnmatchcase(name, wanted) and at not in aside
            ]
        # A column to ignore may be in only some shards.
        if not found and (key != "ignore" or str(wanted).lower() in map(str.lower, names)):
            has = (
                f"its columns are {abbreviate(list(map(repr, names)), 8)}"
                if any(names)
                else f"it has {len(names):,} unnamed"
            )
            raise InputError(f"[rows] {key} names the column {wanted!r}, which {path} lacks; {has}")
        return found

    labels = [find("labels", wanted)[0] for wanted in options.label_list]
    left_out = {*labels, *(at for wanted in options.ignore or () for at in find("ignore", wanted))}
    if options.columns is None:
        chosen = [at for at in range(len(names)) if at not in aside]
    else:
        chosen = [at for wanted in options.columns for at in find("columns", wanted)]
    if not (chosen := [at for at in dict.fromkeys(chosen) if at not in left_out]):
        raise InputError(f"{path} has no column left to take features from")
    return chosen, labels


def refuse_text(path: str, columns: list[str | int], example: object, options: ReadOptions) -> None:
    """Refuse chosen columns that do not hold numbers, if there are any."""
    if not columns:
        return
    as_label = options.labels is None
    keys = {"labels": columns[-1]} if as_label else {}
    if rest := columns[: -1 if as_label else None]:
        keys["ignore"] = [*(options.ignore or ()), *rest]  # type: ignore[assignment]
    advice = f"labels = {columns[0]!r} to keep it beside the rows, or " * as_label
    advice += f"ignore = {[*(options.ignore or ()), columns[0]]!r}"
    raise AmbiguousFileError(
        f"{path} has {example}, not numbers, in the column {columns[0]!r}",
        path,
        Hint("rows", f"in [rows], set {advice}"),
        keys,
    )


def refuse_counters(path: str, integers: Mapping[str | int, np.ndarray], options: ReadOptions) -> None:
    """Refuse a column of row numbers, which would outweigh all features, given each integer column's start."""
    for column, values in integers.items() if options.columns is None else ():
        if str(column).lower() in _COUNTERS or (len(values) >= 5 and (np.diff(values) == 1).all()):
            ignore = [*(options.ignore or ()), column]
            raise AmbiguousFileError(
                f"the column {column!r} of {path} counts the rows",
                path,
                Hint("rows", f"in [rows], set ignore = {ignore!r} to leave it out, or name the features in columns"),
                {"ignore": ignore},
            )
