from .covariance import CovarianceLearner, check_components, count_components
from .moments import Moments
from .pca import PCA
from .spectrum import check_range, filters_in, leading_signs
from .whitening import Whitening, affine_of, eigendecomposition_of, fills_in, least_width

__all__ = [
    "PCA",
    "CovarianceLearner",
    "Moments",
    "Whitening",
    "affine_of",
    "check_components",
    "check_range",
    "count_components",
    "eigendecomposition_of",
    "fills_in",
    "filters_in",
    "leading_signs",
    "least_width",
]
