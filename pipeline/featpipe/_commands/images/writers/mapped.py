"""Writing values a box at a time to where they lie in a file, without holding them."""

import math
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np

from featcore._images import Box


@dataclass(frozen=True)
class MappedValues:
    """Values that lie in a file as in memory. A map that stayed open would count all of them as this process's."""

    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    order: tuple[int, ...] = ()  # the axes from the slowest in the file to the fastest, if that is not C order
    encode: Callable[[np.ndarray], np.ndarray] = np.asarray  # gives what is stored for some values

    def __post_init__(self) -> None:
        with open(self.path, "ab") as file:
            size = max(file.tell(), self.offset + math.prod(self.shape) * self.dtype.itemsize)
            file.truncate(size)
            if hasattr(os, "posix_fallocate"):  # on a full disk, writing to a map would kill the process
                os.posix_fallocate(file.fileno(), 0, size)

    @classmethod
    @contextmanager
    def temporary(cls, folder: str | None, shape: tuple[int, ...], dtype: np.dtype) -> Iterator[Self]:
        with tempfile.TemporaryDirectory(prefix="featcore-", dir=folder) as scratch:
            yield cls(os.path.join(scratch, "values"), 0, shape, dtype)

    def __setitem__(self, box: Box, values: np.ndarray) -> None:
        self.mapped()[box] = self.encode(values)

    def __getitem__(self, box: Box) -> np.ndarray:
        return np.array(self.mapped()[box])

    def mapped(self) -> np.ndarray:
        order = self.order or range(len(self.shape))
        stored = np.memmap(self.path, self.dtype, "r+", self.offset, tuple(self.shape[axis] for axis in order))
        return stored.transpose(np.argsort(order))
