"""The model file: tensors and a JSON description in safetensors, with a digest of both."""

import hashlib
import json
import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy

from featcore import _files
from featcore._base import DamagedFileError, InputError, cached_property, check_version
from featcore._model.array_files import READERS, read_variables
from featcore._model.foreign import CONFIG
from featcore._model.importing import bare_model, exported_description, exported_tensors
from featcore._model.recognising import FOLDER_READERS, autoencoder_among, autoencoder_in

FORMAT_VERSION = 7
"""A model is written in the lowest that holds it.

Version 2 adds ``contrast``, 3 other packages' coders, 4 an imputer, 5 thresholds and signed units in a network
and a contrast's offset, 6 a mean for each channel, and 7 convolutional models.
"""

_UNREAD = (".onnx", ".pt", ".pth", ".pkl", ".pickle", ".joblib", ".h5", ".hdf5", ".csv", ".txt")
"""Suffixes under which people keep models, in formats that are not read."""


@dataclass(frozen=True, eq=False)
class ModelFile:
    """Holds a stored model without interpreting it, so it serves even where the model's coder is not installed."""

    description: dict[str, Any]
    tensors: dict[str, np.ndarray]

    @cached_property
    def id(self) -> str:
        """A digest of everything in the file."""
        digest = hashlib.sha256(json.dumps(self.description, sort_keys=True).encode())
        for name, tensor in sorted(self.tensors.items()):
            digest.update(f"{name}{tensor.dtype}{tensor.shape}".encode() + tensor.tobytes())
        return digest.hexdigest()[:16]

    @cached_property
    def id_without_rows(self) -> str:
        """The id that it would have without the names and the norms of its training rows, which change no code."""
        settings = {name: keys for name, keys in self.description.get("settings", {}).items() if name != "rows"}
        return ModelFile(self.description | {"settings": settings}, self.tensors).id

    def description_text(self) -> str:
        """Return the description and the id as JSON."""
        return json.dumps({**self.description, "id": self.id}, sort_keys=True)

    def to_bytes(self) -> bytes:
        # One key, because safetensors writes several in a random order and equal models should be equal files.
        return safetensors.numpy.save(self.tensors, {"featcore": self.description_text()})

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write it to a path or a URL. A reader finds the old file or the new one, whole."""
        target, content = _files.absolute(path), self.to_bytes()
        _files.make_folder(os.path.dirname(target))
        _files.write_bytes(target, content, durable=True)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read and verify a model file, or the one in a run's output folder; or read another program's model as one."""
        kind = _files.kind_of(place := _files.absolute(path))
        file = _files.join(place, "model.safetensors") if kind == "folder" else place
        if _files.kind_of(file) != "file":
            # A web server may serve a folder's files, and answer 404 for the folder.
            if (kind == "folder" or _files.is_web(place)) and (foreign := autoencoder_in(place)):
                return cls(*foreign.stored())
            raise InputError(f"there is no model at {file}", path=file)
        if os.path.basename(file) == CONFIG and not _is_safetensors(file):
            raise InputError(f"{file} holds only an autoencoder's settings; name its folder", path=file)
        suffix = os.path.splitext(file)[1].lower()
        if suffix not in (*READERS, *_UNREAD) or _is_safetensors(file):  # `save` takes any name
            return cls._from_safetensors(file)
        if suffix in _UNREAD:
            raise InputError(f"{file} is no model file, and atoms are read only from {', '.join(READERS)}", path=file)
        return cls._from_arrays(file, suffix)

    @classmethod
    def _from_arrays(cls, file: str, suffix: str) -> Self:
        variables = read_variables(file, suffix)
        if (description := exported_description(variables)) is None:
            foreign = autoencoder_among(file, variables) if suffix == ".npz" else None
            return cls(*(foreign.stored() if foreign else bare_model(file, variables, suffix == ".mat")))
        check_version(file, description["format_version"], FORMAT_VERSION)
        stored_id = description.pop("id")
        for tensors in exported_tensors(variables, description):
            if (found := cls(description, tensors)).id == stored_id:
                return found
        raise InputError(
            f"{file} no longer holds the arrays that its model was exported with; export it again, "
            "or to use only its atoms as they are now, save it without its description",
            path=file,
        )

    @classmethod
    def _from_safetensors(cls, file: str) -> Self:
        try:
            with _files.as_local(file) as local, safetensors.safe_open(local, "numpy") as stored:
                text = (stored.metadata() or {}).get("featcore")
                tensors = {name: stored.get_tensor(name) for name in stored.keys()} if text else {}  # noqa: SIM118
            description = json.loads(text) if text else None
        except ConnectionError:
            raise
        except (safetensors.SafetensorError, OSError, ValueError) as error:
            raise DamagedFileError(file, f"is not a safetensors file, or is damaged: {error}") from None
        if not isinstance(description, dict):
            advice = f"; name its folder, with the {CONFIG}" * (os.path.basename(file) in FOLDER_READERS)
            raise InputError(f"{file} is a safetensors file, but not a featcore model{advice}", path=file)
        check_version(file, description.get("format_version"), FORMAT_VERSION)
        stored_id, found = description.pop("id", None), cls(description, tensors)
        if stored_id != found.id:
            raise DamagedFileError(file, "is damaged: its contents do not match its digest")
        return found


def _is_safetensors(file: str) -> bool:
    """Say whether a file begins as one does: with the length of its header, and then JSON."""
    with _files.open_file(file, 16) as stream:
        return stream.read(10)[4:] == b'\0\0\0\0{"'
