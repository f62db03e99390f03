"""Making one version the current one, in steps that a later run finishes if this one is killed.

Readers follow ``model.safetensors`` alone, so replacing it is the commit. ``.featcore/published`` is for
writers: it notes a switch before its first step, and again after its last.
"""

import dataclasses
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from featcore import _files
from featcore._base import FormatVersionError, InputError, check_version
from featcore._model import ModelFile
from featpipe._base import log
from featpipe._resume import WorkFolder
from featpipe._storage import (
    CODES,
    METRICS,
    MODEL,
    PATCHES,
    PICTURE,
    PUBLISHED,
    REPORT,
    STATE,
    ConditionalFile,
    add_codes,
    forget_codes,
    has_codes,
    is_codes,
    is_zarr,
    keep_only,
    key_of,
    metrics_beside,
    move_store,
    remove_store,
    replace_dataset,
)
from featpipe._versions.folders import FORMAT_VERSION, RECORD, Version, VersionFolders

_BESIDE = (METRICS, PICTURE, REPORT)


@dataclass(frozen=True)
class PublishedState:
    current: int | None = None
    previous: int | None = None  # whose codes and patches are kept too
    latest: int = 0  # the last version that was switched to, or passed over by the gate
    next: int | None = None  # during a switch
    withdrawn: Sequence[int] = ()  # those that an operator has gone back from

    @property
    def standing(self) -> list[int | None]:
        """The versions that say what has been decided, so that the same request is not run again."""
        return [self.current, self.latest, *(number for number in self.withdrawn if number > (self.current or 0))]

    @classmethod
    def of(cls, content: bytes | None, versions: VersionFolders) -> "PublishedState":
        try:
            found = json.loads(content or "")
            check_version(PUBLISHED, found.pop("format_version"), FORMAT_VERSION)
            return cls(**found)
        except FormatVersionError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError):  # the model in place will say which is current
            return cls(latest=max((number for number in versions.numbers() if versions.get(number)), default=0))


def model_in(folder: str) -> ModelFile | None:
    """Read a folder's model file. Returns None if there is none, or it is damaged."""
    try:
        return ModelFile.read(_files.join(folder, MODEL))
    except FormatVersionError:
        raise
    except InputError:
        return None


