"""TIFF, uncompressed: ImageJ's, OME or GeoTIFF if its source is, and OME for another format's pixel size."""

import math
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tifffile

from featcore._base import InputError
from featcore._images import full_scale
from featpipe._commands.images.writers.base import OutputImage, Sink, Writer
from featpipe._commands.images.writers.mapped import MappedValues

_MICROMETRES = 1e3
"""In a millimetre."""

_GDAL_TAGS = (42112, 42113)

_OF_VALUES = ("min", "max", "Ranges", "LUTs", "Labels", "mode", "cf", "c0", "c1", "vunit", "Channel", "SignificantBits")

_IN_IMAGEJ = ("uint8", "uint16", "int16", "float32")
_NOT_IN_OME = ("float16", "int64", "uint64")


class TiffWriter(Writer):
    name, suffixes = "TIFF", (".tif", ".tiff", ".btf")

    def check(self, target: str, image: OutputImage) -> None:
        if len(image.shape) < 2 or image.source.kind == "sound":
            raise InputError(f"{target} cannot hold a signal as TIFF; name a .npy")
        if image.dtype == bool:
            self.refuse(target, image, "a .npy")

    @contextmanager
    def open(self, path: str, image: OutputImage) -> Iterator[Sink]:
        shape, options = _layout(image, order := _order(image))
        nodata = options.pop("nodata", None)
        if image.dtype.kind != "u" or image.white == full_scale(image.dtype):
            offset = tifffile.memmap(path, shape=shape, dtype=image.dtype, **options).offset
            yield MappedValues(path, offset, image.shape, image.dtype, order, partial(_stored, None, nodata))
            return
        with MappedValues.temporary(os.path.dirname(path), image.shape, image.dtype) as values:
            yield replace(values, encode=partial(_stored, int(image.white), nodata))
            # As of 12 bits, which are packed at the end.
            bits = int(image.white).bit_length()
            tifffile.imwrite(path, values.mapped().reshape(shape), bitspersample=bits, **options)

    def channels_go(self, image: OutputImage) -> int:
        """ImageJ and OME keep channels as pages, and viewers take three samples in a pixel for its colours."""
        geometry = image.geometry
        is_paged = geometry.header.keys() & {"imagej", "ome"} if geometry.form == self.name else geometry.spacing
        return len(image.shape) - 2 * bool(is_paged and image.axes[-2:] == ("y", "x"))

    def kept(self, image: OutputImage) -> Collection[str]:
        return ("pixel size",) * _suits_ome(image)

    def lost(self, image: OutputImage) -> list[str]:
        if image.geometry.form == self.name and not _suits_its_dialect(image):
            return [part for part in image.geometry.parts if part in ("pixel size", "time step")]
        return super().lost(image)


def _stored(top: int | None, nodata: float | None, values: np.ndarray) -> np.ndarray:
    """Clip to the bits that there are. An integer that would be read as missing takes the next value."""
    values = np.minimum(values, top) if top else values
    if nodata is None or values.dtype.kind == "f":
        return values
    return np.where(values == nodata, nodata + (1 if nodata < (top or np.iinfo(values.dtype).max) else -1), values)


def _page_axes(image: OutputImage) -> str:
    """Name the axes as tifffile does, in their order in the file. It is empty unless each has a letter."""
    if len(image.axes) != len(image.shape) or any(len(name) != 1 for name in image.axes):
        return ""
    axes = "".join(image.axes[axis] for axis in _order(image)).upper()
    return axes[:-1] + "S" * (image.shape[image.channel_axis] > 1) if image.channel_axis == _order(image)[-1] else axes


def _order(image: OutputImage) -> tuple[int, ...]:
    """A NIfTI's first axis is x, and its slices become the pages."""
    return image.order_of("wvtzyxc") if image.geometry.form == "NIfTI" else tuple(range(len(image.shape)))


def _suits_ome(image: OutputImage) -> bool:
    axes = _page_axes(image).replace("I", "Z")
    has_axes = re.fullmatch("[TCZ]*YXS?", axes) is not None and len(set(axes)) == len(axes)
    return has_axes and image.dtype.name not in _NOT_IN_OME


def _suits_its_dialect(image: OutputImage) -> bool:
    """Say whether an image from ImageJ's TIFF or from OME's is still one that they can hold."""
    header, axes = image.geometry.header, _page_axes(image).replace("I", "Z")
    if not header.get("imagej"):
        return not header.get("ome") or _suits_ome(image)
    is_rgb = image.dtype == np.uint8 and image.shape[-1] in (3, 3 + image.has_alpha)
    return re.fullmatch("T?Z?C?YX" + "S?" * is_rgb, axes) is not None and image.dtype.name in _IN_IMAGEJ


def _layout(image: OutputImage, order: tuple[int, ...]) -> tuple[tuple[int, ...], dict[str, Any]]:
    """Return the shape that tifffile is given, and its other arguments."""
    shape, has_samples = tuple(image.shape[axis] for axis in order), image.channel_axis == order[-1]
    samples = shape[-1] if has_samples else 1
    is_rgb = (samples == 3 and not image.is_map) or (samples == 4 and image.has_alpha)
    options: dict[str, Any] = {"photometric": "rgb" if is_rgb else "minisblack", "ome": False}
    shape = shape[:-1] if has_samples and samples == 1 else shape
    if samples > 1:
        options |= {"planarconfig": "contig", "extrasamples": ["unassalpha"] if image.has_alpha else None}
    axes = _page_axes(image)
    options |= _geometry(image)
    if options["ome"] or options.get("imagej"):  # which know no plain series of images
        axes = axes.replace("I", "Z")
    if options["ome"]:
        pages = dict(zip(axes, shape[: axes.index("Y")], strict=False))
        options["metadata"] = _fitted(options["metadata"], pages.get("C", 1), math.prod(pages.values()))
    return shape, options | ({"metadata": options.get("metadata", {}) | {"axes": axes}} if axes else {})


def _geometry(image: OutputImage) -> dict[str, Any]:
    geometry = image.geometry
    if geometry.form == TiffWriter.name:
        dialect = () if _suits_its_dialect(image) else ("ome", "imagej", "metadata")
        header = {key: value for key, value in geometry.header.items() if key not in dialect}
        return _only_places(header) if image.is_map else header
    if not (geometry.spacing and _suits_ome(image)):
        return {}
    sizes = {f"PhysicalSize{axis.upper()}": step * _MICROMETRES for axis, step in geometry.spacing.items()}
    return {"ome": True, "metadata": sizes}


def _only_places(header: dict[str, Any]) -> dict[str, Any]:
    """Leave out what describes the source's values: GDAL's scales and marker, names, colours and display ranges."""
    tags = [tag for tag in header.get("extratags", ()) if tag[0] not in _GDAL_TAGS]
    about = {key: value for key, value in header.get("metadata", {}).items() if key not in _OF_VALUES}
    return header | {"extratags": tags, "nodata": None} | ({"metadata": about} if "metadata" in header else {})


def _fitted(about: dict[str, Any], n_channels: int, n_planes: int) -> dict[str, Any]:
    """Leave out OME's lists of channels and planes unless they have one entry for each."""
    counts = {"Channel": n_channels, "Plane": n_planes}
    return {key: value for key, value in about.items() if key not in counts or len(value) == counts[key]}
