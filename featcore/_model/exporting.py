"""A model in the formats that other programs read."""

import dataclasses
import io
import os
from typing import Any

import numpy as np
import scipy.io

from featcore import _files
from featcore._base import InputError
from featcore._coding import Coder, check_coder
from featcore._model.loading import as_model
from featcore._model.model import Model, to_file


def export(model: Any, path: str | os.PathLike[str], *, coder: Coder | None = None) -> None:
    """Write a model as ``.npz``, ``.mat`` or ``.onnx``, by the suffix of a path or a URL.

    The first two hold the model file's tensors, ``raw_atoms`` (the atoms in the input's space) and a
    ``description`` in JSON, and `load` reads them back. The ONNX graph goes from raw ``rows`` to dense ``codes``, and
    needs a coder that does not search. For a dictionary, ``coder=SoftThreshold(alpha)`` puts one in place of its own.
    """
    target = _files.absolute(path)
    if (suffix := os.path.splitext(target)[1].lower()) not in _WRITERS:
        raise InputError(f"{target} must end in one of {', '.join(_WRITERS)}")
    model = as_model(model)
    if coder is not None:
        check_coder(coder)
        if not model.coder._takes_any_atoms:
            raise InputError("only a dictionary's coder can be replaced, and this model has an encoder of its own")
        if coder._open_arguments:
            raise InputError(
                f"{coder} needs its {coder._open_arguments[0]}, since there are no rows to choose one from"
            )
        model = dataclasses.replace(model, coder=coder._with_defaults(model.atoms.shape[1]))
    content = _WRITERS[suffix](model)
    _files.make_folder(os.path.dirname(target))
    _files.write_bytes(target, content)


def _arrays(model: Model) -> dict[str, Any]:
    """Name the model's arrays without dots, which MATLAB does not allow."""
    file = to_file(model)
    tensors = {name.replace(".", "_"): tensor for name, tensor in file.tensors.items()}
    return {**tensors, "raw_atoms": model.preprocessing.unwhiten(model.atoms), "description": file.description_text()}


def _npz(model: Model) -> bytes:
    np.savez(file := io.BytesIO(), **_arrays(model))
    return file.getvalue()


def _mat(model: Model) -> bytes:
    scipy.io.savemat(file := io.BytesIO(), _arrays(model))
    return file.getvalue()


def _onnx(model: Model) -> bytes:
    try:
        from featcore._model.onnx_graph import encoder_graph
    except ImportError:
        raise InputError("an .onnx file needs the onnx extra: pip install '.[onnx]'") from None
    return encoder_graph(model, to_file(model).description_text())


_WRITERS = {".npz": _npz, ".mat": _mat, ".onnx": _onnx}
