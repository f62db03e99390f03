"""Formats whose files often lie beside the data without being data, such as a model in a ``.pt`` file."""

from typing import ClassVar

from featpipe._data.formats.base import Reader


class SecondaryReader(Reader):
    """Reads a format that is passed over in a folder that also holds photos, sound or other arrays."""

    gives_way: ClassVar[bool] = True
