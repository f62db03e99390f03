"""Sparse coding, dictionary learning, PCA, whitening, ICA and sparse autoencoders: arrays in, arrays out.

Samples and atoms are rows, so ``X ≈ codes @ atoms``.
"""

from typing import TYPE_CHECKING

from featcore._lazy import lazy_names

__version__ = "0.1.0"

# Names load on first use: a program that only encodes should not wait for scikit-learn.
_HOMES = {
    "MP": "_coding.mp",
    "OMP": "_coding.omp",
    "Lasso": "_coding.lasso",
    "Lp": "_coding.lp",
    "SoftThreshold": "_coding.threshold",
    "encode": "_coding.encoder",
    "PCA": "_pca",
    "Whitening": "_whitening",
    "DictionaryLearning": "_dictionary.estimator",
    "ICA": "_independent.ica",
    "RICA": "_independent.rica",
    "SparseAutoencoder": "_autoencoder.estimator",
    "denoise": "_restore.denoising",
    "estimate_sigma": "_restore.noise",
    "inpaint": "_restore.inpainting",
    "features": "_features",
    "PatchFeatures": "_patch_features",
    "export": "_export",
    "Model": "_model",
    "load": "_model",
    "save": "_model",
    "InputError": "_checks",
    "FeatcoreWarning": "_checks",
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES)

if TYPE_CHECKING:
    from featcore._autoencoder.estimator import SparseAutoencoder as SparseAutoencoder
    from featcore._checks import FeatcoreWarning as FeatcoreWarning
    from featcore._checks import InputError as InputError
    from featcore._coding.encoder import encode as encode
    from featcore._coding.lasso import Lasso as Lasso
    from featcore._coding.lp import Lp as Lp
    from featcore._coding.mp import MP as MP
    from featcore._coding.omp import OMP as OMP
    from featcore._coding.threshold import SoftThreshold as SoftThreshold
    from featcore._dictionary.estimator import DictionaryLearning as DictionaryLearning
    from featcore._export import export as export
    from featcore._features import features as features
    from featcore._independent.ica import ICA as ICA
    from featcore._independent.rica import RICA as RICA
    from featcore._model import Model as Model
    from featcore._model import load as load
    from featcore._model import save as save
    from featcore._patch_features import PatchFeatures as PatchFeatures
    from featcore._pca import PCA as PCA
    from featcore._restore.denoising import denoise as denoise
    from featcore._restore.inpainting import inpaint as inpaint
    from featcore._restore.noise import estimate_sigma as estimate_sigma
    from featcore._whitening import Whitening as Whitening
