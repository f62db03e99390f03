"""Which of a TIFF's pages make up each stack."""

import json
import math
import re
from itertools import accumulate, groupby, pairwise
from operator import mul
from typing import Any, NamedTuple

import tifffile

from featpipe._data.formats.tiff_extent import check_directories, check_end, check_segments, is_one_run


class PageGroup(NamedTuple):
    """Holds pages that are alike, and how they are stacked."""

    pages: list[Any]
    shape: tuple[int, ...]
    axes: str
    offset: int | None  # where the values are, if those of all pages lie together as in memory
    masks: tuple[Any, ...] = ()  # if any page has a mask, each one's, or None


def page_groups(file: tifffile.TiffFile) -> list[PageGroup]:
    """Group a file's pages. It raises `ValueError` if the file lacks any part of them."""
    check_directories(file)
    groups = _described_groups(file) or _plain_groups(file)
    for group in groups:
        if group.offset is not None:
            check_end(group.pages[0], group.offset + math.prod(group.shape) * group.pages[0].keyframe.nbytes)
        for page in (*group.pages, *(mask for mask in group.masks if mask is not None)):
            check_segments(page)
    return groups


def names_channels_by_default(file: tifffile.TiffFile) -> bool:
    """Say whether only a default makes channels of the pages, as when tifffile writes ImageJ or OME without axes."""
    if file.is_ome:
        return not re.search(r"<(\w+:)?Channel\s[^>]*\b(Name|Color|Fluor|\w+Wavelength)=", file.ome_metadata or "")
    about = file.imagej_metadata
    # ImageJ itself stores how it shows each channel. tifffile's default mode depends on its release.
    return about is not None and about.get("mode") != "color" and not {"LUTs", "Ranges"} & about.keys()


def _described_groups(file: tifffile.TiffFile) -> list[PageGroup]:
    """Group pages as OME, ImageJ or tifffile describe them, if that says more than the pages do."""
    if not (file.is_ome or file.is_imagej or file.is_shaped):
        return []
    if file.is_imagej and file.series[0].kind == "generic":
        raise ValueError("it is cut short: it has fewer planes than it declares")
    groups = []
    for series in file.series:
        held, declared = _planes(file, series)
        if held < declared:
            raise ValueError(f"it is cut short: it has {held:,} of the {declared:,} planes that it declares")
        count, pages = series.size // series.keyframe.size, list(series.pages)
        sizes = [1, *accumulate(series.shape, mul)]
        if count not in sizes or any(page is None for page in pages):
            return []
        depth, offset = sizes.index(count), series.dataoffset if is_one_run(pages[0]) else None
        groups.append(PageGroup(pages, series.shape[:depth], series.axes[:depth], offset))
    return groups if any(group.shape for group in groups) else []


def _planes(file: tifffile.TiffFile, series: Any) -> tuple[int, int]:
    """Count the planes that a series has, and those that it declares. A writer that was stopped leaves fewer."""
    first, count = series.keyframe, series.size // series.keyframe.size
    if series.kind == "ome":
        return sum(page is not None for page in series.pages), count
    if series.kind not in ("imagej", "shaped") or not isinstance(first.index, int):
        return count, count  # Micro-Manager's, for one, describes other files too
    left = len(file.pages) - first.index
    if series.kind == "imagej":
        declared = max(count, (file.imagej_metadata or {}).get("images", 1) // first.samplesperpixel)
        return count if left == 1 and first.is_final else left, declared  # the planes may follow a lone page
    about = json.loads(first.description) if first.description.startswith("{") else {}
    declared, rest = divmod(math.prod(about.get("shape", series.shape)), first.size)
    # A lone page may have been taken out of a stack, with the stack's description.
    return (count, count) if rest or left == 1 or about.get("truncated") else (left, declared)


def _plain_groups(file: tifffile.TiffFile) -> list[PageGroup]:
    every = [page.aspage() for page in file.pages]
    pages = [page for page in every if not page.is_mask]
    if not all(page.is_reduced for page in pages):  # which are thumbnails, or the levels of a pyramid
        pages = [page for page in pages if not page.is_reduced]
    # GDAL puts a picture's mask somewhere after it, perhaps among the levels of its pyramid.
    masks = {
        page.offset: mask
        for page, mask in pairwise(page for page in every if not page.is_reduced)
        if mask.is_mask and mask.shaped[1:4] == page.shaped[1:4]
    }
    groups = []
    for run in (list(alike) for _, alike in groupby(pages, _look)):
        own = tuple(masks.get(page.offset) for page in run) if any(page.offset in masks for page in run) else ()
        groups.append(PageGroup(run, (len(run),), "I", None, own) if run[1:] else PageGroup(run, (), "", None, own))
    return groups


def _look(page: Any) -> tuple[Any, ...]:
    return page.shape, page.dtype, page.photometric, page.bitspersample, page.extrasamples, page.tags.valueof(274, 1)
