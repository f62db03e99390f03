"""``versions/``: a numbered folder for each finished run, which never changes once it has its ``version.json``."""

import dataclasses
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from featcore import _files
from featcore._base import FormatVersionError, InputError, check_version
from featpipe._base import log, reporting_damage
from featpipe._storage import METRICS, VERSIONS, ConditionalFile, to_json_value

FORMAT_VERSION = 1

RECORD = "version.json"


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


class VersionFolders:
    def __init__(self, output: str) -> None:
        self._folder = _files.join(output, VERSIONS)

    def path(self, number: int, *names: str) -> str:
        return _files.join(self._folder, number, *names)

    def numbers(self) -> list[int]:
        """List the versions' numbers, rising. The last one's folder may not be whole."""
        names = _files.children(self._folder) if _files.kind_of(self._folder) == "folder" else {}
        return sorted(int(name) for name in names if name.isascii() and name.isdigit() and name[0] != "0")

    def get(self, number: int | None) -> Version | None:
        if number is None or not _files.kind_of(file := self.path(number, RECORD)):
            return None
        try:
            with reporting_damage(file):
                found = json.loads(_files.read_bytes(file))
                check_version(file, found.pop("format_version"), FORMAT_VERSION)
                return Version(**found)
        except FormatVersionError:
            raise
        except InputError as error:
            log.warning("warning: %s", error)
            return None

    def metrics(self, number: int) -> dict[str, Any]:
        """Read a version's metrics, which are empty if they are gone or damaged."""
        try:
            with reporting_damage(file := self.path(number, METRICS)):
                return json.loads(_files.read_bytes(file))
        except InputError as error:
            log.debug("%s", error)
            return {}

    def add(self, version: Version, files: dict[str, bytes]) -> None:
        record = json.dumps(
            {"format_version": FORMAT_VERSION, **dataclasses.asdict(version)}, indent=2, default=to_json_value
        )
        _files.make_folder(self.path(version.version))
        for name, content in {**files, RECORD: f"{record}\n".encode()}.items():
            ConditionalFile(self.path(version.version, name)).write(content)

    def remove(self, number: int) -> None:
        _files.remove(self.path(number, RECORD))
        _files.remove(self.path(number))