class Publisher:
    """Publishes to an output that is locked.

    Nothing is written once ``check_lock`` raises, or if another writer came first.
    """

    def __init__(self, output: str, check_lock: Callable[[], None], work: WorkFolder | None = None) -> None:
        self.output, self.versions, self.work = output, VersionFolders(output), work or WorkFolder(output)
        self._check_lock, self._codes, self._previous_patches = (
            check_lock,
            _files.join(output, CODES),
            _files.join(output, STATE, "patches"),
        )
        self._model_file, self._pointer_file = (
            ConditionalFile(_files.join(output, MODEL)),
            ConditionalFile(_files.join(output, PUBLISHED)),
        )
        self.pointer = PublishedState()

    @property
    def current(self) -> Version | None:
        return self.versions.get(self.pointer.current)

    @property
    def latest(self) -> Version | None:
        return self.versions.get(self.pointer.latest)

    def recover(self) -> None:
        """Finish what a killed run began, and account for a model file that someone has replaced or removed."""
        self._check_lock()
        self._model_file.read()
        for name in _files.children(state := _files.join(self.output, STATE)):
            if name.startswith("attempt-"):  # of a killed command that only cut patches
                _files.remove(_files.join(state, name))
        if (content := self._pointer_file.read()) is None:
            return
        self.pointer = PublishedState.of(content, self.versions)
        for folder in (self.output, state):
            _files.remove_drafts(folder)
        if self.pointer.next is not None:
            self._try_switch(self.versions.get(self.pointer.next))
        if (number := self.pointer.latest + 1) in self.versions.numbers():
            if found := self.versions.get(number):
                self._decide(found, self._try_switch)
            elif not _files.kind_of(self.versions.path(number, RECORD)):
                self.versions.remove(number)
        live, current = model_in(self.output), self.current
        if live and not (current and current.model == live.id):
            self._adopt(live)
        elif current and not (
            live and all(_files.kind_of(_files.join(self.output, name)) for name in self._beside(current))
        ):
            log.warning("warning: files of version %s are damaged or gone, and are put back", current.version)
            self._try_switch(current)
        if self.pointer.current and not (live or model_in(self.output)) and (earlier := self.fallback()):
            log.warning("warning: version %s is lost, so version %s is put back", self.pointer.current, earlier.version)
            self.switch(earlier)

    def fallback(self) -> Version | None:
        """Find the good version to go back to: an intact, earlier one with another model."""
        pointer, current = self.pointer, self.current
        for number in (pointer.previous or 0, *reversed(self.versions.numbers())):
            if (
                number >= (pointer.current or 0)
                or number in pointer.withdrawn
                or not (found := self.versions.get(number))
            ):
                continue
            is_other = not current or current.model != found.model
            if is_other and (found.passed or number == pointer.previous) and self._model_of(found):
                return found
        return None

    def next_number(self) -> int:
        return max([self.pointer.latest, *self.versions.numbers()]) + 1

    def claim(self) -> None:
        """Mark the folder as a run's output."""
        self._note(latest=self.next_number() - 1)

    def publish(self, version: Version, files: dict[str, bytes]) -> None:
        """Record a version and, if it has passed, switch to it."""
        self.claim()
        self.versions.add(version, files)
        self._decide(version, self.switch)

    def switch(self, version: Version) -> None:
        if not (model := self._model_of(version)):
            raise InputError(f"the model of version {version.version} is damaged or gone")
        number, before = version.version, self.pointer
        withdrawn = set(before.withdrawn) - {number}
        if before.current and number < before.current:
            withdrawn.add(before.current)
        self._note(next=number, latest=max(before.latest, number), withdrawn=sorted(withdrawn))
        self._bring_codes(version)
        self._check_lock()
        self._model_file.write(model.to_bytes())
        for name in _BESIDE:
            if _files.kind_of(file := self.versions.path(number, name)):
                _files.write_bytes(_files.join(self.output, name), _files.read_bytes(file), durable=True)
            else:
                _files.remove(_files.join(self.output, name))
        self._bring_patches(version)
        if version.settings.get("codes") is False:
            remove_store(self._codes)
        self._note(current=number, previous=before.previous if before.current == number else before.current, next=None)

    def is_whole(self, version: Version) -> bool:
        """Say whether the codes and the patches that it was published with are in place."""
        has_patches = (
            "patches" not in version.keys or key_of(_files.join(self.output, PATCHES)) == version.keys["patches"]
        )
        return has_patches and ("codes" not in version.keys or has_codes(self._codes, version.model, _group(version)))

    def previous_patches(self, key: str) -> str:
        """Return where the patches of the previous version wait."""
        return _files.join(self._previous_patches, key)

    def tidy(self, n_kept: int | None) -> None:
        """Keep so many versions: the standing ones, then good ones, the newest first. And keep the data of two."""
        self._check_lock()
        pointer = self.pointer

        def worth(number: int) -> tuple[bool, ...]:
            is_good = number not in pointer.withdrawn and bool((found := self.versions.get(number)) and found.passed)
            return number in pointer.standing, is_good and number == pointer.previous, is_good

        if n_kept is not None:
            ranked = sorted(self.versions.numbers(), key=worth)[::-1]
            for number in set(ranked[n_kept:]) - set(pointer.standing):
                self.versions.remove(number)
        if not (current := self.current):
            return
        kept = [current, *filter(None, [self.versions.get(pointer.previous)])]
        if is_codes(self._codes):
            keep_only(self._codes, *(version.model for version in kept), spare=_group(kept[-1]))
        for key in _files.children(self._previous_patches) if _files.kind_of(self._previous_patches) else ():
            if key != kept[-1].keys.get("patches") or kept[-1] is current:
                remove_store(self.previous_patches(key))

    def _note(self, **changes: Any) -> None:
        self._check_lock()
        pointer = dataclasses.replace(self.pointer, **changes)
        self._pointer_file.write(json.dumps({"format_version": FORMAT_VERSION, **vars(pointer)}).encode())
        self.pointer = pointer

    def _decide(self, version: Version, switch: Callable[[Version], None]) -> None:
        if version.passed:
            switch(version)
        if self.pointer.latest < version.version:
            self._note(latest=version.version)

    def _try_switch(self, version: Version | None) -> None:
        """Switch to a version unless it has been damaged since, which must not stand in the way of new ones."""
        if version and self._model_of(version):
            self.switch(version)
        else:
            self._note(next=None)

    def _model_of(self, version: Version) -> ModelFile | None:
        model = model_in(self.versions.path(version.version))
        return model if model and model.id == version.model else None

    def _beside(self, version: Version) -> list[str]:
        return list(_BESIDE) if version.settings else []

    def _adopt(self, model: ModelFile) -> None:
        for number in reversed(self.versions.numbers()):
            if (version := self.versions.get(number)) and version.model == model.id:
                return self._try_switch(version)
        files = {MODEL: model.to_bytes()}
        with suppress(InputError):
            names = [name for name in _BESIDE if _files.kind_of(_files.join(self.output, name))]
            if metrics_beside(self.output, model.id):
                files |= {name: _files.read_bytes(_files.join(self.output, name)) for name in names}
        log.info("the model in %s is in no version, and is kept as version %s", self.output, self.next_number())
        self.publish(Version(self.next_number(), model.id), files)

    def _bring_codes(self, version: Version) -> None:
        if key := version.keys.get("codes"):
            new, name = self.work.sealed("coding", key, CODES), _group(version)
            if new or is_zarr(_files.join(self._codes, name)):
                add_codes(self._codes, new, name, version.model, MODEL)
            elif is_codes(self._codes):  # any that the same model made are of other rows
                forget_codes(self._codes, version.model)

    def _bring_patches(self, version: Version) -> None:
        if not (key := version.keys.get("patches")):
            return
        target, new = _files.join(self.output, PATCHES), self.work.sealed("rows", key, PATCHES)
        if (theirs := key_of(target)) and theirs != key:  # not the rows of this version's codes
            move_store(target, self.previous_patches(theirs))
        if not new and theirs != key and key_of(self.previous_patches(key)):
            new = self.previous_patches(key)
        if new:
            replace_dataset(new, target)


def _group(version: Version) -> str:
    """Name the group of a version's codes. Two versions may have one model, and other rows or labels."""
    return f"attempt-{version.keys.get('codes')}"
