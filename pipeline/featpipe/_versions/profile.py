"""``profile.safetensors``: what a version keeps of its data, so that the next run can tell what is new in its own."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors
import safetensors.numpy

from featpipe._storage import FileCounts, SourceState, short_hash

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class DataProfile:
    """Holds each feature's mean and variance over a sample, and each file's state. Either part may be empty."""

    mean: np.ndarray
    variance: np.ndarray  # or the covariance
    names: np.ndarray  # a hash of each file's path
    marks: np.ndarray  # and of what its listing said
    counts: np.ndarray  # its rows

    @classmethod
    def of(cls, mean: np.ndarray, variance: np.ndarray, files: FileCounts, state: SourceState) -> Self:
        return cls(mean, variance, *_hashes(files, state), np.array(files.counts, np.int64))

    @classmethod
    def parsed(cls, content: bytes | None) -> Self | None:
        """Parse the file. It only makes warnings sharper, so one that cannot be used gives None."""
        try:
            tensors = safetensors.numpy.load(content or b"")
            return cls(**tensors) if tensors.pop("format_version") == FORMAT_VERSION else None
        except (safetensors.SafetensorError, KeyError, TypeError):
            return None

    def as_file(self) -> bytes:
        return safetensors.numpy.save({"format_version": np.array(FORMAT_VERSION), **vars(self)})


def new_rows(before: DataProfile | None, files: FileCounts, state: SourceState) -> dict[str, range]:
    """Name and locate the rows of each file that is new or has changed, and apart, those that one has gained."""
    known = {}
    if before:
        known = dict(
            zip(before.names.tolist(), zip(before.marks.tolist(), before.counts.tolist(), strict=True), strict=True)
        )
    found, stop = {}, 0
    for path, count, name, mark in zip(
        files.names, files.counts, *map(np.ndarray.tolist, _hashes(files, state)), strict=True
    ):
        start, stop = stop, stop + count
        old_mark, old_count = known.get(name, (None, 0))
        if mark != old_mark:
            found[path] = range(start, stop)
            if 0 < old_count < count:
                found[f"{path} from row {old_count:,} on"] = range(start + old_count, stop)
    return found


def _hashes(files: FileCounts, state: SourceState) -> tuple[np.ndarray, np.ndarray]:
    marks = dict(zip(state.paths, state.marks.tolist(), strict=True)) if files.names else {}
    names = np.array([short_hash(name) for name in files.names], np.uint64)
    return names, np.array([marks.get(path, 0) for path in files.paths], np.uint64)
