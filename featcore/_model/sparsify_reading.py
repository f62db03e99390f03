"""Reading the folder of one hookpoint from EleutherAI's sparsify."""

from contextlib import suppress
from os.path import basename, dirname
from typing import Any

import numpy as np

from featcore import _files
from featcore._base import InputError, check_count
from featcore._model.affine import Affine
from featcore._model.foreign import CONFIG, ForeignAutoencoder, check_tensors, read_config, read_floats, refuse_unknown
from featcore._model.preprocessing import Preprocessing
from featcore._model.weights import network_of

SPARSIFY_WEIGHTS = "sae.safetensors"

_DEFAULTS = {"d_in": None, "expansion_factor": 32, "num_latents": 0, "k": 32, "activation": "topk"}
_SWITCHES = ("transcode", "skip_connection", "signed", "normalize_decoder", "multi_topk")  # the last two, of training


def read_sparsify(folder: str) -> ForeignAutoencoder:
    config: dict[str, Any] = _DEFAULTS | read_config(_files.join(folder, CONFIG))
    refuse_unknown("setting", config, [*_DEFAULTS, *_SWITCHES])
    for key in ("d_in", "expansion_factor", "k"):
        check_count(key, config[key])
    features, k, run = config["d_in"], config["k"], _run_config(folder)
    units = config["num_latents"] or features * config["expansion_factor"]
    if config.get("transcode") or run.get("transcode"):
        raise InputError("with transcode, it predicts other activations, and a model reconstructs its rows")
    if config.get("signed"):
        raise InputError("it sets signed, which sparsify itself no longer follows, so its codes are not defined")
    if config["activation"] != "topk" and not (config["activation"] == "groupmax" and k in (1, units)):
        raise InputError(f"its activation is {config['activation']!r}, and only 'topk' can be reproduced")
    tensors = read_floats(_files.join(folder, SPARSIFY_WEIGHTS))
    if np.any(tensors.pop("W_skip", 0)):
        raise InputError("its skip_connection carries each row past the codes, and a model decodes from codes alone")
    matrix = (units, features)
    check_tensors(tensors, {"encoder.weight": matrix, "encoder.bias": (units,), "W_dec": matrix, "b_dec": (features,)})
    network = network_of(tensors["encoder.weight"].T, tensors["encoder.bias"], tensors["W_dec"], np.zeros(features), k)
    about = {"model_name": run.get("model"), "dataset_path": run.get("dataset"), "hookpoint": run and basename(folder)}
    origin = {"format": "sparsify", "metadata": {key: value for key, value in about.items() if value}}
    return ForeignAutoencoder(network, origin, Preprocessing(affine=Affine.shift(tensors["b_dec"].astype(np.float64))))


def _run_config(folder: str) -> dict[str, Any]:
    """Return the settings of the training, which lie beside the folder, if they name it as a hookpoint."""
    with suppress(InputError, PermissionError):  # the folder is whole without them
        if _files.kind_of(file := _files.join(dirname(folder), "config.json")) == "file":
            hookpoints = (run := read_config(file)).get("hookpoints")
            return run if isinstance(hookpoints, list) and basename(folder) in hookpoints else {}
    return {}
