"""Zarr v2 and v3: an array, or the one array of data in a group, such as OME-Zarr and xarray write."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import zarr
from zarr.storage import StorePath, WrapperStore

from featcore import _files
from featcore._base import Hint, InputError
from featcore._images import Box
from featpipe._base import MissingChunkError
from featpipe._config import ReadOptions
from featpipe._data.formats.base import Reader, StoredArray
from featpipe._data.formats.chunked import ChunkedArray
from featpipe._data.formats.other_unread import unread_in_zarr
from featpipe._data.formats.packing import ScaleOffset
from featpipe._data.formats.passed_over import choose_among
from featpipe._data.formats.zarr_groups import check_no_lost_array, levels_of, nodes_in, ome_images, open_node
from featpipe._storage import NOTES, read_chunk_file, store_at


@dataclass(frozen=True)
class ZarrArray(ChunkedArray):
    zarr_format: Any
    allow_missing: bool
    notes: dict[str, Any]

    @cached_property
    def _array(self) -> zarr.Array:
        store = store_at(_files.join(self.path, self.inner).rstrip("/"), whole=not self.allow_missing)
        array = zarr.open_array(store, mode="r", zarr_format=self.zarr_format)
        return zarr.Array(zarr.AsyncArray(array.metadata, StorePath(_BloscStore(store)))) if _is_blosc(array) else array

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the open array, which would carry its store's credentials into a task."""
        return {name: value for name, value in vars(self).items() if name != "_array"}

    def _values(self, box: Box) -> np.ndarray:
        if self.notes and (chunk := read_chunk_file(self._array, _files.join(self.path, self.inner), box)) is not None:
            return chunk
        if self._array.shards is None or self.allow_missing or self.dtype.kind not in "iuf":
            return np.asarray(self._array[box])
        return _read_whole_shards(self._array, box)

    def lacks_chunks(self) -> bool:
        if _files.is_web(self.path):  # whose listings, if it has any, cannot be relied on
            return False
        return self._array.nchunks_initialized < self._array.nchunks

    def allowing_missing_chunks(self) -> Self:
        return replace(self, allow_missing=True)

    @property
    def dataset_notes(self) -> dict[str, Any]:
        return self.notes


class _BloscStore(WrapperStore):
    """Refuses a cut chunk. Blosc trusts the length in a chunk's header, and would decode whatever memory follows."""

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        found = await super().get(key, *args, **kwargs)
        if found is not None and len(found) < max(int.from_bytes(found[12:16].to_bytes(), "little"), 16):
            raise ValueError(f"{key} is cut short")
        return found


def _is_blosc(array: zarr.Array) -> bool:
    """Say whether each of an array's files is one Blosc frame."""
    last: Any = array.compressors[-1] if array.compressors and array.shards is None else None
    name = last and (last.codec_id if array.metadata.zarr_format == 2 else last.to_dict()["name"])
    return name in ("blosc", "numcodecs.blosc")


def _read_whole_shards(array: zarr.Array, box: Box) -> np.ndarray:
    """Read a box, and refuse absent chunks.

    The store cannot see a chunk that is absent from its shard, but such a chunk changes with the fill value.
    """

    def filled_with(value: int) -> np.ndarray:
        metadata: Any = replace(array.metadata, fill_value=array.dtype.type(value))
        return np.asarray(zarr.Array(zarr.AsyncArray(metadata, array.store_path))[box])

    values = filled_with(113)
    if (suspect := values == array.dtype.type(113)).any() and (gaps := suspect & (filled_with(0) == 0)).any():
        first = np.unravel_index(gaps.argmax(), gaps.shape)
        raise MissingChunkError(f"at {[int(part.start + at) for part, at in zip(box, first, strict=True)]}")
    return values


def describe(path: str, options: ReadOptions) -> list[StoredArray]:
    array = open_node(path)
    inner, axes = "", ()
    if isinstance(array, zarr.Group):
        nodes = nodes_in(path, array, list(filter(None, [options.array, *options.companions])))
        if options.array is None:
            check_no_lost_array(path, nodes)
        inner, axes = _data_among(path, nodes, options)
        array = nodes[inner]
    assert isinstance(array, zarr.Array)
    attributes: dict[str, Any] = dict(array.attrs)
    # In Zarr 2, xarray keeps its marker as the fill value. Other writers leave 0 there, and mean nothing by it.
    if "_ARRAY_DIMENSIONS" in attributes and (array.fill_value or "scale_factor" in attributes):
        attributes["_FillValue"] = array.fill_value
    packing = ScaleOffset.of(attributes, array.dtype) if array.dtype.kind in "iuf" else None
    notes = attributes[NOTES] if isinstance(attributes.get(NOTES), dict) else {}
    names = tuple(str(name).lower() for name in axes or _dimensions(array))
    dtype, allow_missing = packing.dtype if packing else array.dtype, options.allow_missing_chunks and not notes
    about = inner, array.chunks, names, packing, array.metadata.zarr_format, allow_missing, notes
    return [ZarrArray(path, array.shape, dtype, *about)]


def _dimensions(array: zarr.Array) -> Any:
    return getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()


def _data_among(path: str, nodes: dict[str, Any], options: ReadOptions) -> tuple[str, Any]:
    """Choose a group's array. Returns its name, and its axes if a group above it names them."""
    arrays = {name: node for name, node in nodes.items() if isinstance(node, zarr.Array)}
    axes: dict[str, list[str]] = {}
    aside: set[str] = set()  # smaller copies, labels and coordinates
    for name, node in nodes.items():
        below = f"{name}/".lstrip("/")
        for image in ome_images(node):
            levels = [below + level for level in levels_of(image)]
            names = [axis["name"] if isinstance(axis, dict) else axis for axis in image.get("axes", "tczyx")]
            axes |= dict.fromkeys(levels, names)
            aside |= set(levels[1:]) | {other for other in arrays if other.startswith(f"{below}labels/")}
        aside |= set(f"{node.attrs.get('coordinates', '')} {node.attrs.get('bounds', '')}".split())
        if name in arrays:
            aside |= set(_dimensions(node))
    if not arrays and _files.is_web(path):
        hint = Hint("array", "name its array in the run file, with array")
        raise InputError(f"{path} is a Zarr group, and its server lists no array in it", path=path, hint=hint)
    if options.array is None:
        arrays = {name: array for name, array in arrays.items() if name not in aside and array.dtype.kind in "biuf"}
    unread = unread_in_zarr(nodes)
    shapes = {name: array.shape for name, array in arrays.items() if name.rpartition("/")[0] not in unread}
    name = choose_among(path, shapes, unread, options)
    return name, axes[name] if len(axes.get(name, ())) == arrays[name].ndim else ()


ZARR = Reader("Zarr", describe)
