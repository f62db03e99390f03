"""Coding against dictionaries that are too large for a Gram matrix, or for making its rows one at a time.

Each row keeps a short list of candidate atoms. A round correlates every row's residual with all
atoms in one matrix product, adds the most promising to the list, and runs the coder's usual kernel
on the list's own small Gram matrix, in float64. A greedy coder gains one atom and one step a
round, and so retraces the choices that it would have made among all atoms. The lasso gains several,
and is done when no atom outside the list breaks its optimality conditions.
"""

import numpy as np

from featcore._coding import pieces
from featcore._coding.atoms import UNSEEN, gram_of, no_holes, norms_of, reciprocal, stretch_to_unit
from featcore._coding.coder import Coder, Greedy
from featcore._coding.lasso import Lasso
from featcore._coding.lp import Lp
from featcore._kernels.candidates import gather, nominate, subtract_codes
from featcore._kernels.greedy import least_distance
from featcore._kernels.parts import CUT_SHORT, Problems, Solutions
from featcore._kernels.simd import padded

_BATCH_VALUES = 2**19
"""Rows are solved in batches whose candidate atoms and Gram matrices hold about this many values."""


class _Tile:
    """The rows that are still being coded, with their candidates and residuals."""

    def __init__(self, rows: np.ndarray, atoms: np.ndarray, unit: np.ndarray, resolution: float) -> None:
        self.atoms, self.unit, self.resolution = atoms, unit, resolution
        missing = np.isnan(rows)
        self.observed = (~missing).astype(np.float64)
        self.rows = np.where(missing, 0, rows).astype(np.float64)
        self.residuals = self.rows.copy()
        self.norms = norms_of(self.rows)
        self.candidates = np.empty((len(rows), 0), np.int32)  # -1 marks an empty place
        self.places = np.arange(len(rows))
        self.stretch = np.ones((1, len(unit)), unit.dtype)  # to unit norm over the observed entries
        if missing.any():
            self.stretch = stretch_to_unit(unit, self.observed)
        self._finished: list[tuple[np.ndarray, Solutions]] = []

    def correlations(self, vectors: np.ndarray) -> np.ndarray:
        """With every atom at unit norm, as shares of each row's norm, so that no scale overflows."""
        found = (vectors * reciprocal(self.norms)[:, None]).astype(self.unit.dtype) @ self.unit.T
        found *= self.stretch
        return found

    def add_best(self, scores: np.ndarray, count: int) -> np.ndarray:
        """List up to ``count`` more atoms whose scores are above zero. Returns the rows that gained any."""
        used = self.candidates.shape[1]
        self.candidates = np.pad(self.candidates, ((0, 0), (0, count)), constant_values=-1)
        nominate(scores, self.candidates, used, np.empty(count, scores.dtype))
        return self.candidates[:, used] >= 0

    def solve(self, coder: Coder, budget: int) -> Solutions:
        (n_rows, n_features), count = self.rows.shape, self.candidates.shape[1]
        width = padded(count, np.float64)
        batch = max(1, _BATCH_VALUES // (count * (n_features + width)))
        found = []
        for start in range(0, n_rows, batch):
            part = slice(start, start + batch)
            listed = self.candidates[part]
            unit = np.empty((len(listed), count, n_features))
            scales, correlations = np.zeros((2, len(listed), width))
            gather(self.atoms, listed, self.rows[part], self.observed[part], UNSEEN, unit, scales, correlations)
            gram, rounding = gram_of(unit, scales, coder), float(np.finfo(np.float64).eps)
            problems = Problems(
                gram, scales, correlations, self.norms[part], rounding, self.resolution, budget, no_holes(gram.dtype)
            )
            found.append(pieces.trimmed(coder._solve(problems, n_features)))
        codes = pieces.joined(found)
        self.residuals = np.empty_like(self.rows)
        subtract_codes(self.atoms, self.candidates, codes, self.rows, self.observed, self.residuals)
        return codes

    def finish(self, codes: Solutions, done: np.ndarray) -> None:
        if not done.any():
            return
        self._finished.append((self.places[done], pieces.taken(codes, np.flatnonzero(done))))
        if len(self.stretch) > 1:
            self.stretch = self.stretch[~done]
        for name in ("rows", "observed", "residuals", "norms", "candidates", "places"):
            setattr(self, name, getattr(self, name)[~done])

    def result(self) -> Solutions:
        places, parts = zip(*self._finished, strict=True)
        codes = pieces.taken(pieces.joined(parts), np.argsort(np.concatenate(places)))
        ordered = pieces.as_csr(codes, len(self.atoms)).sorted_indices()
        return codes._replace(indices=ordered.indices, data=ordered.data.astype(self.unit.dtype))


def code_without_gram(
    rows: np.ndarray, atoms: np.ndarray, unit: np.ndarray, coder: Coder, resolution: float
) -> Solutions:
    """Code a tile of rows, in which a NaN is a missing value. ``unit`` is the atoms at unit norm, padded."""
    if len(rows) == 0:
        return Solutions(np.zeros(1, np.int32), np.empty(0, np.int32), np.empty(0, unit.dtype), np.empty(0, np.int8))
    tile = _Tile(rows, atoms, unit, resolution)
    if isinstance(coder, Greedy):
        _pursue(tile, coder)
    else:
        assert isinstance(coder, Lasso | Lp)
        _screen(tile, coder)
    return tile.result()


def _pursue(tile: _Tile, coder: Greedy) -> None:
    budget = coder._budget(*tile.atoms.shape)
    by_residual = getattr(coder, "selection", None) == "residual"
    distances = np.ones((len(tile.rows), len(tile.unit)), tile.unit.dtype) if by_residual else None
    steps = 0
    while len(tile.rows):
        scores = tile.correlations(tile.residuals)
        if not getattr(coder, "positive", False):
            np.abs(scores, out=scores)
        if distances is not None:
            scores /= np.sqrt(np.maximum(distances, least_distance(float(np.finfo(distances.dtype).eps))))
        tile.add_best(scores, 1)
        steps += 1
        allowed = min(steps, budget)
        if steps == len(tile.atoms):  # MP can take thousands of steps: with every atom listed, take them all
            tile.candidates[:], allowed = np.arange(steps), budget
        before = tile.residuals
        codes = tile.solve(coder, allowed)
        done = (codes.status != CUT_SHORT) | (allowed == budget)
        if distances is not None:  # the residual moved along the new atom's orthogonalised direction
            moved = before - tile.residuals
            distances -= np.square(tile.correlations(moved * (tile.norms * reciprocal(norms_of(moved)))[:, None]))
            distances = distances[~done]
        tile.finish(codes, done)


def _screen(tile: _Tile, coder: Lasso | Lp) -> None:
    lasso = coder if isinstance(coder, Lasso) else coder._first_lasso()
    budget, eps = lasso._budget(*tile.atoms.shape), np.finfo(tile.unit.dtype).eps
    scales = np.zeros(len(tile.unit), tile.unit.dtype)
    scales[: len(tile.atoms)] = reciprocal(norms_of(tile.atoms))
    codes = None
    while len(tile.rows):
        scores = tile.correlations(tile.residuals)
        if not lasso.positive:
            np.abs(scores, out=scores)
        share = reciprocal(tile.norms)[:, None]
        scores -= (lasso._alpha() * share).astype(scores.dtype) * lasso._weights(scales * tile.stretch)
        scores -= (4 * eps * norms_of(tile.residuals)[:, None] * share).astype(scores.dtype)
        gained = tile.add_best(scores, max(16, tile.candidates.shape[1] // 4))
        if codes is not None and not gained.all():
            tile.finish(codes if coder is lasso else tile.solve(coder, budget), ~gained)
        if len(tile.rows):
            codes = tile.solve(lasso, budget)
