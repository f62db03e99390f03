"""A convolutional model's codes, error or reconstruction in a signal's own shape."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from featcore._base import InputError, warn_of
from featcore._convolution.model import UNFINISHED, ConvolutionalModel, coder_for
from featcore._convolution.signals import SignalReader
from featcore._convolution.tiled_coding import TiledCoder
from featcore._images import Box, Mapper, shape_of

_MOST_VALUES = 2**24
"""In a tile of a map of codes."""


@dataclass(frozen=True, eq=False)
class SignalMapper(Mapper):
    """Maps one signal, in the tiles that it is coded in. Its ``model`` is the atoms as patches."""

    _: KW_ONLY
    signal_model: ConvolutionalModel

    def __post_init__(self) -> None:
        if np.any(np.not_equal(self.stride, 1)):
            raise InputError("a convolutional model's atoms may lie at every position, so it takes no stride")
        super().__post_init__()

    @cached_property
    def _white(self) -> float:
        return self.image.white if "patches" in self.signal_model.settings else 1

    @cached_property
    def _tiled(self) -> TiledCoder:
        signal = SignalReader(self.image, self.size, self.channels, self._white != 1, self.dtype)
        return coder_for(self.signal_model, signal, tile_positions=_MOST_VALUES * self.channels // self.depth)

    @cached_property
    def _tiles(self) -> dict[tuple[int, ...], tuple[int, ...]]:
        """Each tile, by where it begins."""
        return {tuple(part.start for part in self._tiled.box_of(tile)): tile for tile in self._tiled.tiles()}

    def _boxes(self) -> list[Box]:
        return list(map(self._tiled.box_of, self._tiles.values()))

    def _tile(self, box: Box, threads: int) -> Any:
        coder, corner = self._tiled, tuple(part.start for part in box)
        coded = coder.code(self._tiles[corner])
        warn_of([None if coded.has_converged else UNFINISHED])
        if self.what == "codes":
            found = np.zeros((*shape_of(box), self.depth), self.dtype)
            centred = coded.codes.moved(np.floor_divide(self.size, 2)).within(box).moved(-np.array(corner))
            for column, atom in enumerate(range(self.depth) if self.atoms is None else self.atoms):
                own = centred[centred.atoms == atom]
                found[*own.positions.T, column] = own.values
            return found
        values, baseline = coder.signal.read_with_baseline(box, coder.baseline)
        decoded = coder.reconstructed(coded) + (0 if baseline is None else baseline)
        if self.what == "error":
            return np.square((values - decoded) * self._white).mean(axis=0)[..., None]
        return np.moveaxis(decoded * self._white, 0, -1)
