"""TIFF, as a viewer shows it. Pages of one size are a stack, and large pages are read a tile or a strip at a time."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, groupby
from operator import mul
from typing import Any, NamedTuple

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from featcore import _files
from featcore._images import Box, full_scale
from featpipe._config import ReadOptions
from featpipe._data.formats import photo
from featpipe._data.formats.base import Reader, StoredArray
from featpipe._data.formats.flat import flat_chunks, read_runs

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # the faults that matter are raised here

_SAMPLES = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,  # the JPEG codec gives RGB
    PHOTOMETRIC.SEPARATED: 4,
}
"""In a pixel, before alpha."""

_SMALL_PAGE = 2**20
"""A page of so few values is decoded whole."""


@dataclass(frozen=True)
class TiffStack(StoredArray):
    """Reads pages as (pages…, height, width), and then the samples if a pixel has several. The values are as stored."""

    pages: tuple[int, ...]  # where each one's tags are; only the first's, if `offset` is known
    offset: int | None  # where the values are, if those of all pages lie together as in memory
    first_page: int
    chunk_shape: tuple[int, ...]
    axis_names: tuple[str, ...]
    orientation: int
    top: float
    no_data: float | None  # GDAL's marker
    planar: bool  # whether the samples lie as slices do
    shallow: bool  # whether 8 bits hold all that it shows, though its values have another full scale

    def read(self, box: Box) -> np.ndarray:
        depth = self.axes.index("y")
        with _opened(self.path) as file:
            if self.offset is None:
                values = self._from_pages(file, box[:depth], box[depth : depth + 2])
            else:
                page = _page_at(file, self.pages[0])
                shape, every = (*self.shape[: depth + 2], page.samplesperpixel), slice(0, page.samplesperpixel)
                values = read_runs(self.path, self.offset, shape, _on_disk(page), (*box[: depth + 2], every))
                values = self._shown(page, values)
        if values.dtype.kind == "f" and self.no_data is not None:
            values = np.where(values == self.no_data, np.nan, values)
        return values[..., 0] if len(box) == depth + 2 else values if self.kind == "photo" else values[..., box[-1]]

    def _from_pages(self, file: tifffile.TiffFile, stack: Box, area: Box) -> np.ndarray:
        numbers = np.arange(math.prod(self.shape[: len(stack)])).reshape(self.shape[: len(stack)])[stack]
        values = None
        for index, place in np.ndenumerate(numbers):
            number, layer = divmod(int(place), math.prod(self.shape[: len(stack)]) // len(self.pages))
            page = _page_at(file, self.pages[number])
            if self.orientation == 1:
                plane = self._shown(page, _samples(self.path, page, layer, area))
            else:
                whole = slice(0, page.imagelength), slice(0, page.imagewidth)
                plane = photo.upright(self._shown(page, _samples(self.path, page, layer, whole)), self.orientation)[
                    area
                ]
            values = np.empty((*np.shape(numbers), *plane.shape), plane.dtype) if values is None else values
            values[index] = plane
        assert values is not None
        return values

    def _shown(self, page: Any, values: np.ndarray) -> np.ndarray:
        return values

    @property
    def name(self) -> str:
        return f"{self.path}#{self.first_page}" if self.first_page else self.path

    @property
    def chunks(self) -> tuple[int, ...]:
        return self.chunk_shape

    @property
    def axes(self) -> tuple[str, ...]:
        return self.axis_names

    @property
    def white(self) -> float:
        return self.top

    @property
    def is_planar(self) -> bool:
        return self.planar

    @property
    def is_shallow(self) -> bool:
        return self.shallow


@dataclass(frozen=True)
class TiffPictures(TiffStack):
    """Reads pages in grey or in colour."""

    kind = "photo"

    def _shown(self, page: Any, values: np.ndarray) -> np.ndarray:
        count, top = _SAMPLES[page.photometric], self.top
        colours, alpha = values[..., :count], values[..., count : count + _has_alpha(page)]
        if page.photometric == PHOTOMETRIC.PALETTE:
            colours = _palette(page)[colours[..., 0].astype(np.intp)]
            alpha = alpha.astype(np.uint16) * (top // (2**page.bitspersample - 1))
        elif page.photometric == PHOTOMETRIC.MINISWHITE:
            colours = ~colours if colours.dtype == bool else top - colours
        elif page.photometric == PHOTOMETRIC.SEPARATED:
            light = (top - colours[..., :3]) * np.divide(top - colours[..., 3:], top, dtype=np.float32)
            colours = (light if values.dtype.kind == "f" else np.round(light)).astype(values.dtype)
        if not _has_alpha(page):
            return colours
        if page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA:  # the colours are already multiplied by it
            return (colours if values.dtype.kind == "f" else np.minimum(colours, alpha)) + (top - alpha)
        return np.concatenate([colours, alpha], axis=-1)


def _has_alpha(page: Any) -> bool:
    return bool(page.extrasamples) and page.extrasamples[0] != EXTRASAMPLE.UNSPECIFIED


def _palette(page: Any) -> np.ndarray:
    """Return a page's palette in 16 bits. Many writers put 8 into the upper or the lower half of each entry."""
    table = page.colormap.T.astype(np.uint16)
    return table * 257 if table.max() < 256 else table if (table & 255).any() else (table >> 8) * 257


