"""What the readers of other packages' autoencoders share: their result, and the checks of a folder's contents."""

import dataclasses
import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import safetensors

from featcore import _files
from featcore._base import DamagedFileError, InputError
from featcore._coding import Network
from featcore._model.preprocessing import AFFINE_TENSORS, Preprocessing

CONFIG = "cfg.json"
"""The name of the settings in a folder of SAELens or of sparsify."""

ORIGIN = "imported"
"""The section of a model's settings that says where it came from."""

_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class ForeignAutoencoder:
    """Holds another package's autoencoder in featcore's terms."""

    network: Network
    origin: dict[str, Any]
    preprocessing: Preprocessing = field(default_factory=Preprocessing)

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the description and the tensors of its model file."""
        contrast, affine = self.preprocessing.contrast, self.preprocessing.affine
        arguments, tensors = self.network._to_stored()
        if affine is not None:
            tensors.update(zip(AFFINE_TENSORS, (affine.mean, affine.forward, affine.backward), strict=True))
        description = {
            "format_version": max(self.network._format_version, contrast.format_version if contrast else 1),
            **({"contrast": dataclasses.asdict(contrast)} if contrast else {}),
            "coder": {"method": "network", **arguments},
            "settings": {ORIGIN: self.origin},
        }
        return description, {"atoms": self.network._atoms(), **tensors}


def read_config(file: str) -> dict[str, Any]:
    try:
        config = json.loads(_files.read_bytes(file))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise DamagedFileError(file, f"is not JSON, or is damaged: {error}") from None
    if not isinstance(config, dict):
        raise DamagedFileError(file, "does not hold settings by name")
    return config


def read_floats(file: str) -> dict[str, np.ndarray]:
    """Read a safetensors file of floats. Those of 16 bits become float32, which holds them exactly."""
    try:
        entries = safetensors.deserialize(_files.read_bytes(file))
    except safetensors.SafetensorError as error:
        raise DamagedFileError(file, f"is not a safetensors file, or is damaged: {error}") from None
    tensors = {}
    for name, entry in entries:
        if (kind := entry["dtype"]) not in _FLOATS:
            raise InputError(f"the tensor {name} is of the type {kind}, and only {', '.join(_FLOATS)} are read")
        values = np.frombuffer(entry["data"], _FLOATS[kind]).reshape(entry["shape"])
        if kind == "BF16":  # the upper half of a float32
            values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        tensors[name] = values.astype(np.float32) if kind == "F16" else values
    return tensors


def refuse_unknown(what: str, names: Collection[str], known: Collection[str]) -> None:
    if unknown := sorted(set(names) - set(known)):
        raise InputError(f"featcore does not know what the {what} {', '.join(unknown)} would do to the codes")


def check_tensors(tensors: dict[str, np.ndarray], shapes: dict[str, tuple[Any, ...]]) -> None:
    """Refuse tensors unless they have exactly these names and shapes."""
    refuse_unknown("tensor", tensors, shapes)
    for name, shape in shapes.items():
        if name not in tensors:
            raise InputError(f"the tensor {name} is missing")
        if tensors[name].shape != shape:
            raise InputError(f"the tensor {name} has the shape {tensors[name].shape}, and {CONFIG} makes it {shape}")
        if not np.isfinite(tensors[name]).all():
            raise InputError(f"the tensor {name} has NaN or infinity")
