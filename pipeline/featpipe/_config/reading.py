"""The settings that say how files are read."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class ReadOptions:
    """The run-file keys that control how files are read.

    A custom `Reader` needs only ``array``, which selects an array in a file that holds several.
    """

    array: str | None = None
    mask_nan: bool = False
    allow_missing_chunks: bool = False
    skip_unreadable: bool = False
    columns: list[str | int] | None = None
    ignore: list[str | int] | None = None
    labels: str | int | list[str | int] | None = None
    transpose: bool = False
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: int = 0
    flatten: bool = False
    mask: str | None = None
    skip_positions: list[int] | None = None

    @property
    def label_list(self) -> list[str | int]:
        return [] if self.labels is None else self.labels if isinstance(self.labels, list) else [self.labels]

    @property
    def companions(self) -> list[str]:
        """The names of the mask and of the labels, which are not the data."""
        return [name for name in (self.mask, *self.label_list) if isinstance(name, str)]


class ReadSettings(NamedTuple):
    """Says how files are read, and the type that their values become."""

    options: ReadOptions
    dtype: np.dtype
