from .cut import CutOptions, TileResult, cut_tile
from .layout import PLANES, PatchLayout, has_slices_as_channels, layouts_of, named_channel_axis
from .tiles import plan_tiles

__all__ = [
    "PLANES",
    "CutOptions",
    "PatchLayout",
    "TileResult",
    "cut_tile",
    "has_slices_as_channels",
    "layouts_of",
    "named_channel_axis",
    "plan_tiles",
]
