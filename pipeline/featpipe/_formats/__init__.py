"""One reader for each format. Each gives a file's header; the values are read later, on a worker, a part at a time."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, Literal, NamedTuple

from featpipe._formats.base import Options, reading

Family = Literal["photos", "sound", "arrays", "tables"]


class Format(NamedTuple):
    name: str
    family: Family
    reader: str  # a module here and its function; imported on first use, since most runs need only one


ZARR = Format("Zarr", "arrays", "zarr_arrays.describe")
CSV = Format("CSV", "tables", "csv_rows.describe")

_SUFFIXES = {
    "png": Format("PNG", "photos", "photo.describe"),
    "jpg jpeg jpe jfif": Format("JPEG", "photos", "photo.describe"),
    "webp": Format("WebP", "photos", "photo.describe"),
    "bmp": Format("BMP", "photos", "photo.describe"),
    "tif tiff btf": Format("TIFF", "photos", "tiff.describe"),
    "wav": Format("WAV", "sound", "sound.describe"),
    "flac": Format("FLAC", "sound", "sound.describe"),
    "h5 hdf5 hdf nc": Format("HDF5", "arrays", "hdf5.describe"),
    "mat": Format("MATLAB", "arrays", "archives.describe_mat"),
    "npy": Format("npy", "arrays", "flat.describe_npy"),
    "npz": Format("npz", "arrays", "archives.describe_npz"),
    "safetensors": Format("safetensors", "arrays", "flat.describe_safetensors"),
    "parquet pq": Format("Parquet", "tables", "parquet.describe"),
    "csv tsv csv.gz tsv.gz": CSV,
}
_BY_SUFFIX = {suffix: found for suffixes, found in _SUFFIXES.items() for suffix in suffixes.split()}

NAMES = ", ".join(found.name for found in (*_SUFFIXES.values(), ZARR))


def format_of(file: str) -> Format | None:
    """By its suffix, in any letter case."""
    stem, _, suffix = file.rpartition("/")[2].lower().rpartition(".")
    return _BY_SUFFIX.get(f"{stem.rpartition('.')[2]}.gz" if suffix == "gz" else suffix) if stem else None


def describe(path: str, found: Format, options: Options) -> list[Any]:
    """The `Stored` arrays or the `Table` that a file holds."""
    reader = _reader(found.reader)
    with reading(path):
        return reader(path, options)


@cache
def _reader(name: str) -> Callable[[str, Options], list[Any]]:
    module, function = name.split(".")
    return getattr(import_module(f"{__name__}.{module}"), function)
