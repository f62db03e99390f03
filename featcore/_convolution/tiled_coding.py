"""Coding a signal of any size in tiles, which need nothing of each other and still meet without a fault.

Along each cut between tiles lies a *seam*, two atoms wide. It is coded first, with a margin that doubles until the
seam's codes no longer depend on it. It is then held fixed, which parts the tiles on its two sides exactly. Both compute
it, and get the same bits. In an image, the crossings of seams come before the seams.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from featcore._base import InputError
from featcore._convolution.codes import Activations, corner_of, with_atoms_added
from featcore._convolution.signals import SignalReader
from featcore._convolution.solver import ConvolutionalLasso
from featcore._images import Box, tile_shape, within

TILE_POSITIONS = 2**20

_FIRST_MARGIN, _LEAST_TILE = 2, 16
"""In atoms' lengths."""

_MOST_MARGIN_VALUES = 2**20
"""A seam's margin stops growing once it holds as many."""
_SEAM_PRECISION = 0.1
"""Of the tolerance, since a seam cannot follow when the tiles settle."""

_LOUDEST = 20

Cell = tuple[int, ...]
"""Along each axis, 2i stands for the inside of tile i, and 2i + 1 for the seam after it."""


def excess_over(level: float | None, window_norm: float) -> str | None:
    """Say how much larger windows are than a model's strong ones, if their codes would be dense, slow and useless."""
    if not level or window_norm <= _LOUDEST * level:
        return None
    return (
        f"the values are at least {window_norm / level:,.0f} times those that the model learned from; check their units"
    )


class CodedTile(NamedTuple):
    box: Box  # the positions that it owns; the last along an axis also owns the values after the last position
    codes: Activations  # of those, and of all that overlap them
    has_converged: bool

    @property
    def own(self) -> Activations:
        return self.codes.within(self.box)


