"""The memory that coding takes beside the rows and their codes."""

from featcore._coding.gram_encoder import GRAM_LIMIT, TILE_ROWS
from featcore._engine import Rows


def coder_bytes(n_atoms: int, rows: Rows, n_rows: int) -> int:
    """Estimate a `GramEncoder`'s bytes as it codes so many rows: unit atoms, their Gram matrix, and a tile's work."""
    width, size, height = rows.shape[1], rows.dtype.itemsize, min(n_rows, TILE_ROWS)
    gram = n_atoms**2 * size
    tile = 2 * min(height * n_atoms, 2**23) * size + rows.has_missing * 2 * height * width * size
    return n_atoms * width * size + gram * (gram <= GRAM_LIMIT) + tile
