"""Which of a folder's DICOM files make up each volume, and in what order."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from featcore import _files
from featcore._base import DamagedFileError, threaded_map
from featpipe._base import log, reporting_damage
from featpipe._config import ReadOptions
from featpipe._data.formats.base import Reader, StoredArray, needing_the_extra
from featpipe._data.formats.giving_way import SecondaryReader
from featpipe._data.formats.instruments.dicom import pixel_layout, volume_of
from featpipe._data.formats.instruments.dicom_file import (
    Frame,
    frames_of,
    has_magic,
    holds_no_image,
    n_frames,
    read_dataset,
)

_SAME_PLACE = 0.01
"""In millimetres."""

_SAME_DIRECTION = 0.005
"""Between the cosines of slices that are parallel."""

_GAP = 1.5
"""A step of so many times the least one has left out a slice."""

_NO_SUFFIX = re.compile(r"[^.]*|.*\.\d+")
"""Scanners name files with a number or with a UID."""

_REQUESTS = 8

_MOST_TRIES = 32
"""If so many kinds of names in a folder are not DICOM's, the rest are not opened."""


class _Slice(NamedTuple):
    frame: Frame
    series: tuple[object, ...]  # what the slices of one volume have in common; nothing if the file stands alone
    uid: str
    instance: int | None

    @property
    def name(self) -> str:
        return os.path.basename(self.frame.path)


def _slice_of(path: str, dataset: Any) -> _Slice:
    frame, layout = frames_of(path, dataset)[0], pixel_layout(dataset)
    about = [str(dataset.get(key)) for key in ("SeriesInstanceUID", "EchoNumbers", "ImageType", "PixelSpacing")]
    series = (*about, *layout) if frame.position and n_frames(dataset) == 1 else ()
    instance = dataset.get("InstanceNumber")
    return _Slice(frame, series, str(dataset.get("SOPInstanceUID")), instance if instance is None else int(instance))


def _heights(frames: Sequence[Frame]) -> np.ndarray:
    """Return where each frame lies along the first one's normal."""
    directions = frames[0].orientation
    return np.array([frame.position for frame in frames]) @ np.cross(directions[:3], directions[3:])


def _stacked(path: str, slices: list[_Slice]) -> tuple[list[Frame], dict[str, int]]:
    """Order a series' slices. Returns them in C order, and the lengths of the axes that they make."""
    seen: dict[str, _Slice] = {}
    for each in slices:
        if (twin := seen.setdefault(f"{each.uid} {each.frame.position}", each)) is not each:
            raise DamagedFileError(path, f"has a slice twice in its series: {twin.name} and {each.name}")
    heights = _heights([each.frame for each in slices])
    order = np.argsort(heights, kind="stable")
    places = np.split(order, np.flatnonzero(np.diff(heights[order]) > _SAME_PLACE) + 1)
    times = [sorted((slices[at] for at in place), key=lambda each: each.instance or 0) for place in places]
    fewest, most = min(times, key=len), max(times, key=len)
    if len(fewest) != len(most):
        found = f"{most[0].name} and {most[1].name} are among {len(most)} at one place, and {fewest[0].name}"
        raise DamagedFileError(path, f"has a repeated or a missing slice in its series: {found} among {len(fewest)}")
    _check_steps(path, [each[0] for each in times], np.diff([heights[place[0]] for place in places]))
    lengths = {"t": len(most), "z": len(times)}
    frames = [each[time].frame for time in range(len(most)) for each in times]
    return frames, {axis: length for axis, length in lengths.items() if length > 1}


def _check_steps(path: str, slices: list[_Slice], steps: np.ndarray) -> None:
    """Refuse a gap. If no instance number is missing there either, the scanner has changed its spacing."""
    for (below, above), step in zip(pairwise(slices), steps, strict=True):
        if step > _GAP * steps.min():
            found = f"{below.name} and {above.name} are {step:.4g} mm apart, and others {steps.min():.4g} mm"
            if abs((above.instance or 0) - (below.instance or 0)) != 1:
                raise DamagedFileError(path, f"lacks a slice of its series: {found}")
    if len(steps) and steps.max() > _GAP * steps.min():
        log.warning("the series of %s is unevenly spaced: %s", path, found)


