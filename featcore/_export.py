"""A model in the formats that other programs read."""

import dataclasses
import io
import json
import os
from typing import Any

import numpy as np
import scipy.io

from featcore import _storage
from featcore._checks import InputError
from featcore._coding.coder import Coder, check_coder
from featcore._model import Model, as_model
from featcore._network import Network


def export(model: Any, path: str | os.PathLike[str], *, coder: Coder | None = None) -> None:
    """Write a model as ``.npz``, ``.mat`` or ``.onnx``, by the suffix of a path or a URL.

    The first two hold the model file's tensors, ``raw_atoms`` (the atoms in the input's space) and a
    ``description`` in JSON. The ONNX graph goes from raw ``rows`` to dense ``codes``, and needs a coder that does
    not search. For a dictionary, ``coder=SoftThreshold(alpha)`` puts one in place of its own.
    """
    target = _storage.absolute(path)
    if (suffix := os.path.splitext(target)[1].lower()) not in _WRITERS:
        raise InputError(f"{target} must end in one of {', '.join(_WRITERS)}")
    model = as_model(model)
    if coder is not None:
        check_coder(coder)
        if isinstance(model.coder, Network):
            raise InputError("only a dictionary's coder can be replaced, and this model has an encoder of its own")
        if getattr(coder, "alpha", 0) is None:
            raise InputError(f"{coder} needs its alpha, since there are no rows to choose one from")
        model = dataclasses.replace(model, coder=coder._with_defaults(model.atoms))
    content = _WRITERS[suffix](model)
    _storage.make_folder(os.path.dirname(target))
    _storage.write_bytes(target, content)


def _description(model: Model) -> str:
    return json.dumps({**model._description(), "id": model.id}, sort_keys=True)


def _arrays(model: Model) -> dict[str, Any]:
    """MATLAB allows no dot in a name."""
    tensors = {name.replace(".", "_"): tensor for name, tensor in model._tensors().items()}
    return {**tensors, "raw_atoms": model._raw_atoms(), "description": _description(model)}


def _npz(model: Model) -> bytes:
    np.savez(file := io.BytesIO(), **_arrays(model))
    return file.getvalue()


def _mat(model: Model) -> bytes:
    scipy.io.savemat(file := io.BytesIO(), _arrays(model))
    return file.getvalue()


def _onnx(model: Model) -> bytes:
    try:
        from featcore._onnx import encoder_graph
    except ImportError:
        raise InputError("an .onnx file needs the onnx extra: pip install '.[onnx]'") from None
    return encoder_graph(model, _description(model))


_WRITERS = {".npz": _npz, ".mat": _mat, ".onnx": _onnx}
