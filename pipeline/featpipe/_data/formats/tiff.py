"""TIFF, as a viewer shows it. Pages of one size are a stack, and large pages are read a tile or a strip at a time."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from featcore import _files
from featcore._base import InputError
from featcore._engine import working_dtype
from featcore._images import Box, Geometry, full_scale
from featpipe._config import ReadOptions
from featpipe._data.formats import photo
from featpipe._data.formats.base import Reader, StoredArray
from featpipe._data.formats.flat import flat_chunks, read_runs
from featpipe._data.formats.tiff_colours import SAMPLES, holds_bands, is_known, palette, shown
from featpipe._data.formats.tiff_extent import check_segments, is_one_run
from featpipe._data.formats.tiff_geometry import tiff_geometry
from featpipe._data.formats.tiff_groups import PageGroup, names_channels_by_default, page_groups
from featpipe._data.formats.tiff_nodata import is_marked, marker_of

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # the faults that matter are raised here

_SMALL_PAGE = 2**20
"""A page of so few values is decoded whole."""

_LEAST_SLICES = 8
"""So many pages are slices, if only a default calls them channels."""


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
    no_data: int | float | None  # GDAL's marker, for pages that have none of their own
    planar: bool  # whether the samples lie as slices do
    shallow: bool  # whether 8 bits hold all that it shows, though its values have another full scale
    masks: tuple[int | None, ...] = ()  # where the tags of each page's mask are, if any has one
    integers: np.dtype | None = None  # the values' own type, if they are floats only because some may be missing
    slices_as_channels: bool = False  # whether its first axis is called the channels, but is likely slices

    def read(self, box: Box) -> np.ndarray:
        depth = self.axes.index("y")
        with _opened(self.path) as file:
            if self.offset is None:
                values = self._from_pages(file, box[:depth], box[depth : depth + 2])
            else:
                page = _page_at(file, self.pages[0])
                shape, every = (*self.shape[: depth + 2], page.samplesperpixel), slice(0, page.samplesperpixel)
                values = read_runs(self.path, self.offset, shape, _on_disk(page), (*box[: depth + 2], every))
                values = self._decoded(page, values)
        return values[..., 0] if len(box) == depth + 2 else values if self.kind == "photo" else values[..., box[-1]]

    def as_integers(self) -> Self:
        return self if self.integers is None else replace(self, dtype=self.integers, integers=None)

    def geometry(self) -> Geometry:
        with _opened(self.path) as file:
            return tiff_geometry(file, _page_at(file, self.pages[0]), photo.is_sideways(self.orientation))

    def _from_pages(self, file: tifffile.TiffFile, stack: Box, area: Box) -> np.ndarray:
        numbers = np.arange(math.prod(self.shape[: len(stack)])).reshape(self.shape[: len(stack)])[stack]
        values = None
        for index, place in np.ndenumerate(numbers):
            number, layer = divmod(int(place), math.prod(self.shape[: len(stack)]) // len(self.pages))
            plane = self._plane(file, number, layer, area)
            values = np.empty((*np.shape(numbers), *plane.shape), plane.dtype) if values is None else values
            values[index] = plane
        assert values is not None
        return values

    def _plane(self, file: tifffile.TiffFile, number: int, layer: int, area: Box) -> np.ndarray:
        page = _page_at(file, self.pages[number])
        page.nodata = self._marker(page) or 0  # what a sparse file's absent tiles hold
        part = area if self.orientation == 1 else (slice(0, page.imagelength), slice(0, page.imagewidth))
        mask = self.masks[number] if self.masks else None
        valid = None if mask is None else _samples(self.path, _page_at(file, mask), layer, part)[..., :1]
        plane = self._decoded(page, _samples(self.path, page, layer, part), valid)
        return plane if self.orientation == 1 else photo.upright(plane, self.orientation)[area]

    def _marker(self, page: Any) -> int | float | None:
        return self.no_data if (own := marker_of(page)) is None else own

    def _decoded(self, page: Any, samples: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
        """Convert (..., samples) as stored to the values that are read, with NaN for those that are missing."""
        values, marker = self._shown(page, samples), self._marker(page)
        if self.dtype.kind != "f" or (marker is None and valid is None and self.integers is None):
            return values
        missing = is_marked(samples, marker) if valid is None else is_marked(samples, marker) | (valid == 0)
        values = values.astype(self.dtype)
        self._blank(page, values, missing)
        return values

    def _shown(self, page: Any, values: np.ndarray) -> np.ndarray:
        return values

    def _blank(self, page: Any, values: np.ndarray, missing: np.ndarray) -> None:
        np.copyto(values, np.nan, where=missing)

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
        return shown(page, values, self.top)

    def _blank(self, page: Any, values: np.ndarray, missing: np.ndarray) -> None:
        """Put NaN in each colour that a missing sample goes into. Alpha is never missing."""
        missing = missing[..., : SAMPLES[page.photometric]]
        if page.photometric == PHOTOMETRIC.SEPARATED:
            missing = missing[..., :3] | missing[..., 3:]
        np.copyto(values[..., : 3 if values.shape[-1] > 2 else 1], np.nan, where=missing)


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
    check_segments(page)
    if is_one_run(page):
        values = read_runs(path, page.dataoffsets[0], page.shape, _on_disk(page), box)
    elif (page.size <= _SMALL_PAGE or len(page.dataoffsets) == 1) and all(page.dataoffsets):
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


def describe(path: str, options: ReadOptions) -> list[StoredArray]:
    if os.path.exists(mask := f"{path}.msk"):
        advice = "save it with the mask inside, as GDAL_TIFF_INTERNAL_MASK=YES does, or remove that file"
        raise InputError(f"{path} keeps its missing values in {mask}, which is not read; {advice}", path=path)
    with _opened(path) as file:
        groups = page_groups(file)
        odd = [group for group in groups if not is_known(group.pages[0].keyframe)]
        if odd and len(file.pages) > 1:
            raise ValueError(f"its colours, {odd[0].pages[0].photometric.name}, are read only from a single page")
        return photo.describe(path, options) if odd else [_stack(path, group) for group in groups]


def _stack(path: str, group: PageGroup) -> TiffStack:
    page = group.pages[0].keyframe
    orientation, dtype, bits = int(page.tags.valueof(274, 1)), page.dtype, page.bitspersample
    stack, axes = group.shape, tuple(group.axes.lower().replace("y", "i"))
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
    count = SAMPLES[page.photometric]
    bands = (count == 1 and "c" in axes) or holds_bands(page)
    if in_palette := page.photometric == PHOTOMETRIC.PALETTE and not bands:
        count, dtype, top = 3, np.dtype(np.uint16), 2**16 - 1
    channels = (page.samplesperpixel if bands else min(count, 3),) if max(page.samplesperpixel, count) > 1 else ()
    together = group.offset is not None and orientation == 1 and page.axes in ("YX", "YXS")
    markers = (marker_of(each) for each in {each.keyframe.offset: each.keyframe for each in group.pages}.values())
    has_gaps = dtype.kind in "iu" and (bool(group.masks) or any(marker is not None for marker in markers))
    may_be_slices = axes == ("c",) and not channels and stack[0] >= _LEAST_SLICES
    return (TiffStack if bands else TiffPictures)(
        path=path,
        shape=(*stack, *area, *channels),
        dtype=working_dtype(dtype) if has_gaps else dtype,
        pages=tuple(each.offset for each in group.pages[: 1 if together else None]),
        offset=group.offset if together else None,
        first_page=page.index if isinstance(page.index, int) else 0,
        chunk_shape=(*(1 for _ in stack), *chunk, *channels),
        axis_names=(*axes, "y", "x", *("c" for _ in channels)),
        orientation=orientation,
        top=top,
        no_data=marker_of(page),
        planar=page.axes.startswith("S"),
        shallow=not (palette(page) % 257).any() if in_palette else not bands and top < 255 and dtype in (bool, "u1"),
        masks=tuple(None if mask is None else mask.offset for mask in group.masks),
        integers=dtype if has_gaps else None,
        slices_as_channels=may_be_slices and names_channels_by_default(page.parent),
    )


TIFF = Reader("TIFF", describe, "photos")
