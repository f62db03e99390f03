"""Reading every file's header, on the workers, before any of its values."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from featcore._checks import InputError
from featcore._storage import is_url
from featcore._threads import threaded_map
from featpipe._formats import describe
from featpipe._formats.array_rows import as_table
from featpipe._formats.base import Options, Stored, Unreadable
from featpipe._journal import each_once, planned_tasks
from featpipe._sources import File
from featpipe._stamps import digest
from featpipe._workers import Workers

S = TypeVar("S")
T = TypeVar("T")

Skipped = dict[str, str]
"""For each unreadable file, the reason."""

_REQUESTS = 8
"""At once, from one task: a small object takes longer to ask for than to read."""


def fetched(read: Callable[[S], T], items: Sequence[S], path: str) -> Iterator[T]:
    """``read`` of each small item, in order."""
    return threaded_map(read, items, _REQUESTS) if is_url(path) else map(read, items)


def headers(files: Sequence[File], options: Options, as_rows: bool) -> tuple[list[Any], Skipped]:
    """The files' `Stored` arrays, or their `Table`s."""
    skipped: Skipped = {}

    def one(file: File) -> list[Any]:
        assert file.format is not None
        look = partial(describe, file.path, file.format)
        try:
            found = [each for each in look(options) if not (as_rows and getattr(each, "shape", ())[:1] == (0,))]
            return [as_table(each, options, look) if as_rows and isinstance(each, Stored) else each for each in found]
        except Unreadable as error:
            skip_or_raise(file.path, error, skipped if options.skip_unreadable else None)
            return []

    return [each for found in fetched(one, files, files[0].path) for each in found], skipped


def skip_or_raise(path: str, error: InputError, skipped: Skipped | None) -> None:
    if skipped is None:
        raise Unreadable(f"{error} (skip_unreadable = true passes over such files)") from None
    skipped[path] = str(error).removeprefix(f"{path} ")


def survey(workers: Workers, files: Sequence[File], options: Options, as_rows: bool) -> tuple[list[Any], Skipped]:
    step = workers.group_size(len(files), 2_048, planned_tasks(workers))
    groups = [files[start : start + step] for start in range(0, len(files), step)]
    found: list[Any] = []
    skipped: Skipped = {}
    calls = [partial(headers, group, options, as_rows) for group in groups]
    for more, bad in each_once(
        workers, f"headers-{digest(step, files[0].path)}", calls, [len(group) for group in groups]
    ):
        found += more
        skipped |= bad
    return found, skipped