def _within_a_file(frames: list[Frame]) -> tuple[list[Frame], dict[str, int]]:
    """Order one file's frames by their positions, if each has its own. Otherwise they stay as they are stored."""
    if len(frames) == 1:
        return frames, {}
    if not all(frame.position for frame in frames):
        return frames, {"t": len(frames)}
    steps = np.diff(heights := _heights(frames))
    if np.diff(np.sort(heights)).min() > _SAME_PLACE and (steps < 0).any() and (steps > 0).any():
        frames = [frames[at] for at in np.argsort(heights)]
    return frames, {"z": len(frames)}


@dataclass(frozen=True)
class _SeriesHeaders:
    """Reads the headers of a file and of the others in its series, as one array."""

    others: tuple[str, ...] = ()

    def __call__(self, path: str, options: ReadOptions) -> list[StoredArray]:
        if holds_no_image(dataset := read_dataset(path)):
            raise DamagedFileError(path, "holds no image")
        if not self.others:
            pixel_layout(dataset)
            return [volume_of(path, dataset, *_within_a_file(frames_of(path, dataset)))]
        slices = [_slice_of(path, dataset)]
        slices += threaded_map(lambda other: _slice_of(other, read_dataset(other)), self.others, _threads(path))
        if odd := next((each for each in slices if each.series != slices[0].series), None):
            raise ValueError(f"{odd.name} is no longer of its series")
        return [volume_of(path, dataset, *_stacked(path, slices))]


def _threads(path: str) -> int:
    return _REQUESTS if _files.is_url(path) else 1


def _look_at(path: str) -> _Slice | None:
    """Return a file's slice, or None if it holds no image. A damaged file stands alone, and reading it says why."""
    with suppress(DamagedFileError), reporting_damage(path), needing_the_extra(path):
        return None if holds_no_image(dataset := read_dataset(path)) else _slice_of(path, dataset)
    return _Slice(Frame(path, 0, 1, 0, (), ()), (), "", None)


def _is_dicom(path: str) -> bool:
    with suppress(DamagedFileError, FileNotFoundError, PermissionError):
        return has_magic(path)
    return False


class _DicomReader(SecondaryReader):
    def grouped(self, paths: Sequence[str]) -> list[tuple[Reader, tuple[str, ...]]]:
        """Put together the slices of each series that are parallel. A localizer among them is an image of its own."""
        found: dict[object, list[list[Frame]]] = defaultdict(list)
        for each in filter(None, threaded_map(_look_at, paths, _threads(paths[0]))):
            stacks = found[each.series or each.frame.path]
            for stack in stacks:
                if np.allclose(stack[0].orientation, each.frame.orientation, 0, _SAME_DIRECTION):
                    stack.append(each.frame)
                    break
            else:
                stacks.append([each.frame])
        groups = [tuple(frame.path for frame in stack) for stacks in found.values() for stack in stacks]
        return [(replace(self, read_headers=_SeriesHeaders(group[1:])), group) for group in groups]

    def recognized(self, paths: Sequence[str]) -> list[str]:
        """Pick the files that begin as DICOM does, and those named like them, which are then damaged ones."""
        alike = defaultdict(list)
        for path in paths:
            if _NO_SUFFIX.fullmatch(name := os.path.basename(path)):
                alike[re.sub(r"\d+", "0", name)].append(path)
        found: list[str] = []
        for tries, group in enumerate(alike.values()):
            if tries >= _MOST_TRIES and not found:
                break
            found += group * any(map(_is_dicom, group[:_REQUESTS]))
        return found


DICOM = _DicomReader("DICOM", _SeriesHeaders(), "photos")
