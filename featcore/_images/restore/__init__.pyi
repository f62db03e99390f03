from .atoms import PatchSolver, model_of, usual_size
from .denoising import check_arguments, denoise, denoise_tiled
from .inpainting import inpaint, inpaint_tiled
from .noise import estimate_sigma
from .tiled_image import TILE_VALUES, TiledImage

__all__ = [
    "TILE_VALUES",
    "PatchSolver",
    "TiledImage",
    "check_arguments",
    "denoise",
    "denoise_tiled",
    "estimate_sigma",
    "inpaint",
    "inpaint_tiled",
    "model_of",
    "usual_size",
]
