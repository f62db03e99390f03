"""The first stage: from a source to rows that the learners can read a block at a time."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from featcore._blocks import all_blocks, block_rows
from featcore._checks import InputError, warn_of
from featcore._rows import Rows
from featpipe._arrays import FileRows, ZarrRows, copy_rows, create_rows
from featpipe._engine import DaskEngine, Workers
from featpipe._patches import PatchRows
from featpipe._photos import photo_sizes
from featpipe._progress import Meter
from featpipe._settings import Settings
from featpipe._sources import Photos

_BAND_BYTES = 256 * 2**20
"""The most that one task holds when it copies rows out of tall chunks."""

_log = logging.getLogger("featpipe")


def cut_patches(
    workers: Workers, meter: Meter, photos: Photos, settings: Settings, target: Path
) -> tuple[ZarrRows, dict[str, Any]]:
    """Write the patch dataset. Returns it, and what was found in the source."""
    assert settings.patches is not None
    paths, shape, side = photos.paths, settings.patches.shape, settings.patches.size
    step = workers.group_size(len(paths), 512)
    calls = [partial(photo_sizes, paths[start : start + step]) for start in range(0, len(paths), step)]
    sizes = [size for group in workers.each("sizes", calls, [0] * len(calls)) for size in group]
    usable = {path: size for path, size in zip(paths, sizes, strict=True) if min(size) >= side}
    if not usable:
        raise InputError(f"[patches] size is {side}, but no photo is that large; the most is {max(map(min, sizes))}")
    patches = PatchRows.plan(usable, shape, settings.patches.count, settings.dtype, settings.seed)
    found = {"photos": len(usable), "too_small": len(paths) - len(usable), "other_files": len(photos.passed_over)}
    _log.info("patches: %s from %s photos", f"{patches.shape[0]:,}", f"{len(usable):,}")
    if found["too_small"]:
        _log.info("patches: passing over %d photos that are smaller than a patch", found["too_small"])
    if others := photos.passed_over:
        _log.info("patches: passing over %d files that are not PNG or JPEG, such as %s", len(others), others[0])
    band = workers.group_size(len(all_blocks(patches.shape)), 16)
    _write(workers, meter, patches, patches.narrowed, band, target, patch_shape=shape)
    return ZarrRows.open(str(target), settings.dtype), found


def has_tall_chunks(rows: FileRows) -> bool:
    """Whether reading a block would decode many times its size. Zarr's default chunks for large arrays do."""
    return isinstance(rows, ZarrRows) and min(rows.chunk_rows, rows.shape[0]) > 4 * block_rows(rows.shape[1])


def rechunk(workers: Workers, meter: Meter, rows: FileRows, target: Path) -> ZarrRows:
    """Copy the rows once into chunks of one block, for the length of this run."""
    assert isinstance(rows, ZarrRows)
    size = block_rows(rows.shape[1])
    _log.info("rechunk: the source's chunks are %s rows tall, so the run works on a copy", f"{rows.chunk_rows:,}")
    most = max(1, _BAND_BYTES // (size * rows.shape[1] * rows.stored_dtype.itemsize))
    _write(workers, meter, rows, lambda start, stop: rows, min(-(-rows.chunk_rows // size), most), target)
    copy = ZarrRows.open(str(target), rows.dtype.name, rows.holes)
    return replace(copy, stored_dtype=rows.stored_dtype, patch_shape=rows.patch_shape)


def _write(
    workers: Workers,
    meter: Meter,
    rows: Rows,
    part: Callable[[int, int], Rows],
    blocks: int,
    target: Path,
    **notes: Any,
) -> None:
    """One task for each band of so many blocks, reading from ``part(start, stop)``."""
    (n_rows, n_features), free = rows.shape, shutil.disk_usage(target.parent).free
    if (needed := n_rows * n_features * rows.dtype.itemsize) > free:
        raise InputError(
            f"{n_rows:,} rows take {needed / 2**30:,.1f} GiB, and the output's disk has {free / 2**30:,.1f}"
        )
    create_rows(target, rows.shape, rows.dtype.name, **notes)
    meter.set(0, n_rows)
    size = blocks * block_rows(n_features)
    bands = [(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
    calls = [partial(copy_rows, part(*band), target, *band) for band in bands]
    sum(workers.each("write", calls, [stop - start for start, stop in bands]))


@dataclass(frozen=True)
class _Range:
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, start: int) -> "_Range":
        return cls(np.fmin.reduce(rows), np.fmax.reduce(rows))

    def __add__(self, other: "_Range") -> "_Range":
        return _Range(np.fmin(self.low, other.low), np.fmax(self.high, other.high))


def is_narrowed(rows: FileRows) -> bool:
    return rows.dtype == np.float32 and not np.can_cast(rows.stored_dtype, np.float32)


def check_cast(workers: Workers, meter: Meter, rows: FileRows) -> None:
    """Warn of features whose whole range float32 would cover in a few steps."""
    meter.set(0, rows.shape[0])
    found = DaskEngine(workers, rows.as_type(np.float64)).reduce(_Range.of, all_blocks(rows.shape))
    single, spread = np.finfo(np.float32), found.high - found.low
    step = np.maximum(float(single.eps) * np.maximum(np.abs(found.low), np.abs(found.high)), float(single.tiny))
    if len(erased := np.flatnonzero((spread > 0) & (spread < 64 * step))):
        first = erased[0]
        warn_of(
            [
                f"float32 erases the variation of {len(erased)} features; column {first} lies within "
                f'{spread[first]:.3g} of {found.low[first]:.9g}. Set dtype = "float64" in the run file.'
            ]
        )
