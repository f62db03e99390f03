"""The codes and the patches of an output's versions: where they lie, moving them into place, and dropping them."""

import json
import os
from collections.abc import Collection
from contextlib import suppress

from featcore import _files
from featcore._base import DamagedFileError, InputError
from featpipe._base import reporting_damage
from featpipe._resume import WorkFolder
from featpipe._storage import (
    CODES,
    DIGEST,
    FILES,
    MODEL,
    ORIGINS,
    PATCHES,
    STATE,
    add_codes,
    check_ours,
    draft_of,
    entries_named,
    forget_codes,
    has_codes,
    is_codes,
    is_dataset,
    is_zarr,
    keep_only,
    key_of,
    move_store,
    remove_named,
    remove_store,
    restore_index,
)
from featpipe._versions.checksums import Checksums
from featpipe._versions.folders import Version, VersionFolders

_PARKED = f"{STATE}/patches"


def parked_patches(output: str, key: str) -> str:
    """Return where patches wait while their version is not the current one."""
    return _files.join(output, _PARKED, key)


class DamageNote:
    """Passes on to the next run what ``verify`` found by reading, and a listing cannot show.

    It names files, and stores by their keys. Losing it loses nothing but that.
    """

    def __init__(self, output: str) -> None:
        self._file = _files.join(output, STATE, "damaged")

    def read(self) -> set[str]:
        with suppress(DamagedFileError), reporting_damage(self._file):
            return set(json.loads(_files.read_bytes(self._file))) if _files.kind_of(self._file) else set()
        return set()

    def write(self, names: Collection[str]) -> None:
        if names:
            _files.write_bytes(self._file, json.dumps(sorted(names)).encode())
        elif _files.kind_of(self._file):
            _files.remove(self._file)


class VersionStores:
    """Finds and moves the stores of an output's versions. Only the holder of its lock may move any."""

    def __init__(self, output: str, work: WorkFolder) -> None:
        self.codes, self.patches = _files.join(output, CODES), _files.join(output, PATCHES)
        self._parked, self._work = _files.join(output, _PARKED), work
        self._output, self._versions, self.damage = output, VersionFolders(output), DamageNote(output)

    def codes_of(self, version: Version) -> str:
        """Return the group of a version's codes. Two versions may have one model, and other rows or labels."""
        return _files.join(self.codes, _group(version))

    def parked_patches(self, key: str) -> str:
        return parked_patches(self._output, key)

    def intact_patches(self, key: str) -> list[str]:
        """Return where patches of this key may have been published, unless they are known to be damaged."""
        return [] if key in self.damage.read() else [self.patches, self.parked_patches(key)]

    def locations(self, version: Version) -> dict[str, str]:
        """Find the stores of a version that is about to be published, by the names of their keys."""
        found = {}
        if key := version.keys.get("codes"):
            found["codes"] = self._work.sealed("coding", key, CODES) or self.codes_of(version)
        if key := version.keys.get("patches"):
            found["patches"] = self._waiting_patches(key) or self.patches
        return found

    def is_whole(self, version: Version) -> bool:
        """Say whether the codes and the patches that it was published with are in place, as far as listings tell."""
        sums, keys = Checksums.usable(self._versions.path(version.version)), version.keys
        if self.damage.read() & {keys.get("codes"), keys.get("patches")}:
            return False
        if "patches" in keys and not (
            key_of(self.patches) == keys["patches"] and sums.matches_listing("patches", self.patches)
        ):
            return False
        with suppress(DamagedFileError):
            return "codes" not in keys or (
                has_codes(self.codes, version.model, _group(version))
                and sums.matches_listing("codes", self.codes_of(version))
            )
        return False

    def are_kept(self, version: Version) -> bool:
        """Say whether the codes or the parked patches of a version that is not the current one are still there."""
        key = version.keys.get("patches")
        return is_zarr(self.codes_of(version)) or bool(key and key_of(self.parked_patches(key)))

    def restore_index(self, kept: list[Version]) -> bool:
        """Write the index of the codes anew if it is damaged, from the current and the previous version."""
        groups = {each.model: _group(each) for each in kept[::-1] if "codes" in each.keys}
        return restore_index(self.codes, groups, kept[0].model, MODEL)

    def check_ours(self, current: Version | None, codes: bool, patches: str | None) -> None:
        """Refuse to go on if a store that would be replaced is someone else's. ``patches`` is the new ones' key."""
        if codes:
            check_ours(self.codes, is_codes)
        if patches and os.path.islink(self.patches) and key_of(self.patches) != patches:
            raise InputError(f"{self.patches} is a link, and this run would replace what it leads to; remove it first")
        # The current version's patches are known by their other parts, if their own record is damaged.
        if patches and not (current and "patches" in current.keys and self._has_parts_of_patches()):
            check_ours(self.patches, is_dataset)

    def prepare(self, version: Version) -> None:
        """Do what comes before a version's model is put in place: add its codes, and park other versions' patches."""
        if key := version.keys.get("patches"):
            if not _files.is_url(self.patches) and (new := self._work.sealed("rows", key, PATCHES)):
                move_store(new, self.parked_patches(key))  # now, since it may be a long copy from another disk
            if (theirs := key_of(self.patches)) and theirs != key:
                move_store(self.patches, self.parked_patches(theirs))
            elif not theirs and _files.kind_of(self.patches):  # damaged, or cut by a command and no version's
                move_store(self.patches, self.parked_patches("0" * 16))
        if key := version.keys.get("codes"):
            new = self._work.sealed("coding", key, CODES)
            if new or is_zarr(self.codes_of(version)):
                add_codes(self.codes, new, _group(version), version.model, MODEL)
            elif is_codes(self.codes):  # any that the same model made are of other rows
                forget_codes(self.codes, version.model)

    def complete(self, version: Version) -> None:
        """Do what comes after a version's model is in place."""
        self.bring_patches(version)
        if version.settings.get("codes") is False and is_codes(self.codes):
            keep_only(self.codes)

    def bring_patches(self, version: Version) -> None:
        """Put a version's patches in place, if they are waiting."""
        if (key := version.keys.get("patches")) and (waiting := self._waiting_patches(key)):
            move_store(waiting, self.patches)

    def keep_only(self, current: Version, previous: Version | None) -> None:
        """Drop the codes and the patches of all other versions."""
        last = previous or current
        if is_codes(self.codes):
            keep_only(self.codes, current.model, last.model, spare=_group(last))
        for key in entries_named(self._parked, DIGEST):
            if not previous or key != previous.keys.get("patches"):
                remove_store(self.parked_patches(key))
        remove_named(self._parked, draft_of(DIGEST))

    def _waiting_patches(self, key: str) -> str | None:
        parked = self.parked_patches(key)
        return self._work.sealed("rows", key, PATCHES) or (parked if key_of(parked) else None)

    def _has_parts_of_patches(self) -> bool:
        return all(_files.kind_of(_files.join(self.patches, name)) for name in (FILES, ORIGINS))


def _group(version: Version) -> str:
    return f"attempt-{version.keys.get('codes')}"
