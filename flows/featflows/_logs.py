"""Sending the pipeline's log to one place."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def logging_to(handler: logging.Handler, level: int) -> Iterator[None]:
    """Give the pipeline's records of this level and above to a handler, and keep them from the root logger."""
    log = logging.getLogger("featpipe")
    before, propagate = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(level)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(before)
        log.propagate = propagate
