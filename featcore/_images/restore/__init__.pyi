from .alpha import without_alpha
from .atoms import PatchSolver, channel_axis_beside, model_of
from .denoising import (
    Recipe,
    check_arguments,
    denoise,
    denoise_tiled,
    doubt_of,
    estimate_noise,
    estimate_sigma,
    noise_in,
    units_remark,
)
from .inpainting import inpaint, inpaint_tiled

__all__ = [
    "PatchSolver",
    "Recipe",
    "channel_axis_beside",
    "check_arguments",
    "denoise",
    "denoise_tiled",
    "doubt_of",
    "estimate_noise",
    "estimate_sigma",
    "inpaint",
    "inpaint_tiled",
    "model_of",
    "noise_in",
    "units_remark",
    "without_alpha",
]
