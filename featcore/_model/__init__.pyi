from .affine import Affine, apply_to_all
from .contrast import EPSILON_SHARE, ContrastNormalization
from .exporting import export
from .file import ModelFile
from .loading import as_model, load, save
from .model import PROJECTION, Model, check_rows, from_file, prepared_coder, preprocessed, recorded_patch_shape, to_file
from .preprocessing import Preprocessing

__all__ = [
    "EPSILON_SHARE",
    "PROJECTION",
    "Affine",
    "ContrastNormalization",
    "Model",
    "ModelFile",
    "Preprocessing",
    "apply_to_all",
    "as_model",
    "check_rows",
    "export",
    "from_file",
    "load",
    "prepared_coder",
    "preprocessed",
    "recorded_patch_shape",
    "save",
    "to_file",
]
