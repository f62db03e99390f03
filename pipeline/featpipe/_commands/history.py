"""An operator's view of an output: list its versions, verify them, go back to one, and drop old ones."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from featcore import _files
from featcore._base import InputError, check_count, warn_of
from featpipe._base import abbreviate, log
from featpipe._config import output_named_in
from featpipe._storage import PUBLISHED, ConditionalFile, output_lock
from featpipe._versions import DamageNote, PublishedState, Publisher, VersionFolders, find_damage, model_in


def output_of(place: str | os.PathLike[str]) -> str:
    """Return the output that a run file names, or the output itself."""
    output = _files.absolute(place)
    if output.lower().endswith(".toml") and _files.kind_of(output) != "folder":
        output = output_named_in(output)
    if not _files.kind_of(_files.join(output, PUBLISHED)):
        raise InputError(f"no run has published to {output}")
    return output


def versions(output: str | os.PathLike[str], keep: int | None = None) -> list[dict[str, Any]]:
    """List each version's ``version.json``, oldest first, with its ``metrics`` and whether it is the ``current`` one.

    ``rolled_back`` says whether an operator has gone back from it.

    ``output`` is an output folder, or its run file. With ``keep``, all but so many are removed first.
    """
    check_count("keep", keep, optional=True)
    stored = VersionFolders(output := output_of(output))
    if keep:
        with _publishing(output) as publisher:
            publisher.tidy(keep)
    found, live = stored.all(), model_in(output)
    pointer = PublishedState.of(ConditionalFile(_files.join(output, PUBLISHED)).read(), stored)
    alike = [version.version for version in found if live and version.model == live.id]
    current = next((number for number in (pointer.next, pointer.current, *alike[::-1]) if number in alike), None)
    return [
        dataclasses.asdict(each)
        | {"current": each.version == current, "rolled_back": each.version in pointer.withdrawn}
        | {"metrics": stored.metrics(each.version)}
        for each in found
    ]


def verify(output: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Read all that an output keeps, and list what is damaged or gone. The list is empty if all is whole.

    Each entry has the ``path``, its ``version``, the ``reason`` and the ``remedy``. It takes no lock, and changes
    nothing but a note in ``.featcore``, by which the next run repairs what it can.
    """
    pointer = _files.join(output := output_of(output), PUBLISHED)
    with _files.reporting_outage(output):
        before, found = None, []
        while before != (before := _files.read_bytes(pointer)):  # again, if a run has published meanwhile
            found = find_damage(output)
        try:
            DamageNote(output).write([each.note for each in found if each.note])
        except OSError as error:
            log.warning("warning: the next run cannot be told of the damage: %s", error)
    return [{key: value for key, value in vars(each).items() if key != "note"} for each in found]


def rollback(output: str | os.PathLike[str], version: int | None = None) -> int:
    """Make a version the current one, even one that failed the gate; by default, the last good one before it.

    Returns its number. Later runs leave it in place until their data or settings change.
    """
    check_count("version", version, optional=True)
    with _publishing(output := output_of(output)) as publisher:
        wanted = publisher.versions.get(version) if version else publisher.fallback()
        if not wanted:
            lacks = f"no version {version}" if version else "no earlier version to go back to"
            numbers = [str(each.version) for each in reversed(publisher.versions.all())]
            others = f"only version {numbers[0]}" if len(numbers) == 1 else abbreviate(numbers, 8) or "none"
            raise InputError(f"{output} has {lacks}; it has {others}")
        publisher.switch(wanted)
        publisher.tidy(None)
        if not publisher.stores.is_whole(wanted):
            gone = f"The codes or patches of version {wanted.version} are no longer kept, or are damaged."
            warn_of([f"{gone} A run with its data and settings makes them again."])
    return wanted.version


@contextmanager
def _publishing(output: str) -> Iterator[Publisher]:
    with _files.reporting_outage(output), output_lock(output) as check_lock:
        publisher = Publisher(output, check_lock)
        publisher.recover()
        yield publisher
