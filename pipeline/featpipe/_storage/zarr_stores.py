"""Zarr stores, at a path or a URL, that do not hide a lost chunk."""

import asyncio
import json
import posixpath
from typing import Any

import google_crc32c
import numpy as np
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.abc.store import RangeByteRequest, Store
from zarr.codecs import BytesCodec, Crc32cCodec
from zarr.storage import FsspecStore, LocalStore, MemoryStore, WrapperStore

from featcore import _files
from featcore._images import Box
from featpipe._base import MissingChunkError

MARKERS = _files.ZARR_MARKERS

_METADATA = (*MARKERS, ".zattrs", ".zmetadata")

_OUR_CODECS = BytesCodec(endian="little"), Crc32cCodec()


class _WholeStore(WrapperStore):
    """Raises for an absent chunk, which Zarr would silently read as its fill value."""

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        found = await super().get(key, *args, **kwargs)
        if found is None and not key.endswith(_METADATA):
            raise MissingChunkError(key)
        if found is not None and len(found) == 0:  # an emptied shard would read as fill values too
            raise ValueError(f"{key} is empty")
        return found


class _RemoteStore(FsspecStore):
    """Raises its server's faults as such, so that none is taken for damage."""

    location = ""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        try:
            with _files.fetching(location := _files.join(self.location or self.path, key)):
                found = await super().get(key, prototype, byte_range)
        except PermissionError:  # Zarr asks for the metadata of every version, of which some is always absent
            if key.endswith(_METADATA) and await asyncio.to_thread(_files.denies_absent_files, self.location):
                return None
            raise
        asked = byte_range.end - byte_range.start if isinstance(byte_range, RangeByteRequest) else None
        if found is not None and len(found) > (asked or getattr(byte_range, "suffix", len(found))):
            raise _files.without_ranges(location)
        return found


class _FolderStore(WrapperStore):
    """Makes folders on a file system that has real ones, such as SFTP, where fsspec's store would not."""

    async def set(self, key: str, value: Any) -> None:
        self._make_folder(key)
        await super().set(key, value)

    async def set_if_not_exists(self, key: str, value: Any) -> None:
        self._make_folder(key)
        await super().set_if_not_exists(key, value)

    def _make_folder(self, key: str) -> None:
        store: Any = self._store
        store.fs.sync_fs.makedirs(posixpath.dirname(f"{store.path}/{key}"), exist_ok=True)


def store_at(location: str, *, write: bool = False, whole: bool = False) -> Store:
    store: Store
    if _files.is_url(location):
        fs, path = _files.filesystem(location)
        native = _files.filesystem(location, asynchronous=True)[0] if fs.async_impl else None
        store = _RemoteStore(native or AsyncFileSystemWrapper(fs, asynchronous=True), not write, path)
        store.location = location
        store = _FolderStore(store) if write and not fs.async_impl else store
    else:
        store = LocalStore(location, read_only=not write)
    return _WholeStore(store) if whole else store


def is_zarr(location: str) -> bool:
    if _files.is_web(location):
        return _files.is_web_store(location)
    return any(_files.kind_of(_files.join(location, name)) == "file" for name in MARKERS)


def attributes_of(location: str) -> dict[str, Any]:
    return dict(zarr.open(store_at(location), mode="r").attrs)


def create_array(location: str, **arguments: Any) -> None:
    """Create an array with a checksum on each chunk. Blank chunks are written too, so an absent one is a lost one."""
    config, files = {"write_empty_chunks": True}, dict[str, Any]()
    zarr.create_array(MemoryStore(files), compressors=[Crc32cCodec()], config=config, **arguments)  # type: ignore[arg-type]
    _put(location, files)


def create_group(location: str, attributes: dict[str, Any] | None = None) -> None:
    files: dict[str, Any] = {}
    zarr.create_group(MemoryStore(files), attributes=attributes)
    _put(location, files)


def _put(location: str, files: dict[str, Any]) -> None:
    """Write a store's files over what is there.

    Zarr would refuse that, or first delete what an earlier run of the task has finished.
    """
    for key, content in files.items():
        _files.make_folder(posixpath.dirname(path := _files.join(location, key)))
        _files.write_bytes(path, content.as_numpy_array().data)


def open_to_read(location: str) -> zarr.Array:
    """Open one of our own arrays."""
    return zarr.open_array(store_at(location, whole=True), mode="r", zarr_format=3)


def check_group(location: str) -> None:
    """Raise unless one of our own groups is as any Zarr reader needs it. This one would overlook a damaged key."""
    if json.loads(_files.read_bytes(_files.join(location, MARKERS[0]))).get("zarr_format") != 3:
        raise ValueError(f"the {MARKERS[0]} of {posixpath.basename(location)} is not Zarr's")


def read_chunk_file(array: zarr.Array, location: str, box: Box) -> np.ndarray | None:
    """Read a box straight from its file, if it is one intact, local chunk as `create_array` stores it.

    Otherwise return None, and leave it to Zarr to read the box or to report the damage. This takes a third of Zarr's
    time, which is more than a tenth of a whole PCA run.
    """
    place = tuple(part.start // size for part, size in zip(box, array.chunks, strict=True))
    whole = tuple(slice(at * size, (at + 1) * size) for at, size in zip(place, array.chunks, strict=True))
    if box != whole or _files.is_url(location) or getattr(array.metadata, "codecs", None) != _OUR_CODECS:
        return None
    try:
        content = np.fromfile(_files.join(location, array.metadata.encode_chunk_key(place)), np.uint8)
        values, checksum = content[:-4], int.from_bytes(content[-4:], "little")
        chunk = values.view(array.dtype.newbyteorder("<")).reshape(array.chunks)
    except (OSError, ValueError):
        return None
    return chunk if google_crc32c.value(values) == checksum else None


def open_to_write(location: str) -> zarr.Array:
    """Open one of our own arrays for writing. Two tasks must never write to one chunk."""
    array = zarr.open_array(store_at(location, write=True), mode="r+", zarr_format=3)
    return array.with_config({"write_empty_chunks": True})


def remove_store(location: str) -> None:
    """Remove one of our own stores. Its metadata goes first, so that what is left meanwhile does not open."""
    _files.remove(_files.join(location, MARKERS[0]))
    _files.remove(location)
