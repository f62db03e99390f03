"""Reading a SAELens folder. Whatever a network cannot reproduce is refused by its name."""

from typing import Any

import numpy as np

from featcore import _files
from featcore._base import InputError, check_choice, check_count, check_flag, warn_of
from featcore._coding import Network
from featcore._model.affine import Affine
from featcore._model.foreign import CONFIG, ForeignAutoencoder, check_tensors, read_config, read_floats, refuse_unknown
from featcore._model.preprocessing import Preprocessing
from featcore._model.saelens_format import LEFT_TO_CALLER, SAELENS_WEIGHTS, is_version_6, row_normalizations
from featcore._model.weights import network_of

_UNIT_VECTORS = {
    "standard": ("b_enc",),
    "topk": ("b_enc",),
    "abstopk": ("b_enc",),
    "jumprelu": ("b_enc", "threshold"),
    "gated": ("b_gate", "b_mag", "r_mag"),
}
"""The architectures that are read, each with its tensors that have a value for each unit."""

_DEFAULTS: dict[str, Any] = {
    "architecture": "standard",
    "d_in": None,
    "d_sae": None,
    "apply_b_dec_to_input": True,
    "normalize_activations": "none",
    "reshape_activations": "none",
    "metadata": {},
}
_TOP_K_DEFAULTS = {"k": 100, "rescale_acts_by_decoder_norm": False}

_WITHOUT_EFFECT = (
    *("dtype", "device", "sae_lens_version", "decoder_init_norm", "use_sparse_activations", "aux_loss_coefficient"),
    *("l0_coefficient", "l0_warm_up_steps", "l1_coefficient", "l1_warm_up_steps", "lp_norm", "target_l0"),
    *("jumprelu_bandwidth", "jumprelu_init_threshold", "jumprelu_sparsity_loss_mode", "jumprelu_ste_to_input"),
    *("jumprelu_tanh_scale", "pre_act_loss_coefficient"),
)
"""Settings that change no code. Most are those of training, which a checkpoint has."""

_OLD_NAMES = {
    "hook_point": "hook_name",
    "hook_point_head_index": "hook_head_index",
    "activation_fn_str": "activation_fn",
}
_OLD_METADATA = (
    *("model_name", "model_class_name", "model_from_pretrained_kwargs", "hook_name", "hook_head_index", "hf_hook_name"),
    *("dataset_path", "context_size", "seqpos_slice", "prepend_bos", "exclude_special_tokens", "neuronpedia_id"),
    "sae_lens_training_version",
)


def read_saelens(folder: str) -> ForeignAutoencoder:
    config = _settled(read_config(_files.join(folder, CONFIG)))
    tensors = _tensors(_files.join(folder, SAELENS_WEIGHTS), config)
    normalization, b_dec = config["normalize_activations"], tensors["b_dec"]
    first = row_normalizations(config["d_in"]).get(normalization, Preprocessing())
    affine = first.affine
    if config["apply_b_dec_to_input"]:  # as the mean, since in the encoder's bias a large one would cost digits
        shift, tensors["b_dec"] = Affine.shift(b_dec.astype(np.float64)), np.zeros_like(b_dec)
        affine = affine.then(shift) if affine else shift
    network = _network(tensors, config)
    if normalization in LEFT_TO_CALLER:
        warn_of(
            [
                f"{folder} has normalize_activations={normalization!r}, but not the numbers for it. "
                "As in SAELens, rows are coded as they are given, so normalise them first as its training did."
            ]
        )
    kept = {key: config[key] for key in ("architecture", "normalize_activations", "reshape_activations", "metadata")}
    return ForeignAutoencoder(network, {"format": "saelens", **kept}, Preprocessing(first.contrast, affine))


def _settled(config: dict[str, Any]) -> dict[str, Any]:
    """Return checked settings in today's layout, with every default."""
    if not isinstance(metadata := config.get("metadata", {}), dict):
        raise InputError(f"metadata must hold settings by name, not {metadata!r}")
    if not is_version_6(config.get("sae_lens_version") or metadata.get("sae_lens_version")):
        config = _from_old_layout(config)
    _check_architecture(architecture := config.get("architecture", "standard"))
    defaults: dict[str, Any] = _DEFAULTS | (_TOP_K_DEFAULTS if architecture.endswith("topk") else {})
    of_training = metadata.get("training_architecture_details")
    refuse_unknown(
        "setting", config, [*defaults, *_WITHOUT_EFFECT, *(of_training if type(of_training) is dict else ())]
    )
    config = {key: config.get(key, default) for key, default in defaults.items()}
    for key in config.keys() & {"d_in", "d_sae", "k"}:
        check_count(key, config[key])
    for key in config.keys() & {"apply_b_dec_to_input", "rescale_acts_by_decoder_norm"}:
        check_flag(key, config[key])
    normalizations = ("none", *row_normalizations(min(config["d_in"], 2)), *LEFT_TO_CALLER)
    check_choice("normalize_activations", config["normalize_activations"], normalizations)
    check_choice("reshape_activations", config["reshape_activations"], ("none", "hook_z"))
    return config


