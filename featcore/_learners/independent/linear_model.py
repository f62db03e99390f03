"""The model of ICA and of RICA: filters that code, and atoms of their own that decode."""

from typing import Any, cast

import numpy as np

from featcore._coding import Network
from featcore._model import Affine, Model, Preprocessing


def linear_model(affine: Affine, settings: dict[str, Any], mean_as_bias: bool = False) -> Model:
    """Make the model. With ``mean_as_bias``, the mean goes into the network, and the preprocessing stays empty."""
    shift = Affine.shift(affine.mean) if affine.mean.any() and not mean_as_bias else None
    network = Network.linear(affine.forward, affine.backward, affine.mean if mean_as_bias else None)
    return Model(affine.backward, network, settings=settings, preprocessing=Preprocessing(affine=shift))


def filters_of(model: Model) -> np.ndarray:
    """Return such a model's filters, one a row."""
    return cast(Network, model.coder).encoder[0].weight.T.astype(np.float64)
