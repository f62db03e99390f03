"""Cutting patches: against decoding alone, and time and peak memory as a source grows. It needs 12 GB of disk."""

import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import skimage.data
import tifffile
import zarr
from PIL import Image

import featpipe
from benchmarks.common import Folders, peak_mib, table, timed
from featpipe._cluster import cluster

_SMALL, _LARGE = 64, (3_000, 4_000)
_SIDES = 800, 1_600
"""Of a cube of bytes: 0.5 GB and 4.1 GB."""


class Measured(NamedTuple):
    seconds: float
    driver: float
    worker: float

    def cells(self) -> list[str]:
        return list(map(format, self, (".1f", ".0f", ".0f")))


def _cut(source: Path, keys: dict[str, Any], client: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        settings = featpipe.Settings(source=source, output=folder, patches=keys)
        seconds, found = timed(lambda: featpipe.write_patches(settings, None, client))
    assert found["rows"] == keys["count"]
    return seconds


def _drive(source: Path, keys: dict[str, Any]) -> Measured:
    with cluster(workers=2) as workers:
        return Measured(_cut(source, keys, workers.client), peak_mib(), max(workers.client.run(peak_mib).values()))


def _measure(source: Path, keys: dict[str, Any]) -> Measured:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as driver:  # for a peak of its own
        return driver.submit(_drive, source, keys).result()


def _grows_well(small: Measured, large: Measured, times: float) -> bool:
    flat = large.driver < small.driver + 100 and large.worker < small.worker + 100
    return flat and large.seconds < 1.2 * times * small.seconds


def _write_photos(folder: Path, suffix: str, count: int, size: tuple[int, int]) -> Path:
    """Crops of a mosaic of one photo, in folders of a thousand."""
    photo, random = skimage.data.coffee(), np.random.default_rng(0)
    mosaic = np.tile(photo, (size[0] // photo.shape[0] + 2, size[1] // photo.shape[1] + 2, 1))
    for number, (top, left) in enumerate(random.integers(0, photo.shape[:2], (count, 2))):
        (inner := folder / str(number // 1_000)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(mosaic[top : top + size[0], left : left + size[1]]).save(
            inner / f"{number}.{suffix}", quality=90
        )
    return folder


def _decode(folder: Path) -> None:
    for path in folder.rglob("*.*"):
        with Image.open(path) as photo:
            np.asarray(photo)


def _photos(scratch: Path) -> bool:
    keys, right = {"count": 1_000_000}, True
    row = table("Cutting a million patches from photos", "Photos", "Pillow decodes, s", "Cutting, s", "Ratio")
    with cluster(workers=1) as workers:
        for suffix, count, size in [
            ("png", 50_000, (_SMALL,) * 2),
            ("jpg", 50_000, (_SMALL,) * 2),
            ("jpg", 100, _LARGE),
        ]:
            folder = _write_photos(scratch / f"{suffix}{count}", suffix, count, size)
            turns = [(timed(lambda: _decode(folder))[0], _cut(folder, keys, workers.client)) for _ in range(3)]  # noqa: B023
            decoding, cutting = np.min(turns, axis=0)
            row(
                f"{count:,} {suffix}, {size[0]}×{size[1]}",
                f"{decoding:.1f}",
                f"{cutting:.1f}",
                f"{cutting / decoding:.2f}",
            )
            right &= cutting <= 1.5 * decoding
    row = table("Many photos", "Photos", "Seconds", "Driver's peak MiB", "Largest worker's peak MiB")
    few, many = (
        _measure(scratch / "png50000" / part, {"count": 20 * n}) for part, n in [("[0-4]", 5_000), ("", 50_000)]
    )
    row("5,000", *few.cells())
    row("50,000", *many.cells())
    return right and _grows_well(few, many, 10)


def _fill(array: Any, side: int) -> None:
    noise = np.random.default_rng(0).integers(0, 16, (64, side, side), np.uint8)
    for start in range(0, side, 64):
        array[start : start + 64] = (noise + start // 8)[: side - start]


def _tiff(path: Path, side: int) -> None:
    noise = np.random.default_rng(0).integers(0, 16, (side, side), np.uint8)
    pages = (noise + number // 8 for number in range(side))
    tifffile.imwrite(path, pages, shape=(side,) * 3, dtype="uint8", bigtiff=True, compression="zstd")


def _hdf5(path: Path, side: int) -> None:
    with h5py.File(path, "w") as file:
        _fill(file.create_dataset("volume", (side,) * 3, "uint8"), side)


def _zarr(path: Path, side: int) -> None:
    _fill(zarr.create_array(path, shape=(side,) * 3, chunks=(64,) * 3, dtype="uint8"), side)


_VOLUMES: dict[str, Callable[[Path, int], None]] = {"a.tif": _tiff, "a.zarr": _zarr, "a.h5": _hdf5}


def _volumes() -> bool:
    row, right = table("One volume", "File", "GB", "Seconds", "Driver's peak MiB", "Largest worker's peak MiB"), True
    for name, write in _VOLUMES.items():
        found = []
        for side in _SIDES:
            with tempfile.TemporaryDirectory() as folder:
                write(Path(folder) / name, side)
                found.append(_measure(Path(folder) / name, {"size": [8, 8, 8], "count": side**3 // 4_096}))
            row(name, f"{side**3 / 1e9:.1f}", *found[-1].cells())
        right &= _grows_well(found[0], found[1], 8)
    return right


def run(folders: Folders) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        return _photos(Path(scratch)) & _volumes()
