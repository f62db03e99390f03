"""Finding the most extreme rows, which in a mixture are the pure materials.

Successive projection (Araújo et al., 2001) takes the longest row, projects it out of the others, and repeats. Alone it
would pick outliers and noise. So it works in the rows' leading subspace, without the rows that stand alone, goes by a
direction in which several rows are extreme, and takes their median.
"""

import numpy as np

from featcore._coding import norms_of, reciprocal
from featcore._engine import generator

_MOST_VALUES = 2**22
"""Rows times atoms, or times features if those are more. Each atom costs a few passes over the rows."""

_MOST_PEERS, _ROWS_FOR_A_PEER = 15, 50
"""An atom is the median of so many rows; or of fewer, one for every so many rows that there are for each atom."""

_SPARE, _ROUNDS = 10, 5
"""Outliers show in so many more directions than there are atoms."""


def extremes(rows: np.ndarray, count: int, seed: int, affine: bool = False) -> np.ndarray:
    """Return up to ``count`` extremes of shuffled rows: the edges of their cone or, if ``affine``, their corners."""
    rows = rows[: max(_MOST_VALUES // max(count, rows.shape[1]), 4 * count)]
    rows = rows[np.nan_to_num(rows).any(axis=1)].astype(np.float64)
    if len(rows) <= count:
        return np.nan_to_num(rows)
    n_peers = min(max(len(rows) // (_ROWS_FOR_A_PEER * count), 1), _MOST_PEERS)
    rows, points = _cleaned(rows, max(count - affine, 1), n_peers, affine, seed)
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


def _cleaned(rows: np.ndarray, rank: int, n_peers: int, affine: bool, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Drop the outliers, and fill in missing values. Returns the rows, and their coordinates in the leading subspace.

    An outlier's leverage shows that fewer than ``n_peers`` rows share its direction.
    """
    missing = np.isnan(rows)
    rows = np.where(missing, np.nansum(rows, axis=0) / np.maximum((~missing).sum(axis=0), 1), rows)
    basis = generator(seed, "extremes").standard_normal((rows.shape[1], min(rank + _SPARE, rows.shape[1])))
    for _ in range(_ROUNDS):
        centre = np.median(rows, axis=0) if affine else 0.0
        norms = norms_of(centred := rows - centre)
        clipped = centred * np.minimum(reciprocal(norms), 1 / (np.median(norms) or norms.max() or 1.0))[:, None]
        basis = np.linalg.qr(clipped.T @ (clipped @ basis))[0]  # a step of subspace iteration
        scores, lengths, axes = np.linalg.svd(clipped @ basis, full_matrices=False)
        points = centred @ (leading := basis @ axes[:rank].T)
        kept = np.square(scores[:, lengths > 1e-6 * lengths[0]]).sum(axis=1) * n_peers <= 1.001
        rows = np.where(missing, points @ leading.T + centre, rows)
        if kept.mean() > 0.5:
            rows, points, missing = rows[kept], points[kept], missing[kept]
    return rows, points
