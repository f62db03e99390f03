"""A source of whole signals or images, whose rows are tiles. It is read in place, unless that would be slow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from featcore import _files
from featcore._base import DamagedFileError
from featcore._convolution import SignalReader, TileRows, Tiling, signal_channel_axis
from featcore._images import Box, InputImage, tile_shape, tiles
from featpipe._base import log
from featpipe._cluster import StageContext, run_resumable
from featpipe._config import Patches, ReadOptions, ReadSettings
from featpipe._data.formats import ZARR, StoredArray, read_box, read_headers
from featpipe._data.inputs.arrays import ArrayInput
from featpipe._data.inputs.base import Dataset, Input, PlannedRows
from featpipe._data.patches import PatchLayout, layouts_of
from featpipe._data.sources import Headers, Skipped, Source, skip_or_raise
from featpipe._storage import FileCounts, create_array, open_to_write

_MOST_CHUNK_BYTES = 2**24
"""A file that decodes more at once is copied first, since every tile would decode it again."""

_COPY_CHUNK, _COPY_BOX = 2**18, 2**22
"""In values."""

_FILES_AT_ONCE = 16


@dataclass(frozen=True)
class PlannedTiles(PlannedRows):
    tiling: Tiling


@dataclass(frozen=True)
class StoredValues:
    """Gives a file's array to an `InputImage`."""

    stored: StoredArray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    def __getitem__(self, box: Box) -> np.ndarray:
        return read_box(self.stored, box)

    def held(self) -> Any:
        is_one_chunk = all(chunk >= length for chunk, length in zip(self.stored.chunks, self.shape, strict=True))
        return self[self.stored.whole] if is_one_chunk else self


@dataclass(frozen=True)
class SignalInput(ArrayInput):
    given_tiling: Tiling | None = None  # another source's

    @classmethod
    def open(cls, source: Source, reading: ReadSettings, patches: Patches, at_once: bool = False) -> Self:
        """Read and check the first headers, or with ``at_once`` all of them."""
        return cls(source, reading, Headers.first(source, reading.options, False, at_once), patches)

    @property
    def stage_name(self) -> str | None:
        must_read = self.reading.options.skip_unreadable or any(map(_is_slow, self._arrays))
        return "checking" if must_read else None

    @cached_property
    def planned_rows(self) -> PlannedRows | None:
        shape, dtype = self._check_headers(), self.reading.dtype
        return shape and PlannedTiles(shape, dtype, dtype, True, self._rows.tiling)

    @property
    def signals(self) -> tuple[SignalReader, ...]:
        """Those of the headers that are known, where they lie."""
        return self._rows.signals

    def cut_like(self, other: Input) -> Self:
        if isinstance(other, SignalInput) and self.patch_spec and other.patch_spec:
            is_alike = (self.patch_spec.shape, self.patch_spec.channels) == (
                other.patch_spec.shape,
                other.patch_spec.channels,
            )
            return replace(self, given_tiling=other._rows.tiling) if is_alike else self
        return self

    def load(self, context: StageContext, target: str, elsewhere: Sequence[str] = ()) -> Dataset:
        """Read through the files that need a copy or a check, and describe all."""
        if not self.stage_name:
            return self._dataset(self._rows)
        skips, signals = self.reading.options.skip_unreadable, self._rows.signals
        work = [
            (stored, signal, _files.join(target, number) if _is_slow(stored) else None)
            for number, (stored, signal) in enumerate(zip(self._arrays, signals, strict=True))
        ]
        largest = max(self._arrays, key=lambda stored: stored.chunk_bytes)
        context.workers.check_memory(2 * largest.chunk_bytes, f"reading {largest.path}")
        read = [each for each in work if skips or each[2]]
        size = 1 if any(copy for *_, copy in read) else _FILES_AT_ONCE
        groups = [read[at : at + size] for at in range(0, len(read), size)]
        context.progress.begin(len(read), "files")
        calls = [partial(_read_through, group, skips) for group in groups]
        results = run_resumable(context, "checking", calls, list(map(len, groups)))
        skipped = {path: reason for each in results for path, reason in each.items()}
        given = self._without(skipped)
        kept = [
            _from_copy(signal, copy) if copy else signal for stored, signal, copy in work if stored.path not in skipped
        ]
        return given._dataset(TileRows(tuple(kept), self._rows.tiling))

    @cached_property
    def _rows(self) -> TileRows:
        signals = [
            SignalReader(
                InputImage(StoredValues(stored), each.channel_axis, stored.white, each.is_photo, stored.name, each.mix),
                each.size,
                each.channels,
                True,
                self.reading.dtype,
            )
            for stored, each in zip(self._arrays, self._layouts, strict=True)
        ]
        first = self._layouts[0]
        return TileRows(
            tuple(signals), self.given_tiling or Tiling.for_signals(signals, first.area, first.channels > 1)
        )

    def _layouts_of(self, arrays: list[StoredArray]) -> list[PatchLayout]:
        return signal_layouts(arrays, self.patches)

    def _check_headers(self) -> tuple[int, int] | None:
        return self._rows.shape if self._check_arrays() else None

    def _why_idle(self, path: str) -> str:
        return "is smaller than an atom"

    def _dataset(self, rows: TileRows) -> Dataset:
        """Describe the tiles. In the summary, as in a run's scores, a row is a window of an atom's size."""
        spec, n_values = self.patch_spec, sum(math.prod(signal.extent) for signal in rows.signals)
        assert spec is not None
        files = FileCounts([stored.name for stored in self._arrays], np.diff(rows.edges).tolist())
        summary = self._summarize(rows, files) | {
            "rows": round(n_values / math.prod(rows.tiling.size)),
            "features": math.prod(spec.shape),
            "samples": n_values,
            "too_small": len(self.too_small),
            **({"sample_rate": spec.sample_rate} if spec.sample_rate else {}),
        }
        log.info(
            "signals: %s samples in %s file%s", f"{n_values:,}", f"{summary['files']:,}", "s" * (summary["files"] > 1)
        )
        return Dataset(rows, files, spec, [], summary)


