"""A trained model, and its file."""

import dataclasses
import hashlib
import json
import os
import uuid
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import ArrayLike
from scipy import sparse

from featcore._affine import Affine, MappedRows
from featcore._checks import InputError, check_version, construct
from featcore._coding import CODERS
from featcore._coding.coder import Coder
from featcore._coding.encoder import encode_rows
from featcore._coding.threshold import SoftThreshold
from featcore._rows import ArrayRows, Rows, as_matrix, working_dtype
from featcore._threads import serial_blas

FORMAT_VERSION = 1

PROJECTION = SoftThreshold(alpha=0.0)
"""The coder of a linear model: ``z = xDᵀ``."""

_AFFINE_TENSORS = ("mean", "whiten", "unwhiten")


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Preprocessing, atoms and a coder, as trained.

    Attributes
    ----------
    atoms : (n_components, n_features after preprocessing)
    coder
        With every default settled, so that it codes new rows as it coded the training rows.
    settings
        How the model was made, by section of a run file.
    """

    atoms: np.ndarray
    coder: Coder
    _: KW_ONLY
    settings: dict[str, Any] = field(default_factory=dict)
    _affine: Affine | None = None
    _extras: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def n_features(self) -> int:
        """The width of a raw row."""
        return self.atoms.shape[1] if self._affine is None else len(self._affine.mean)

    def preprocess(self, X: ArrayLike) -> np.ndarray:
        """Raw rows, in the space of the atoms."""
        rows = self._prepared(ArrayRows.of(X))
        with serial_blas():
            return np.array(rows.read(0, rows.shape[0]))

    def encode(self, X: ArrayLike, *, mask: ArrayLike | None = None, n_jobs: int | None = None) -> sparse.csr_array:
        """Preprocess raw rows, (n_samples, n_features), and code them. See `featcore.encode`."""
        return encode_rows(self._prepared(ArrayRows.of(X, mask)), self.atoms, self.coder, n_jobs)

    def decode(self, codes: Any) -> np.ndarray:
        """From codes, sparse or dense, back to raw rows: ``codes @ atoms``, with the preprocessing undone."""
        if not sparse.issparse(codes):
            codes = as_matrix(codes, "codes")
        if codes.ndim != 2 or codes.shape[1] != len(self.atoms):
            raise InputError(f"codes must have the shape (rows, {len(self.atoms)}), not {codes.shape}")
        dtype = working_dtype(codes.dtype)
        with serial_blas():
            rows = np.asarray(codes.astype(dtype, copy=False) @ self.atoms.astype(dtype, copy=False))
            return rows if self._affine is None else self._affine.undo(rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file. A reader finds the old file or the new one, whole."""
        target = Path(path).expanduser()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
        # One key, because safetensors writes several in a random order and equal models should be equal files.
        metadata = {"featcore": json.dumps({**self._description(), "id": self.id}, sort_keys=True)}
        try:
            with draft.open("wb") as file:
                file.write(safetensors.numpy.save(self._tensors(), metadata))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    @property
    def id(self) -> str:
        """A digest of everything in the model. Stored codes name their model by it."""
        return _digest(self._description(), self._tensors())

    def __repr__(self) -> str:
        return f"Model({len(self.atoms)} atoms, {self.n_features} features, {self.coder})"

    def _prepared(self, rows: Rows) -> Rows:
        if rows.shape[1] != self.n_features:
            raise InputError(f"the model takes rows of {self.n_features} features, and these have {rows.shape[1]}")
        if self._affine is None:
            return rows
        if rows.holes and (self._affine.forward.ndim or self.coder == PROJECTION):
            raise InputError("this model's whitening or PCA mixes all features, so it cannot take missing values")
        return MappedRows(rows, self._affine)

    def _after(self, affine: Affine, settings: dict[str, Any]) -> "Model":
        """This model, for rows that go through ``affine`` first."""
        if affine.n_outputs != self.n_features:
            raise InputError(f"one step gives {affine.n_outputs} features, and the next takes {self.n_features}")
        with serial_blas():
            whole = affine if self._affine is None else affine.then(self._affine)
        return dataclasses.replace(self, _affine=whole, settings={**settings, **self.settings})

    def _tensors(self) -> dict[str, np.ndarray]:
        tensors = {"atoms": self.atoms, **self._extras}
        if self._affine is not None:
            parts = self._affine.mean, self._affine.forward, self._affine.backward
            tensors.update(zip(_AFFINE_TENSORS, parts, strict=True))
        return {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}

    def _description(self) -> dict[str, Any]:
        method = next(name for name, kind in CODERS.items() if kind is type(self.coder))
        return {
            "format_version": FORMAT_VERSION,
            "coder": {"method": method, **self.coder._arguments()},
            "settings": self.settings,
        }


def _digest(description: dict[str, Any], tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{tensor.shape}".encode() + tensor.tobytes())
    return digest.hexdigest()[:16]


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model file, or the ``model.safetensors`` in a run's output folder."""
    file = Path(path).expanduser()
    file = file / "model.safetensors" if file.is_dir() else file
    if not file.is_file():
        raise InputError(f"there is no model at {file}")
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            text = (stored.metadata() or {}).get("featcore")
            tensors = {name: stored.get_tensor(name) for name in stored.keys()} if text else {}  # noqa: SIM118
        description = json.loads(text) if text else None
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise InputError(f"{file} is not a safetensors file, or is damaged: {error}") from None
    if not isinstance(description, dict):
        raise InputError(f"{file} is a safetensors file, but not a featcore model")
    check_version(file, description.get("format_version"), FORMAT_VERSION)
    if description.pop("id", None) != _digest(description, tensors):
        raise InputError(f"{file} is damaged: its contents do not match its digest")
    arguments = description["coder"]
    coder = construct(CODERS[arguments.pop("method")], arguments)
    affine = Affine(*map(tensors.pop, _AFFINE_TENSORS)) if "mean" in tensors else None
    return Model(tensors.pop("atoms"), coder, settings=description["settings"], _affine=affine, _extras=tensors)


def as_model(fitted: Any) -> Model:
    """One model from a fitted estimator, or from a list or `Pipeline` of them."""
    if hasattr(fitted, "steps"):
        fitted = [step for _, step in fitted.steps if step not in (None, "passthrough")]
    *first, last = fitted if isinstance(fitted, list | tuple) and fitted else [fitted]
    if not hasattr(last, "to_model") and not isinstance(last, Model):
        raise InputError(f"only featcore's own estimators can be saved, not {type(last).__name__}")
    model = last if isinstance(last, Model) else last.to_model()
    for step in reversed(first):
        if not hasattr(step, "_as_preprocessing"):
            raise InputError(f"only PCA and Whitening can be saved before the last step, not {type(step).__name__}")
        model = model._after(*step._as_preprocessing())
    return model


def save(fitted: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator as a model file; or a list or `Pipeline` of them, such as whitening and a dictionary."""
    as_model(fitted).save(path)
