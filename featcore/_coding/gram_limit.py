"""How large a Gram matrix may be. Codes with and without one differ in rounding, so a run settles this once."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from featcore._base import usable_memory
from featcore._kernels import padded

LEAST_LIMIT = 512 * 2**20
"""A Gram matrix of so many bytes is made on any machine."""

_SHARE = 4
"""A larger one may take one part in so many of the memory. A learner holds two at times, and much else."""

_settled: ContextVar[int | None] = ContextVar("gram_limit", default=None)


def gram_bytes(n_atoms: int, dtype: np.dtype) -> int:
    return n_atoms * padded(n_atoms, dtype) * dtype.itemsize


def gram_limit_for(memory: int) -> int:
    """Return the limit for a process that may use so many bytes."""
    return max(memory // _SHARE, LEAST_LIMIT)


def gram_fits(n_atoms: int, dtype: np.dtype) -> bool:
    size, limit = gram_bytes(n_atoms, dtype), _settled.get()
    if limit is None:
        return size <= LEAST_LIMIT or size <= gram_limit_for(usable_memory())
    return size <= limit


@contextmanager
def limiting_gram(limit: int | None) -> Iterator[None]:
    """Put this limit in place of the one that follows from this machine's memory. None changes nothing."""
    token = _settled.set(_settled.get() if limit is None else limit)
    try:
        yield
    finally:
        _settled.reset(token)
