"""MRC, under its source's header or with another format's pixel size."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from featcore._images import tile_shape, tiles
from featpipe._commands.images.writers.base import OutputImage, Sink, Writer
from featpipe._commands.images.writers.gzipped import gzipped_if_named
from featpipe._commands.images.writers.mapped import MappedValues

_ANGSTROMS = 1e7
"""In a millimetre."""

_MODES = {"int8": 0, "int16": 1, "float32": 2, "uint16": 6, "float16": 12, "uint8": 6}
"""Any other type becomes float32."""


class MrcWriter(Writer):
    name, library = "MRC", "mrcfile"
    suffixes = (".mrc", ".mrcs", ".map", ".rec", ".st", ".ali", ".preali", ".ccp4", ".mrc.gz", ".map.gz")

    def check(self, target: str, image: OutputImage) -> None:
        super().check(target, image)
        if not 2 <= len(image.shape) <= 4 or image.channel_axis is not None:
            self.refuse(target, image)

    @contextmanager
    def open(self, path: str, image: OutputImage) -> Iterator[Sink]:
        from mrcfile.utils import data_dtype_from_header

        order = image.order_of("tizyx")
        with gzipped_if_named(path) as plain:
            if image.geometry.form == self.name and (image.shape, image.dtype.name) == _layout(image.source):
                header, extended = image.geometry.header[0].copy(), image.geometry.header[1].tobytes()
                dtype = image.source.dtype
            else:
                header, extended = _new_header(plain, image, tuple(image.shape[axis] for axis in order)), b""
                dtype = data_dtype_from_header(header)
            yield (values := MappedValues(plain, header.nbytes + len(extended), image.shape, dtype, order))
            header.dmin, header.dmax, header.dmean, header.rms = _statistics(values)
            with open(plain, "r+b") as file:
                file.write(header.tobytes() + extended)

    def kept(self, image: OutputImage) -> Collection[str]:
        return ("pixel size",)


def _layout(stored: Any) -> tuple[tuple[int, ...], str]:
    return stored.shape, stored.dtype.name


def _new_header(path: str, image: OutputImage, shape: tuple[int, ...]) -> Any:
    import mrcfile

    with mrcfile.new_mmap(path, shape, _MODES.get(image.dtype.name, 2)) as file:
        file.voxel_size = tuple(image.geometry.spacing.get(axis, 0) * _ANGSTROMS for axis in "xyz")
        return file.header.copy()


def _statistics(values: MappedValues) -> tuple[float, float, float, float]:
    """Return the least and the greatest value, the mean and the standard deviation, by which viewers set contrast."""
    low, high, total, squares = math.inf, -math.inf, 0.0, 0.0
    first = float(values[tuple(slice(0, 1) for _ in values.shape)].item())  # so that a large offset costs no digits
    for box in tiles(values.shape, tile_shape(values.shape, 2**22)):
        part = values[box].astype(np.float64)
        low, high = min(low, part.min()), max(high, part.max())
        total, squares = total + (part - first).sum(), squares + np.square(part - first).sum()
    mean, mean_square = total / math.prod(values.shape), squares / math.prod(values.shape)
    return low, high, first + mean, math.sqrt(max(mean_square - mean**2, 0))
