"""The folder that `write_rows` keeps: parts that never change, each of which appears at once.

The search for a source's files takes each part as a shard. It passes over hidden folders, and over a Zarr group that
holds an entry named ``attempt-…``. So a draft on a disk is hidden until it is renamed; and in an object store, which
cannot rename, it holds such a veil, whose removal is its commit. While old parts give way to a new one, the whole
folder is veiled in the same way.
"""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from featcore import _files
from featcore._base import InputError
from featpipe._base import LockLostError, reporting_damage
from featpipe._storage.lock import holding, is_held
from featpipe._storage.output_folder import STATE, check_store, writing_to
from featpipe._storage.ownership import entries_named
from featpipe._storage.row_parts import LabelledRows, RowSchema, write_part
from featpipe._storage.zarr_stores import MARKERS, create_group, remove_store

_WRITERS = ".featcore-writers"
"""Holds the folder's lock, a lock for each draft, and on a disk the drafts themselves."""

_PART = "part-[0-9]{6,}-[0-9a-f]{12}"
_VEIL = "attempt-unfinished"


class RowFolder:
    """Adds parts to a folder, or replaces them. Any number of processes may do so at once."""

    def __init__(self, location: str) -> None:
        check_store(location, _is_ours, "rows that write_rows wrote")
        self.location, self._writers = location, _files.join(location, _WRITERS)

    def parts(self) -> list[str]:
        """List the finished parts, in order."""
        with self._locked():
            return list(self._finished())

    def schema(self) -> RowSchema | None:
        """Return what the rows so far have in common, if there are any."""
        if not _files.kind_of(self.location):
            return None
        with self._locked():
            return self._schema()

    def append(self, schema: RowSchema, blocks: Iterator[LabelledRows]) -> int:
        """Add a part. Returns its number."""
        with self._drafted(schema, blocks, is_first=False) as name:
            if earlier := self._schema():  # another writer may have come first
                earlier.check(schema, f"the rows of {self.location}")
            final = name if _files.is_url(self.location) else _part_name(self._next_number())
            self._commit(name, final)
        return _number_of(final)

    def replace(self, schema: RowSchema, blocks: Iterator[LabelledRows], old: list[str] | None = None) -> None:
        """Put a part in the place of all others, or of these ``old`` ones."""
        with self._drafted(schema, blocks, is_first=True) as name:
            present = list(self._finished())
            if old and not set(old) <= set(present):
                raise InputError(f"another writer has replaced the rows of {self.location}", path=self.location)
            if present:
                switch = {"old": [os.path.basename(part) for part in old or present], "new": name}
                _files.write_bytes(self._path(_VEIL), json.dumps(switch).encode(), durable=True)
                self._finish_switch()
            else:
                self._commit(name, name)

    @contextmanager
    def _drafted(self, schema: RowSchema, blocks: Iterator[LabelledRows], is_first: bool) -> Iterator[str]:
        """Write a draft, and give its name while the folder is locked. It is removed unless it is committed by then."""
        with ExitStack() as stack:
            with self._locked():  # so that nobody takes the draft's lock file for a dead writer's before it is held
                name = _part_name(0 if is_first else self._next_number())
                stack.callback(self._abandon, name)
                stack.enter_context(holding(self._lock_of(name)))
            _files.make_folder(draft := self._draft(name))
            _files.write_bytes(_files.join(draft, _VEIL), b"")
            write_part(draft, schema, _while_kept(draft, blocks))
            with self._locked():
                _check_kept(draft)
                yield name

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the folder, and first finish or clear away what killed writers have left."""
        with _files.reporting_outage(self.location), holding(_files.join(self._writers, "lock")):
            self._finish_switch()
            for file in entries_named(self._writers, rf"{_PART}\.lock"):
                if not is_held(_files.join(self._writers, file)):
                    self._discard(file.removesuffix(".lock"))
            yield

    def _abandon(self, name: str) -> None:
        with suppress(OSError, InputError):  # the next writer will do it
            if _files.kind_of(self._path(_VEIL)):  # the draft may be part of a switch, which must be finished first
                self.parts()
            self._discard(name)

    def _discard(self, name: str) -> None:
        """Remove a draft, unless it has become a part."""
        draft = self._draft(name)
        if not _files.is_url(draft):
            _files.remove(draft)
        elif _files.kind_of(_files.join(draft, _VEIL)):
            _condemn(draft)
            for inner in entries_named(draft, f"(?!{_VEIL}$)[^.]+"):  # the arrays go while the group still hides them
                _files.remove(_files.join(draft, inner))
            remove_store(draft)
        _files.remove(self._lock_of(name))

    def _commit(self, name: str, final: str) -> None:
        _files.remove(_files.join(draft := self._draft(name), _VEIL))
        if not _files.is_url(draft) and os.path.exists(draft):
            with writing_to(self.location):
                os.rename(draft, self._path(final))

    def _finish_switch(self) -> None:
        """Replace parts as the folder's own veil says, if it has one. Each step may be done twice."""
        if not _files.kind_of(veil := self._path(_VEIL)):
            return
        with reporting_damage(veil):
            switch = json.loads(_files.read_bytes(veil))
            old, new = set(switch["old"]), switch["new"]
        create_group(self.location)
        for name in old.intersection(self._names()):
            _files.remove(self._path(name))
        self._commit(new, new)
        _files.remove(self._path(MARKERS[0]))
        _files.remove(veil)

    def _schema(self) -> RowSchema | None:
        return next(map(RowSchema.load, self._finished(last_first=True)), None)

    def _finished(self, last_first: bool = False) -> Iterator[str]:
        parts = map(self._path, sorted(self._names(), key=_number_of, reverse=last_first))
        return (part for part in parts if (inside := entries_named(part, ".*")) and _VEIL not in inside)

    def _names(self) -> list[str]:
        return entries_named(self.location, _PART)

    def _next_number(self) -> int:
        return max(map(_number_of, self._names()), default=0) + 1

    def _path(self, name: str) -> str:
        return _files.join(self.location, name)

    def _draft(self, name: str) -> str:
        return self._path(name) if _files.is_url(self.location) else _files.join(self._writers, name)

    def _lock_of(self, name: str) -> str:
        return _files.join(self._writers, f"{name}.lock")


