"""The folder ``copies``, in which runs share their copy of a source that cannot be read in place.

A copy is the work folder of the stage ``copying``, so a run goes on from wherever another has left it, finished or not.
A copy is never removed while a run reads it: a damaged one is only marked, and another is made beside it.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from featcore import _files
from featpipe._base import log
from featpipe._storage import DIGEST, STATE, entries_named, holding, is_held, writing_to

KEPT_SECONDS = 30 * 86_400
"""A copy that no run has asked for in so long is removed."""

_COPY = f"rows-{DIGEST}-{DIGEST}-[0-9a-f]{{8}}"


@dataclass(frozen=True)
class SharedCopy:
    """Is one copy. Its own files are in a folder `STATE`, for which the search for a source's files passes it over."""

    folder: str

    @property
    def used_file(self) -> str:
        """The file that says when a run last asked for it."""
        return self._own("used")

    @contextmanager
    def making(self) -> Iterator[None]:
        """Hold the right to write it, once the run that has that now is done."""
        if is_held(lock := self._own("maker")):
            log.info("copying: waiting for another run, which is making the copy in %s", self.folder)
        with holding(lock):
            yield

    def spoil(self) -> None:
        """Keep later tries and runs from using it."""
        _files.make_folder(_files.join(self.folder, STATE))  # someone may have deleted it all
        _files.write_bytes(self._own("spoiled"), b"")

    @property
    def is_spoiled(self) -> bool:
        return _files.kind_of(self._own("spoiled")) is not None

    @property
    def is_expired(self) -> bool:
        with suppress(FileNotFoundError, ValueError):
            return time.time() - float(_files.read_bytes(self.used_file)) > KEPT_SECONDS
        return True

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Keep it from being removed."""
        lock = self._own(f"reader-{uuid.uuid4().hex}")
        with holding(lock):
            with writing_to(self.folder):
                _files.write_bytes(self.used_file, str(time.time()).encode())
            yield

    def has_readers(self) -> bool:
        """Say whether a run reads it, and forget those that have ended."""
        locks = [self._own(name) for name in entries_named(_files.join(self.folder, STATE), "reader-.*")]
        ended = [lock for lock in locks if not is_held(lock)]
        for lock in ended:
            _files.remove(lock)
        return len(ended) < len(locks)

    def remove(self) -> None:
        self.spoil()  # in case this is cut short
        for name in entries_named(self.folder, "[^.].*"):
            _files.remove(_files.join(self.folder, name))
        _files.remove(self.folder)

    def _own(self, name: str) -> str:
        return _files.join(self.folder, STATE, name)


@contextmanager
def shared_copy(folder: str, source: str, state: str) -> Iterator[SharedCopy]:
    """Give the copy of a ``source`` in a ``state``, both as digests. It may still have to be made.

    Unless a run reads them, the source's other copies are removed, and so are any that are spoiled or expired.
    """
    with ExitStack() as stack:
        with _files.reporting_outage(folder), holding(_files.join(folder, ".featcore-lock")):
            found = {name: SharedCopy(_files.join(folder, name)) for name in entries_named(folder, _COPY)}
            prefix = f"rows-{source}-{state}-"
            usable = (copy for name, copy in found.items() if name.startswith(prefix) and not copy.is_spoiled)
            chosen = next(usable, None) or SharedCopy(_files.join(folder, prefix + uuid.uuid4().hex[:8]))
            stack.enter_context(chosen.reading())
            for name, copy in found.items():
                with suppress(PermissionError):  # it is another user's
                    if not copy.has_readers() and (
                        name.startswith(f"rows-{source}-") or copy.is_spoiled or copy.is_expired
                    ):
                        copy.remove()
        yield chosen
