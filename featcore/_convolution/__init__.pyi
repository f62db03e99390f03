from .codes import Activations
from .estimator import ConvolutionalDictionary
from .mapping import SignalMapper
from .model import NO_EVENTS, UNFINISHED, ConvolutionalModel, EventFinder, coder_for, convolutional_encode, tile_mapper
from .occurrences import Events, likeness
from .signals import SignalReader, signal_channel_axis
from .statistics import SignalScore, TileMapper
from .tile_rows import TileRows, Tiling, tiling_of
from .tiled_coding import CodedTile, TiledCoder, excess_over

__all__ = [
    "NO_EVENTS",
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
    "signal_channel_axis",
    "tile_mapper",
    "tiling_of",
]
