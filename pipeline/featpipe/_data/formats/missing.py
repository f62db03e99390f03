"""Integers of which some may be missing. They are read as floats, so that NaN can stand for those."""

from typing import Protocol, runtime_checkable

from featpipe._data.formats.base import StoredArray


@runtime_checkable
class _MarksIntegers(Protocol):
    def as_integers(self) -> StoredArray: ...


def as_integers(stored: StoredArray) -> StoredArray:
    """Return an array without its marks, if they alone make floats of its integers; or else the array itself."""
    return stored.as_integers() if isinstance(stored, _MarksIntegers) else stored