@contextmanager
def _opened(path: str) -> Iterator[tifffile.TiffFile]:
    with _files.open_file(path, 2**16) as stream, tifffile.TiffFile(stream, _multifile=False) as file:
        yield file


def _page_at(file: tifffile.TiffFile, offset: int) -> Any:
    file.filehandle.seek(offset)
    return tifffile.TiffPage(file, index=0)


def _on_disk(page: Any) -> np.dtype:
    return page.dtype.newbyteorder(page.parent.byteorder)


def _samples(path: str, page: Any, layer: int, area: Box) -> np.ndarray:
    """Read (height, width, samples) of a page, as stored."""
    parts = {"Z": slice(layer, layer + 1), "Y": area[0], "X": area[1], "S": slice(0, page.samplesperpixel)}
    box = tuple(parts[axis] for axis in page.axes)
    if page.is_final:
        values = read_runs(path, page.dataoffsets[0], page.shape, _on_disk(page), box)
    elif page.size <= _SMALL_PAGE or len(page.dataoffsets) == 1:
        values = page.asarray(maxworkers=1)[box]
    else:
        return _from_segments(page, layer, area)
    values = np.moveaxis(values, 0, -1) if page.axes.startswith("S") else values
    return values.reshape(area[0].stop - area[0].start, area[1].stop - area[1].start, -1)


