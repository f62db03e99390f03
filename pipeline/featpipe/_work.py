"""``.featcore/work``: a folder for each stage, named by a digest of all that its result depends on."""

import logging
import uuid
from collections.abc import Collection

from featcore import _storage
from featcore._storage import join
from featpipe._checkpoints import Checkpoints
from featpipe._output import STATE, writing_to
from featpipe._stamps import digest

_log = logging.getLogger("featpipe")


class Work:
    def __init__(self, output: str) -> None:
        self.folder, self._salt = join(output, STATE, "work"), join(output, STATE, "fresh")
        self._output, self._opened = output, list[Checkpoints]()

    @property
    def has_advanced(self) -> bool:
        return any(each.has_advanced for each in self._opened)

    def begin(self) -> str:
        """Returns a new file, by which workers show that they see this very folder."""
        with writing_to(self._output):
            _storage.make_folder(self.folder)
            for name in self._names():
                if name.startswith("started-"):
                    _storage.remove(join(self.folder, name))
            _storage.write_bytes(file := self.path("started", uuid.uuid4().hex[:12]), b"")
        return file

    def path(self, stage: str, key: str) -> str:
        return join(self.folder, f"{stage}-{key}")

    def open(self, stage: str, key: str, title: str) -> Checkpoints:
        """The stage's folders for other keys go, so that no number of killed runs fills the disk."""
        found = [name for name in self._names() if name.startswith(f"{stage}-")]
        if f"{stage}-{key}" in found:
            _log.info("%s: going on from an earlier run's work", title)
        elif found:
            _log.info("%s: the earlier work was for other data, settings or packages, and is done again", title)
        for name in set(found) - {f"{stage}-{key}"}:
            _storage.remove(join(self.folder, name))
        self._opened.append(checkpoints := Checkpoints(self.path(stage, key)))
        return checkpoints

    def keep_only(self, folders: Collection[str]) -> None:
        for name in self._names():
            if (folder := join(self.folder, name)) not in folders:
                _storage.remove(folder)

    def discard(self, folder: str) -> None:
        _storage.remove(folder)

    def seal(self, stage: str, key: str, store: str) -> None:
        Checkpoints(folder := self.path(stage, key)).seal(join(folder, store))

    def sealed(self, stage: str, key: str, store: str) -> str | None:
        """A store that the stage finished, if it is still there."""
        found = Checkpoints(folder := self.path(stage, key)).sealed(join(folder, store))
        return found[0] if found else None

    def salt(self, renew: bool = False) -> str:
        """Part of every key, so that a new one disowns all earlier work."""
        if renew:
            _storage.write_bytes(self._salt, uuid.uuid4().hex.encode())
        with _storage.reaching(self._salt):
            return digest(_storage.read_bytes(self._salt).hex()) if _storage.kind_of(self._salt) else ""

    def _names(self) -> list[str]:
        return list(_storage.children(self.folder)) if _storage.kind_of(self.folder) else []
