"""The images of a source, as arrays that can be sliced."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from distributed import Client, get_worker

from featcore import _storage
from featcore._checks import InputError, warn_of
from featcore._images import Box, ChannelAxis, channel_axis_of
from featcore._threads import thread_count
from featpipe._cluster import check_workers, cluster
from featpipe._formats.base import Options, Stored, Unreadable, read_box, some
from featpipe._patches.layout import named_channel_axis
from featpipe._progress import stage_meter
from featpipe._sources import File, find_source
from featpipe._survey import Skipped, headers, skip_or_raise, survey
from featpipe._workers import Workers

T = TypeVar("T")

Location = str | os.PathLike[str]
Locations = Location | Sequence[Location]

Job = tuple[Stored, Callable[[int], T]]
"""An image, and what to do with it on so many threads."""

_HELD_BYTES = 2**27
"""An image of up to so many bytes is read once, and held."""

_MOST_IN_A_TASK = 256


def channel_axis_in(stored: Stored, given: ChannelAxis) -> int | None:
    """A photo knows its own. Another file may name it, or else it is as for an array in memory."""
    named = named_channel_axis(stored)
    if stored.kind != "array" and (named is not None or given == "auto" or len(stored.shape) < 3):
        return named
    if given == "auto" and any(stored.axes):
        return named
    try:
        return channel_axis_of(stored.shape, given)
    except InputError as error:
        raise InputError(f"{stored.name}: {error}") from None


def dtype_in(stored: Stored) -> np.dtype:
    """A picture of fewer than 8 bits has 8."""
    return np.dtype(np.uint8) if getattr(stored, "shallow", False) else stored.dtype


def is_picture(stored: Stored, given: ChannelAxis) -> bool:
    """Whether its channels are colours and alpha. A guessed channel axis is taken so, as it is in memory."""
    if stored.kind == "photo":
        return stored.axes[-1] == "c" or channel_axis_in(stored, given) is None
    return stored.kind == "array" and given == "auto" and not any(stored.axes)


class Pixels:
    """One image's values. A photo's alpha, which its header leaves out, is a last channel; a grey one has none."""

    def __init__(self, stored: Stored, channel_axis: ChannelAxis) -> None:
        self.stored, self.axis, self.dtype = stored, channel_axis_in(stored, channel_axis), dtype_in(stored)
        self.white = 255 if getattr(stored, "shallow", False) else stored.white
        n_bytes = math.prod(stored.shape) * stored.dtype.itemsize
        self._held = read_box(stored, stored.whole) if n_bytes <= max(_HELD_BYTES, stored.chunk_bytes) else None
        self.shape = stored.shape
        if stored.kind == "photo" and stored.axes[-1] == "c":
            first = read_box(stored, tuple(slice(0, 1) for _ in stored.shape)) if self._held is None else self._held
            self.shape = (*stored.shape[:-1], first.shape[-1])
            if self.shape[-1] == 1:
                self.shape, self.axis = self.shape[:-1], None
        with_alpha = (2, 4) if stored.kind == "photo" else (4,)
        self.has_alpha = self.axis is not None and is_picture(stored, channel_axis) and self.shape[-1] in with_alpha
        self.axes = stored.axes[: len(self.shape)]

    def __getitem__(self, box: Box) -> np.ndarray:
        whole = box + self.stored.whole[len(box) :]
        values = read_box(self.stored, whole) if self._held is None else self._held[whole]
        if self.white != self.stored.white:
            values = np.rint(values * np.float32(self.white / self.stored.white)).astype(self.dtype)
        return values[..., 0] if len(whole) > len(box) else values


@dataclass
class Images:
    """A source's files, and the workers that they are shared among. A lone file needs none."""

    root: str  # which all of them are below
    files: list[File]
    options: Options
    skipped: Skipped
    is_one: bool  # whether the source names a single file, and not a folder
    workers: Workers | None = None

    @classmethod
    def find(cls, source: Locations, options: Options, but: str) -> Self:
        """``but`` is the output. Where it lies within the source, it is no part of it."""
        entries = [_storage.absolute(each) for each in ([source] if isinstance(source, str | os.PathLike) else source)]
        if not entries:
            raise InputError("the source is an empty list")
        found = find_source(entries, True, "give photos or arrays")
        if found.is_cut:
            raise InputError(f"{entries[0]} holds patches; give the images that they were cut from")
        root, files, output = entries[0], found.files, _storage.real(but) + "/"
        while root and not all(file.path.startswith(root.rstrip("/") + "/") for file in files):
            root = root.rpartition("/")[0]
        if not (_storage.real(root or "/") + "/").startswith(output):
            files = [file for file in files if not (_storage.real(file.path) + "/").startswith(output)]
        if not files:
            raise InputError(f"the output would replace its own input, {found.files[0].path}; name another")
        return cls(root, files, options, {}, is_one=len(files) == 1 and root != entries[0])

    def name(self, path: str) -> str:
        """Below the root."""
        return path.removeprefix(self.root).lstrip("/")

    @contextmanager
    def on(self, client: Client | None, workers: int | None, scheduler: str | None, *seen: str) -> Iterator[None]:
        with ExitStack() as stack:
            if len(self.files) > 1 or client or scheduler:
                self.workers = stack.enter_context(cluster(client, workers, scheduler))
                check_workers(self.workers, [self.files[0].path, *seen])
            yield
        if self.skipped:
            warn_of(["Skipped: " + some([f"{path} {reason}" for path, reason in self.skipped.items()])])

    def headers(self) -> list[Stored]:
        read = headers if self.workers is None else partial(survey, self.workers)
        found, self.skipped = read(self.files, self.options, False)
        if not found:
            raise InputError(f"none of the source's files can be read: {some(list(self.skipped))}")
        return found

    def each(self, stage: str, jobs: Sequence[Job[T]]) -> Iterator[T]:
        """The result for each image that can be read, in order."""
        with stage_meter(stage, {}) as meter:
            meter.set(0, len(jobs))
            if self.workers is None:
                results: Any = [_work_on(jobs, self.options, thread_count(None))]
            else:
                self.workers.on_progress = meter.advance
                size = self.workers.group_size(len(jobs) // 4, _MOST_IN_A_TASK)
                groups = [jobs[start : start + size] for start in range(0, len(jobs), size)]
                calls = [partial(_work_on, group, self.options, 1 if len(jobs) > 1 else None) for group in groups]
                results = self.workers.each(stage, calls, [len(group) for group in groups])
            for done, skipped in results:
                self.skipped |= skipped
                yield from done


def _work_on(jobs: Sequence[Job[T]], options: Options, threads: int | None) -> tuple[list[T], Skipped]:
    done, skipped = [], Skipped()
    for stored, work in jobs:
        try:
            done.append(work(threads or get_worker().state.nthreads))
        except Unreadable as error:
            skip_or_raise(stored.path, error, skipped if options.skip_unreadable else None)
        except InputError as error:
            raise InputError(str(error) if stored.path in str(error) else f"{stored.name}: {error}") from None
    return done, skipped
