"""npy and Zarr."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import zarr

from featcore import _files
from featcore._images import tile_shape
from featpipe._commands.images.writers.base import OutputImage, Sink, Writer
from featpipe._commands.images.writers.mapped import MappedValues
from featpipe._storage import create_array, open_to_write, store_at


class NpyWriter(Writer):
    name, suffixes = "npy", (".npy",)

    @contextmanager
    def open(self, path: str, image: OutputImage) -> Iterator[Sink]:
        offset = np.lib.format.open_memmap(path, "w+", image.dtype, image.shape).offset
        yield MappedValues(path, offset, image.shape, image.dtype)


class ZarrWriter(Writer):
    name, suffixes, is_folder = "a plain Zarr array", (".zarr",), True

    @contextmanager
    def open(self, path: str, image: OutputImage) -> Iterator[Sink]:
        chunks, names = tile_shape(image.shape, 2**20), image.axes if any(image.axes) else None
        create_array(path, shape=image.shape, dtype=image.dtype, chunks=chunks, dimension_names=names)
        yield open_to_write(path)


class OmeZarrWriter(ZarrWriter):
    """Writes an OME-Zarr image of one level, if the source is one that has a scale; and else a plain array."""

    name, suffixes = "Zarr", (".ome.zarr",)

    def channels_go(self, image: OutputImage) -> int:
        return int(image.axes[:1] == ("t",)) if image.geometry.form == self.name else len(image.shape)

    def open(self, path: str, image: OutputImage) -> Any:
        if image.geometry.form != self.name:
            return super().open(path, image)
        zarr_format, about = image.geometry.header
        about = _for_own_axes(about, image) if image.is_map or image.axes != image.source.axes else about
        if zarr_format == 2 and not _files.is_url(path):  # an object store is moved into place by its zarr.json
            level = zarr.create_group(path, zarr_format=2, attributes=about).create_array(
                "0",
                shape=image.shape,
                dtype=image.dtype,
                chunks=tile_shape(image.shape, 2**20),
                chunk_key_encoding={"name": "v2", "separator": "/"},
                config={"write_empty_chunks": True},
            )
            return nullcontext(level)
        images = [{key: value for key, value in each.items() if key != "version"} for each in about["multiscales"]]
        attributes = {"ome": {"version": "0.5", **about, "multiscales": images}}
        zarr.create_group(store_at(path, write=True), attributes=attributes)
        return super().open(_files.join(path, "0"), image)


def _for_own_axes(about: dict[str, Any], image: OutputImage) -> dict[str, Any]:
    """Describe an image whose channels are not its source's. They have no names or colours, and a step of 1."""
    [scales] = about["multiscales"]
    places = [image.source.axes.index(name) if name in image.source.axes else None for name in image.axes]

    def picked(values: list[Any], new: Any) -> list[Any]:
        return [new if at is None else values[at] for at in places]

    def moved(holder: dict[str, Any]) -> dict[str, Any]:
        steps = [
            step | {key: picked(step[key], new) for key, new in (("scale", 1.0), ("translation", 0.0)) if key in step}
            for step in holder.get("coordinateTransformations", ())
        ]
        return holder | ({"coordinateTransformations": steps} if steps else {})

    axes = {"axes": picked(scales["axes"], {"name": "c", "type": "channel"})} if "axes" in scales else {}
    scales = moved(scales) | axes | {"datasets": list(map(moved, scales["datasets"]))}
    return {key: value for key, value in about.items() if key != "omero"} | {"multiscales": [scales]}
