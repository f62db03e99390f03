"""``featcore inspect``: what a model, stored codes or stored rows hold."""

from typing import Any

from featcore import _files
from featcore._base import InputError, withholding
from featcore._convolution import ConvolutionalModel
from featcore._model import load
from featpipe._commands.rows import open_rows
from featpipe._config import ReadOptions
from featpipe._data import ZARR, SourceFile, headers_of, reader_for
from featpipe._storage import LABELS, describe_codes, has_parts, is_codes, is_zarr, metrics_beside


def inspect_path(location: str) -> dict[str, Any]:
    """Describe a model, with its metrics if they lie beside it; or stored codes; or stored rows."""
    if not (kind := _files.kind_of(path := _files.absolute(location))):
        raise InputError(f"{path} does not exist", path=path)
    if is_codes(path):
        about = describe_codes(path)[1]
        codes = {"kind": "codes", "rows": about["shape"][0], "atoms": about["shape"][1], "model": about["model"]}
        return codes | ({"labels": about[LABELS]} if len(about.get(LABELS, ())) > 1 else {})
    if kind == "folder" and has_parts(path):
        rows = open_rows(path)
        return {"kind": "rows", "rows": rows.shape[0], "features": rows.shape[1], "type": rows.dtype.name}
    if (stored := kind == "folder" and is_zarr(path)) or path.lower().endswith(".npy"):
        return _describe_array(SourceFile(path, ZARR if stored else reader_for(path)))
    model = load(path)
    found = {"kind": "model", "id": model.id, "atoms": len(model.atoms)}
    if isinstance(model, ConvolutionalModel):
        found |= {"size": list(model.size), "channels": model.n_channels, "type": model.atoms.dtype.name}
        found |= {"alpha": model.alpha, "baseline": list(model.baseline), **model.settings}
    else:
        found |= {"features": model.n_features, "type": model.atoms.dtype.name, "coder": repr(model.coder)}
        found |= model.settings | ({"contrast": vars(contrast)} if (contrast := model.preprocessing.contrast) else {})
    metrics = metrics_beside(path, model.id)
    keys = "source", "validation", "held_out", "untrained", "unused_atoms", "seconds", "warnings", "advice"
    if drift := metrics.get("drift"):
        del drift["degrees"]  # one for each atom
    return found | {key: metrics[key] for key in ("version", *keys, "gate", "drift") if key in metrics}


def _describe_array(file: SourceFile) -> dict[str, Any]:
    """Describe a stored array from its header. No value is read, so it does not matter whether chunks are absent."""
    with withholding("skip_unreadable", "array"):  # the command takes no settings
        array = headers_of([file], ReadOptions(allow_missing_chunks=True), as_rows=False)[0][0]
    if len(array.shape) not in (1, 2):
        return {"kind": "array", "shape": list(array.shape), "type": array.dtype.name}
    n_rows, width = (1, *array.shape)[-2:]
    return {"kind": "rows", "rows": n_rows, "features": width, "type": array.dtype.name}
