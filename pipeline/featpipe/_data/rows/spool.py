"""From tasks that each find an unknown number of rows, in any order, to one dataset of whole blocks.

A task gives each row a key, and writes them to scratch files in rising order. `pack` then merges
those by key. So a task can follow the way in which its file is stored, and the dataset does not show it.
"""

import json
import shutil
import sys
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from featcore import _files
from featcore._base import InputError
from featcore._engine import block_rows
from featpipe._base import DamagedWorkError
from featpipe._cluster import StageContext, count_whole, run_resumable
from featpipe._data.rows.stratified import StratifiedDraw
from featpipe._storage import ORIGINS, create_beside, create_rows, digest, label_arrays, open_to_read, open_to_write

PIECE_BYTES = 2**23

_LABEL_COPIES = 10
"""Of a block's labels, on their way from the scratch files through NumPy and Zarr's codecs, with what malloc keeps."""


class SpoolFile(NamedTuple):
    """Describes a scratch file, and how many of its keys fall into each bin.

    A bin is as many keys as a block has rows.
    """

    path: str
    bins: np.ndarray
    counts: np.ndarray
    checksum: int
    label_bytes: int = 0  # for each row


@dataclass(frozen=True)
class Spool:
    folder: str
    width: int
    dtype: np.dtype
    origin_width: int = 0
    n_labels: int = 0  # columns of them

    @property
    def record(self) -> np.dtype:
        return np.dtype([("key", "<i8"), ("origin", "<i8", (self.origin_width,)), ("row", self.dtype, (self.width,))])

    @property
    def name(self) -> str:
        return self.folder.rpartition("/")[2]

    def read_back(self, piece: SpoolFile) -> None:
        labels = b"".join(_files.read_bytes(f"{piece.path}.{name}") for name in label_arrays(self.n_labels))
        if _checksum(np.frombuffer(_files.read_bytes(piece.path), np.uint8), labels) != piece.checksum:
            raise DamagedWorkError(piece.path)

    def begin(self, n_rows: int, is_resumed: bool) -> None:
        """Refuse about so many rows if they cannot fit on the disk, unless some may be there already."""
        _files.make_folder(self.folder)
        if not (is_resumed or _files.is_url(self.folder)):
            needed, free = n_rows * self.record.itemsize, shutil.disk_usage(self.folder).free
            if needed > free:
                raise InputError(
                    f"{n_rows:,} rows take {needed / 2**30:,.1f} GiB, and the output's disk has {free / 2**30:,.1f}"
                )


