"""Finding the files that ``source`` points at, on a disk or in an object store."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from featcore import _files
from featcore._base import InputError
from featpipe._base import log
from featpipe._data.formats import ZARR, Family, format_names, reader_for, reader_packages
from featpipe._data.sources.grouping import SourceFile, grouped, with_secondary_settled
from featpipe._data.sources.logged_tables import LoggedTables
from featpipe._storage import FILES, MARKERS, PATCHES, STATE, SourceState, is_output, is_zarr

_NO_DATA = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "_temporary", "_delta_log"}
"""Folders that hold previews or drafts under the suffixes of data."""

_NUMBERS = re.compile(r"([0-9]+)")


@dataclass(frozen=True)
class Source:
    files: list[SourceFile]
    passed_over: list[str]

    @property
    def is_cut(self) -> bool:
        return all(file.is_dataset for file in self.files)

    @property
    def extensions(self) -> dict[str, str]:
        """The names and versions of the other packages whose readers its files need."""
        return reader_packages(file.path for file in self.files)

    def state(self) -> SourceState:
        """List the files. Do so before any of them is read."""
        return SourceState.of([path for file in self.files for path in file.paths])

    def without(self, other: "Source") -> "Source":
        theirs = {_files.real(path) for file in other.files for path in file.paths}
        return Source([file for file in self.files if _files.real(file.path) not in theirs], self.passed_over)


def find_source(entries: list[str], patches: bool, advice: str, fault: str | None = None) -> Source:
    """Find the files to cut into patches, or to read as rows.

    ``advice`` is for an entry that holds only the other sort, and ``fault`` words what is wrong with that.
    """
    wanted: tuple[Family, ...] = ("photos", "sound", "arrays") if patches else ("arrays", "tables")
    files: dict[SourceFile, None] = {}
    others: dict[str, None] = {}
    for entry in entries:
        found = _single_files(entry, as_rows=not patches)
        examples = {file.reader.family: file.path for file in found[::-1] if file.reader}
        kinds = {f.reader.family: f"{f.reader.name} files" for f in found if f.reader and f.reader.gives_way}
        usable = [family for family in wanted if family in examples]
        if not usable:
            held = " and ".join(kinds.get(family, family) for family in examples)
            fault = fault or ("which have no patches" if patches else "not rows")
            raise InputError(f"{entry} holds {held}, {fault}; {advice}")
        if patches and len(usable) > 1:
            first, second = (f"{kinds.get(each, each)} ({os.path.basename(examples[each])})" for each in usable[:2])
            raise InputError(
                f"{entry} holds both {first} and {second}; choose with a glob, such as "
                f"{_files.join(entry, '**', '*' + os.path.splitext(examples[usable[0]])[1])}, or list one for each"
            )
        files |= dict.fromkeys(file for file in found if file.reader and file.reader.family in wanted)
        others |= dict.fromkeys(file.path for file in found if file not in files)
        _tell_of_secondary(entry, found)
    # Only now, since a shell turns a pattern into one entry for each slice.
    groups = _with_data(entries[0], grouped(files)) if files else []
    members = {member for file in groups for member in file.members}
    passed_over = [*(path for path in others if path not in members), *(f.path for f in groups if not f.reader)]
    return Source([file for file in groups if file.reader], passed_over)


def _tell_of_secondary(entry: str, found: list[SourceFile]) -> None:
    """Say how to read the files that have given way to others."""
    for file in found:
        if not file.reader and (reader := reader_for(file.path)) and reader.gives_way:
            advice = f"a glob such as **/*{os.path.splitext(file.path)[1]} reads them instead"
            log.warning("%s also holds %s files, such as %s; %s", entry, reader.name, file.path, advice)
            return


def _with_data(entry: str, groups: list[SourceFile]) -> list[SourceFile]:
    if not any(file.reader for file in groups):
        is_index = os.path.basename(entry).upper() == "DICOMDIR"
        raise InputError(f"{entry} holds no image{'; name the folder that it is in' * is_index}", path=entry)
    return groups


def find_files(entry: str) -> list[SourceFile]:
    """Find all that a path, a URL or a glob leads to, in natural order. At least one is in a format that is read."""
    return _with_data(entry, grouped(_single_files(entry, as_rows=False)))


def _single_files(entry: str, as_rows: bool) -> list[SourceFile]:
    search = _Search()
    if (kind := _files.kind_of(entry)) == "file":
        found = [SourceFile(entry, reader_for(entry))]
    elif kind and _files.is_web(entry) and is_zarr(entry):  # its server may list no folders
        found = [SourceFile(entry, ZARR, _lists_its_files(entry))]
    elif kind:
        found = search.refusing_logged_tables(search.walk(entry))
    elif not glob.has_magic(entry):
        raise InputError(f"the source {entry} does not exist", path=entry)
    elif not (found := search.matches(entry)):
        raise InputError(f"the source {entry} matches nothing (runs' output folders are not searched)")
    # A dataset that lies among the files that it was cut from is no further source.
    if any(file.reader and not file.is_dataset and not file.reader.gives_way for file in found):
        found = [SourceFile(file.path, None) if file.is_dataset else file for file in found]
    found = with_secondary_settled(found, as_rows)
    if not found and is_output(entry):
        raise InputError(f"{entry} is a run's output, and is not searched; name the {PATCHES} in it")
    if not any(file.reader for file in found):
        example = f", such as {os.path.basename(found[0].path)}," if found and kind != "file" else ""
        what = "is not" if kind == "file" else f"holds {len(found):,} files{example} and none is"
        raise InputError(f"{entry} {what} in a format that is read: {format_names()}", path=entry)
    return sorted(set(found), key=lambda file: natural_sort_key(file.path))


class _Search:
    """Searches the folders of one entry of a source, each once, since a link may lead back to a folder above it."""

    def __init__(self) -> None:
        self._walked, self._globbed, self._tables = set[str](), set[str](), LoggedTables()

    def matches(self, pattern: str) -> list[SourceFile]:
        # The folders that exist are taken as they are, in case their names hold brackets.
        parts, base = list[str](), pattern
        while glob.has_magic(base) and not _files.kind_of(base):
            base, _, part = base.rpartition("/")
            parts.insert(0, part)
        if _files.kind_of(base := base or "/") != "folder":
            return []
        return self.refusing_logged_tables(self._matches_below(base, parts))

    def walk(self, folder: str) -> Iterator[SourceFile]:
        """Yield a folder's files.

        Hidden files are passed over, and so are runs' outputs, whose pictures are no training data.
        """
        if (real := _files.resolved(folder)) in self._walked:
            return
        self._walked.add(real)
        inside = self._children(folder)
        if any(name in inside for name in MARKERS):
            is_codes = any(name.startswith("attempt-") for name in inside)
            yield SourceFile(folder, None if is_codes else ZARR, FILES in inside)
        elif STATE not in inside:
            found: list[SourceFile] = []
            for name, is_folder in sorted(inside.items()):
                if not _is_hidden(name):
                    path = _files.join(folder, name)
                    found += self.walk(path) if is_folder else [SourceFile(path, reader_for(name))]
            # A store that has lost its metadata is damaged, and no folder of other files.
            is_store = found and folder.lower().endswith(".zarr") and all(map(_is_chunk, found))
            yield from [SourceFile(folder, ZARR)] if is_store else found

    def refusing_logged_tables(self, found: Iterable[SourceFile]) -> list[SourceFile]:
        """Give the files of a table that has a log a reader that refuses them. A source of photos never calls it."""
        return [
            file._replace(reader=refusal) if (refusal := self._tables.refusal_of(file.path, file.reader)) else file
            for file in list(found)
        ]

    def _matches_below(self, folder: str, parts: list[str], top: bool = True) -> Iterator[SourceFile]:
        inside, (part, *rest) = self._children(folder), parts
        if not top and (STATE in inside or (part == "**" and any(name in inside for name in MARKERS))):
            return
        if part == "**":
            if (real := _files.resolved(folder)) in self._globbed:
                return
            self._globbed.add(real)
            yield from self._matches_below(folder, rest or ["*"], top)
        for name, is_folder in sorted(inside.items()):
            if not fnmatchcase(name, part) or (_is_hidden(name) and name != part):
                continue
            path = _files.join(folder, name)
            if is_folder and (rest or part == "**"):
                yield from self._matches_below(path, parts if part == "**" else rest, False)
            elif not rest and part != "**":
                yield from self.walk(path) if is_folder else [SourceFile(path, reader_for(name))]

    def _children(self, folder: str) -> dict[str, bool]:
        self._tables.note(folder, inside := _files.children(folder))
        return inside


def _lists_its_files(store: str) -> bool:
    with suppress(PermissionError):  # some web servers answer so for a file that they lack
        return _files.kind_of(_files.join(store, FILES)) == "file"
    return False


def _is_chunk(file: SourceFile) -> bool:
    return re.fullmatch(r"(c\.)?[0-9]+(\.[0-9]+)*", file.path.rpartition("/")[2]) is not None and not file.reader


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _NO_DATA


def natural_sort_key(path: str) -> tuple[str, str]:
    """Make the key that sorts ``part2`` before ``part10``, and a folder's files together.

    One string, as there may be millions.
    """
    return _NUMBERS.sub(lambda digits: f"\1{digits[0].zfill(32)}", path.casefold().replace("/", "\0")), path