def signal_layouts(arrays: list[StoredArray], patches: Patches) -> list[PatchLayout]:
    """Lay out arrays for convolutional atoms. If nothing names their channel axis, it is found as it is in memory."""
    first = next((stored for stored in arrays if stored.kind == "array" and not any(stored.axes)), None)
    if first and patches.channel_axis is None and signal_channel_axis(first.shape, patches.size, "auto") is not None:
        is_signal = len(first.shape) == 2
        size = [patches.size] if is_signal and isinstance(patches.size, int) else patches.size
        if not is_signal or first.shape[1] < first.shape[0]:  # else its first axis may be the channels, or trials
            patches = patches.model_copy(update={"channel_axis": -1, "size": size})
    return layouts_of(arrays, patches)


def _is_slow(stored: StoredArray) -> bool:
    is_large = math.prod(stored.shape) * stored.dtype.itemsize > _MOST_CHUNK_BYTES
    return stored.chunk_bytes > _MOST_CHUNK_BYTES or (is_large and stored.decodes_slowly)


def _read_through(work: list[tuple[StoredArray, SignalReader, str | None]], skips: bool) -> Skipped:
    """Read each signal once, into its copy if it has one. Returns the files that are skipped."""
    skipped = Skipped()
    for stored, signal, copy in work:
        chunks = [length for axis, length in enumerate(stored.chunks) if axis != signal.image.axis]
        usual = tile_shape(signal.extent, _COPY_BOX // signal.channels)
        is_held = stored.chunk_bytes >= math.prod(stored.shape) * stored.dtype.itemsize
        step = usual if is_held else tuple(map(max, usual, chunks))
        if copy:
            shape, chunk = (signal.channels, *signal.extent), tile_shape(signal.extent, _COPY_CHUNK // signal.channels)
            create_array(copy, shape=shape, chunks=(signal.channels, *chunk), dtype=signal.dtype)
        try:
            held = replace(signal.held(), is_scaled=False)  # so that a copy holds values as they are stored
            for box in tiles(signal.extent, step):
                values = held.read(box)
                if copy:
                    open_to_write(copy)[:, *box] = values
        except DamagedFileError as error:
            skip_or_raise(stored.path, error, skipped if skips else None)
    return skipped


def _from_copy(signal: SignalReader, copy: str) -> SignalReader:
    [stored] = read_headers(copy, ZARR, ReadOptions())
    return replace(signal, image=replace(signal.image, values=StoredValues(stored), axis=0, is_photo=False, mix="keep"))
