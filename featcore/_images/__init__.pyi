from .arrays import MAX_CHANNELS, Box, ChannelAxis, Mix, as_stored, channel_axis_of, full_scale, intensities, read_slice
from .geometry import Geometry, in_millimetres
from .grid import tile_shape, tiles
from .input_image import ImageTooSmallError, InputImage
from .mapping import MapKind, Mapper, channel_axis_for_model, check_map, maps, patch_size_in
from .patch_shape import Lengths, per_axis
from .patches import assemble_patches, extract_patches
from .pooled_features import ALL_ZERO, FeatureExtractor, common_width, features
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
    "MapKind",
    "Mapper",
    "Mix",
    "PatchFeatures",
    "PatchSolver",
    "TiledImage",
    "as_stored",
    "assemble_patches",
    "channel_axis_for_model",
    "channel_axis_of",
    "check_arguments",
    "check_map",
    "common_width",
    "denoise",
    "denoise_tiled",
    "estimate_sigma",
    "extract_patches",
    "features",
    "full_scale",
    "in_millimetres",
    "inpaint",
    "inpaint_tiled",
    "intensities",
    "maps",
    "model_of",
    "patch_size_in",
    "per_axis",
    "read_slice",
    "tile_shape",
    "tiles",
    "usual_size",
]
