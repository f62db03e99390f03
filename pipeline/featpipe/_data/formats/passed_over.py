"""Choosing a file's array when it also holds numbers in forms that are not read, such as a sparse matrix."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from featcore._base import DamagedFileError, Hint, InputError
from featpipe._base import AmbiguousFileError, abbreviate, shape_text
from featpipe._config import ReadOptions
from featpipe._data.formats.choosing import choose_array

_ONLY = "only full arrays of real numbers are read"


class Unread(NamedTuple):
    """Describes something in a file that is no full array of real numbers."""

    form: str  # such as "sparse" or "cell"
    n_values: float | None  # roughly how many numbers it holds; None if that is unknown
    shape: tuple[int, ...] = ()  # if it is an array of single numbers

    @classmethod
    def array(cls, form: str, shape: tuple[int, ...]) -> "Unread":
        return cls(form, math.prod(shape), shape)

    @classmethod
    def of_type(cls, dtype: np.dtype, shape: tuple[int, ...]) -> "Unread | None":
        """Describe an array of complex numbers, records or raw bytes. Returns None for any other."""
        if dtype.kind == "c" or dtype.names in (("real", "imag"), ("r", "i")):
            return cls.array("complex", shape)
        if dtype.names:
            return cls("compound", math.prod(shape) * _numbers_in(dtype))
        return cls.array(f"of the type {dtype}", (*shape, *dtype.shape)) if dtype.kind == "V" else None

    def rivals(self, shape: tuple[int, ...]) -> bool:
        """Say whether this may be the data, and an array of the shape only its labels or its coordinates."""
        if self.n_values is None:
            return not _is_matrix(shape)
        is_peer = _is_matrix(self.shape) and (not _is_matrix(shape) or max(shape) in self.shape)
        return is_peer or self.n_values >= max(math.prod(shape), 1)


def holds_sparse_parts(names: Collection[str]) -> bool:
    """Say whether these are the names that SciPy gives the arrays of a sparse matrix."""
    return any(parts <= set(names) for parts in ({"data", "indices", "indptr"}, {"data", "row", "col"}))


def choose_among(
    path: str, shapes: Mapping[str, tuple[int, ...]], unread: Mapping[str, Unread], options: ReadOptions
) -> str:
    """Choose an array as `choose_array` does, but refuse to pass over anything ``unread`` that may be the data."""
    if options.array is not None:
        if (name := options.array.strip("/")) in unread:
            raise InputError(f"{path} holds {_listed({name: unread[name]})}; {_ONLY}, so save it as one", path=path)
        return choose_array(path, shapes, options)
    unread = {name: each for name, each in unread.items() if name not in options.companions and each.n_values != 0}
    if unread and not shapes.keys() - set(options.companions):
        raise DamagedFileError(path, f"holds {_listed(unread)}; {_ONLY}, so save it as one")

    def check(name: str) -> str:
        if rivals := {other: each for other, each in unread.items() if each.rivals(shapes[name])}:
            # No `AmbiguousFileError`, whose guess `init` would adopt: that array is likely not the data.
            raise InputError(
                f"{path} holds {_listed(rivals)} beside {name} ({shape_text(shapes[name]) or 'one value'}); "
                f"{_ONLY}, so save the data as one",
                path=path,
                hint=Hint("array", f"if {name} is the data, set array = {name!r}", name),
            ) from None
        return name

    try:
        return check(choose_array(path, shapes, options))
    except AmbiguousFileError as several:
        check(str(several.keys["array"]))
        raise


def _numbers_in(dtype: np.dtype) -> int:
    """Count the numbers in one record."""
    if dtype.names:
        return sum(_numbers_in(dtype[name]) for name in dtype.names)
    return math.prod(dtype.shape) * _numbers_in(dtype.base) if dtype.shape else int(dtype.kind in "biufc")


def _is_matrix(shape: tuple[int, ...]) -> bool:
    return sum(length > 1 for length in shape) > 1


def _listed(unread: Mapping[str, Unread]) -> str:
    return abbreviate([f"{name} ({each.form})" for name, each in unread.items()])