def _check_architecture(name: object) -> None:
    if name in ("batchtopk", "matryoshka_batchtopk"):
        raise InputError(
            f"the architecture {name!r} is that of a checkpoint, whose codes depend on the rest of their batch; "
            "write it with SAELens's save_inference_model"
        )
    if "transcoder" in str(name):
        raise InputError(f"the architecture {name!r} predicts other activations, and a model reconstructs its rows")
    check_choice("architecture", name, _UNIT_VECTORS)


def _from_old_layout(old: dict[str, Any]) -> dict[str, Any]:
    """Pick the autoencoder's settings from a file of before version 6, which may hold all those of its training."""
    old = {_OLD_NAMES.get(key, key): value for key, value in old.items()}
    config = {key: old[key] for key in _DEFAULTS if old.get(key) is not None}
    metadata = {"prepend_bos": True} | {key: old[key] for key in _OLD_METADATA if key in old} | old.get("metadata", {})
    config["metadata"] = metadata
    config.setdefault("reshape_activations", "hook_z" if "hook_z" in str(old.get("hook_name")) else "none")
    if isinstance(is_scaled := config.get("normalize_activations"), bool):
        config["normalize_activations"] = "expected_average_only_in" if is_scaled else "none"
    check_choice("activation_fn", activation := old.get("activation_fn", "relu"), ("relu", "topk"))
    if not isinstance(arguments := old.get("activation_fn_kwargs") or {}, dict):
        raise InputError(f"activation_fn_kwargs must hold settings by name, not {arguments!r}")
    refuse_unknown("activation_fn_kwargs", arguments, ("k", "signed"))
    if activation == "topk":
        config["architecture"] = "abstopk" if arguments.get("signed") else "topk"
    if config.get("architecture") in ("topk", "abstopk"):
        config |= {key: old[key] for key in _TOP_K_DEFAULTS if key in old} | {"k": arguments.get("k", old.get("k"))}
    return config


def _tensors(file: str, config: dict[str, Any]) -> dict[str, np.ndarray]:
    tensors, features, units = read_floats(file), config["d_in"], config["d_sae"]
    if np.allclose(tensors.get("scaling_factor", 0), 1):  # older releases wrote it even where it was never tuned
        del tensors["scaling_factor"]
    if "log_threshold" in tensors and "threshold" not in tensors:  # as older checkpoints hold it
        with np.errstate(over="ignore"):
            tensors["threshold"] = np.exp(tensors.pop("log_threshold"))
    shapes = {"W_enc": (features, units), "W_dec": (units, features), "b_dec": (features,)}
    check_tensors(tensors, shapes | dict.fromkeys(_UNIT_VECTORS[config["architecture"]], (units,)))
    return tensors


def _network(tensors: dict[str, np.ndarray], config: dict[str, Any]) -> Network:
    with np.errstate(over="ignore", invalid="ignore"):  # `network_of` refuses what overflows
        if config["architecture"] == "gated":
            # A unit's gate and its magnitude rise together, so the gate opens at one value of the magnitude.
            gain, b_gate, b_mag = np.exp(tensors.pop("r_mag")), tensors.pop("b_gate"), tensors.pop("b_mag")
            tensors |= {"W_enc": tensors["W_enc"] * gain, "b_enc": b_mag, "threshold": b_mag - gain * b_gate}
        if config.get("rescale_acts_by_decoder_norm"):
            norms = np.linalg.norm(tensors["W_dec"], axis=1)
            tensors |= {name: tensors[name] * norms for name in ("W_enc", "b_enc")}
            tensors["W_dec"] = tensors["W_dec"] / np.where(norms > 0, norms, 1)[:, None]
    weights: dict[str, Any] = tensors | {"k": config.get("k")}
    return network_of(**weights, signed=config["architecture"] == "abstopk")
