"""The memory that coding takes beside the rows and their codes."""

from typing import NamedTuple

import numpy as np

from featcore._coding.gram_limit import LEAST_LIMIT, gram_bytes, gram_fits
from featcore._coding.screen import is_worth_screening
from featcore._engine import Rows

TILE_ROWS = 4_096
"""The most rows whose correlations are made by one matrix product. With fewer, Python's share of the time shows."""

TILE_BYTES = 2**25
"""In OMP in rounds, a tile's rows keep about so much from round to round."""


class CoderBytes(NamedTuple):
    prepared: int  # what threads share
    per_thread: int


def gram_encoder_bytes(n_atoms: int, rows: Rows, n_rows: int, lean: bool = False) -> CoderBytes:
    """Estimate a `GramEncoder` as it codes so many rows: unit atoms, their Gram matrix, and a tile's work."""
    width, size, height = rows.shape[1], rows.dtype.itemsize, min(n_rows, TILE_ROWS)
    gram = gram_bytes(n_atoms, rows.dtype)
    has_gram = gram <= LEAST_LIMIT if lean else gram_fits(n_atoms, rows.dtype)
    tile = 2 * min(height * n_atoms, 2**23) * size + rows.has_missing * 2 * height * width * size
    return CoderBytes(n_atoms * width * size + gram * has_gram, tile)


def float64_bytes(n_atoms: int, rows: Rows, n_rows: int) -> CoderBytes:
    """Estimate an encoder that works in float64 whatever the rows' type, on copies of the atoms and of the rows."""
    width, wide = rows.shape[1], np.dtype(np.float64)
    gram = gram_bytes(n_atoms, wide) * gram_fits(n_atoms, wide)
    height = min(n_rows, TILE_ROWS)
    return CoderBytes(3 * 8 * n_atoms * width + gram, 8 * (2 * min(height * n_atoms, 2**23) + 3 * height * width))


def rounds_bytes(n_atoms: int, rows: Rows) -> CoderBytes:
    """Estimate a `RoundsEncoder`. Without a `Screen`, it lists atoms in the rows' own type."""
    screens = is_worth_screening(n_atoms, rows.shape[1]) and not rows.has_missing
    copy = n_atoms * rows.shape[1] * (1 if screens else rows.dtype.itemsize)
    return CoderBytes(copy, 2 * TILE_BYTES + copy * rows.has_missing)
