"""Writing a model as a SAELens folder, with its centring and whitening folded into the weights."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.numpy

from featcore import _files
from featcore._base import InputError, serial_blas
from featcore._coding import Layer, Network, SoftThreshold
from featcore._model.affine import Affine
from featcore._model.foreign import CONFIG, ORIGIN
from featcore._model.model import Model
from featcore._model.saelens_format import LEFT_TO_CALLER, SAELENS_WEIGHTS, is_version_6, row_normalizations


def write_saelens(model: Model, folder: str) -> None:
    """Write to a new or empty folder, or over one that holds only an autoencoder of SAELens."""
    config, tensors = _contents(model)
    text, weights = json.dumps(config, indent=2).encode(), safetensors.numpy.save(tensors, {"format": "pt"})
    if holds_saelens_export(folder):  # so that old settings never lie beside new weights
        _files.remove(_files.join(folder, CONFIG))
    _files.make_folder(folder)
    _files.write_bytes(_files.join(folder, SAELENS_WEIGHTS), weights)
    _files.write_bytes(_files.join(folder, CONFIG), text)


def holds_saelens_export(folder: str) -> bool:
    """Say whether an export to a folder would replace one. A folder that holds anything else is refused."""
    if (kind := _files.kind_of(folder)) == "file":
        raise InputError(f"the output {folder} is a file; name a new or empty folder", path=folder)
    found = {name: is_folder for name, is_folder in (_files.children(folder) if kind else {}).items() if name[0] != "."}
    own = (SAELENS_WEIGHTS, CONFIG) if SAELENS_WEIGHTS in found else ()
    if others := sorted(name for name, is_folder in found.items() if is_folder or name not in own):
        raise InputError(f"{folder} holds other things, such as {others[0]}; name a new or empty folder", path=folder)
    return bool(found)


def _contents(model: Model) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    (encoder, decoder), (normalization, affine) = _relu_layers(model), _input_steps(model)
    dtype, origin = model.atoms.dtype, model.settings.get(ORIGIN, {})
    with serial_blas():
        W_enc = np.dot(affine.forward.astype(np.float64), encoder.weight.astype(np.float64))
        W_dec = np.dot(decoder.weight.astype(np.float64), affine.backward)
        b_dec = affine.undo(decoder.bias.astype(np.float64)).astype(dtype)
        is_centred = bool(affine.mean.any())  # then b_dec comes off first, or a large mean would cost digits
        b_enc = encoder.bias + (b_dec * is_centred - affine.mean) @ W_enc
    tensors = {"W_enc": W_enc, "b_enc": b_enc, "W_dec": W_dec, "b_dec": b_dec}
    if encoder.threshold is not None:
        tensors["threshold"] = encoder.threshold
    if normalization == "none" and origin.get("normalize_activations") in LEFT_TO_CALLER:
        normalization = origin["normalize_activations"]
    metadata = {"sae_lens_training_version": None, **origin.get("metadata", {}), "featcore_model": model.id}
    if not is_version_6(metadata.get("sae_lens_version")):  # SAELens tells the layout by it
        metadata["sae_lens_version"] = "6.0.0"
    config = {
        "architecture": "topk" if encoder.k else "jumprelu" if "threshold" in tensors else "standard",
        **({"k": int(encoder.k), "rescale_acts_by_decoder_norm": False} if encoder.k else {}),
        "d_in": len(b_dec),
        "d_sae": len(b_enc),
        "dtype": dtype.name,
        "device": "cpu",
        "apply_b_dec_to_input": is_centred,
        "normalize_activations": normalization,
        "reshape_activations": origin.get("reshape_activations", "none"),
        "metadata": metadata,
    }
    return config, {name: np.ascontiguousarray(tensor, dtype) for name, tensor in tensors.items()}


def _input_steps(model: Model) -> tuple[str, Affine]:
    """Split a model's preprocessing into a value of ``normalize_activations``, and the map that is left after it."""
    contrast, affine = model.preprocessing.contrast, model.preprocessing.affine
    affine = affine or Affine.shift(np.zeros(model.n_features))
    if contrast is None:
        return "none", affine
    for name, theirs in row_normalizations(model.n_features).items():
        if theirs.contrast == contrast:
            scaling = theirs.affine
            return name, Affine(scaling.mean, scaling.backward, scaling.forward).then(affine) if scaling else affine
    raise InputError("this model normalises each row's mean or contrast in a way that SAELens does not have")


def _relu_layers(model: Model) -> tuple[Layer, Layer]:
    """Return an encoder of ReLUs, with k or thresholds but not both, and a linear decoder that equal the model's."""
    coder, atoms = model.coder, model.atoms
    if type(coder) is SoftThreshold:
        if coder._open_arguments:
            raise InputError(f"{coder} needs its alpha, since there are no rows to choose one from")
        encoder, decoder = _split_by_sign(Layer(atoms.T, np.zeros(len(atoms))), Layer(atoms, np.zeros(atoms.shape[1])))
        return replace(encoder, bias=encoder.bias - coder._alpha()), decoder
    if not isinstance(coder, Network):
        raise InputError(
            f"{coder} searches for each code, which SAELens does not. Train an encoder for its atoms, with "
            'SparseAutoencoder(penalty="topk", init=model, freeze_atoms=True), and export that'
        )
    if len(coder.encoder) > 1 or len(coder.decoder) > 1:
        raise InputError(f"{coder} has several layers, and SAELens has one each way")
    (encoder,), (decoder,) = coder.encoder, coder.decoder
    if encoder.activation == "sigmoid" or decoder.activation != "identity":
        raise InputError(f"SAELens has no sigmoid units and only linear decoders, so it cannot hold {coder}")
    is_linear = encoder.activation == "identity" and encoder.k is None and encoder.threshold is None
    if is_linear or encoder.activation == "signed":
        encoder, decoder = _split_by_sign(encoder, decoder)
    elif encoder.activation == "identity" and (encoder.threshold is None or (encoder.threshold < 0).any()):
        raise InputError(f"{coder} keeps its largest values even if they are negative, which SAELens does not")
    if encoder.k is not None and encoder.threshold is not None:
        if (encoder.threshold > 0).any():
            raise InputError(f"{coder} has both k and thresholds, and SAELens takes only one of them")
        encoder = replace(encoder, threshold=None)
    return encoder, decoder


def _split_by_sign(encoder: Layer, decoder: Layer) -> tuple[Layer, Layer]:
    """Make two ReLUs of each signed unit, so that a code z becomes [z⁺, z⁻]."""
    threshold = None if encoder.threshold is None else np.tile(encoder.threshold, 2)
    weight, bias = (np.hstack([each, -each]) for each in (encoder.weight, encoder.bias))
    atoms = np.vstack([decoder.weight, -decoder.weight])
    return Layer(weight, bias, "relu", encoder.k, threshold), Layer(atoms, decoder.bias)
