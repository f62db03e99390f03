"""A trained model, and its file."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import ArrayLike
from scipy import sparse

from featcore import _storage
from featcore._affine import Affine, MappedRows
from featcore._checks import InputError, check_version, construct
from featcore._coding import CODERS, pieces
from featcore._coding.coder import Coder
from featcore._coding.encoder import Encoder, code_in_parts, empty_message, encode_rows, spread_sample
from featcore._coding.threshold import SoftThreshold
from featcore._contrast import Contrast, LevelledRows
from featcore._kernels.parts import Solutions
from featcore._network import Network, through
from featcore._rows import ArrayRows, Rows, as_matrix, working_dtype
from featcore._threads import serial_blas

FORMAT_VERSION = 2
"""It adds ``contrast``. A model without that is written as version 1."""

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
        With every default settled, so that it codes new rows as it coded the training rows. For ICA,
        RICA and autoencoders, a network, whose ``encoder`` and ``decoder`` are tuples of layers.
    settings
        How the model was made, by section of a run file.
    """

    atoms: np.ndarray
    coder: Coder | Network
    _: KW_ONLY
    settings: dict[str, Any] = field(default_factory=dict)
    _contrast: Contrast | None = None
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
        rows = self._prepared(ArrayRows.of(X, mask))
        if isinstance(self.coder, Network):
            return pieces.as_csr(code_in_parts(self.coder._code, rows, n_jobs), len(self.atoms))
        return encode_rows(rows, self.atoms, self.coder, n_jobs)

    def decode(self, codes: Any, *, like: ArrayLike | None = None) -> np.ndarray:
        """From codes, sparse or dense, back to raw rows: ``codes @ atoms`` or a network's decoder, then unwhitening.

        If the model takes away each patch's mean or contrast, the codes do not hold them. Give the raw
        rows as ``like`` to get them back.
        """
        if not sparse.issparse(codes):
            codes = as_matrix(codes, "codes")
        if codes.ndim != 2 or codes.shape[1] != len(self.atoms):
            raise InputError(f"codes must have the shape (rows, {len(self.atoms)}), not {codes.shape}")
        with serial_blas():
            rows = self._rebuild(codes.astype(working_dtype(codes.dtype), copy=False))
            rows = rows if self._affine is None else self._affine.undo(rows)
        if like is None:
            return rows
        if (raw := as_matrix(like, "like")).shape != rows.shape:
            raise InputError(f"like must have the shape {rows.shape}, one raw row for each code, not {raw.shape}")
        return rows if self._contrast is None else self._contrast.undo(rows, raw)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, to a path or a URL. A reader finds the old file or the new one, whole."""
        target = _storage.absolute(path)
        _storage.make_folder(os.path.dirname(target))
        _storage.write_bytes(target, self._as_file(), durable=True)

    def _as_file(self) -> bytes:
        # One key, because safetensors writes several in a random order and equal models should be equal files.
        metadata = {"featcore": json.dumps({**self._description(), "id": self.id}, sort_keys=True)}
        return safetensors.numpy.save(self._tensors(), metadata)

    @property
    def id(self) -> str:
        """A digest of everything in the model. Stored codes name their model by it."""
        return _digest(self._description(), self._tensors())

    def __repr__(self) -> str:
        return f"Model({len(self.atoms)} atoms, {self.n_features} features, {self.coder})"

    @classmethod
    def _of_linear(cls, affine: Affine, settings: dict[str, Any], mean_as_bias: bool = False) -> "Model":
        """Filters that code, and atoms of their own that decode."""
        shift = Affine.shift(affine.mean) if affine.mean.any() and not mean_as_bias else None
        network = Network.linear(affine.forward, affine.backward, affine.mean if mean_as_bias else None)
        return cls(affine.backward, network, settings=settings, _affine=shift)

    @property
    def _filters(self) -> np.ndarray:
        """Of a linear network, one a row."""
        assert isinstance(self.coder, Network)
        return self.coder.encoder[0].weight.T.astype(np.float64)

    def _raw_atoms(self, which: slice | list[int] = slice(None)) -> np.ndarray:
        """The atoms as they look in the input's space."""
        with serial_blas():
            return self.atoms[which] if self._affine is None else np.dot(self.atoms[which], self._affine.backward)

    def _centred(self, raw: np.ndarray, levelled: bool = False) -> np.ndarray:
        """Preprocessed as far as they can be without mixing or scaling their features."""
        rows = raw if levelled or self._contrast is None else self._contrast.apply(raw)
        return rows if self._affine is None else rows - self._affine.mean.astype(rows.dtype)

    def _patch_shape(self) -> tuple[tuple[int, ...], int] | None:
        """The area and the number of channels that a raw row is a patch of, if the model's run cut it."""
        if not (patches := self.settings.get("patches")):
            return None
        return tuple(patches["shape"][: -1 if patches["channels"] > 1 else None]), patches["channels"]

    def _coding(self, rows: Rows) -> Callable[[np.ndarray], Solutions]:
        """What codes blocks of such rows, once they are preprocessed."""
        if isinstance(self.coder, Network):
            return self.coder._code
        return partial(Encoder(self.atoms, self.coder, rows.dtype).code, holes=rows.holes)

    def _rebuild(self, codes: Any) -> np.ndarray:
        """Preprocessed rows, from their codes."""
        if isinstance(self.coder, Network):
            return through(self.coder.decoder, codes)
        return np.asarray(codes @ self.atoms.astype(codes.dtype, copy=False))

    def _objective(self, prepared: np.ndarray, codes: sparse.csr_array) -> float:
        """Summed over the rows. A network's penalty belongs to its training, and is left out."""
        penalty = 0.0 if isinstance(self.coder, Network) else self.coder._penalty(codes.data)
        return float(np.nansum(np.square(prepared - self._rebuild(codes)))) / 2 + penalty

    @property
    def _most_nonzeros(self) -> int:
        """For a row; where a search finds the code, as a rule."""
        if isinstance(self.coder, Network):
            return self.coder.encoder[-1].k or len(self.atoms)
        return min(*self.atoms.shape, 32) if self.coder._uses_gram else len(self.atoms)

    def _advice_when_empty(self, prepared: Rows) -> str | None:
        if isinstance(self.coder, Network):
            return "Nearly all codes are all zeros. Are these rows in the units that the model was trained in?"
        return empty_message(Encoder(self.atoms, self.coder, prepared.dtype), spread_sample(prepared), prepared.holes)

    def _prepared(self, rows: Rows) -> Rows:
        if rows.shape[1] != self.n_features:
            raise InputError(f"the model takes rows of {self.n_features} features, and these have {rows.shape[1]}")
        mixing = self._affine is not None and (self._affine.forward.ndim or self.coder == PROJECTION)
        if rows.holes and (mixing or isinstance(self.coder, Network)):
            raise InputError("this model mixes all features of a row as it codes, so it cannot take missing values")
        rows = rows if self._contrast is None else LevelledRows(rows, self._contrast)
        return rows if self._affine is None else MappedRows(rows, self._affine)

    def _prepare(self, raw: np.ndarray) -> np.ndarray:
        """`_prepared`, for checked rows at hand."""
        rows = raw if self._contrast is None else self._contrast.apply(raw)
        return rows if self._affine is None else self._affine.apply(rows)

    def _after(self, affine: Affine, settings: dict[str, Any]) -> "Model":
        """This model, for rows that go through ``affine`` first."""
        if self._contrast is not None:
            raise InputError("this model starts with each raw patch's mean or contrast, so no step can go before it")
        if affine.n_outputs != self.n_features:
            raise InputError(f"one step gives {affine.n_outputs} features, and the next takes {self.n_features}")
        with serial_blas():
            whole = affine if self._affine is None else affine.then(self._affine)
        return dataclasses.replace(self, _affine=whole, settings={**settings, **self.settings})

    def _tensors(self) -> dict[str, np.ndarray]:
        tensors = {"atoms": self.atoms, **self._extras}
        if isinstance(self.coder, Network):
            tensors |= self.coder._tensors()
        if self._affine is not None:
            parts = self._affine.mean, self._affine.forward, self._affine.backward
            tensors.update(zip(_AFFINE_TENSORS, parts, strict=True))
        return {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}

    def _description(self) -> dict[str, Any]:
        method = next(name for name, kind in {**CODERS, "network": Network}.items() if kind is type(self.coder))
        return {
            "format_version": FORMAT_VERSION if self._contrast else 1,
            **({"contrast": dataclasses.asdict(self._contrast)} if self._contrast else {}),
            "coder": {"method": method, **self.coder._arguments()},
            "settings": self.settings,
        }


