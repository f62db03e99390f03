from .arrays import MAX_CHANNELS, Box, ChannelAxis, Mix, channel_axis_of, full_scale, intensities
from .geometry import Geometry, in_millimetres
from .grid import tile_shape, tiles
from .patch_shape import Lengths
from .pooled_features import ALL_ZERO, FeatureExtractor, ImageTooSmallError, InputImage, common_width, features
from .restore import (
    TILE_VALUES,
    PatchSolver,
    TiledImage,
    check_arguments,
    denoise,
    denoise_tiled,
    estimate_sigma,
    inpaint,
    inpaint_tiled,
    model_of,
    usual_size,
)
from .transformer import PatchFeatures

__all__ = [
    "ALL_ZERO",
    "MAX_CHANNELS",
    "TILE_VALUES",
    "Box",
    "ChannelAxis",
    "FeatureExtractor",
    "Geometry",
    "ImageTooSmallError",
    "InputImage",
    "Lengths",
    "Mix",
    "PatchFeatures",
    "PatchSolver",
    "TiledImage",
    "channel_axis_of",
    "check_arguments",
    "common_width",
    "denoise",
    "denoise_tiled",
    "estimate_sigma",
    "features",
    "full_scale",
    "in_millimetres",
    "inpaint",
    "inpaint_tiled",
    "intensities",
    "model_of",
    "tile_shape",
    "tiles",
    "usual_size",
]
