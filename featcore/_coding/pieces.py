"""Joining and converting the pieces of a sparse code matrix."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from featcore._kernels.parts import Solutions


def trimmed(piece: Solutions) -> Solutions:
    """Without the spare room that the kernel was given."""
    used = piece.indptr[-1]
    if used == len(piece.data):
        return piece
    return piece._replace(indices=piece.indices[:used].copy(), data=piece.data[:used].copy())


def joined(pieces: Sequence[Solutions]) -> Solutions:
    if len(pieces) == 1:
        return pieces[0]
    return collected(pieces, sum(len(piece.status) for piece in pieces), sum(len(piece.data) for piece in pieces))


def collected(pieces: Iterable[Solutions], n_rows: int, room: int = 0) -> Solutions:
    """Join pieces as they come, so that the codes are never held twice. ``room`` is their size, if it is known."""
    indptr, status = np.zeros(n_rows + 1, np.int64), np.empty(n_rows, np.int8)
    row = used = 0
    for number, piece in enumerate(pieces):
        rows, entries = slice(row, row + len(piece.status)), slice(used, used + len(piece.data))
        if entries.stop > room:
            room = math.ceil(1.25 * entries.stop * n_rows / rows.stop)  # if the other rows are like these
        if number == 0:
            indices, data = np.empty(room, np.int32), np.empty(room, piece.data.dtype)
        elif room > len(data):
            indices.resize(room, refcheck=False)
            data.resize(room, refcheck=False)
        indices[entries], data[entries], status[rows] = piece.indices, piece.data, piece.status
        np.add(piece.indptr[1:], used, out=indptr[1:][rows], dtype=np.int64)
        row, used = rows.stop, entries.stop
    indices.resize(used, refcheck=False)
    data.resize(used, refcheck=False)
    return Solutions(indptr.astype(np.int32 if used < 2**31 else np.int64), indices, data, status)


def taken(piece: Solutions, rows: np.ndarray) -> Solutions:
    """These rows, in this order."""
    counts = np.diff(piece.indptr)[rows]
    indptr = np.concatenate([[0], np.cumsum(counts)]).astype(piece.indptr.dtype)
    places = np.repeat(piece.indptr[rows] - indptr[:-1], counts) + np.arange(indptr[-1])
    return Solutions(indptr, piece.indices[places], piece.data[places], piece.status[rows])


def as_csr(piece: Solutions, n_atoms: int) -> sparse.csr_array:
    return sparse.csr_array((piece.data, piece.indices, piece.indptr), shape=(len(piece.status), n_atoms))
