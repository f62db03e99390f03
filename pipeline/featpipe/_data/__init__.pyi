from .formats import CHANNEL_NAMES, Family, Photo, Reader, StoredArray, StoredTable, ZARR, as_integers, colour_profile, read_box, read_headers, reader_for, reader_packages
from .inputs import Dataset, Input, PatchInput, RowInput, UNKNOWN_ROWS, load_in_stages
from .patches import PLANES, has_slices_as_channels, layouts_of, named_channel_axis
from .rows import RowFilter, ShardRows, filter_rows
from .sources import Skipped, Source, SourceFile, find_files, find_source, headers_of, headers_on_workers, skip_or_raise

__all__ = ['CHANNEL_NAMES', 'Dataset', 'Family', 'Input', 'PLANES', 'PatchInput', 'Photo', 'Reader', 'RowFilter', 'RowInput', 'ShardRows', 'Skipped', 'Source', 'SourceFile', 'StoredArray', 'StoredTable', 'UNKNOWN_ROWS', 'ZARR', 'as_integers', 'colour_profile', 'filter_rows', 'find_files', 'find_source', 'has_slices_as_channels', 'headers_of', 'headers_on_workers', 'layouts_of', 'load_in_stages', 'named_channel_axis', 'read_box', 'read_headers', 'reader_for', 'reader_packages', 'skip_or_raise']