def has_parts(folder: str) -> bool:
    return bool(entries_named(folder, _PART))


def schema_of_part(path: str) -> RowSchema | None:
    """Describe the rows of one of a source's files, if it is such a part."""
    return RowSchema.load(path) if re.fullmatch(_PART, os.path.basename(path)) else None


def _is_ours(folder: str) -> bool:
    """Say whether a folder was made for such rows, or holds nothing but hidden files that are not Zarr's."""
    names = _files.children(folder)
    if _VEIL not in names and any(name in names for name in (*MARKERS, STATE)):
        return False
    return _WRITERS in names or all(name.startswith(".") for name in names) or has_parts(folder)


def _part_name(number: int) -> str:
    return f"part-{number:06}-{uuid.uuid4().hex[:12]}"


def _number_of(name: str) -> int:
    return int(name.split("-")[1])


def _condemn(draft: str) -> None:
    """Mark a draft as one that must never be committed, since some of it may be gone."""
    _files.make_folder(draft)
    _files.write_bytes(_files.join(draft, _VEIL), b"abandoned")


def _check_kept(draft: str) -> None:
    """Raise if another writer has taken this one for dead, after a long stall, and has cleared its draft away."""
    with suppress(FileNotFoundError):
        if not _files.read_bytes(_files.join(draft, _VEIL)):
            return
    _condemn(draft)  # to hide what was written since
    raise LockLostError(
        f"the draft {draft} was cleared away while it was being written; no rows were added", path=draft
    )


def _while_kept(draft: str, blocks: Iterator[LabelledRows]) -> Iterator[LabelledRows]:
    for block in blocks:
        _check_kept(draft)
        yield block
    _check_kept(draft)
