"""The facts of a SAELens folder that both reading and writing need."""

import math

import numpy as np

from featcore._model.affine import Affine
from featcore._model.contrast import ContrastNormalization, OffsetNormalization
from featcore._model.preprocessing import Preprocessing

SAELENS_WEIGHTS = "sae_weights.safetensors"

LEFT_TO_CALLER = ("expected_average_only_in", "covariance_whitening")
"""Values of ``normalize_activations`` whose numbers no folder holds. A loaded autoencoder does nothing for them."""

_LAYER_NORM_OFFSET = 1e-5


def is_version_6(version: object) -> bool:
    """Say whether a release writes today's ``cfg.json``, which has a section of ``metadata``."""
    major = str(version).partition(".")[0]
    return major.isdecimal() and int(major) >= 6


def row_normalizations(n_features: int) -> dict[str, Preprocessing]:
    """Return the values of ``normalize_activations`` that act on each row, with the preprocessing that equals each."""
    found = {"constant_norm_rescale": Preprocessing(ContrastNormalization(False, 0.0))}
    if n_features > 1:
        ratio = math.sqrt(n_features / (n_features - 1))  # SAELens takes the variance over n − 1
        scaling = Affine(np.zeros(n_features), np.array(1 / ratio), np.array(ratio))
        found["layer_norm"] = Preprocessing(OffsetNormalization(True, 0.0, _LAYER_NORM_OFFSET / ratio), scaling)
    return found