def _digest(description: dict[str, Any], tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{tensor.shape}".encode() + tensor.tobytes())
    return digest.hexdigest()[:16]


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model file, or the ``model.safetensors`` in a run's output folder, from a path or a URL."""
    file = _storage.absolute(path)
    file = _storage.join(file, "model.safetensors") if _storage.kind_of(file) == "folder" else file
    if _storage.kind_of(file) != "file":
        raise InputError(f"there is no model at {file}")
    try:
        with _storage.as_local(file) as local, safetensors.safe_open(local, "numpy") as stored:
            text = (stored.metadata() or {}).get("featcore")
            tensors = {name: stored.get_tensor(name) for name in stored.keys()} if text else {}  # noqa: SIM118
        description = json.loads(text) if text else None
    except ConnectionError:
        raise
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise InputError(f"{file} is not a safetensors file, or is damaged: {error}") from None
    if not isinstance(description, dict):
        raise InputError(f"{file} is a safetensors file, but not a featcore model")
    check_version(file, description.get("format_version"), FORMAT_VERSION)
    if description.pop("id", None) != _digest(description, tensors):
        raise InputError(f"{file} is damaged: its contents do not match its digest")
    arguments = description["coder"]
    method = arguments.pop("method")
    coder = Network._read(arguments, tensors) if method == "network" else construct(CODERS[method], arguments)
    affine = Affine(*map(tensors.pop, _AFFINE_TENSORS)) if "mean" in tensors else None
    contrast = Contrast(**description["contrast"]) if "contrast" in description else None
    atoms, settings = tensors.pop("atoms"), description["settings"]
    return Model(atoms, coder, settings=settings, _contrast=contrast, _affine=affine, _extras=tensors)


def as_model(fitted: Any) -> Model:
    """One model from its file, from a fitted estimator, or from a list or `Pipeline` of them."""
    if isinstance(fitted, str | os.PathLike):
        return load(fitted)
    fitted = getattr(fitted, "model_", fitted)
    if hasattr(fitted, "steps"):
        fitted = [step for _, step in fitted.steps if step not in (None, "passthrough")]
    *first, last = fitted if isinstance(fitted, list | tuple) and fitted else [fitted]
    if not hasattr(last, "to_model") and not isinstance(last, Model):
        raise InputError(f"a model comes only from featcore's own estimators, not from {type(last).__name__}")
    model = last if isinstance(last, Model) else last.to_model()
    for step in reversed(first):
        if not hasattr(step, "_as_preprocessing"):
            raise InputError(
                f"only linear steps, such as Whitening, can be saved before the last, not {type(step).__name__}"
            )
        model = model._after(*step._as_preprocessing())
    return model


def save(fitted: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator as a model file; or a list or `Pipeline` of them, such as whitening and a dictionary."""
    as_model(fitted).save(path)
