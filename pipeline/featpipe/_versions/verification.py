"""Reading all that an output keeps, to find what is damaged or gone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from featcore import _files
from featcore._base import DamagedFileError, thread_count, threaded_map
from featpipe._base import reporting_damage
from featpipe._resume import WorkFolder
from featpipe._storage import (
    FILES,
    MODEL,
    ORIGINS,
    PUBLISHED,
    FileCounts,
    attributes_of,
    key_of,
    open_to_read,
    piece_arrays,
    read_back,
)
from featpipe._versions.checksums import CHECKSUMS, Checksums
from featpipe._versions.folders import BESIDE, RECORD, Version, VersionFolders, model_in
from featpipe._versions.state import PublishedState
from featpipe._versions.stores import VersionStores

_CHANGED = "is not as it was written"
_ANY_RUN = "the next run repairs it"
_SAME_RUN = "a run with that version's data and settings makes it again"
_NO_RUN = "no run repairs it, since that version is not the current one"


@dataclass(frozen=True)
class Damage:
    """Describes one damaged or missing part of an output."""

    path: str
    version: int | None
    reason: str  # follows the path
    remedy: str
    note: str | None = None  # the name by which the next run is told of it


def find_damage(output: str) -> list[Damage]:
    """Check every version's files, and read the current and the previous version's codes and patches whole."""
    versions, stores = VersionFolders(output), VersionStores(output, WorkFolder(output))
    content = _files.read_bytes(file := _files.join(output, PUBLISHED))
    state, found = PublishedState.of(content, versions), list[Damage]()
    if not PublishedState.parsed(content):
        found.append(Damage(file, None, "is damaged", _ANY_RUN))
    if state.next is not None:
        reason = "is in the middle of a switch to this version, unless a run is publishing it right now"
        return [Damage(output, state.next, reason, _ANY_RUN)]
    for number in sorted({*versions.numbers(), *filter(None, [state.current])}):
        found += _in_folder(output, versions, number, number == state.current)
    if current := versions.get(state.current):
        found += _beside_model(output, versions.path(current.version), current)
        found += _in_stores(stores, versions, current, is_current=True)
    if previous := versions.get(state.previous):
        theirs = _in_stores(stores, versions, previous, is_current=False)
        found += [each for each in theirs if each.path not in _paths(found)]
    return found


def _paths(found: list[Damage]) -> set[str]:
    return {each.path for each in found}


def _in_folder(output: str, versions: VersionFolders, number: int, is_current: bool) -> Iterator[Damage]:
    folder = versions.path(number)
    try:
        version = versions.load(number)
    except DamagedFileError as error:
        lasting = "no run repairs it; delete its folder if you do not need it"
        yield Damage(
            error.path, number, error.reason, "the next run gives its model a new one" if is_current else lasting
        )
        return
    if not version:
        if is_current:
            yield Damage(_files.join(folder, RECORD), number, "is gone", _ANY_RUN)
        return
    sums = Checksums.usable(folder)
    if reason := _fault(partial(Checksums.load, folder)):
        yield Damage(_files.join(folder, CHECKSUMS), number, reason, _SAME_RUN if is_current else _NO_RUN)
    for name in versions.damaged_files(version):
        has_copy = name in sums.files and sums.read_intact(output, name) is not None
        remedy = _ANY_RUN if is_current and has_copy else _SAME_RUN if is_current else _NO_RUN
        yield Damage(_files.join(folder, name), number, _state_of(folder, name), remedy)


def _beside_model(output: str, folder: str, current: Version) -> Iterator[Damage]:
    if not (live := model_in(output)):
        remedy = _ANY_RUN if model_in(folder) else _SAME_RUN
        yield Damage(_files.join(output, MODEL), current.version, _state_of(output, MODEL), remedy)
    elif live.id != current.model:
        remedy = "the next run takes that model for the current one"
        yield Damage(_files.join(output, MODEL), current.version, "is not that version's model", remedy)
    sums = Checksums.usable(folder)
    for name in BESIDE:
        if (kept := sums.read_intact(folder, name)) is None and name not in sums.files:
            continue
        if (shown := sums.read_intact(output, name)) is None or kept not in (None, shown):
            remedy = _SAME_RUN if kept is None else _ANY_RUN
            yield Damage(_files.join(output, name), current.version, _state_of(output, name), remedy, name)


def _state_of(folder: str, name: str) -> str:
    return _CHANGED if _files.kind_of(_files.join(folder, name)) else "is gone"


def _in_stores(stores: VersionStores, versions: VersionFolders, version: Version, is_current: bool) -> Iterator[Damage]:
    """Read a version's stores. An earlier version's may be gone by right."""
    number, remedy = version.version, _SAME_RUN if is_current else _NO_RUN
    checks: dict[str, tuple[str, Callable[[str], None]]] = {}
    if key := version.keys.get("codes"):
        checks["codes"] = stores.codes_of(version), _read_codes
        if is_current and (reason := _fault(partial(attributes_of, stores.codes), stores.codes)):
            if _files.kind_of(stores.codes_of(version)):
                yield Damage(stores.codes, number, reason, _ANY_RUN)
        elif is_current and _files.kind_of(stores.codes_of(version)) and not _is_indexed(stores, version):
            yield Damage(stores.codes, number, "does not list that version's codes", remedy, key)
    if key := version.keys.get("patches"):
        is_in_place = is_current or key_of(stores.patches) == key
        checks["patches"] = stores.patches if is_in_place else stores.parked_patches(key), partial(_read_patches, key)
    sums = Checksums.usable(versions.path(number))
    for name, (store, read) in checks.items():
        reason = "is gone" * is_current
        if _files.kind_of(store):
            reason = _fault(partial(read, store), store) or _CHANGED * (not sums.matches_listing(name, store))
        if reason:
            yield Damage(store, number, reason, remedy, version.keys[name])


def _is_indexed(stores: VersionStores, version: Version) -> bool:
    index = attributes_of(stores.codes).get("featcore_codes", {})
    return _files.join(stores.codes, index.get("models", {}).get(version.model)) == stores.codes_of(version)


def _fault(read: Callable[[], Any], path: str = "") -> str | None:
    """Say what damage a read meets, if any."""
    try:
        with reporting_damage(path):
            read()
    except DamagedFileError as error:
        return error.reason
    return None


def _read_codes(group: str) -> None:
    about = attributes_of(group)
    _read_each(group, about["shape"][0], about["piece_rows"], partial(read_back, group, piece_arrays(group)))
    if _files.kind_of(_files.join(group, FILES)):
        _check_counts(group, about["shape"][0])


def _read_patches(key: str, store: str) -> None:
    rows, origins = open_to_read(store), open_to_read(_files.join(store, ORIGINS))
    if key_of(store) != key:
        raise DamagedFileError(store, "holds other patches than that version's")
    size = rows.chunks[0]

    def read(number: int) -> None:
        for array in (rows, origins):
            array[number * size : (number + 1) * size]

    _read_each(store, rows.shape[0], size, read)
    _check_counts(store, rows.shape[0])


def _read_each(store: str, n_rows: int, size: int, read: Callable[[int], None]) -> None:
    """Read every part of ``size`` rows, given its number, and name the rows of the first that is damaged."""

    def checked(start: int) -> None:
        with reporting_damage(store, f" in rows {start:,} to {min(start + size, n_rows) - 1:,}"):
            read(start // size)

    for _ in threaded_map(checked, range(0, n_rows, size), thread_count(None)):
        pass


def _check_counts(store: str, n_rows: int) -> None:
    if sum(FileCounts.load(store).counts) != n_rows:
        raise DamagedFileError(store, f"has a {FILES} that does not add up to its {n_rows:,} rows")
