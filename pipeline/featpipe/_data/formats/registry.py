"""The reader of each suffix."""

from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Any

from featcore import _files
from featcore._base import InputError, Registry
from featpipe._base import reporting_damage
from featpipe._config import ReadOptions
from featpipe._data.formats.base import Reader, StoredArray, needing_the_extra
from featpipe._data.formats.table import StoredTable

_BUILT_IN = {
    "png": "photo:PNG",
    "jpg jpeg jpe jfif": "photo:JPEG",
    "webp": "photo:WEBP",
    "bmp": "photo:BMP",
    "tif tiff btf": "tiff:TIFF",
    "wav": "sound:WAV",
    "flac": "sound:FLAC",
    "h5 hdf5 hdf nc": "hdf5:HDF5",
    "mat": "archives:MATLAB",
    "npy": "flat:NPY",
    "npz": "archives:NPZ",
    "safetensors": "flat:SAFETENSORS",
    "parquet pq": "parquet:PARQUET",
    "csv tsv csv.gz tsv.gz": "csv_rows:CSV",
}
"""A Zarr store is a folder, and is known by what it holds."""

_SECONDARY = {
    suffix: f"{__package__}.{reader}"
    for suffixes, reader in {
        "pt pth": "torch_files:TORCH",
        "arrow feather": "arrow:ARROW",
        "nii nii.gz": "instruments.nifti:NIFTI",
        "dcm dicom ima": "instruments.dicom_series:DICOM",
        "mrc mrcs map rec st ali preali ccp4 mrc.gz map.gz": "instruments.mrc:MRC",
        "edf bdf": "instruments.edf:EDF",
        "hea": "instruments.physionet:WFDB",
    }.items()
    for suffix in suffixes.split()
}
"""Other programs use several of these suffixes too, so another package's reader comes before these."""

READERS: Registry[Reader] = Registry(
    "featcore.readers",
    "featpipe:Reader",
    {suffix: f"{__package__}.{reader}" for suffixes, reader in _BUILT_IN.items() for suffix in suffixes.split()},
)


def _suffixes(file: str) -> list[str]:
    """Return a file's suffix of two parts and that of one, in lower case."""
    parts = file.rpartition("/")[2].lower().split(".")[1:]
    return [".".join(parts[-count:]) for count in (2, 1) if len(parts) >= count]


def _entry_for(file: str) -> str | None:
    suffixes = _suffixes(file)
    for suffix in suffixes:
        if READERS.is_built_in(suffix):
            return suffix
    return next((name for suffix in suffixes for name in (suffix, f".{suffix}") if name in READERS), None)


def reader_for(file: str) -> Reader | None:
    """Choose a file's reader by its suffix."""
    if entry := _entry_for(file):
        return READERS.load(entry)
    return next((resolve_name(_SECONDARY[suffix]) for suffix in _suffixes(file) if suffix in _SECONDARY), None)


def reader_packages(files: Iterable[str]) -> dict[str, str]:
    """Return the names and versions of the other packages whose readers these files need."""
    entries = sorted(filter(None, set(map(_entry_for, files))))
    return {name: version for entry in entries for name, version in READERS.package_of(entry).items()}


def format_names() -> str:
    """List the formats that are read, for a message."""
    names = (READERS.load(entry).name if READERS.is_built_in(entry) else entry for entry in READERS.names())
    secondary = (resolve_name(reader).name for reader in _SECONDARY.values())
    return ", ".join(dict.fromkeys([*names, "Zarr", "NetCDF", *secondary]))


def read_headers(path: str, reader: Reader, options: ReadOptions) -> list[Any]:
    """Return the `StoredArray`s or the `StoredTable` that a file holds."""
    _files.refuse_special_file(path)
    with reporting_damage(path), needing_the_extra(path):
        found = reader.read_headers(path, options)
    if not isinstance(found, list | tuple) or not all(isinstance(each, StoredArray | StoredTable) for each in found):
        raise InputError(f"the reader of {reader.name} must return a list of featpipe.StoredArray, not {found!r:.80}")
    for each in found:
        if isinstance(each, StoredArray) and (name := _method_among(each, "chunks", "axes", "white")):
            raise InputError(f"{type(each).__name__}.{name} must be a property, not a method")
    return list(found)


def _method_among(stored: StoredArray, *names: str) -> str | None:
    return next((name for name in names if callable(getattr(type(stored), name, None))), None)
