"""``versions/``: a numbered folder for each finished run, which never changes once it has its ``version.json``."""

import dataclasses
import json
import logging
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from featcore import _storage
from featcore._checks import InputError, TooNew, check_version
from featcore._storage import join
from featpipe._formats.base import reading
from featpipe._guarded import Guarded
from featpipe._output import METRICS, VERSIONS
from featpipe._stamps import plain

FORMAT_VERSION = 1

RECORD = "version.json"

_log = logging.getLogger("featpipe")


@dataclass(frozen=True)
class Version:
    """A model that was found in the output, and that no recorded run made, has only the first three."""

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


class Versions:
    def __init__(self, output: str) -> None:
        self._folder = join(output, VERSIONS)

    def path(self, number: int, *names: str) -> str:
        return join(self._folder, number, *names)

    def numbers(self) -> list[int]:
        """Rising. The last one's folder may not be whole."""
        names = _storage.children(self._folder) if _storage.kind_of(self._folder) == "folder" else {}
        return sorted(int(name) for name in names if name.isascii() and name.isdigit() and name[0] != "0")

    def get(self, number: int | None) -> Version | None:
        if number is None or not _storage.kind_of(file := self.path(number, RECORD)):
            return None
        try:
            with reading(file):
                found = json.loads(_storage.read_bytes(file))
                check_version(file, found.pop("format_version"), FORMAT_VERSION)
                return Version(**found)
        except TooNew:
            raise
        except InputError as error:
            _log.warning("warning: %s", error)
            return None

    def metrics(self, number: int) -> dict[str, Any]:
        """Empty if they are gone or damaged."""
        try:
            with reading(file := self.path(number, METRICS)):
                return json.loads(_storage.read_bytes(file))
        except InputError as error:
            _log.debug("%s", error)
            return {}

    def add(self, version: Version, files: dict[str, bytes]) -> None:
        record = json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(version)}, indent=2, default=plain)
        _storage.make_folder(self.path(version.version))
        for name, content in {**files, RECORD: f"{record}\n".encode()}.items():
            Guarded(self.path(version.version, name)).write(content)

    def remove(self, number: int) -> None:
        _storage.remove(self.path(number, RECORD))
        _storage.remove(self.path(number))
