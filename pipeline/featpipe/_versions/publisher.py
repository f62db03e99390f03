"""Making one version the current one, in steps that a later run finishes if this one is killed.

Readers follow ``model.safetensors`` alone, so replacing it is the commit. ``.featcore/published`` is for
writers: it notes a switch before its first step, and again after its last.
"""

import dataclasses
import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from featcore import _files
from featcore._base import DamagedFileError, InputError
from featcore._model import ModelFile
from featpipe._base import log
from featpipe._resume import WorkFolder
from featpipe._storage import (
    ATTEMPT,
    MODEL,
    PATCHES,
    PUBLISHED,
    STATE,
    ConditionalFile,
    draft_of,
    metrics_beside,
    remove_named,
)
from featpipe._versions.checksums import Checksums
from featpipe._versions.folders import BESIDE, Version, VersionFolders, model_in
from featpipe._versions.state import PublishedState
from featpipe._versions.stores import VersionStores


class Publisher:
    """Publishes to an output that is locked.

    Nothing is written once ``check_lock`` raises, or if another writer came first.
    """

    def __init__(self, output: str, check_lock: Callable[[], None], work: WorkFolder | None = None) -> None:
        self.output, self.versions, self.work = output, VersionFolders(output), work or WorkFolder(output)
        self.stores, self._check_lock = VersionStores(output, self.work), check_lock
        self._model_file = ConditionalFile(_files.join(output, MODEL))
        self._pointer_file = ConditionalFile(_files.join(output, PUBLISHED))
        self.pointer = PublishedState()

    @property
    def current(self) -> Version | None:
        return self.versions.get(self.pointer.current)

    @property
    def latest(self) -> Version | None:
        return self.versions.get(self.pointer.latest)

    def recover(self) -> None:
        """Finish what a killed run began, and account for files that someone has damaged, replaced or removed."""
        self._check_lock()
        for file in (_files.join(self.output, name) for name in (MODEL, *BESIDE)):
            if _files.kind_of(file) == "folder":
                raise InputError(f"{file} is a folder, and a run would replace it; move it first", path=file)
        in_place, state = self._model_file.read(), _files.join(self.output, STATE)
        remove_named(state, f"{ATTEMPT}|{draft_of('published|fresh|damaged')}")  # an attempt only cut patches
        if (content := self._pointer_file.read()) is None:
            return
        self.pointer = PublishedState.of(content, self.versions)
        remove_named(self.output, draft_of("|".join(map(re.escape, (MODEL, PATCHES, *BESIDE)))))
        if in_place:
            self._spare_foreign_model(in_place)
        if (current := self.current) and self.stores.restore_index([current, *self._previous()]):
            log.warning("warning: the index of %s is damaged or gone, and is written again", self.stores.codes)
        if self.pointer.next is not None:
            self._try_switch(self.versions.get(self.pointer.next), is_choice=False)  # which was noted as it began
        if (number := self.pointer.latest + 1) in self.versions.numbers():
            self.versions.clear_unfinished(number)
            if found := self.versions.get(number):
                self._decide(found, self._try_switch)
        live, current = model_in(self.output), self.current
        if live and not (current and current.model == live.id):
            self._adopt(live)
        elif current:
            self._repair(current, live)
        if self.pointer.current and not (live or model_in(self.output)) and (earlier := self.fallback()):
            log.warning("warning: version %s is lost, so version %s is put back", self.pointer.current, earlier.version)
            self.switch(earlier, is_choice=False)
        if not PublishedState.parsed(content) and self.pointer.current:
            others = [each for each in self.versions.all() if each.version != self.pointer.current and each.passed]
            self._note(previous=max((each.version for each in others if self.stores.are_kept(each)), default=None))

    def check_current(self) -> None:
        """Say what the current version lacks, when a rollback or the gate leaves it in place."""
        if not (number := self.pointer.current):
            return
        if not model_in(self.output):
            raise DamagedFileError(
                _files.join(self.output, MODEL),
                f"is damaged or gone, and so is its copy in version {number}; "
                "run with that version's data and settings, or roll back to another by its number",
            )
        if (current := self.current) and not self.is_whole(current):
            log.warning(
                "warning: the current version, %s, has lost files; a run with its data and settings makes them again",
                number,
            )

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
            if is_other and (found.passed or number == pointer.previous) and self.versions.model_of(found):
                return found
        return None

    def rolled_back_from(self, model: ModelFile) -> int | None:
        """Find the version with this model, if its rollback still stands.

        Files can count as changed while their rows are the same, and that must not undo a rollback.
        """
        names = {model.id, model.id_without_rows}
        if self.pointer.current and self._name_of_model(self.pointer.current) in names:
            return None
        return next((number for name, number in self._barred().items() if name in names), None)

    def next_number(self) -> int:
        number, taken = self.pointer.latest + 1, set(self.versions.numbers())
        while number in taken:
            number += 1
        return number

    def claim(self) -> None:
        """Mark the folder as a run's output."""
        self._note(latest=self.next_number() - 1)

    def publish(self, version: Version, files: dict[str, bytes]) -> None:
        """Record a version and, if it has passed, switch to it."""
        before = self.current
        self.claim()
        self.versions.add(version, files, self.stores.locations(version))
        self._decide(version, self.switch)
        if version.passed:  # whose stores have just been made or read
            self.stores.damage.write(self.stores.damage.read() - set(version.keys.values()))
        if before and _is_remake(version, before) and not self.versions.is_intact(before):
            self.versions.remove(before.version)

    def switch(self, version: Version, is_choice: bool = True) -> None:
        """Make a version the current one. At every step, the patches in place are those of the model, or none.

        Going back by choice is a rollback, which later runs respect.
        """
        if not (model := self.versions.model_of(version)):
            raise InputError(f"the model of version {version.version} is damaged or gone")
        number, before, current = version.version, self.pointer, self.current
        self.stores.check_ours(current, "codes" in version.keys, version.keys.get("patches"))
        withdrawn, barred, live = set(before.withdrawn) - {number}, self._barred(), model_in(self.output)
        if is_choice and before.current and number < before.current:
            withdrawn.add(before.current)
            barred |= {name: before.current} if (name := self._name_of_model(before.current)) else {}
        if not (live and live.id_without_rows == model.id_without_rows):  # a newer model ends a rollback
            barred = {name: other for name, other in barred.items() if other > number}
        barred = {name: other for name, other in barred.items() if other != number}
        self._note(next=number, latest=max(before.latest, number), withdrawn=sorted(withdrawn), barred=barred)
        try:
            self.stores.prepare(version)
            self._check_lock()
            self._model_file.write(model.to_bytes())
        except OSError:  # such as a full disk: the model that stays gets its patches back
            with suppress(OSError):
                self._check_lock()
                if current and current.model != model.id and (live := model_in(self.output)) and live.id != model.id:
                    self.stores.bring_patches(current)
            raise
        self.stores.complete(version)
        for name in BESIDE:
            if (content := self.versions.read(number, name)) is None:
                _files.remove(_files.join(self.output, name))
            else:
                _files.write_bytes(_files.join(self.output, name), content, durable=True)
        is_same = before.current == number or (current is not None and _is_remake(version, current))
        self._note(current=number, previous=before.previous if is_same else before.current, next=None)

    def is_whole(self, version: Version) -> bool:
        """Say whether its files, and the codes and the patches that it was published with, are in place."""
        return self.stores.is_whole(version) and self.versions.is_intact(version)

    def tidy(self, n_kept: int | None) -> None:
        """Keep so many versions: the standing ones, then good ones, the newest first. And keep the data of two."""
        self._check_lock()
        if n_kept is not None:
            for number in self._surplus(n_kept):
                self.versions.remove(number)
            for number in self.versions.numbers():
                self.versions.clear_unfinished(number)
        if current := self.current:
            self.stores.keep_only(current, next(iter(self._previous()), None))

    def _surplus(self, n_kept: int) -> set[int]:
        pointer, found = self.pointer, self.versions.all()
        good = [each for each in found if each.passed and each.version not in pointer.withdrawn]
        numbers, newest_of_a_model = (
            {each.version for each in good},
            {each.model: each.version for each in good}.values(),
        )

        def worth(number: int) -> tuple[bool, ...]:
            is_good = number in numbers
            return (
                number in pointer.standing,
                is_good and number == pointer.previous,
                number in newest_of_a_model,
                is_good,
            )

        ranked = sorted((each.version for each in found), key=worth)[::-1]
        return set(ranked[n_kept:]) - set(pointer.standing)

    def _barred(self) -> dict[str, int]:
        """Name the models whose rollback stands. Earlier releases noted only their versions' numbers."""
        unnamed = set(self.pointer.rolled_back) - set(self.pointer.barred.values())
        return {name: number for number in unnamed if (name := self._name_of_model(number))} | self.pointer.barred

    def _name_of_model(self, number: int) -> str | None:
        if model := model_in(self.versions.path(number)):
            return model.id_without_rows
        return version.model if (version := self.versions.get(number)) else None

    def _previous(self) -> list[Version]:
        return list(filter(None, [self.versions.get(self.pointer.previous)]))

    def _note(self, **changes: Any) -> None:
        self._check_lock()
        pointer = dataclasses.replace(self.pointer, **changes)
        self._pointer_file.write(pointer.as_file())
        self.pointer = pointer

    def _decide(self, version: Version, switch: Callable[[Version], None]) -> None:
        if version.passed:
            switch(version)
        if self.pointer.latest < version.version:
            self._note(latest=version.version)

    def _try_switch(self, version: Version | None, is_choice: bool = True) -> None:
        """Switch to a version unless it has been damaged since, which must not stand in the way of new ones."""
        if version and self.versions.model_of(version):
            self.switch(version, is_choice)
        else:
            self._note(next=None)

    def _repair(self, current: Version, live: ModelFile | None) -> None:
        """Restore each of the current version's files from another copy, in a version's folder or beside the model."""
        folder, noted = self.versions.path(current.version), self.stores.damage.read()
        sums = Checksums.usable(folder)
        for name in self.versions.damaged_files(current):
            copy = sums.read_intact(self.output, name) if name in sums.files else None
            if name == MODEL:
                alike = (self.versions.model_of(each) for each in self.versions.all() if each.model == current.model)
                copy = model.to_bytes() if (model := live or next(filter(None, alike), None)) else None
            if copy:
                log.warning("warning: %s is damaged or gone, and is put back", _files.join(folder, name))
                _files.write_bytes(_files.join(folder, name), copy, durable=True)
        # A report that differs may be the user's own, so it is replaced only once `verify` has named it.
        for name in BESIDE:
            file = _files.join(self.output, name)
            if (name in noted or not _files.kind_of(file)) and (content := sums.read_intact(folder, name)):
                log.warning("warning: %s is damaged or gone, and is put back", file)
                _files.write_bytes(file, content, durable=True)
        if not live and self.versions.model_of(current):
            log.warning("warning: the model of version %s is damaged or gone, and is put back", current.version)
            self.switch(current)
        if not _files.kind_of(self.stores.patches):  # a switch parked them, and could not be finished
            self.stores.bring_patches(current)
        if noted & set(BESIDE):
            self.stores.damage.write(noted - set(BESIDE))

    def _spare_foreign_model(self, content: bytes) -> None:
        """Keep a copy of a sound safetensors file that is in the model's place, and is no featcore model."""
        try:
            ModelFile.read(self.output)
        except InputError as error:
            if type(error) is InputError:
                kept = _files.join(self.output, f"replaced-{hashlib.sha256(content).hexdigest()[:8]}.safetensors")
                _files.write_bytes(kept, content, durable=True)
                log.warning("warning: %s; it is kept as %s", error, kept)

    def _adopt(self, model: ModelFile) -> None:
        for version in reversed(self.versions.all()):
            if version.model == model.id and self.versions.model_of(version):
                return self.switch(version)
        files = {MODEL: model.to_bytes()}
        with suppress(DamagedFileError):
            names = [name for name in BESIDE if _files.kind_of(_files.join(self.output, name))]
            if metrics_beside(self.output, model.id):
                files |= {name: _files.read_bytes(_files.join(self.output, name)) for name in names}
        log.info("the model in %s is in no version, and is kept as version %s", self.output, self.next_number())
        self.publish(Version(self.next_number(), model.id), files)


def _is_remake(version: Version, earlier: Version) -> bool:
    """Say whether a version only makes an earlier one's files again, with its model, its data and its settings."""
    request = earlier.keys.get("request")
    return request is not None and (version.model, version.keys.get("request")) == (earlier.model, request)
