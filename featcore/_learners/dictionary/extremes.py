"""Finding the most extreme rows, which in a mixture are the pure materials.

Successive projection (Araújo et al., 2001) takes the longest row, projects it out of the others, and repeats. Alone it
would pick outliers and noise. So it works in the rows' leading subspace, goes by a direction in which several rows are
extreme, and takes their median.
"""

import numpy as np

from featcore._coding import norms_of, reciprocal
from featcore._engine import generator

_MOST_VALUES = 2**22
"""Rows times atoms, or times features if those are more. Each atom costs a few passes over the rows."""

_MOST_PEERS, _ROWS_FOR_A_PEER = 15, 50
"""An atom is the median of so many rows; or of fewer, one for every so many rows that there are for each atom."""


def extremes(rows: np.ndarray, count: int, seed: int, affine: bool = False) -> np.ndarray:
    """Return up to ``count`` extremes of shuffled rows: the edges of their cone or, if ``affine``, their corners."""
    rows = _complete(rows[: max(_MOST_VALUES // max(count, rows.shape[1]), 4 * count)])
    if len(rows) <= count:
        return rows
    n_peers = min(max(len(rows) // (_ROWS_FOR_A_PEER * count), 1), _MOST_PEERS)
    points = _in_leading_subspace(rows - np.median(rows, axis=0) if affine else rows, max(count - affine, 1), seed)
    if affine:  # corners become edges
        points = np.column_stack([points, np.full(len(points), np.median(norms_of(points)) or 1.0)])
    left, negligible = points.copy(), 1e-6 * np.median(norms_of(points))
    ranks = np.minimum([0, *2 ** np.arange((8 * n_peers - 8).bit_length())], len(rows) - 1)
    atoms = np.empty((count, rows.shape[1]))
    for number in range(count):
        if (norms := norms_of(left)).max() <= negligible:  # every direction is used up: go round again
            norms = norms_of(left := points.copy())
        # The longest rows may all be outliers, so some shorter ones are tried too.
        tried = np.argsort(-norms, kind="stable")[ranks]
        reach = (left[tried] * reciprocal(norms[tried])[:, None]) @ left.T
        best = np.partition(reach, -n_peers, axis=1)[:, -n_peers].argmax()
        peers = np.argsort(-reach[best], kind="stable")[:n_peers]
        atoms[number], direction = np.median(rows[peers], axis=0), np.median(left[peers], axis=0)
        direction /= np.linalg.norm(direction) or 1.0
        left -= np.outer(left @ direction, direction)
        left[peers] = points[peers] = 0
    return atoms


def _complete(rows: np.ndarray) -> np.ndarray:
    """Return the rows that are not blank, in float64, with each missing value as its column's mean."""
    rows = rows[np.nan_to_num(rows).any(axis=1)].astype(np.float64)
    missing = np.isnan(rows)
    return np.where(missing, np.nansum(rows, axis=0) / np.maximum((~missing).sum(axis=0), 1), rows)


def _in_leading_subspace(rows: np.ndarray, rank: int, seed: int) -> np.ndarray:
    """Return the rows' coordinates in so many leading directions. In finding those, no row outweighs a typical one."""
    if rank >= rows.shape[1]:
        return rows.copy()
    norms = norms_of(rows)
    clipped = rows * np.minimum(reciprocal(norms), 1 / (np.median(norms) or norms.max() or 1.0))[:, None]
    basis = generator(seed, "extremes").standard_normal((rows.shape[1], min(rank + 10, rows.shape[1])))
    for _ in range(4):
        basis = np.linalg.qr(clipped.T @ (clipped @ basis))[0]
    within = clipped @ basis
    return rows @ (basis @ np.linalg.eigh(within.T @ within)[1][:, -rank:])
