"""Small autoencoders with random weights, for the tests of import and export."""

import numpy as np

import featcore as fc
from featcore._coding import Layer, Network
from featcore._model import as_model

FEATURES, UNITS = 8, 16
ROWS = np.random.default_rng(0).normal(0.5, 1.5, (40, FEATURES)).astype(np.float32)

EXPORTABLE = {
    "relu": lambda: network(),
    "topk": lambda: network("relu", 3),
    "jumprelu": lambda: network("relu", None, True),
    "signed topk": lambda: network("signed", 11),
    "signed jumprelu": lambda: network("signed", None, True),
    "linear": lambda: network("identity"),
    "soft threshold": lambda: fc.Model(weights()["W_dec"], fc.SoftThreshold(0.3)),
    "pca": lambda: fc.PCA(4).fit(ROWS),
}


def weights(architecture="standard", dtype=np.float32):
    """By SAELens's names."""
    vectors = {"gated": ["b_gate", "b_mag", "r_mag"], "jumprelu": ["b_enc", "threshold"]}.get(architecture, ["b_enc"])
    shapes = {"W_enc": (FEATURES, UNITS), "W_dec": (UNITS, FEATURES), "b_dec": FEATURES} | dict.fromkeys(vectors, UNITS)
    rng = np.random.default_rng(1)
    return {name: rng.normal(0, 0.4, shape).astype(dtype) for name, shape in shapes.items()}


def network(activation="relu", k=None, has_thresholds=False, dtype=np.float32):
    w = weights("jumprelu", dtype)
    encoder = Layer(w["W_enc"], w["b_enc"], activation, k, w["threshold"] + 0.5 if has_thresholds else None)
    return fc.Model(w["W_dec"], Network((encoder,), (Layer(w["W_dec"], w["b_dec"]),)))


def exportable(name):
    """That model, after whitening."""
    return as_model([fc.Whitening("scale" if name == "topk" else "zca").fit(ROWS), EXPORTABLE[name]()])


def signed_again(codes, model):
    """The codes of an export as the model's own, if its units were doubled."""
    return codes if codes.shape[1] == len(model.atoms) else np.subtract(*np.hsplit(codes, 2))
