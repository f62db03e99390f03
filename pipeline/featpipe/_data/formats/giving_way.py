"""Formats whose files often lie beside the data without being data, such as a ``.map`` or a model's ``.pt``."""

from typing import ClassVar

from featpipe._config import ReadOptions
from featpipe._data.formats.base import Reader, StoredArray


class SecondaryReader(Reader):
    """Reads a format that is passed over in a folder that also holds data in another format."""

    gives_way: ClassVar[bool] = True


def _no_headers(path: str, options: ReadOptions) -> list[StoredArray]:
    return []


NO_ROWS = SecondaryReader("Arrow", _no_headers, "tables")
"""Stands for the reader of a file that lies beside a dataset's own, and is no part of it."""
