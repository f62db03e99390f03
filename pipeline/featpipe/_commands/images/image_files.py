"""A source's image files, and sharing them among workers."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

from distributed import Client, get_worker

from featcore import _files
from featcore._base import DamagedFileError, InputError, thread_count, warn_of
from featpipe._base import abbreviate
from featpipe._cluster import StageContext, Workers, check_workers, cluster, stage_meter
from featpipe._commands.images.image_array import name_the_image
from featpipe._config import ReadOptions
from featpipe._data import (
    Skipped,
    SourceFile,
    StoredArray,
    find_files,
    find_source,
    headers_of,
    headers_on_workers,
    read_headers,
    reader_packages,
    skip_or_raise,
)

T = TypeVar("T")

PathOrUrl = str | os.PathLike[str]
PathsOrUrls = PathOrUrl | Sequence[PathOrUrl]

ImageTask = tuple[StoredArray, Callable[[int], T]]
"""An image, and what to do with it on so many threads."""


_MOST_IN_A_TASK = 256


@dataclass(frozen=True)
class ImageFiles:
    """Holds a source's image files, and how they are read."""

    root: str  # which all of them are below
    files: list[SourceFile]
    options: ReadOptions
    is_one: bool  # whether the source names a single file, and not a folder

    @classmethod
    def find(cls, source: PathsOrUrls, options: ReadOptions, but: str, advice: str = "give photos or arrays") -> Self:
        """Find a source's images. ``but`` is the output. Where it lies within the source, it is no part of it.

        ``advice`` is for a source of tables.
        """
        entries = [_files.absolute(each) for each in ([source] if isinstance(source, str | os.PathLike) else source)]
        if not entries:
            raise InputError("the source is an empty list")
        found = find_source(entries, True, advice, "and not images, recordings or arrays")
        if found.is_cut:
            raise InputError(f"{entries[0]} holds patches; give the images that they were cut from")
        root, files, output = entries[0], found.files, _files.real(but) + "/"
        while root and not all(file.path.startswith(root.rstrip("/") + "/") for file in files):
            root = root.rpartition("/")[0]
        if not (_files.real(root or "/") + "/").startswith(output):
            files = [file for file in files if not (_files.real(file.path) + "/").startswith(output)]
        if not files:
            raise InputError(f"the output would replace its own input, {found.files[0].path}; name another")
        return cls(root, files, options, is_one=len(files) == 1 and root != entries[0])

    def name(self, path: str) -> str:
        """Return a file's path below the root."""
        return path.removeprefix(self.root).lstrip("/")


def lone_image(path: PathOrUrl, rule: str) -> StoredArray:
    """Read the header of a file that goes with the images, such as a PSF. ``rule`` begins the refusal."""
    place = _files.absolute(path)
    files = [file for file in find_files(place) if file.reader] if _files.kind_of(place) else []
    if len(files) != 1 or files[0].reader is None:
        raise InputError(f"{rule}, and {place} is not", path=place)
    return read_headers(files[0].path, files[0].reader, ReadOptions())[0]


class ImageTasks:
    """Shares image files among workers, one file a task, and keeps the list of those that are skipped."""

    def __init__(self, images: ImageFiles, workers: Workers | None) -> None:
        self._images, self._workers = images, workers
        self.skipped: Skipped = {}

    def headers(self) -> list[StoredArray]:
        """Read the header of each file that can be read."""
        read = headers_of if self._workers is None else partial(headers_on_workers, StageContext(self._workers))
        found, skipped = read(self._images.files, self._images.options, False)
        self.skipped |= skipped
        if not found:
            raise InputError(f"none of the source's files can be read: {abbreviate(list(self.skipped))}")
        return found

    def each(self, stage: str, jobs: Sequence[ImageTask[T]]) -> Iterator[T]:
        """Yield the result for each image that can be read, in order."""
        options = self._images.options
        with stage_meter(stage) as meter:
            meter.begin(len(jobs), "files")
            if self._workers is None:
                results: Any = [_work_on(jobs, options, thread_count(None))]
            else:
                size = self._workers.group_size(len(jobs) // 4, _MOST_IN_A_TASK)
                groups = [jobs[start : start + size] for start in range(0, len(jobs), size)]
                calls = [partial(_work_on, group, options, 1 if len(jobs) > 1 else None) for group in groups]
                results = StageContext(self._workers, meter).each(stage, calls, [len(group) for group in groups])
            for done, skipped in results:
                self.skipped |= skipped
                yield from done


class ClusterChoice(NamedTuple):
    """Holds the arguments that say where the work goes."""

    client: Client | None
    workers: int | None
    scheduler: str | None


@contextmanager
def image_tasks(
    images: ImageFiles, choice: ClusterChoice, extensions: dict[str, str], shared: Sequence[str] = ()
) -> Iterator[ImageTasks]:
    """Start or join workers, unless there is one file, and warn at the end of the files that were skipped.

    The workers must have the ``extensions``, and see the ``shared`` paths.
    """
    with ExitStack() as stack:
        workers = None
        if len(images.files) > 1 or choice.client or choice.scheduler:
            extensions = extensions | reader_packages(file.path for file in images.files)
            workers = check_workers(stack.enter_context(cluster(*choice)), [images.files[0].path, *shared], extensions)
        yield (tasks := ImageTasks(images, workers))
    if tasks.skipped:
        warn_of(["Skipped: " + abbreviate([f"{path} {reason}" for path, reason in tasks.skipped.items()])])


def _work_on(jobs: Sequence[ImageTask[T]], options: ReadOptions, threads: int | None) -> tuple[list[T], Skipped]:
    done, skipped = [], Skipped()
    for stored, work in jobs:
        try:
            done.append(work(threads or get_worker().state.nthreads))
        except InputError as error:
            if not (isinstance(error, DamagedFileError) and error.path == stored.path):  # a damaged mask is not skipped
                name_the_image(error, stored)
                raise
            skip_or_raise(stored.path, error, skipped if options.skip_unreadable else None)
    return done, skipped
