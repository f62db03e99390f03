"""An operator's view of an output: list its versions, go back to one, and drop old ones."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from featcore import _storage
from featcore._checks import InputError, check_count, warn_of
from featpipe._formats.base import some
from featpipe._guarded import Guarded
from featpipe._lock import held
from featpipe._output import PUBLISHED
from featpipe._publisher import Pointer, Publisher, model_in
from featpipe._settings import Settings
from featpipe._versions import Versions


def output_of(place: str | os.PathLike[str]) -> str:
    """Of a run file, or the output itself."""
    output = _storage.absolute(place)
    if output.lower().endswith(".toml") and _storage.kind_of(output) != "folder":
        output = Settings.from_file(output).output
    if not _storage.kind_of(_storage.join(output, PUBLISHED)):
        raise InputError(f"no run has published to {output}")
    return output


def versions(output: str | os.PathLike[str], keep: int | None = None) -> list[dict[str, Any]]:
    """Each version's ``version.json``, oldest first, with its ``metrics`` and whether it is the ``current`` one.

    ``output`` is an output folder, or its run file. With ``keep``, all but so many are removed first.
    """
    check_count("keep", keep, optional=True)
    stored = Versions(output := output_of(output))
    if keep:
        with _publishing(output) as publisher:
            publisher.tidy(keep)
    found, live = [version for number in stored.numbers() if (version := stored.get(number))], model_in(output)
    pointer = Pointer.of(Guarded(_storage.join(output, PUBLISHED)).read(), stored)
    alike = [version.version for version in found if live and version.model == live.id]
    current = next((number for number in (pointer.next, pointer.current, *alike[::-1]) if number in alike), None)
    return [
        {**dataclasses.asdict(each), "current": each.version == current, "metrics": stored.metrics(each.version)}
        for each in found
    ]


def rollback(output: str | os.PathLike[str], version: int | None = None) -> int:
    """Make a version the current one, even one that failed the gate; by default, the last good one before it.

    Returns its number. Later runs leave it in place until their data or settings change.
    """
    check_count("version", version, optional=True)
    with _publishing(output := output_of(output)) as publisher:
        wanted = publisher.versions.get(version) if version else publisher.fallback()
        if not wanted:
            lacks = f"no version {version}" if version else "no earlier version to go back to"
            raise InputError(
                f"{output} has {lacks}; it has {some(list(map(str, publisher.versions.numbers()))[::-1], 8) or 'none'}"
            )
        publisher.switch(wanted)
        publisher.tidy(None)
        if not publisher.is_whole(wanted):
            gone = f"The codes or patches of version {wanted.version} are no longer kept."
            warn_of([f"{gone} A run with its data and settings makes them again."])
    return wanted.version


@contextmanager
def _publishing(output: str) -> Iterator[Publisher]:
    with _storage.reaching(output), held(output) as check_hold:
        publisher = Publisher(output, check_hold)
        publisher.recover()
        yield publisher
