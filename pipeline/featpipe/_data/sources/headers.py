"""Reading every file's header, on the workers, before any of its values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

from featcore import _files
from featcore._base import DamagedFileError, Hint, add_hint, threaded_map
from featcore._images import ImageTooSmallError
from featpipe._cluster import StageContext, run_resumable
from featpipe._config import ReadOptions
from featpipe._data.formats import StoredArray, StoredTable, as_table, read_headers
from featpipe._data.sources.finding import Source, SourceFile
from featpipe._storage import digest

S = TypeVar("S")
T = TypeVar("T")

Skipped = dict[str, str]
"""For each unreadable file, the reason."""

_FIRST_FILES = 32

_REQUESTS = 8
"""At once, from one task: a small object takes longer to ask for than to read."""


def fetch_each(read: Callable[[S], T], items: Sequence[S], path: str) -> Iterator[T]:
    """Yield ``read`` of each small item, in order."""
    return threaded_map(read, items, _REQUESTS) if _files.is_url(path) else map(read, items)


def headers_of(files: Sequence[SourceFile], options: ReadOptions, as_rows: bool) -> tuple[list[Any], Skipped]:
    """Read the files' headers: their `StoredArray`s, or their `StoredTable`s."""
    skipped: Skipped = {}

    def one(file: SourceFile) -> list[Any]:
        assert file.reader is not None
        reader = file.reader

        def look(path: str, options: ReadOptions) -> list[Any]:
            return read_headers(path, reader, options)

        try:
            found = [each for each in look(file.path, options) if not (as_rows and _is_empty(each))]
            return [
                as_table(each, options, look) if as_rows and isinstance(each, StoredArray) else each for each in found
            ]
        except DamagedFileError as error:
            skip_or_raise(file.path, error, skipped if options.skip_unreadable else None)
            return []

    return [each for found in fetch_each(one, files, files[0].path) for each in found], skipped


def _is_empty(header: StoredArray | StoredTable) -> bool:
    return isinstance(header, StoredArray) and header.shape[:1] == (0,)


def skip_or_raise(path: str, error: DamagedFileError | ImageTooSmallError, skipped: Skipped | None) -> None:
    """Note why a file is skipped; or if skipping is off, raise its error with the advice to turn it on."""
    if skipped is None:
        add_hint(error, Hint("skip_unreadable", "skip_unreadable = true passes over such files"))
        raise error
    skipped[path] = "; ".join([error.reason, *(hint.text for hint in error.hints)])


def headers_on_workers(
    context: StageContext, files: Sequence[SourceFile], options: ReadOptions, as_rows: bool
) -> tuple[list[Any], Skipped]:
    step = context.workers.group_size(len(files), 2_048, context.planned_tasks())
    groups = [files[start : start + step] for start in range(0, len(files), step)]
    found: list[Any] = []
    skipped: Skipped = {}
    calls = [partial(headers_of, group, options, as_rows) for group in groups]
    for more, bad in run_resumable(
        context, f"headers-{digest(step, files[0].path)}", calls, [len(group) for group in groups]
    ):
        found += more
        skipped |= bad
    return found, skipped


@dataclass(frozen=True)
class Headers:
    """Holds what is known of a source's files: at first only of a few, so that most refusals need no workers."""

    found: list[Any]
    skipped: Skipped
    unread: list[SourceFile]
    options: ReadOptions
    as_rows: bool

    @classmethod
    def first(cls, source: Source, options: ReadOptions, as_rows: bool, at_once: bool) -> Self:
        """Read the first few headers here, or with ``at_once`` all of them."""
        count = len(source.files) if at_once else _FIRST_FILES
        found, skipped = headers_of(source.files[:count], options, as_rows)
        return cls(found, skipped, source.files[count:], options, as_rows)._without_stumps()

    def completed(self, context: StageContext) -> Self:
        """Read the other headers on the workers."""
        if not self.unread:
            return self
        context.progress.begin(_FIRST_FILES + len(self.unread), "files")
        context.progress.advance(_FIRST_FILES)
        more, skipped = headers_on_workers(context, self.unread, self.options, self.as_rows)
        return replace(self, found=self.found + more, skipped=self.skipped | skipped, unread=[])._without_stumps()

    def without(self, skipped: Skipped) -> Self:
        """Go on as if these files were not there."""
        found = [header for header in self.found if header.path not in skipped]
        return replace(self, found=found, skipped=self.skipped | skipped)

    def _without_stumps(self) -> Self:
        """Skip each text file of a single row that is not as wide as the others, if skipping is on.

        That is what a cut in the first line leaves, or a status code. A longer file of another width is no accident.
        """
        if not (self.as_rows and self.options.skip_unreadable):
            return self
        usual = next((table.width for table in self.found if table.estimated_rows > 1), None)
        stumps = [table for table in self.found if table.n_rows is None and table.estimated_rows == 1]
        return self.without(
            {
                table.path: f"is damaged: it has a single row of {table.width:,} cells, and other files' have {usual:,}"
                for table in stumps
                if usual not in (None, table.width)
            }
        )
