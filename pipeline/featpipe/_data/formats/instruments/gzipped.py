"""Reading the gzipped files of instruments."""

import gzip
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

import numpy as np

from featcore import _files

_SLAB_BYTES = 2**27
"""To read any part of a gzipped file, all before it is decoded. So the parts are this large."""


def is_gzipped(path: str) -> bool:
    return path.lower().endswith(".gz")


@contextmanager
def unzipped(path: str, ahead: int = 2**16) -> Iterator[IO[bytes]]:
    """Open a file, through gzip if its name says so."""
    with _files.open_file(path, ahead) as file:
        yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_gzipped(path) else file


def gzipped_chunks(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    """Choose the slabs in which a gzipped array in C order is read."""
    return min(max(_SLAB_BYTES // max(math.prod(shape[1:]) * dtype.itemsize, 1), 1), shape[0]), *shape[1:]


def check_gzip_end(file: IO[bytes]) -> None:
    """Read on after a gzipped array's last value, since only at the end is the checksum compared."""
    while file.read(2**20):
        pass
