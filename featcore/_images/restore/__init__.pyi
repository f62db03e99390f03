from .alpha import without_alpha
from .atoms import PatchSolver, model_of
from .denoising import (
    Recipe,
    check_arguments,
    denoise,
    denoise_tiled,
    doubt_of,
    estimate_noise,
    estimate_sigma,
    noise_in,
    rounding_remark,
)
from .inpainting import inpaint, inpaint_tiled

__all__ = [
    "PatchSolver",
    "Recipe",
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
    "rounding_remark",
    "without_alpha",
]
