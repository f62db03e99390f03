from .alpha import without_alpha
from .atoms import PatchSolver, channel_axis_beside, has_no_atoms, model_of
from .blur import checked_psf
from .deblurring import deblur, deblur_tiled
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
from .restoring import restore
from .splitting import RECIPES

__all__ = [
    "RECIPES",
    "PatchSolver",
    "Recipe",
    "channel_axis_beside",
    "check_arguments",
    "checked_psf",
    "deblur",
    "deblur_tiled",
    "denoise",
    "denoise_tiled",
    "doubt_of",
    "estimate_noise",
    "estimate_sigma",
    "has_no_atoms",
    "inpaint",
    "inpaint_tiled",
    "model_of",
    "noise_in",
    "restore",
    "units_remark",
    "without_alpha",
]
