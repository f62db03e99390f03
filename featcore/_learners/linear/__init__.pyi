from .covariance import CovarianceLearner, check_components, count_components, leading_signs
from .moments import Moments
from .pca import PCA
from .whitening import Whitening, affine_of, eigendecomposition_of, least_width

__all__ = [
    "PCA",
    "CovarianceLearner",
    "Moments",
    "Whitening",
    "affine_of",
    "check_components",
    "count_components",
    "eigendecomposition_of",
    "leading_signs",
    "least_width",
]
