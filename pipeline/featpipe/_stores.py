"""Rows on disk, in a Zarr array or a ``.npy`` file. Each class is a small handle that workers open themselves."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec
from zarr.storage import LocalStore

from featcore._blocks import block_rows
from featcore._checks import InputError, check_version
from featcore._rows import Rows, check_layout, checked

FORMAT_VERSION = 1
"""Of the datasets that `create_rows` makes."""

_METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")


class MissingChunk(Exception):
    pass


class WholeStore(LocalStore):
    """Zarr reads an absent chunk as its fill value, without a word. This store raises instead."""

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        found = await super().get(key, *args, **kwargs)
        if found is None and not key.endswith(_METADATA):
            raise MissingChunk(key)
        if found is not None and len(found) == 0:  # an emptied shard would read as fill values too
            raise ValueError(f"{key} is empty")
        return found


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in _METADATA[:3])


@contextmanager
def reading(path: object, where: str = "", missing_hint: str = "") -> Iterator[None]:
    """Turn whatever a reader raises for a bad file into one message that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except MissingChunk as error:
        raise InputError(f"{path} lacks its chunk {error}{where}{missing_hint}") from None
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{path} is damaged or unreadable{where}: {cause}") from None


def create_array(path: str | Path, **arguments: Any) -> zarr.Array:
    """With a checksum on every chunk, and with blank chunks written too, so that an absent one is a lost one."""
    return zarr.create_array(path, compressors=[Crc32cCodec()], config={"write_empty_chunks": True}, **arguments)


def _notes(array: zarr.Array) -> dict[str, Any]:
    notes = array.attrs.get("featcore")
    return notes if isinstance(notes, dict) else {}


@dataclass(frozen=True)
class FileRows:
    path: str
    shape: tuple[int, int]
    stored_dtype: np.dtype
    dtype: np.dtype
    holes: bool

    def read(self, start: int, stop: int) -> np.ndarray:
        return checked(self._values(start, stop), self.dtype, self.path, start, self.holes)

    def _values(self, start: int, stop: int) -> np.ndarray:
        raise NotImplementedError

    def as_type(self, dtype: type) -> Self:
        return replace(self, dtype=np.dtype(dtype))


@dataclass(frozen=True)
class NpyRows(FileRows):
    @classmethod
    def open(cls, path: str, dtype: str, holes: bool) -> Self:
        with reading(path):
            array = np.lib.format.open_memmap(path, mode="r")
        check_layout(array.shape, array.dtype, path)
        return cls(path, (len(array), array.shape[1]), array.dtype, np.dtype(dtype), holes)

    def _values(self, start: int, stop: int) -> np.ndarray:
        # Mapped anew for each read: a lasting map would count the whole file as this process's memory.
        with reading(self.path):
            return np.array(np.lib.format.open_memmap(self.path, mode="r")[start:stop])


@dataclass(frozen=True)
class ZarrRows(FileRows):
    chunk_rows: int
    allow_missing: bool = False
    ours: bool = False
    patch_shape: tuple[int, ...] | None = None

    @classmethod
    def open(cls, path: str, dtype: str, holes: bool = False, allow_missing: bool = False) -> Self:
        with reading(path):
            array = zarr.open(LocalStore(path, read_only=True), mode="r")
            if isinstance(array, zarr.Group):
                inside = ", ".join(sorted(array.array_keys())[:8]) or "none"
                raise InputError(f"{path} is a Zarr group; give the path of one array in it (its arrays: {inside})")
        check_layout(array.shape, array.dtype, path)
        if packed := array.attrs.keys() & {"scale_factor", "add_offset"}:
            raise InputError(f"{path} holds packed values ({min(packed)}); save the array unpacked")
        notes = _notes(array)
        check_version(path, notes.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
        patch_shape = tuple(notes["patch_shape"]) if "patch_shape" in notes else None
        shape, ours = (array.shape[0], array.shape[1]), bool(notes)
        allow_missing &= not ours
        return cls(path, shape, array.dtype, np.dtype(dtype), holes, array.chunks[0], allow_missing, ours, patch_shape)

    @cached_property
    def _array(self) -> zarr.Array:
        return zarr.open_array((LocalStore if self.allow_missing else WholeStore)(self.path, read_only=True), mode="r")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_array"}

    def _values(self, start: int, stop: int) -> np.ndarray:
        hint = "; if it was left out for holding only the fill value, set allow_missing_chunks (for encode, as a flag)"
        with reading(self.path, f" in rows {start:,} to {stop - 1:,}", "" if self.ours else hint):
            if self._array.shards is None or self.allow_missing:
                return np.asarray(self._array[start:stop])
            return _read_whole_shards(self._array, slice(start, stop))


def _read_whole_shards(array: zarr.Array, rows: slice) -> np.ndarray:
    """The store cannot see a chunk that is absent from its shard, but such a chunk changes with the fill value."""

    def filled_with(value: int) -> np.ndarray:
        metadata: Any = replace(array.metadata, fill_value=array.dtype.type(value))
        return np.asarray(zarr.Array(zarr.AsyncArray(metadata, array.store_path))[rows])

    values = filled_with(113)
    if (suspect := values == array.dtype.type(113)).any() and (gaps := suspect & (filled_with(0) == 0)).any():
        raise MissingChunk(f"for row {rows.start + gaps.any(axis=1).argmax():,}")
    return values


def create_rows(path: Path, shape: tuple[int, int], dtype: str, **notes: Any) -> None:
    """An empty dataset whose chunks are the learners' blocks."""
    chunks = (min(block_rows(shape[1]), shape[0]), shape[1])
    notes = {"format_version": FORMAT_VERSION, **notes}
    create_array(path, shape=shape, chunks=chunks, dtype=dtype, attributes={"featcore": notes})


def copy_rows(source: Rows, target: Path, start: int, stop: int) -> int:
    """Fill whole chunks of a dataset. No other task may write to them."""
    array = zarr.open_array(target, mode="r+").with_config({"write_empty_chunks": True})
    array[start:stop] = source.read(start, stop)
    return stop - start
