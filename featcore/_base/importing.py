"""Importing large libraries quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_much() -> Iterator[None]:
    """Keep the garbage collector from going through what is imported: now, later, and when the process ends.

    It is for a process that featcore owns, since whatever else exists by then is never collected either.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