class SpoolWriter:
    """Writes one task's rows. If the task is run again, it writes the same files."""

    def __init__(self, spool: Spool, task: int) -> None:
        self._spool, self._task, self._record = spool, task, spool.record
        self._waiting: list[np.ndarray] = []
        self._labels = [list[str]() for _ in range(spool.n_labels)]
        self._n_bytes = 0
        self._pieces: list[SpoolFile] = []

    def add(self, keys: np.ndarray, rows: np.ndarray, origins: Any = 0, labels: Sequence[list[str]] = ()) -> None:
        records = np.empty(len(keys), self._record)
        records["key"], records["origin"], records["row"] = keys, origins, rows
        self._waiting.append(records.view(np.uint8))
        for waiting, column in zip(self._labels, labels, strict=True):
            waiting += column
        self._n_bytes += records.nbytes + sum(sum(map(len, column)) for column in labels)
        if self._n_bytes >= PIECE_BYTES // 2:
            self.finish()

    def finish(self) -> list[SpoolFile]:
        if self._n_bytes:
            content = np.concatenate(self._waiting) if len(self._waiting) > 1 else self._waiting[0]
            path = _files.join(self._spool.folder, f"{self._task}-{len(self._pieces)}")
            _files.write_bytes(path, content.data)
            labels = [json.dumps(column).encode() for column in self._labels]
            for name, text in zip(label_arrays(len(labels)), labels, strict=True):
                _files.write_bytes(f"{path}.{name}", text)
            bins = content.view(self._record)["key"] // block_rows(self._spool.width)
            counted, checksum = np.unique(bins, return_counts=True), _checksum(content, b"".join(labels))
            label_bytes = max((sum(map(sys.getsizeof, column)) for column in self._labels), default=0)
            self._pieces.append(SpoolFile(path, *counted, checksum, label_bytes // len(bins)))
        self._waiting, self._labels, self._n_bytes = [], [[] for _ in self._labels], 0
        return self._pieces


def _checksum(content: np.ndarray, labels: bytes) -> int:
    """Compute a plain sum, since a CRC would take a noticeable share of the time."""
    return int(content.view(np.uint32).sum(dtype=np.uint32)) + len(content) + zlib.crc32(labels)


def scratch_for(target: str, *plan: object) -> str:
    """Name a folder for each way of sharing out the work, so that one name never stands for two contents."""
    return _files.join(f"{target}-scratch", digest(*plan))


def count_rows(pieces: list[SpoolFile]) -> int:
    return sum(int(piece.counts.sum()) for piece in pieces)


def pack(
    context: StageContext, spool: Spool, pieces: list[SpoolFile], chosen: StratifiedDraw, target: str, **notes: Any
) -> Counter[int]:
    """Write the ``chosen`` rows. Returns how many rows have each first origin."""
    shape, size = (chosen.count, spool.width), block_rows(spool.width)
    create_rows(target, shape, spool.dtype.name, **notes)
    if spool.origin_width:
        create_beside(target, ORIGINS, shape, (spool.origin_width,), "int64")
    for name in label_arrays(spool.n_labels):
        create_beside(target, name, shape, (), str)
    bins, places = np.unique(np.concatenate([piece.bins for piece in pieces]), return_inverse=True)
    totals = np.bincount(places, np.concatenate([piece.counts for piece in pieces])).astype(np.int64)
    ends, spans = np.cumsum(totals), np.array([piece.bins[[0, -1]] for piece in pieces])
    labels = np.concatenate([piece.counts * piece.label_bytes for piece in pieces])
    label_bytes = int(np.bincount(places, labels).max())  # of the largest block
    context.workers.check_memory(_LABEL_COPIES * label_bytes, "storing a block of labels")
    most = max(2 * PIECE_BYTES // (size * spool.record.itemsize + label_bytes), 1)
    size *= context.workers.group_size(-(-chosen.count // size), most, context.planned_tasks())
    calls, amounts, last_use = list[Any](), list[int](), dict[str, int]()
    for start in range(0, chosen.count, size):
        band = range(start, min(start + size, chosen.count))
        low, high = np.searchsorted(ends, [chosen.edge(band.start), chosen.edge(band.stop) - 1], "right")
        parts = []
        for number in np.flatnonzero((spans[:, 0] <= bins[high]) & (spans[:, 1] >= bins[low])):
            piece = pieces[number]
            first, last = (int(piece.counts[piece.bins < edge].sum()) for edge in (bins[low], bins[high] + 1))
            parts += [(piece.path, first, last)] * (last > first)
            last_use[piece.path] = len(calls)
        calls.append(partial(_pack_band, spool, parts, chosen, int(ends[low] - totals[low]), target, band))
        amounts.append(len(band))
    spent, found = sorted(last_use, key=last_use.__getitem__, reverse=True), Counter[int]()
    arrays = [target] + [
        _files.join(target, name) for name in [ORIGINS] * (spool.origin_width > 0) + label_arrays(spool.n_labels)
    ]
    read_back = partial(_read_band, arrays, size)

    def spare_disk(n_done: int) -> None:
        while spent and last_use[spent[-1]] < n_done and not _files.is_url(spool.folder):
            _files.remove(spent.pop())

    def check_scratch(n_done: int) -> None:
        needed = [partial(spool.read_back, piece) for piece in pieces if last_use.get(piece.path, -1) >= n_done]
        if context.checkpoints.is_resumed and count_whole(context.workers, needed) < len(needed):
            raise DamagedWorkError(spool.folder)

    for counts in run_resumable(context, f"pack-{spool.name}", calls, amounts, read_back, spare_disk, check_scratch):
        found.update(counts)
    return found


def _read_band(arrays: list[str], size: int, number: int) -> None:
    for array in arrays:
        open_to_read(array)[number * size : (number + 1) * size]


def _pack_band(
    spool: Spool, parts: list[tuple[str, int, int]], chosen: StratifiedDraw, n_before: int, target: str, band: range
) -> dict[int, int]:
    record, rows, content = spool.record, slice(band.start, band.stop), b""
    with suppress(FileNotFoundError):
        content = b"".join(_files.read_bytes(path, a * record.itemsize, b * record.itemsize) for path, a, b in parts)
    if len(content) != record.itemsize * sum(last - first for _, first, last in parts):
        raise DamagedWorkError(spool.folder)
    records = np.frombuffer(content, record)
    picks = np.argsort(records["key"], kind="stable")[chosen.at(np.arange(band.start, band.stop)) - n_before]
    open_to_write(target)[rows] = records["row"][picks]
    for name in label_arrays(spool.n_labels):
        labels = [label for path, a, b in parts for label in json.loads(_files.read_bytes(f"{path}.{name}"))[a:b]]
        open_to_write(_files.join(target, name))[rows] = np.array(labels, np.dtypes.StringDType())[picks]
    if not spool.origin_width:
        return {}
    open_to_write(_files.join(target, ORIGINS))[rows] = origins = records["origin"][picks]
    return dict(zip(*(found.tolist() for found in np.unique(origins[:, 0], return_counts=True)), strict=True))
