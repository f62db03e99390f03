"""OMP in rounds: each lists a row's most promising atoms, and takes some steps among those alone."""

import numpy as np

from featcore._coding.atoms import norms_of, reciprocal, stretch_to_unit
from featcore._coding.kernel_encoder import KernelEncoder
from featcore._coding.memory import TILE_BYTES
from featcore._coding.screen import Screen, is_worth_screening
from featcore._coding.solver import empty_active_set
from featcore._kernels import UNSEEN, CodeBatch, StoppingRule, aligned, padded, rounds, top_k

USUAL_ROUNDS = 6

_LENGTHENING = 1.8
"""Round r of R ends after (r/R) to this power of the steps. The first steps change the residual most."""

_LEAST_LISTED, _LISTED_A_STEP, _ATOMS_A_LISTED = 16, 6, 3_000
"""A list has a few atoms for each of its round's steps. Among very many, more come close to the best."""


def round_ends(n_nonzero: int, n_rounds: int) -> list[int]:
    """Return the number of atoms after each round."""
    count = min(n_rounds, n_nonzero)
    return [max(round(n_nonzero * (number / count) ** _LENGTHENING), number) for number in range(1, count + 1)]


def plan_rounds(n_nonzero: int, n_rounds: int, n_atoms: int) -> tuple[tuple[int, int], ...]:
    """Return each round's steps, and the length of its lists."""
    each = max(_LISTED_A_STEP, n_atoms // _ATOMS_A_LISTED)
    steps = np.diff([0, *round_ends(n_nonzero, n_rounds)]).tolist()
    return tuple((count, min(_LEAST_LISTED + each * count, n_atoms)) for count in steps)


class RoundsEncoder(KernelEncoder):
    """Runs OMP with no Gram matrix. Beside the atoms, it holds one byte for each of their values."""

    def __init__(self, atoms: np.ndarray, stop: StoppingRule, n_rounds: int, positive: bool) -> None:
        super().__init__(atoms)
        self._stop, self._positive = stop._replace(n_nonzero=min(stop.n_nonzero, *atoms.shape)), positive
        self._ends = round_ends(self._stop.n_nonzero, n_rounds)

    def _screens(self, has_missing: bool) -> bool:
        return not has_missing and is_worth_screening(*self.atoms.shape)

    def _screen(self) -> Screen:
        return Screen.of_unit_atoms(self.atoms, self._once(self._scales))

    def _tile_rows(self, dtype: np.dtype, has_missing: bool) -> int:
        (n_atoms, n_features), room = self.atoms.shape, padded(self._stop.n_nonzero + 1, np.float64)
        values = 4 * n_features + (0 if self._screens(has_missing) else 2 * n_atoms)
        return min(max(TILE_BYTES // (8 * room**2 + values * dtype.itemsize), 1), 1_024)

    def _code_tile(self, rows: np.ndarray, has_missing: bool, resolution: float) -> CodeBatch:
        (n_atoms, n_features), dtype, capacity = self.atoms.shape, rows.dtype, self._stop.n_nonzero
        pursuits, scales = _start(rows, capacity, has_missing, resolution), self._once(self._scales)
        counts = [count for _, count in plan_rounds(capacity, len(self._ends), n_atoms)]
        n_places = capacity + max(counts) + 1
        near = rounds.Candidates(
            aligned((n_places, pursuits.rows.shape[1]), dtype, np.zeros),
            np.empty(n_places, np.int32),
            np.empty(n_places),
            np.empty(n_places, dtype),
        )
        spare = empty_active_set(dtype, n_places, capacity)
        spare.signs[:] = 1
        stretch = None
        if has_missing:
            stretch = stretch_to_unit(self._once(self._unit, dtype)[0], pursuits.observed[:, :n_features])
        # The last round is repeated for rows whose list ran out, as when it held copies of a few atoms.
        for until, count in [*zip(self._ends, counts, strict=True), *[(capacity, counts[-1])] * capacity]:
            if len(open_rows := np.flatnonzero(pursuits.is_open & (pursuits.counts < capacity))) == 0:
                break
            residuals = pursuits.residuals[open_rows, :n_features]
            lists = self._list(residuals, count, None if stretch is None else stretch[open_rows])
            rounds.take_round(
                self.atoms, scales, UNSEEN, pursuits, open_rows, lists, self._stop, until, self._positive, near, spare
            )
        return _codes_of(pursuits, n_atoms)

    def _list(self, residuals: np.ndarray, count: int, stretch: np.ndarray | None) -> np.ndarray:
        """List the atoms that are most correlated with each residual."""
        if self._screens(stretch is not None):
            return self._once(self._screen).best(residuals, count, by_size=not self._positive)
        scores = residuals @ self._once(self._unit, residuals.dtype)[0].T
        if stretch is not None:
            scores *= stretch
        if not self._positive:
            np.abs(scores, out=scores)
        scores[:, len(self.atoms) :] = -np.inf
        lists = np.empty((len(scores), count), np.int32)
        top_k(scores, np.empty(lists.shape, scores.dtype), lists)
        return lists


def _start(rows: np.ndarray, capacity: int, has_missing: bool, resolution: float) -> rounds.Pursuits:
    (n_rows, n_features), dtype, room = rows.shape, rows.dtype, padded(capacity + 1, np.float64)
    unit, residuals = aligned((2, n_rows, padded(n_features, dtype)), dtype, np.zeros)
    observed = np.zeros((n_rows * has_missing, unit.shape[1]), dtype)
    if has_missing:
        observed[:, :n_features] = ~np.isnan(rows)
        rows = np.nan_to_num(rows)
    norms = norms_of(rows)
    np.multiply(rows, reciprocal(norms)[:, None], out=unit[:, :n_features], casting="same_kind")
    residuals[:] = unit
    return rounds.Pursuits(
        rows=unit,
        observed=observed,
        norms=norms,
        residuals=residuals,
        chosen=np.empty((n_rows, capacity), np.int32),
        sizes=np.zeros((n_rows, room)),
        data=np.empty((n_rows, capacity), dtype),
        factors=aligned((n_rows, capacity + 1, room), np.float64),
        counts=np.zeros(n_rows, np.int64),
        status=np.zeros(n_rows, np.int8),
        is_open=norms > 0,
        rounding=float(np.finfo(dtype).eps),
        resolution=resolution,
    )


def _codes_of(pursuits: rounds.Pursuits, n_atoms: int) -> CodeBatch:
    used = np.arange(pursuits.chosen.shape[1]) < pursuits.counts[:, None]
    order = np.argsort(np.where(used, pursuits.chosen, n_atoms), axis=1)
    indices, data = (np.take_along_axis(each, order, axis=1)[used] for each in (pursuits.chosen, pursuits.data))
    return CodeBatch(np.append(0, np.cumsum(pursuits.counts)).astype(np.int32), indices, data, pursuits.status)