def _from_segments(page: Any, layer: int, area: Box) -> np.ndarray:
    """Decode only the tiles or strips that an area touches. Through tifffile's Zarr store it takes twice as long."""
    planes, *extent, samples = page.shaped
    size = (page.tiledepth, page.tilelength, page.tilewidth) if page.is_tiled else (1, page.rowsperstrip, extent[2])
    grid = [-(-length // step) for length, step in zip(extent, size, strict=True)]
    touched = [
        slice(part.start // step, (part.stop - 1) // step + 1)
        for part, step in zip((slice(layer, layer + 1), *area), size, strict=True)
    ]
    numbers = np.ravel_multi_index(np.mgrid[:planes, *touched], (planes, *grid)).ravel().tolist()
    places = ([each[number] for number in numbers] for each in (page.dataoffsets, page.databytecounts))
    values = np.full((*(part.stop - part.start for part in area), planes, samples), page.nodata, page.dtype)
    for content, number in page.parent.filehandle.read_segments(*places, numbers, buffersize=2**22):
        segment, (plane, z, y, x, _), _ = page.decode(
            content, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader
        )
        if segment is not None:  # which a sparse file leaves out
            top, left = y - area[0].start, x - area[1].start
            part = segment[layer - z, max(-top, 0) : len(values) - top, max(-left, 0) : values.shape[1] - left]
            values[max(top, 0) :, max(left, 0) :][: len(part), : part.shape[1], plane] = part
    return values.reshape(*values.shape[:2], -1)


class _PageGroup(NamedTuple):
    """Holds pages that are alike, and how they are stacked."""

    pages: list[Any]
    shape: tuple[int, ...]
    axes: str
    offset: int | None


def describe(path: str, options: ReadOptions) -> list[StoredArray]:
    with _opened(path) as file:
        _check_whole(file)
        runs = _described_runs(file) or _plain_runs(file)
        odd = [run for run in runs if not _is_known(run.pages[0].keyframe)]
        if odd and len(file.pages) > 1:
            raise ValueError(f"its colours, {odd[0].pages[0].photometric.name}, are read only from a single page")
        return photo.describe(path, options) if odd else [_stack(path, run) for run in runs]


def _check_whole(file: tifffile.TiffFile) -> None:
    """Refuse a broken chain of pages, of which tifffile would give those that it reached."""
    if not len(file.pages):
        raise ValueError("it has no pages")
    file.filehandle.seek(file.pages.next_page_offset or 0)
    broken = file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize)
    if broken or (file.is_imagej and file.series[0].kind == "generic"):
        raise ValueError("it is cut short, or its chain of pages is broken")


def _is_known(page: Any) -> bool:
    decoded = page.photometric != PHOTOMETRIC.YCBCR or page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    return page.photometric in _SAMPLES and decoded


def _described_runs(file: tifffile.TiffFile) -> list[_PageGroup]:
    """Group pages as OME, ImageJ or tifffile describe them, if that says more than the pages do and all are here."""
    runs = []
    for series in file.series if file.is_ome or file.is_imagej or file.is_shaped else []:
        count, pages = series.size // series.keyframe.size, list(series.pages)
        sizes = [1, *accumulate(series.shape, mul)]
        if count not in sizes or any(page is None for page in pages):
            return []
        depth = sizes.index(count)
        runs.append(_PageGroup(pages, series.shape[:depth], series.axes[:depth], series.dataoffset))
    return runs if any(run.shape for run in runs) else []


def _plain_runs(file: tifffile.TiffFile) -> list[_PageGroup]:
    pages = [page for page in (page.aspage() for page in file.pages) if not page.is_mask]
    if not all(page.is_reduced for page in pages):  # which are thumbnails, or the levels of a pyramid
        pages = [page for page in pages if not page.is_reduced]
    runs = [list(alike) for _, alike in groupby(pages, _look)]
    return [_PageGroup(run, (len(run),), "I", None) if run[1:] else _PageGroup(run, (), "", None) for run in runs]


def _look(page: Any) -> tuple[Any, ...]:
    return page.shape, page.dtype, page.photometric, page.bitspersample, page.extrasamples, page.tags.valueof(274, 1)


def _stack(path: str, run: _PageGroup) -> TiffStack:
    page = run.pages[0].keyframe
    orientation, dtype, bits = int(page.tags.valueof(274, 1)), page.dtype, page.bitspersample
    stack, axes = run.shape, tuple(run.axes.lower().replace("y", "i"))
    if page.imagedepth > 1:
        stack, axes = (*stack, page.imagedepth), (*axes, "z")
    area: tuple[int, ...] = (page.imagelength, page.imagewidth)
    chunk = area
    if orientation == 1 and page.is_final:
        chunk = flat_chunks(area, dtype)
    elif orientation == 1 and page.size > _SMALL_PAGE:
        chunk = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
    photo.check_pixels(path, math.prod(map(min, chunk, area)))
    area, chunk = (area[::-1], chunk[::-1]) if photo.is_sideways(orientation) else (area, chunk)

    top = 2**bits - 1 if dtype.kind == "u" and isinstance(bits, int) and bits < 16 else full_scale(dtype)
    count = _SAMPLES[page.photometric]
    # Samples that a viewer would drop are bands. So is a fourth float, which tifffile calls alpha unless told not to.
    alpha = _has_alpha(page) and not (dtype.kind == "f" and page.parent.is_shaped)
    bands = (count == 1 and "c" in axes) or page.samplesperpixel > count + alpha
    if in_palette := page.photometric == PHOTOMETRIC.PALETTE and not bands:
        count, dtype, top = 3, np.dtype(np.uint16), 2**16 - 1
    channels = (page.samplesperpixel if bands else min(count, 3),) if max(page.samplesperpixel, count) > 1 else ()
    together = run.offset is not None and orientation == 1 and page.axes in ("YX", "YXS")
    return (TiffStack if bands else TiffPictures)(
        path=path,
        shape=(*stack, *area, *channels),
        dtype=dtype,
        pages=tuple(each.offset for each in run.pages[: 1 if together else None]),
        offset=run.offset if together else None,
        first_page=page.index if isinstance(page.index, int) else 0,
        chunk_shape=(*(1 for _ in stack), *chunk, *channels),
        axis_names=(*axes, "y", "x", *("c" for _ in channels)),
        orientation=orientation,
        top=top,
        no_data=float(page.nodata) if "GDAL_NODATA" in page.tags else None,
        planar=page.axes.startswith("S"),
        shallow=not (_palette(page) % 257).any() if in_palette else not bands and top < 255 and dtype in (bool, "u1"),
    )


TIFF = Reader("TIFF", describe, "photos")
