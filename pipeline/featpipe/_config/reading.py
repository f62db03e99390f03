"""The settings that say how files are read."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class ReadOptions:
    """Holds the run file's keys that say how files are read. A reader needs only ``array``, if a file holds several."""

    array: str | None = None
    mask_nan: bool = False
    allow_missing_chunks: bool = False
    skip_unreadable: bool = False
    columns: list[str | int] | None = None
    ignore: list[str | int] | None = None
    labels: str | int | None = None
    transpose: bool = False
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: int = 0


class ReadSettings(NamedTuple):
    """Says how files are read, and the type that their values become."""

    options: ReadOptions
    dtype: np.dtype
