from ._base import (
    DamagedFileError,
    FeatcoreWarning,
    FormatVersionError,
    InputError,
    MissingEntryError,
    StoreUnavailableError,
)
from ._coding import MP, OMP, Coder, GroupLasso, Lasso, Lp, SoftThreshold, encode
from ._convolution import ConvolutionalDictionary, ConvolutionalModel, convolutional_encode
from ._engine import Engine, Learner, Rows
from ._images import (
    Noise,
    PatchFeatures,
    assemble_patches,
    denoise,
    estimate_noise,
    estimate_sigma,
    extract_patches,
    features,
    inpaint,
    maps,
)
from ._learners import ICA, PCA, RICA, DictionaryLearning, Estimator, SparseAutoencoder, Whitening
from ._model import Model, compare, export, hidden_score, load, save

__version__: str
from ._images import deblur
from ._images.restore import restore

__all__ = [
    "ICA",
    "MP",
    "OMP",
    "PCA",
    "RICA",
    "Coder",
    "ConvolutionalDictionary",
    "ConvolutionalModel",
    "DamagedFileError",
    "DictionaryLearning",
    "Engine",
    "Estimator",
    "FeatcoreWarning",
    "FormatVersionError",
    "GroupLasso",
    "InputError",
    "Lasso",
    "Learner",
    "Lp",
    "MissingEntryError",
    "Model",
    "Noise",
    "PatchFeatures",
    "Rows",
    "SoftThreshold",
    "SparseAutoencoder",
    "StoreUnavailableError",
    "Whitening",
    "assemble_patches",
    "compare",
    "convolutional_encode",
    "deblur",
    "denoise",
    "encode",
    "estimate_noise",
    "estimate_sigma",
    "export",
    "extract_patches",
    "features",
    "hidden_score",
    "inpaint",
    "load",
    "maps",
    "restore",
    "save",
]
