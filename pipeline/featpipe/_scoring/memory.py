"""How much the coding pass takes on at a time, and the memory that follows from that."""

from featcore._coding import Coder, working_bytes
from featcore._engine import Rows, all_blocks, block_rows
from featpipe._cluster import MemoryNeed

_PIECE_BLOCKS, _PIECE_VALUES, _PIECE_WORK = 16, 2**22, 2**37
"""A task's codes are one piece: so many blocks, or fewer where codes are dense or the atoms are very many."""

_SCORED_VALUES = 2**22
"""Scoring makes several float64 copies of its rows and their codes, so it takes only so many values at once."""


def piece_blocks(n_features: int, n_atoms: int, n_nonzero: int) -> int:
    n_rows = min(_PIECE_VALUES // n_nonzero, _PIECE_WORK // (n_atoms * n_features))
    return min(max(n_rows // block_rows(n_features), 1), _PIECE_BLOCKS)


def scored_rows(n_features: int, n_nonzero: int) -> int:
    return max(_SCORED_VALUES // max(n_features, n_nonzero), 1)


def coding_memory(rows: Rows, prepared: Rows, n_atoms: int, n_nonzero: int, coder: Coder | None) -> MemoryNeed:
    """Estimate the pass over raw ``rows``, which a model's preprocessing turns into the ``prepared`` ones."""
    (n_rows, width), size = rows.shape, rows.dtype.itemsize
    height, count = min(block_rows(width), n_rows), piece_blocks(width, n_atoms, n_nonzero)
    codes = min(count * height, n_rows) * n_nonzero * (4 + size)
    scoring = min(scored_rows(width, n_nonzero), height) * 8 * (5 * width + 4 * n_nonzero)
    model = 4 * n_atoms * prepared.shape[1] * size  # as a message too, and in float64 to score it
    encoder = working_bytes(coder, n_atoms, prepared, height)
    need = MemoryNeed.of_pass(
        prepared, encoder.prepared, model + encoder.per_thread + codes + max(2 * codes, scoring), height
    )
    return need._replace(n_tasks=-(-len(all_blocks(rows.shape)) // count))
