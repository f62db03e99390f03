"""``.featcore/work``: a folder for each stage, named by a digest of all that its result depends on."""

import uuid
from collections.abc import Callable, Collection

from featcore import _files
from featpipe._base import log
from featpipe._resume.checkpoints import Checkpoints
from featpipe._storage import DIGEST, STATE, digest, entries_named, writing_to

_STAGES = "headers|rows|splitting|covariance|whitening|learning|coding"
_OURS = f"({_STAGES})-{DIGEST}|gram-{DIGEST}-[0-9]+|started-[0-9a-f]{{12}}"
"""The folder may be a link to a scratch disk that holds other things too."""


class WorkFolder:
    """Keeps the stages' folders. It removes none once ``check_lock`` raises: they may be another run's by then."""

    def __init__(self, output: str, check_lock: Callable[[], None] = lambda: None) -> None:
        self.folder, self._salt = _files.join(output, STATE, "work"), _files.join(output, STATE, "fresh")
        self._output, self._check_lock, self._opened = output, check_lock, list[Checkpoints]()
        self._own = set[str]()  # the folders that this try has opened, as a sweep does one for each trial

    @property
    def has_advanced(self) -> bool:
        return any(each.has_advanced for each in self._opened)

    @property
    def has_finished_a_stage(self) -> bool:
        """Whether a stage before the one that is under way has stored anything."""
        return any(each.has_advanced for each in self._opened[:-1])

    def begin(self) -> str:
        """Make the folder. Returns a new file, by which workers show that they see this very folder."""
        with writing_to(self._output):
            _files.make_folder(self.folder)
            for name in self._names():
                if name.startswith("started-"):
                    _files.remove(_files.join(self.folder, name))
            _files.write_bytes(file := self.path("started", uuid.uuid4().hex[:12]), b"")
        return file

    def path(self, stage: str, key: str) -> str:
        return _files.join(self.folder, f"{stage}-{key}")

    def open(self, stage: str, key: str, title: str) -> Checkpoints:
        """Open a stage's checkpoints.

        Its folders for other keys go, so that no number of killed runs fills the disk.
        """
        found = [name for name in self._names() if name.startswith(f"{stage}-")]
        if f"{stage}-{key}" in found:
            log.info("%s: going on from an earlier run's work", title)
        elif set(found) - self._own:
            log.info("%s: repeating this stage, since the data, settings or packages have changed", title)
        for name in set(found) - {f"{stage}-{key}"}:
            self.discard(_files.join(self.folder, name))
        self._own.add(f"{stage}-{key}")
        return self._checkpoints_in(self.path(stage, key))

    def open_elsewhere(self, stage: str, folder: str) -> Checkpoints:
        """Open a stage's checkpoints in a folder that runs share. Its folders here go."""
        for name in self._names():
            if name.startswith(f"{stage}-"):
                self.discard(_files.join(self.folder, name))
        return self._checkpoints_in(folder)

    def _checkpoints_in(self, folder: str) -> Checkpoints:
        self._opened.append(checkpoints := Checkpoints(folder))
        return checkpoints

    def keep_only(self, folders: Collection[str]) -> None:
        for name in self._names():
            if (folder := _files.join(self.folder, name)) not in folders:
                self.discard(folder)

    def discard(self, folder: str) -> None:
        self._check_lock()
        _files.remove(folder)

    def seal(self, stage: str, key: str, store: str) -> None:
        Checkpoints(folder := self.path(stage, key)).seal(_files.join(folder, store))

    def sealed(self, stage: str, key: str, store: str) -> str | None:
        """Find a store that the stage finished, if it is still there."""
        found = Checkpoints(folder := self.path(stage, key)).sealed(_files.join(folder, store))
        return found[0] if found else None

    def gram_limit(self, key: str, suited: int | None) -> int | None:
        """Return the limit that the work under this key was begun with, or else note the one that suits the workers."""
        prefix = f"gram-{key}-"
        for name in self._names():
            if name.startswith(prefix):
                return int(name.removeprefix(prefix))
            if name.startswith("gram-"):
                self.discard(_files.join(self.folder, name))
        if suited is not None:
            with writing_to(self._output):
                _files.write_bytes(_files.join(self.folder, f"{prefix}{suited}"), b"")
        return suited

    def salt(self, renew: bool = False) -> str:
        """Return the part of every key whose renewal disowns all earlier work."""
        if renew:
            _files.write_bytes(self._salt, uuid.uuid4().hex.encode())
        with _files.reporting_outage(self._salt):
            return digest(_files.read_bytes(self._salt).hex()) if _files.kind_of(self._salt) else ""

    def _names(self) -> list[str]:
        return entries_named(self.folder, _OURS)
