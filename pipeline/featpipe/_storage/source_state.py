"""The state of a source's files before any of them is read, against which a later change shows."""

import hashlib
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from featcore import _files
from featpipe._base import SourceChangedError
from featpipe._storage.fingerprints import digest, list_each


@dataclass(frozen=True, eq=False)
class SourceState:
    """Holds what a listing said of some files. Take it first, read them, and then `check` it."""

    paths: Sequence[str]
    fingerprint: str  # versions store it, so what goes into it must not change
    marks: np.ndarray  # for each file, a hash that also differs if the file was replaced and put back
    links: dict[str, int]  # for each link to a folder on the way to them, when it was made
    seconds: float  # that the listing took

    @classmethod
    def of(cls, paths: Sequence[str]) -> Self:
        """List the files. If their store does not say when they change, no two fingerprints are equal."""
        whole, marks, began = hashlib.sha256(), np.empty(len(paths), np.uint64), time.monotonic()
        for number, (path, files) in enumerate(zip(paths, list_each(paths), strict=True)):
            whole.update(ascii((path, [each[:3] if _files.is_url(path) else each[:] for each in files])).encode())
            if any(each.mark is None for each in files) or (not files and path.startswith("http")):
                whole.update(uuid.uuid4().bytes)
            marks[number] = short_hash(ascii((path, files, _renamed_at(path))))
        return cls(paths, whole.hexdigest()[:16], marks, _links_above(paths), time.monotonic() - began)

    @property
    def key(self) -> str:
        """A digest by which work on the files is reused. It is stricter than the fingerprint."""
        return digest(self.fingerprint, self.marks)

    def check(self) -> None:
        """Raise `SourceChangedError` unless all of the files are as they were."""
        now = self.of(self.paths)
        for number in np.flatnonzero(now.marks != self.marks)[:1]:
            raise SourceChangedError(self.paths[number])
        for link, _ in sorted(now.links.items() ^ self.links.items())[:1]:
            raise SourceChangedError(link)


@contextmanager
def blaming_changes(states: Sequence[SourceState]) -> Iterator[None]:
    """Raise `SourceChangedError` in place of any error, if a file has changed: then no other cause can be trusted."""
    try:
        yield
    except (SourceChangedError, ConnectionError):
        raise
    except Exception:
        with suppress(OSError):
            for state in states:
                state.check()
        raise


@contextmanager
def unchanged_meanwhile(state: SourceState) -> Iterator[None]:
    """Raise `SourceChangedError` if the files have changed by the end of the block, however it ends."""
    with blaming_changes([state]):
        yield
    state.check()


def short_hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(text)).digest()[:8], "little")


def _renamed_at(path: str) -> int | None:
    """Return when a local link or folder took its place, which the files behind it do not show."""
    with suppress(OSError):
        return None if _files.is_url(path) else os.lstat(path).st_ctime_ns
    return None


def _links_above(paths: Sequence[str]) -> dict[str, int]:
    folders = {Path(folder) for folder in set(map(os.path.dirname, paths)) if not _files.is_url(folder)}
    above = {str(each) for folder in folders for each in (folder, *folder.parents)}
    return {link: _renamed_at(link) or 0 for link in filter(os.path.islink, above)}
