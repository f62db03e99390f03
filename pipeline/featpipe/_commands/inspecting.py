"""``featcore inspect``: what a model, stored codes or stored rows hold."""

from typing import Any

from featcore import _files
from featcore._base import InputError
from featcore._model import load
from featpipe._config import ReadOptions
from featpipe._data import ZARR, SourceFile, headers_of, reader_for
from featpipe._storage import describe_codes, is_codes, is_zarr, metrics_beside


def inspect_path(location: str) -> dict[str, Any]:
    """Describe a model, with its metrics if they lie beside it; or stored codes; or stored rows."""
    if not (kind := _files.kind_of(path := _files.absolute(location))):
        raise InputError(f"{path} does not exist", path=path)
    if is_codes(path):
        about = describe_codes(path)[1]
        return {"kind": "codes", "rows": about["shape"][0], "atoms": about["shape"][1], "model": about["model"]}
    if (stored := kind == "folder" and is_zarr(path)) or path.lower().endswith(".npy"):
        rows = headers_of([SourceFile(path, ZARR if stored else reader_for(path))], ReadOptions(), as_rows=True)[0][0]
        return {"kind": "rows", "rows": rows.n_rows, "features": rows.width, "type": rows.dtype.name}
    model = load(path)
    found = {"kind": "model", "id": model.id, "atoms": len(model.atoms), "features": model.n_features}
    found |= {"type": model.atoms.dtype.name, "coder": repr(model.coder), **model.settings}
    if model.preprocessing.contrast:
        found["contrast"] = vars(model.preprocessing.contrast)
    metrics = metrics_beside(path, model.id)
    keys = "source", "validation", "held_out", "untrained", "unused_atoms", "seconds", "warnings", "advice"
    if drift := metrics.get("drift"):
        del drift["degrees"]  # one for each atom
    return found | {key: metrics[key] for key in ("version", *keys, "gate", "drift") if key in metrics}
