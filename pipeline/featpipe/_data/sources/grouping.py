"""A source's files as they are read: a DICOM series or a WFDB record is one, however many files it has."""

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from featpipe._data.formats import Reader, reader_for


class SourceFile(NamedTuple):
    path: str
    reader: Reader | None
    is_dataset: bool = False  # of patches, as featcore writes it
    members: tuple[str, ...] = ()  # the other files that are read with it

    @property
    def paths(self) -> tuple[str, ...]:
        return self.path, *self.members


def with_secondary_settled(files: list[SourceFile], as_rows: bool) -> list[SourceFile]:
    """Pass over the files of secondary formats beside other data. Without such data, also find DICOM with no suffix.

    A table counts as data only for a source of rows.
    """
    if any(file.reader and not file.reader.gives_way and (as_rows or file.reader.family != "tables") for file in files):
        return [SourceFile(file.path, None) if file.reader and file.reader.gives_way else file for file in files]
    dicom = reader_for(".dcm")
    assert dicom is not None
    folders = _by_folder(file.path for file in files if not file.reader)
    found = {path for paths in folders for path in dicom.recognized(paths)}
    return [SourceFile(file.path, dicom) if file.path in found else file for file in files]


def grouped(files: Iterable[SourceFile]) -> list[SourceFile]:
    """Put each group in the place of its first file. A file that turns out to hold no data loses its reader."""
    files, alike = list(files), defaultdict(list)
    for file in files:
        if file.reader and file.reader.gives_way:
            alike[file.reader].append(file.path)
    groups = {
        paths[0]: SourceFile(paths[0], own, members=paths[1:])
        for reader, every in alike.items()
        for folder in _by_folder(every)
        for own, paths in reader.grouped(folder)
    }
    members = {member for group in groups.values() for member in group.members} - groups.keys()
    return [
        groups.get(file.path, SourceFile(file.path, None)) if file.reader in alike else file
        for file in files
        if file.path not in members
    ]


def _by_folder(paths: Iterable[str]) -> Iterable[list[str]]:
    folders = defaultdict(list)
    for path in paths:
        folders[os.path.dirname(path)].append(path)
    return folders.values()
