"""Writing a format that may be gzipped."""

import gzip
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gzipped_if_named(path: str) -> Iterator[str]:
    """Give a path for the plain file. If ``path`` ends in ``.gz``, that file is compressed into it afterwards."""
    if not path.lower().endswith(".gz"):
        yield path
        return
    yield (plain := path[: -len(".gz")])
    with open(plain, "rb") as source, gzip.GzipFile(path, "wb", compresslevel=1, mtime=0) as target:
        shutil.copyfileobj(source, target, 2**22)
    os.remove(plain)
