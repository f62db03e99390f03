"""What ``featcore inspect`` and the end of a run say."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from featcore._checks import InputError
from featcore._model import load
from featpipe._arrays import NpyRows, ZarrRows, is_zarr, reading
from featpipe._codes import describe_codes, is_codes
from featpipe._output import METRICS


def describe(path: Path) -> dict[str, Any]:
    """A model, with its metrics if they lie beside it; or stored codes; or stored rows."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if is_codes(path):
        about = describe_codes(path)[1]
        return {"kind": "codes", "rows": about["shape"][0], "atoms": about["shape"][1], "model": about["model"]}
    if is_zarr(path) or path.suffix.lower() == ".npy":
        rows = (ZarrRows if path.is_dir() else NpyRows).open(str(path), "float32", False)
        return {"kind": "rows", "rows": rows.shape[0], "features": rows.shape[1], "type": rows.stored_dtype.name}
    model = load(path)
    found = {"kind": "model", "id": model.id, "atoms": len(model.atoms), "features": model.n_features}
    found |= {"type": model.atoms.dtype.name, "coder": repr(model.coder), **model.settings}
    if (file := (path if path.is_dir() else path.parent) / METRICS).exists():
        with reading(file):
            metrics = json.loads(file.read_text())
        if isinstance(metrics, dict) and metrics.get("model") == model.id:
            found |= {key: metrics[key] for key in ("source", "held_out", "unused_atoms", "seconds", "warnings")}
    return found


def as_lines(description: dict[str, Any]) -> Iterator[str]:
    for key, value in description.items():
        if value not in ([], {}):
            yield f"{key.replace('_', ' '):<14}{_shown(value)}"


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_shown(inner)}" for key, inner in value.items())
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return " ".join(value)
    return f"{value:.4g}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def summary(metrics: dict[str, Any]) -> str:
    scores = metrics["held_out"]
    explained = scores["explained_variance"]
    return (
        f"{metrics['atoms']:,} atoms from {metrics['source']['rows']:,} rows; {metrics['unused_atoms']:,} are unused.\n"
        f"On {scores['rows']:,} {'held-out' if scores['kept_out_of_training'] else 'training'} rows: "
        f"{scores['mean_nonzeros']:.1f} non-zeros a row, squared error {scores['squared_error']:.4g}"
        + ("." if explained is None else f", {explained:.1%} of the variance explained.")
    )
