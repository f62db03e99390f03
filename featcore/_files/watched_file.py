"""An open file whose store's faults cannot be lost on their way through a decoder."""

import io
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import IO, Any, TypeVar

from featcore._files.outages import as_fetch_fault

T = TypeVar("T")


class WatchedFile(io.BufferedIOBase):
    """Reads a file, and raises its store's first fault again at the end of the ``with`` block.

    Decoders swallow such an error, or replace it with one of their own that says that the file is damaged. A ``quiet``
    file raises only there, and until then seems to have ended. That is for C callbacks, which would print the error.
    """

    def __init__(self, file: IO[bytes], location: str, quiet: bool) -> None:
        self._file: Any = file
        self.name, self._quiet = location, quiet
        self._fault: BaseException | None = None

    def read(self, size: int | None = -1) -> bytes:
        return self._watch(self._file.read, b"", -1 if size is None else size)

    def read1(self, size: int = -1) -> bytes:
        return self.read(size if size >= 0 else io.DEFAULT_BUFFER_SIZE)

    def readinto(self, buffer: Any) -> int:
        return self._watch(self._file.readinto, 0, buffer)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):  # a damaged header's offset
            if not self._quiet:
                raise
            return self.tell()

    def tell(self) -> int:
        return self._file.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        super().close()
        self._file.close()

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()
        # A decoder's frames hold its handles on this file. If one of HDF5's lives until Python exits, it crashes there.
        traceback.clear_frames(trace)
        traceback.clear_frames(self._fault.__traceback__ if self._fault else None)
        if self._fault:
            raise self._fault from None

    def _watch(self, read: Callable[[Any], T], at_the_end: T, argument: Any) -> T:
        if not self._fault:
            try:
                return read(argument)
            except BaseException as error:  # Ctrl-C is swallowed like any other
                fault = as_fetch_fault(error, self.name) if isinstance(error, Exception) else error
                if not (fault or self._quiet):
                    raise
                self._fault = fault or error
        if self._quiet:
            return at_the_end
        raise self._fault from None
