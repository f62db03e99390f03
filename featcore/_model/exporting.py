"""A model in the formats that other programs read."""

import dataclasses
import io
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.io

from featcore import _files
from featcore._base import InputError, check_choice
from featcore._coding import Coder, check_coder
from featcore._model.loading import as_model
from featcore._model.model import Model, to_file
from featcore._model.saelens_writing import write_saelens


def export(model: Any, path: str | os.PathLike[str], *, coder: Coder | None = None, format: str | None = None) -> None:
    """Export a model to NumPy, MATLAB, ONNX or SAELens format.

    An ``.npz`` or ``.mat`` file holds the model file's tensors, ``raw_atoms`` (the atoms in input space) and a JSON
    ``description``, and `load` reads it back. An ``.onnx`` graph maps raw ``rows`` to dense ``codes``. It needs a
    feed-forward coder, such as `SoftThreshold` or an autoencoder's.

    Parameters
    ----------
    model
        A `Model`, its path or a fitted estimator.
    path
        The path or the URL to write to.
    coder
        A coder to export in place of a dictionary's own, such as ``SoftThreshold(alpha)`` for ONNX.
    format
        By default it follows the suffix of ``path``: ``.npz``, ``.mat`` or ``.onnx``. ``"onnx-decoder"`` writes the
        graph from ``codes`` to ``rows``, which works for any coder. ``"saelens"`` writes a folder that SAELens loads,
        in which signed codes z become [z⁺, z⁻], with twice as many units. It replaces an existing SAELens folder, but
        not a folder that holds anything else.
    """
    target = _files.absolute(path)
    format = _format_of(target, format)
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
    if format == "saelens":
        write_saelens(model, target)
        return
    content = _WRITERS[format](model)
    _files.make_folder(os.path.dirname(target))
    _files.write_bytes(target, content)


def _format_of(target: str, format: str | None) -> str:
    """Check a format against the target's suffix, or tell it from that."""
    suffix = os.path.splitext(target)[1].lower()[1:]
    if format is None:
        if suffix not in ("npz", "mat", "onnx"):
            raise InputError(f"{target} must end in one of .npz, .mat, .onnx; a folder needs the format saelens")
        return suffix
    check_choice("format", format, (*_WRITERS, "saelens"))
    if format in _WRITERS and suffix != (wanted := format.partition("-")[0]):
        raise InputError(f"{target} must end in .{wanted} for the format {format}")
    return format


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


def _onnx(model: Model, decodes: bool = False) -> bytes:
    try:
        from featcore._model.onnx_graph import decoder_graph, encoder_graph
    except ImportError:
        raise InputError("an .onnx file needs the onnx extra: pip install '.[onnx]'") from None
    return (decoder_graph if decodes else encoder_graph)(model, to_file(model).description_text())


_WRITERS: dict[str, Callable[[Model], bytes]] = {
    "npz": _npz,
    "mat": _mat,
    "onnx": _onnx,
    "onnx-decoder": partial(_onnx, decodes=True),
}
