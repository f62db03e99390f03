"""Importing large libraries quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_much() -> Iterator[None]:
    """Keep the garbage collector from going through what is imported: now, later, and when the process ends.

    It is for the command and its helpers, not for the library, since all that exists by then is never collected.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
