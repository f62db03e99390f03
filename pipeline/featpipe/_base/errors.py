"""The errors that only the pipeline raises. Code acts on their types and fields, never on their words."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from featcore import _files
from featcore._base import DamagedFileError, ErrorWithFields, Hint, InputError, StoreUnavailableError


class AmbiguousFileError(InputError):
    """Says that a file can be read in several ways. With ``keys`` in the run file, it would be read in a likely one."""

    def __init__(self, message: str, path: str, hint: Hint, keys: Mapping[str, object]) -> None:
        super().__init__(message, path=path, hint=hint)
        self.keys = keys


class DamagedLineError(DamagedFileError):
    """Says that a ``place`` in a text file, such as a line, has a ``fault``."""

    def __init__(self, path: str, place: str, fault: str) -> None:
        InputError.__init__(self, f"{place} of {path} {fault}", path=path)
        self.reason = f"is damaged: {place} {fault}"


class SourceChangedError(InputError):
    """Raised when the file at ``path`` is changed, replaced or removed while it is being read."""

    path: str

    def __init__(self, path: str) -> None:
        super().__init__(f"{path} changed while it was being read", path=path)


class OutputBusyError(InputError):
    """Raised when another run holds the lock on the output folder, ``path``."""


class LockLostError(OutputBusyError):
    """Raised when another run has taken over this run's lock on the output folder, ``path``."""


class WriteConflictError(InputError):
    """Says that another writer replaced the file at ``path`` first."""


class UnfitWorkerError(InputError):
    """Raised when the worker or scheduler at ``address`` has different packages or files from the driver."""

    def __init__(self, address: str, reason: str, role: str = "worker") -> None:
        super().__init__(f"the {role} at {address} {reason}")
        self.address = address


class ClusterClosedError(ConnectionError):
    """Says that the user's Dask client is closed, so that waiting for it is of no use."""


class DamagedWorkError(ErrorWithFields, OSError):
    """Says that what a stage wrote to ``path`` is not as it left it, so that the stage must start again."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{path} is damaged or gone")
        self.path = path


class MissingChunkError(Exception):
    """Says that a Zarr array lacks the chunk that is its argument. `as_damage` adds the file's name."""


@contextmanager
def reporting_damage(path: object, where: str = "") -> Iterator[None]:
    """Raise whatever reading a file raises as `as_damage` gives it."""
    try:
        yield
    except Exception as error:
        raise as_damage(error, path, where) from None


def as_damage(error: Exception, path: object, where: str = "", chunk_hint: Hint | None = None) -> Exception:
    """Turn a library's error for a bad file into a `DamagedFileError`. A refusal stays one.

    An outage or a denial is no damage, so that the file is never skipped for it.
    """
    if isinstance(error, InputError | MemoryError):
        return error
    if fault := _files.as_store_fault(error, path):
        return fault
    if isinstance(error, MissingChunkError):
        return DamagedFileError(str(path), f"lacks its chunk {error}{where}", hint=chunk_hint)
    cause = " ".join(str(error).split()) or type(error).__name__
    return DamagedFileError(str(path), f"is damaged or unreadable{where}: {cause}")


def reworded(error: OSError, text: str) -> ConnectionError:
    """Return an outage with new words. A `StoreUnavailableError` keeps its type and its fields."""
    found = copy.copy(error) if isinstance(error, StoreUnavailableError) else ConnectionError()
    found.args = (text,)
    return found
