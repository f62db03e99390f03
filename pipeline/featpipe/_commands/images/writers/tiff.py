"""TIFF, uncompressed: ImageJ's, OME or GeoTIFF if its source is, and OME for another format's pixel size."""

import math
import os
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

_NOT_IN_OME = ("float16", "int64", "uint64")


class TiffWriter(Writer):
    name, suffixes = "TIFF", (".tif", ".tiff", ".btf")

    def check(self, target: str, image: OutputImage) -> None:
        if len(image.shape) < 2 or image.source.kind == "sound":
            raise InputError(f"{target} cannot hold a signal as TIFF; name a .npy")

    @contextmanager
    def open(self, path: str, image: OutputImage) -> Iterator[Sink]:
        # A NIfTI's first axis is x, and its slices become the pages.
        order = image.order_of("wvtzyxc") if image.geometry.form == "NIfTI" else tuple(range(len(image.shape)))
        shape, options = _layout(image, order)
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

    def kept(self, image: OutputImage) -> Collection[str]:
        return ("pixel size",) * _suits_ome(image)


def _stored(top: int | None, nodata: float | None, values: np.ndarray) -> np.ndarray:
    """Clip to the bits that there are. An integer that would be read as missing takes the next value."""
    values = np.minimum(values, top) if top else values
    if nodata is None or values.dtype.kind == "f":
        return values
    return np.where(values == nodata, nodata + (1 if nodata < (top or np.iinfo(values.dtype).max) else -1), values)


def _suits_ome(image: OutputImage) -> bool:
    names = [name.replace("i", "z") for name in image.axes]
    has_axes = len(set(names)) == len(image.shape) and {"y", "x"} <= set(names) <= set("tczyx")
    return has_axes and image.dtype.name not in _NOT_IN_OME


def _layout(image: OutputImage, order: tuple[int, ...]) -> tuple[tuple[int, ...], dict[str, Any]]:
    """Return the shape that tifffile is given, and its other arguments."""
    shape, has_samples = tuple(image.shape[axis] for axis in order), image.channel_axis == order[-1]
    samples = shape[-1] if has_samples else 1
    is_rgb = samples == 3 or (samples == 4 and image.has_alpha)
    options: dict[str, Any] = {"photometric": "rgb" if is_rgb else "minisblack", "ome": False}
    shape = shape[:-1] if has_samples and samples == 1 else shape
    if samples > 1:
        options |= {"planarconfig": "contig", "extrasamples": ["unassalpha"] if image.has_alpha else None}
    axes = ""
    if image.axes and all(len(name) == 1 for name in image.axes):
        axes = "".join(image.axes[axis] for axis in order[: len(shape)]).upper()
        axes = axes[:-1] + "S" if samples > 1 else axes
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
        return geometry.header
    if not (geometry.spacing and _suits_ome(image)):
        return {}
    sizes = {f"PhysicalSize{axis.upper()}": step * _MICROMETRES for axis, step in geometry.spacing.items()}
    return {"ome": True, "metadata": sizes}


def _fitted(about: dict[str, Any], n_channels: int, n_planes: int) -> dict[str, Any]:
    """Leave out OME's lists of channels and planes unless they have one entry for each."""
    counts = {"Channel": n_channels, "Plane": n_planes}
    return {key: value for key, value in about.items() if key not in counts or len(value) == counts[key]}
