from .array_rows import ArrayTable, as_table
from .base import CHANNEL_NAMES, Family, Reader, StoredArray, read_box
from .csv_rows import CsvTable
from .missing import as_integers
from .photo import Photo, colour_profile
from .registry import format_names, read_headers, reader_for, reader_packages
from .table import StoredTable
from .zarr_arrays import ZARR

__all__ = [
    "CHANNEL_NAMES",
    "ZARR",
    "ArrayTable",
    "CsvTable",
    "Family",
    "Photo",
    "Reader",
    "StoredArray",
    "StoredTable",
    "as_integers",
    "as_table",
    "colour_profile",
    "format_names",
    "read_box",
    "read_headers",
    "reader_for",
    "reader_packages",
]
