from .codes import Activations
from .estimator import ConvolutionalDictionary
from .mapping import SignalMapper
from .model import UNFINISHED, ConvolutionalModel, EventFinder, coder_for, convolutional_encode, tile_mapper
from .occurrences import Events, likeness
from .signals import SignalReader
from .statistics import SignalScore, TileMapper
from .tile_rows import TileRows, Tiling, tiling_of
from .tiled_coding import CodedTile, TiledCoder, excess_over

__all__ = [
    "UNFINISHED",
    "Activations",
    "CodedTile",
    "ConvolutionalDictionary",
    "ConvolutionalModel",
    "EventFinder",
    "Events",
    "SignalMapper",
    "SignalReader",
    "SignalScore",
    "TileMapper",
    "TileRows",
    "TiledCoder",
    "Tiling",
    "coder_for",
    "convolutional_encode",
    "excess_over",
    "likeness",
    "tile_mapper",
    "tiling_of",
]
