"""The record beside each of a sweep's models, which says how the sweep read its files."""

import json
from typing import Any

from featcore import _files
from featpipe._base import reporting_damage
from featpipe._storage.fingerprints import to_json_value

_MODEL_SUFFIX = ".safetensors"


def write_trial_record(model_file: str, model_id: str, settings: dict[str, Any], source: dict[str, Any]) -> None:
    record = {"format_version": 1, "model": model_id, "settings": settings, "source": source}
    _files.make_folder(model_file.rpartition("/")[0])
    _files.write_bytes(_record_of(model_file), f"{json.dumps(record, indent=2, default=to_json_value)}\n".encode())


def trial_record_beside(model_file: str, model_id: str) -> dict[str, Any]:
    """Read a model's record. It is empty unless the model is a sweep's, and the record is this model's."""
    is_trial = model_file.endswith(_MODEL_SUFFIX) and _files.kind_of(_record_of(model_file)) == "file"
    if not is_trial:
        return {}
    with reporting_damage(file := _record_of(model_file)):
        record = json.loads(_files.read_bytes(file))
    return record if isinstance(record, dict) and record.get("model") == model_id else {}


def _record_of(model_file: str) -> str:
    return f"{model_file.removesuffix(_MODEL_SUFFIX)}.trial.json"
