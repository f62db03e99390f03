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
    """List the versions in an output folder, oldest first, and optionally delete old ones.

    Parameters
    ----------
    output
        An output folder, or its run file.
    keep
        First delete all but this many versions.

    Returns
    -------
    A list with a dict for each version: the contents of its ``version.json``, its ``metrics``, and the flags
    ``current`` and ``rolled_back``. The latter says whether a rollback has moved away from that version.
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
    """Check an output folder for damaged or missing files, by reading everything that it stores.

    ``output`` is the folder, or its run file. The check takes no lock. It only writes a note in ``.featcore``, which
    tells the next run to repair what it can.

    Returns
    -------
    A list with a dict for each problem: the ``path``, its ``version``, the ``reason`` and the ``remedy``. The list is
    empty if everything is intact.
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
    """Make another version the current one, and return its number.

    Later runs keep that version until the data or the settings change.

    Parameters
    ----------
    output
        An output folder, or its run file.
    version
        The version's number. It may be one that failed the gate. The default is the previously current version, or else
        the newest earlier one that passed the gate. The default skips versions that were rolled back, are damaged, or
        hold the same model as the current one.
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
