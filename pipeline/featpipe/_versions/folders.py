"""``versions/``: a numbered folder for each finished run, which never changes once it has its ``version.json``."""

import dataclasses
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from featcore import _files
from featcore._base import DamagedFileError, FormatVersionError, InputError, check_version
from featcore._model import ModelFile
from featpipe._base import log, reporting_damage
from featpipe._storage import (
    METRICS,
    MODEL,
    PICTURE,
    REPORT,
    VERSIONS,
    ConditionalFile,
    draft_of,
    entries_named,
    remove_if_empty,
    remove_named,
    to_json_value,
)
from featpipe._versions.checksums import CHECKSUMS, Checksums

FORMAT_VERSION = 1

RECORD, COVARIANCE, PROFILE = "version.json", "covariance.safetensors", "profile.safetensors"

BESIDE = (METRICS, PICTURE, REPORT)
"""The files that lie beside the current model too."""

_FILES = (MODEL, *BESIDE, COVARIANCE, PROFILE, CHECKSUMS, RECORD)

_UNFINISHED = ".featcore-unfinished"
"""Marks a folder as featcore's while it has no record."""


@dataclass(frozen=True)
class Version:
    """Holds a ``version.json``.

    A model that was found in the output, and that no run made, has only the first three fields.
    """

    version: int
    model: str
    finished: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    passed: bool = True  # the gate, if there was one
    started_from: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)  # its fingerprint and its columns
    packages: dict[str, str] = field(default_factory=dict)
    unseen: dict[str, Any] = field(default_factory=dict)  # the rows that neither it nor an ancestor trained on
    keys: dict[str, str] = field(default_factory=dict)  # digests of the inputs and settings, by which work is reused


def model_in(folder: str) -> ModelFile | None:
    """Read a folder's model file. Returns None if there is none, or it is damaged."""
    try:
        return ModelFile.read(_files.join(folder, MODEL))
    except FormatVersionError:
        raise
    except InputError:
        return None


class VersionFolders:
    """Reads and writes the folders. One is a version only if its record bears its number, so a user's is left alone."""

    def __init__(self, output: str) -> None:
        self._folder = _files.join(output, VERSIONS)
        self._warned_of: set[int | None] = set()

    def path(self, number: int, *names: str) -> str:
        return _files.join(self._folder, number, *names)

    def numbers(self) -> list[int]:
        """List the numbers that are taken, rising: by versions, by unfinished ones, and by anything else."""
        return sorted(map(int, entries_named(self._folder, "[1-9][0-9]*")))

    def all(self) -> list[Version]:
        """List the versions, oldest first."""
        return [version for number in self.numbers() if (version := self.get(number))]

    def load(self, number: int) -> Version | None:
        """Read a version's record, or return None if there is none. A damaged one raises `DamagedFileError`."""
        if not _files.kind_of(file := self.path(number, RECORD)):
            return None
        with reporting_damage(file):
            found = json.loads(_files.read_bytes(file))
            check_version(file, found.pop("format_version"), FORMAT_VERSION)
            return Version(**found) if found["version"] == number else None

    def get(self, number: int | None) -> Version | None:
        """Read a version's record. A damaged one gives a warning and None."""
        try:
            return self.load(number) if number else None
        except DamagedFileError as error:
            if number not in self._warned_of:
                log.warning("warning: %s", error)
            self._warned_of.add(number)
            return None

    def read(self, number: int, name: str) -> bytes | None:
        """Read one of a version's files, or return None if it is gone or damaged."""
        return Checksums.usable(self.path(number)).read_intact(self.path(number), name)

    def model_of(self, version: Version) -> ModelFile | None:
        """Read a version's model, or return None if it is gone or damaged."""
        model = model_in(self.path(version.version))
        return model if model and model.id == version.model else None

    def metrics(self, number: int) -> dict[str, Any]:
        """Read a version's metrics, which are empty if they are gone or damaged."""
        with suppress(ValueError):
            return json.loads(self.read(number, METRICS) or "")
        return {}

    def damaged_files(self, version: Version) -> list[str]:
        """Name a version's files that are damaged or gone. Without checksums, only its model and metrics can tell."""
        folder = self.path(version.version)
        if (sums := Checksums.usable(folder)).files:
            return [name for name in sums.files if sums.read_intact(folder, name) is None]
        lacks_metrics = bool(version.settings) and not self.metrics(version.version)
        return [MODEL] * (not self.model_of(version)) + [METRICS] * lacks_metrics

    def is_intact(self, version: Version) -> bool:
        """Say whether a version's files are whole, and so are its checksums."""
        with suppress(DamagedFileError):
            Checksums.load(self.path(version.version))
            return not self.damaged_files(version)
        return False

    def add(self, version: Version, files: dict[str, bytes], stores: dict[str, str]) -> None:
        """Write a version's folder, with checksums of these files, and of the stores at these locations."""
        stored = {"format_version": FORMAT_VERSION, **dataclasses.asdict(version)}
        record = {RECORD: f"{json.dumps(stored, indent=2, default=to_json_value)}\n".encode()}
        sums = {CHECKSUMS: Checksums.of(files | record, stores).as_file()}
        _files.make_folder(self.path(version.version))
        for name, content in ({_UNFINISHED: b""} | files | sums | record).items():
            ConditionalFile(self.path(version.version, name)).write(content)
        _files.remove(self.path(version.version, _UNFINISHED))

    def remove(self, number: int) -> None:
        """Remove a version's own files, and its folder unless a user has put others in it."""
        if os.path.islink(self.path(number)):  # what it leads to is the user's archive
            return _files.remove(self.path(number))
        with suppress(OSError):  # on a full disk, making room matters more
            _files.write_bytes(self.path(number, _UNFINISHED), b"")
        _files.remove(self.path(number, RECORD))
        self._clear(number)

    def clear_unfinished(self, number: int) -> None:
        """Clear away what a kill left while this folder was being written or removed."""
        if os.path.islink(self.path(number)):
            return
        if not _files.kind_of(self.path(number, RECORD)):
            if entries_named(self.path(number), f"{_UNFINISHED}|{draft_of(_UNFINISHED)}"):
                self._clear(number)
            elif _files.kind_of(self.path(number)) == "folder":
                remove_if_empty(self.path(number))
        elif _files.kind_of(self.path(number, _UNFINISHED)):
            _files.remove(self.path(number, _UNFINISHED))

    def _clear(self, number: int) -> None:
        names = "|".join(map(re.escape, _FILES))
        remove_named(self.path(number), f"{names}|{draft_of(f'{names}|{_UNFINISHED}')}")
        _files.remove(self.path(number, _UNFINISHED))
        remove_if_empty(self.path(number))