@dataclass(frozen=True, eq=False)
class TiledCoder:
    """Codes one signal. Threads may share it."""

    lasso: ConvolutionalLasso  # whose atoms have the signal's axes
    signal: SignalReader
    baseline: tuple[int, ...] = ()
    tile_positions: int = TILE_POSITIONS  # at most, over all channels
    level: float | None = None  # of the signals that the atoms were learned from
    _seams: dict[Cell, tuple[Activations, bool]] = field(default_factory=dict, init=False)

    @cached_property
    def cuts(self) -> list[list[int]]:
        """Along each axis, where each tile begins, and then the signal's length."""
        signal, found = self.signal, []
        tile = tile_shape(signal.n_positions, min(self.tile_positions, TILE_POSITIONS) // signal.channels)
        for step, side, count, length in zip(tile, signal.size, signal.n_positions, signal.extent, strict=True):
            step = max(step, _LEAST_TILE * (side - 1))
            found.append([*range(0, max(count - step // 2, 1), step), length])
        return found

    def tiles(self) -> list[tuple[int, ...]]:
        return list(product(*(range(len(cuts) - 1) for cuts in self.cuts)))

    def box_of(self, tile: tuple[int, ...]) -> Box:
        return tuple(slice(cuts[at], cuts[at + 1]) for cuts, at in zip(self.cuts, tile, strict=True))

    def code(self, tile: tuple[int, ...]) -> CodedTile:
        inside = tuple(2 * at for at in tile)
        if self._excess:
            raise InputError(f"{self.signal.image.name} cannot be coded: {self._excess}", path=self.signal.image.name)
        parts, converged = zip(self._solve(self.lasso, inside), *map(self._seam, self._bounding(inside)), strict=True)
        return CodedTile(self.box_of(tile), Activations.joined(parts).in_order(), all(converged))

    def reconstructed(self, coded: CodedTile) -> np.ndarray:
        """Return the sum of the atoms over a tile's box, without any baseline."""
        sides = zip(coded.box, self.signal.size, strict=True)
        outer = tuple(slice(part.start - side + 1, part.stop + side - 1) for part, side in sides)
        near = coded.codes.within(
            tuple(slice(wide.start, own.stop) for wide, own in zip(outer, coded.box, strict=True))
        )
        blank = np.zeros((self.signal.channels, *(part.stop - part.start for part in outer)), self.signal.dtype)
        return with_atoms_added(blank, self.lasso.atoms, near.moved(-corner_of(outer)))[:, *within(coded.box, outer)]

    @cached_property
    def _excess(self) -> str | None:
        """Compare stretches all along the signal with the ``level``, so that an artefact does not count."""
        if not self.level:
            return None
        lengths, typical = np.minimum(np.multiply(self.signal.size, 4), self.signal.extent), []
        for share in np.linspace(0, 1, 7):
            starts = (share * (self.signal.extent - lengths)).astype(int)
            values = self.signal.read(tuple(map(slice, starts.tolist(), (starts + lengths).tolist())), self.baseline)
            typical.append(np.median(np.abs(values)))
        return excess_over(self.level, float(np.median(typical)) * math.sqrt(self.lasso.atoms[0].size))

    def _positions(self, cell: Cell) -> Box:
        found = []
        for number, cuts, side, count in zip(cell, self.cuts, self.signal.size, self.signal.n_positions, strict=True):
            at, half = number // 2, side - 1
            start, stop = cuts[at] + half * (at > 0), cuts[at + 1] - half if at + 2 < len(cuts) else count
            found.append(slice(stop, stop + 2 * half) if number % 2 else slice(start, stop))
        return tuple(found)

    def _bounding(self, cell: Cell) -> list[Cell]:
        """List the seams and the crossings around a cell. An axis that atoms do not span needs none."""
        choices = [
            [number]
            + [each for each in (number - 1, number + 1) if 0 < each < 2 * len(cuts) - 3 and each % 2 and side > 1]
            for number, cuts, side in zip(cell, self.cuts, self.signal.size, strict=True)
        ]
        return list(product(*choices))[1:]

    def _seam(self, cell: Cell) -> tuple[Activations, bool]:
        if cell not in self._seams:
            lasso, own = replace(self.lasso, tol=self.lasso.tol * _SEAM_PRECISION), self._positions(cell)
            margin, (codes, has_converged) = _FIRST_MARGIN, self._solve(lasso, cell, _FIRST_MARGIN)
            while (wider := self._region(cell, 2 * margin)) != self._region(cell, margin):
                before, margin = codes.within(own), 2 * margin
                codes, has_converged = self._solve(lasso, cell, margin, codes)
                n_values = self.signal.channels * math.prod(part.stop - part.start for part in wider)
                if n_values > _MOST_MARGIN_VALUES or self._are_alike(before, codes.within(own), own):
                    break
            self._seams[cell] = codes.within(own), has_converged
        return self._seams[cell]

    def _are_alike(self, first: Activations, second: Activations, box: Box) -> bool:
        """Say whether no atom could tell two codes apart by more than the tolerance."""
        extent = [part.stop - part.start + side - 1 for part, side in zip(box, self.signal.size, strict=True)]
        change = np.zeros((self.signal.channels, *extent), self.signal.dtype)
        for codes, sign in ((first, 1.0), (second, -1.0)):
            change = with_atoms_added(change, self.lasso.atoms, codes.moved(-corner_of(box)), sign)
        return not self.lasso.can_tell(change)

    def _region(self, cell: Cell, margin: int) -> Box:
        """Return the values that bear on a cell: its own, those of the cells that bound it, and a margin."""
        signal = self.signal
        widths = [(margin + 2 * (number % 2 == 0)) * (side - 1) for number, side in zip(cell, signal.size, strict=True)]
        return tuple(
            slice(max(part.start - width, 0), min(part.stop + width, count) + side - 1)
            for part, width, count, side in zip(
                self._positions(cell), widths, signal.n_positions, signal.size, strict=True
            )
        )

    def _solve(
        self, lasso: ConvolutionalLasso, cell: Cell, margin: int = 0, start: Activations | None = None
    ) -> tuple[Activations, bool]:
        """Code a cell and its margin, with the cells that bound it held fixed."""
        region = self._region(cell, margin)
        values, corner = self.signal.read(region, self.baseline), corner_of(region)
        is_free = np.ones(values.shape[1:], bool)
        for other in self._bounding(cell):
            is_free[within(self._positions(other), region)] = False
        if fixed := [self._seam(other)[0] for other in self._bounding(cell)]:
            values = with_atoms_added(values, lasso.atoms, Activations.joined(fixed).moved(-corner), -1.0)
        found = lasso.solve(values, is_free, None if start is None else start.moved(-corner))
        return found.codes.moved(corner), found.has_converged

    def n_values(self, tile: tuple[int, ...]) -> int:
        return math.prod(part.stop - part.start for part in self.box_of(tile))
