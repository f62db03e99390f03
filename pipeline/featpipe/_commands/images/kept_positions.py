"""Leaving out of a map the positions that a model's run masked or skipped."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from featcore._base import InputError, warn_of
from featcore._images import Box, read_slice
from featpipe._config import ReadOptions, Settings
from featpipe._data import FlattenedArray, SourceFile, headers_of


def kept_positions_in(file: SourceFile, options: ReadOptions, run: Settings) -> FlattenedArray:
    """Read a file's positions with the run's ``mask`` and ``skip_positions``. New data need not have that mask."""
    rows = run.rows
    options = replace(
        options, flatten=True, transpose=rows.transpose, skip_positions=rows.skip_positions, skip_unreadable=False
    )
    try:
        return headers_of([file], replace(options, mask=rows.mask), True)[0][0]
    except InputError as error:
        table = headers_of([file], options, True)[0][0]
        warn_of([f"The run's mask {rows.mask!r} cannot be used, so any padding is mapped too: {error}"])
        return table


@dataclass(frozen=True)
class OnlyKept:
    """Gives an array's values, with NaN at each position that is no row."""

    values: Any
    table: FlattenedArray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, box: Box) -> np.ndarray:
        is_first = self.table.transposed
        kept = np.expand_dims(self.table.is_kept(box[1:] if is_first else box[:-1]), 0 if is_first else -1)
        return np.where(kept, read_slice(self.values, box), np.nan)
