"""`Screen`: finding each row's most promising atoms at a fraction of the cost of correlating it with all."""

from typing import Self

import numpy as np

from featcore._coding.atoms import norms_of, reciprocal, writable_view
from featcore._kernels import GROUP_ROWS, PANEL_ATOMS, aligned, padded, screening

_LEAST_ATOMS, _WIDTHS = 1_024, range(32, 8_193)
"""With fewer atoms or features, a product of floats is as quick. With more features, the rounding drowns the scores."""


def is_worth_screening(n_atoms: int, n_features: int) -> bool:
    return n_atoms >= _LEAST_ATOMS and n_features in _WIDTHS


class Screen:
    """Ranks atoms by their products with a row, computed in bytes. Whoever takes a list scores it again exactly."""

    def __init__(self, atoms: np.ndarray, factors: np.ndarray, direction: np.ndarray) -> None:
        atoms, n_features, width = writable_view(atoms), atoms.shape[1], padded(len(atoms), np.float32)
        self._direction, self._bias = aligned((padded(n_features, np.float32),), np.float32, np.zeros), 0.0
        self._direction[:n_features] = direction
        panels = aligned((width // PANEL_ATOMS, -(-n_features // 2), PANEL_ATOMS), np.uint16)
        self._atoms = screening.RoundedAtoms(panels, np.full(width, np.nan, np.float32), np.zeros(width, np.float32))
        screening.round_atoms(atoms, factors, *self.for_rounding())

    @classmethod
    def of_unit_atoms(cls, atoms: np.ndarray, scales: np.ndarray) -> Self:
        """Rank by correlation. ``scales`` take the atoms to unit norm.

        Atoms of rows that were not centred share one strong direction, and what tells them apart would be lost in its
        rounding. So that direction is kept in float32.
        """
        some = slice(None, None, max(len(atoms) // 512, 1))
        unit = atoms[some] * scales[some, None]
        direction = np.abs(unit).sum(axis=0) * np.sign(unit.sum(axis=0))
        for _ in range(8):
            direction = (unit @ direction) @ unit
            direction /= np.linalg.norm(direction) or 1
        return cls(atoms, scales, direction)

    @classmethod
    def of_units(cls, weights: np.ndarray, biases: np.ndarray) -> Self:
        """Rank a layer's units by ``rows @ weights.T + biases``."""
        screen = cls(weights, np.ones(len(weights)), np.zeros(weights.shape[1]))
        screen.set_biases(biases)
        return screen

    def set_biases(self, biases: np.ndarray) -> None:
        self._atoms.offsets[: len(biases)], self._bias = biases, 1.0

    def for_rounding(self) -> tuple[screening.Rounding, screening.RoundedAtoms]:
        """Return what a kernel needs to round atoms into this screen."""
        return self._work(), self._atoms

    def best(self, rows: np.ndarray, count: int, by_size: bool = False) -> np.ndarray:
        """List each row's ``count`` best atoms, in no order. With ``by_size``, a score's sign does not count."""
        n_groups, rows, norms = -(-len(rows) // GROUP_ROWS), writable_view(rows), norms_of(rows)
        rounded = screening.RoundedRows(
            aligned((n_groups, self._atoms.panels.shape[1], GROUP_ROWS), np.int32, np.zeros),
            np.zeros((n_groups, GROUP_ROWS), np.int16),
            np.empty(len(rows), np.float32),
        )
        screening.round_rows(rows, reciprocal(np.where(norms > 1e-15, norms, 1)), self._bias, self._work(), rounded)
        # Each of a vector's 64 lanes keeps its own best: so many that it seldom lacks room for one of the list's.
        best, lists = aligned((len(rows), 64 * (3 + count // 40)), np.float32), np.zeros((len(rows), count), np.int32)
        best[:] = -np.inf
        screening.list_best(rounded, self._atoms, by_size, aligned((GROUP_ROWS * 64,), np.int16), best, lists)
        return lists

    def _work(self) -> screening.Rounding:
        shape = self._direction.shape
        octets = aligned(shape, np.int8)
        return screening.Rounding(self._direction, aligned(shape, np.float32, np.zeros), octets, octets.view(np.uint16))
