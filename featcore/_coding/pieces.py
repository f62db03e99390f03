"""Joining and converting the pieces of a sparse code matrix."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from featcore._kernels.parts import Solutions


def trimmed(piece: Solutions) -> Solutions:
    """Without the spare room that the kernel was given."""
    used = piece.indptr[-1]
    return piece._replace(indices=piece.indices[:used].copy(), data=piece.data[:used].copy())


def joined(pieces: Sequence[Solutions]) -> Solutions:
    if len(pieces) == 1:
        return pieces[0]
    starts = np.cumsum([0] + [piece.indptr[-1] for piece in pieces])
    indptr = np.concatenate([piece.indptr[:-1] + at for piece, at in zip(pieces, starts, strict=False)] + [starts[-1:]])
    return Solutions(
        indptr.astype(np.int32 if starts[-1] < 2**31 else np.int64),
        np.concatenate([piece.indices for piece in pieces]),
        np.concatenate([piece.data for piece in pieces]),
        np.concatenate([piece.status for piece in pieces]),
    )


def taken(piece: Solutions, rows: np.ndarray) -> Solutions:
    """These rows, in this order."""
    counts = np.diff(piece.indptr)[rows]
    indptr = np.concatenate([[0], np.cumsum(counts)]).astype(piece.indptr.dtype)
    places = np.repeat(piece.indptr[rows] - indptr[:-1], counts) + np.arange(indptr[-1])
    return Solutions(indptr, piece.indices[places], piece.data[places], piece.status[rows])


def as_csr(piece: Solutions, n_atoms: int) -> sparse.csr_array:
    return sparse.csr_array((piece.data, piece.indices, piece.indptr), shape=(len(piece.status), n_atoms))
