from .array_rows import ArrayTable, array_table, as_table
from .array_sequences import FlattenedArray
from .base import CHANNEL_NAMES, Family, Reader, StoredArray, read_box
from .choosing import NoSuchArrayError
from .companions import side_file
from .csv_rows import CsvTable
from .giving_way import NO_ROWS, SecondaryReader
from .missing import as_integers
from .photo import Photo, colour_profile
from .record_rows import RecordTable
from .record_sequences import NestedTable
from .registry import format_names, read_headers, reader_for, reader_packages
from .table import SeekableTable, SequencesError, StoredTable, as_labels
from .zarr_arrays import ZARR

__all__ = [
    "CHANNEL_NAMES",
    "NO_ROWS",
    "ZARR",
    "ArrayTable",
    "CsvTable",
    "Family",
    "FlattenedArray",
    "NestedTable",
    "NoSuchArrayError",
    "Photo",
    "Reader",
    "RecordTable",
    "SecondaryReader",
    "SeekableTable",
    "SequencesError",
    "StoredArray",
    "StoredTable",
    "array_table",
    "as_integers",
    "as_labels",
    "as_table",
    "colour_profile",
    "format_names",
    "read_box",
    "read_headers",
    "reader_for",
    "reader_packages",
    "side_file",
]
