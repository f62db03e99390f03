"""A trained `Model`, and turning it into its file and back."""

import dataclasses
import os
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from featcore import _torch
from featcore._base import InputError, serial_blas, warn_of
from featcore._coding import (
    CODERS,
    TASK_ROWS,
    Coder,
    PreparedCache,
    PreparedCoder,
    RowCoder,
    SoftThreshold,
    check_coder,
    check_coder_class,
    checked_atoms,
    encode_lazily,
    encode_row_groups,
    encode_rows,
    prepare_for,
)
from featcore._engine import Rows, as_matrix, is_dask, refuse_masked, working_dtype
from featcore._model.affine import Affine
from featcore._model.contrast import stored_contrast
from featcore._model.file import ModelFile
from featcore._model.imputation import IMPUTER_TENSORS, Imputer
from featcore._model.known_rows import column_order, count_outliers, outlier_message, rows_by_name
from featcore._model.preprocessing import AFFINE_TENSORS, Preprocessing
from featcore._model.weights import network_of

PROJECTION = SoftThreshold(alpha=0.0)
"""The coder of a linear model: ``z = xDᵀ``."""


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained model: the preprocessing, atoms and coder that encode raw samples and decode their codes.

    Raw samples are the data before the model's preprocessing. The constructor checks that the parts fit together.

    Attributes
    ----------
    atoms : (n_components, n_features after preprocessing)
        The dictionary, one atom per row.
    coder
        The `Coder`. In a trained model, its defaults have been replaced by the values used in training, so new samples
        are encoded in the same way. If you build a model yourself and leave out ``alpha``, it is chosen again from the
        data of each call. For ICA, RICA and autoencoders, the coder is a network, whose ``encoder`` and ``decoder`` are
        tuples of layers.
    settings
        The settings that produced the model, as a dict keyed by run-file section.
    preprocessing
        The transformation that `preprocess` applies. `featcore.save` builds it from the earlier steps of a list or a
        `Pipeline`.
    extras : dict of arrays
        Arrays that are saved with the model but not used for encoding, such as PCA's ``explained_variance``.
    """

    atoms: np.ndarray
    coder: Coder
    _: KW_ONLY
    settings: dict[str, Any] = field(default_factory=dict)
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    # The id rests on the parts as they were given or stored, so that no default, of today or later, can change it.
    _given_dtype: np.dtype = field(init=False)
    _given_coder: Coder = field(init=False)
    _stored_coder: dict[str, Any] | None = field(init=False, default=None)
    _cache: PreparedCache = field(init=False, default_factory=PreparedCache)

    def __post_init__(self) -> None:
        if not isinstance(self.preprocessing, Preprocessing):
            raise InputError(f"preprocessing must be that of another model, not {self.preprocessing!r}")
        atoms, coder, affine = checked_atoms(self.atoms), self.coder, self.preprocessing.affine
        if not isinstance(coder, Coder):
            check_coder(coder)
        check_coder_class(type(coder))
        coder._check_atoms(atoms)
        if affine is not None and affine.n_outputs != atoms.shape[1]:
            raise InputError(
                f"the preprocessing gives {affine.n_outputs} features, and the atoms have {atoms.shape[1]}"
            )
        if not isinstance(self.settings, dict):
            raise InputError(f"settings must be a dict, not {self.settings!r}")
        if taken := [name for name in self.extras if name in ("atoms", *AFFINE_TENSORS) or "." in name]:
            raise InputError(f"extras cannot be named {taken[0]!r}: such names are kept for the model's own tensors")
        given = np.asarray(self.atoms).dtype.newbyteorder("=")
        object.__setattr__(self, "_given_dtype", given if np.can_cast(given, atoms.dtype) else atoms.dtype)
        object.__setattr__(self, "atoms", atoms)
        object.__setattr__(self, "_given_coder", coder)
        object.__setattr__(self, "coder", coder._with_defaults(atoms.shape[1]))

    @classmethod
    def from_weights(
        cls, W_enc: Any, b_enc: Any, W_dec: Any, b_dec: Any, k: int | None = None, threshold: Any = None
    ) -> "Model":
        """Build a `Model` from the weights of a ReLU autoencoder, given as arrays or tensors, which are copied.

        The encoder is ``z = relu(x @ W_enc + b_enc)``, and the decoder is ``x ≈ z @ W_dec + b_dec``.

        Parameters
        ----------
        W_enc : (n_features, n_components)
            The encoder's weights.
        b_enc : (n_components,)
            The encoder's bias. If the autoencoder first subtracts ``b_dec`` from its input, pass
            ``b_enc - b_dec @ W_enc``.
        W_dec : (n_components, n_features)
            The decoder's weights.
        b_dec : (n_features,)
            The decoder's bias.
        k
            Keep only each sample's k largest activations.
        threshold
            Keep only the activations above this: one number, or one per unit.
        """
        network = network_of(W_enc, b_enc, W_dec, b_dec, k, threshold)
        return cls(network._atoms(), network)

    @property
    def n_features(self) -> int:
        """The number of input features, before preprocessing."""
        affine = self.preprocessing.affine
        return self.atoms.shape[1] if affine is None else len(affine.mean)

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the input features, or None if the training data had none.

        A data frame's columns are matched to them by name.
        """
        return tuple(self.settings.get("rows", {}).get("columns", ())) or None

    @property
    def norm_range(self) -> tuple[float, float] | None:
        """The minimum and maximum norm of the raw samples admitted to training, if the run set ``norm_ratio``."""
        norms = self.settings.get("rows", {}).get("norms")
        return (norms[0], norms[1]) if norms else None

    @property
    def id(self) -> str:
        """A hash of the model's whole content. Stored codes record it, to identify the model that produced them."""
        return to_file(self).id

    def preprocess(self, X: ArrayLike) -> np.ndarray:
        """Apply the model's preprocessing to raw samples, and return an array of shape (n_samples, atoms.shape[1])."""
        rows = preprocessed(self, rows_by_name(X, None, self.columns))
        with serial_blas():
            return np.array(rows.read(0, rows.shape[0]))

    def encode(
        self,
        X: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        n_jobs: int | None = None,
        lazy: bool = False,
        device: str = "cpu",
        row_groups: ArrayLike | None = None,
    ) -> Any:
        """Preprocess and encode the raw samples ``X``, of shape (n_samples, n_features).

        The other arguments are as for `featcore.encode`. The first call prepares the coder, and the model caches the
        result, such as a Gram matrix. Non-zero samples whose norm is outside `norm_range` cause a warning, but are
        still encoded.

        Returns
        -------
        codes : scipy.sparse.csr_array, (n_samples, n_components)
            With ``lazy``, it is a Dask array of sparse chunks, and there are no warnings that depend on the values.
        """
        refuse_masked(X, "X", takes_missing(self))
        raw = rows_by_name(X, mask, self.columns)
        with raw.working_on(device, lazy):
            if row_groups is not None:
                codes = encode_row_groups(
                    raw, self.preprocessing.view, reused_coder(self, raw), row_groups, n_jobs, lazy
                )
            elif lazy:
                return encode_lazily(raw, self.preprocessing.view, prepared_coder(self, raw))
            else:
                codes = encode_rows(raw, self.preprocessing.view, reused_coder(self, raw), n_jobs)
        if norms := self.norm_range:
            count = sum(raw.map(partial(count_outliers, norms), TASK_ROWS, n_jobs))
            warn_of([outlier_message(norms, count, raw.shape[0])])
        return codes

    def decode(self, codes: Any, *, like: ArrayLike | None = None) -> np.ndarray:
        """Reconstruct raw samples from their codes.

        It computes ``codes @ atoms``, or applies the network's decoder, and then undoes any whitening.

        Parameters
        ----------
        codes : (n_samples, n_components)
            The codes, sparse or dense.
        like : (n_samples, n_features)
            The raw samples that were encoded. If the model removes each patch's mean or contrast, the codes do not
            contain them, and they are restored from ``like``.

        Returns
        -------
        X : ndarray, (n_samples, n_features)
            The features are always in the order of the model's ``columns``.
        """
        contrast, affine = self.preprocessing.contrast, self.preprocessing.affine
        codes = codes.compute() if is_dask(codes) else codes  # whose chunks may be sparse
        if not sparse.issparse(codes):
            codes = as_matrix(codes, "codes")
        if codes.ndim != 2 or codes.shape[1] != len(self.atoms):
            raise InputError(f"codes must have the shape (rows, {len(self.atoms)}), not {codes.shape}")
        with serial_blas():
            rows = self.coder._decode(codes.astype(working_dtype(codes.dtype), copy=False), self.atoms)
            rows = rows if affine is None else affine.undo(rows)
        if like is None:
            return rows
        order = column_order(like, self.columns, "like")
        if (raw := as_matrix(like, "like")[:, order or slice(None)]).shape != rows.shape:
            raise InputError(f"like must have the shape {rows.shape}, one raw row for each code, not {raw.shape}")
        return rows if contrast is None else contrast.undo(rows, raw)

    def to_torch(self, *, pass_outliers: bool = False) -> Any:
        """Return the model, preprocessing included, as a ``torch.nn.Module``.

        The module has ``encode``, ``decode`` and ``forward``. It accepts any leading batch axes, runs on any device,
        and gives dense codes. Gradients flow through decoding, and through encoding with the set of active atoms held
        fixed. The weights are a copy, and are frozen until you call ``requires_grad_()``. With ``pass_outliers``,
        ``forward`` returns samples whose norm is outside `norm_range` unchanged.
        """
        _torch.import_torch("to_torch")
        if pass_outliers and not self.norm_range:
            raise InputError("pass_outliers needs a model whose run set [rows] norm_ratio, and this one has no range")
        contrast, affine = self.preprocessing.contrast, self.preprocessing.affine
        in_numpy = RowCoder(Preprocessing().view, PreparedCoder(self.atoms.copy(), self.coder), False).to_dense
        return _torch.ModelModule(
            (len(self.atoms), self.n_features),
            self.coder._to_torch(self.atoms) or _torch.HostCoder(self.atoms, in_numpy),
            _torch.AffineModule(affine.mean, affine.forward, affine.backward, self.atoms.dtype) if affine else None,
            dataclasses.asdict(contrast) if contrast else {},
            self.norm_range if pass_outliers else None,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the model as one safetensors file, to a path or a URL. An existing file is replaced atomically."""
        to_file(self).write(path)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _cache=PreparedCache())  # which an older pickle lacks

    def __repr__(self) -> str:
        return f"Model({len(self.atoms)} atoms, {self.n_features} features, {self.coder})"


def with_preprocessing(model: Model, preprocessing: Preprocessing, settings: dict[str, Any]) -> Model:
    """Return a model with other preprocessing and settings, whose atoms and coder are stored as this one's are."""
    atoms = model.atoms.astype(model._given_dtype, copy=False)
    return Model(atoms, model._given_coder, settings=settings, preprocessing=preprocessing, extras=model.extras)


def with_cache(model: Model, cache: PreparedCache) -> Model:
    """Let a model that has just been built use what an equal one has prepared."""
    object.__setattr__(model, "_cache", cache)
    return model


def check_rows(model: Model, raw: Rows) -> None:
    """Refuse rows that the model cannot code, from their shape alone."""
    if raw.shape[1] != model.n_features:
        raise InputError(f"the model takes rows of {model.n_features} features, and these have {raw.shape[1]}")
    if raw.has_missing and not takes_missing(model):
        raise InputError("this model mixes all features of a row as it codes, so it cannot take missing values")


def takes_missing(model: Model) -> bool:
    """Say whether a model can code rows with missing values."""
    if model.preprocessing.fills_in:
        return True
    projects = model.preprocessing.affine is not None and model.coder == PROJECTION
    return model.coder._takes_any_atoms and not (model.preprocessing.mixes_features or projects)


def preprocessed(model: Model, raw: Rows) -> Rows:
    """Return raw rows as the model's coder sees them."""
    check_rows(model, raw)
    return model.preprocessing.view(raw)


def prepared_coder(model: Model, raw: Rows) -> PreparedCoder:
    """Prepare the model's coder for these raw rows. Every path codes through this, so all settle defaults alike."""
    return prepare_for(preprocessed(model, raw), model.atoms, model.coder)


def reused_coder(model: Model, raw: Rows) -> PreparedCoder:
    """Return `prepared_coder`, or an equal one that the model has kept."""
    return model._cache.reuse(prepared_coder(model, raw))


def recorded_patch_shape(model: Model) -> tuple[tuple[int, ...], int] | None:
    """Return the area and the number of channels that a raw row is a patch of, if the model's run cut it."""
    if not (patches := model.settings.get("patches")):
        return None
    return _area_and_channels(patches)


def sample_rate_of(model: Model) -> float | None:
    """Return the rate of the signals that it was learned from, as their files or the run file gave it."""
    return model.settings.get("patches", {}).get("sample_rate") or model.settings.get("units", {}).get("sample_rate")


def _area_and_channels(patches: dict[str, Any]) -> tuple[tuple[int, ...], int]:
    # The first models were all of photos, and do not record their channels: a third axis is colour.
    channels = patches.get("channels", 3 if len(patches["shape"]) == 3 else 1)
    return tuple(patches["shape"][: -1 if channels > 1 else None]), channels


def patch_mismatch(model: Model, patches: dict[str, Any] | None) -> str | None:
    """Say how patches, described as in a model's settings, differ from this model's. What is not recorded matches."""
    if not (patches and (own := model.settings.get("patches"))):
        return None
    rates = own.get("sample_rate"), patches.get("sample_rate")
    if all(rates) and rates[0] != rates[1]:
        return "it was learned at {:,} Hz, and the other rate is {:,} Hz; resample to one rate".format(*rates)
    texts = []
    for each in (own, patches):
        area, channels = _area_and_channels(each)
        texts.append("×".join(map(str, area)) + f" with {channels} channels" * (channels > 1))
    return None if texts[0] == texts[1] else "it takes patches of {}, and these are {}".format(*texts)


def to_file(model: Model) -> ModelFile:
    """Return a model as its file holds it."""
    kind, contrast, affine = type(model.coder), model.preprocessing.contrast, model.preprocessing.affine
    if (method := CODERS.name_of(kind)) is None:
        raise InputError(
            f"a model file names its coder, and {kind.__name__} has no name; "
            f"register it in your package's entry points, under {CODERS.group}"
        )
    arguments, coder_tensors = model._given_coder._to_stored()
    if "method" in arguments:
        raise InputError(f"{kind.__name__} cannot have an argument named method, since that key names the coder")
    tensors = {"atoms": model.atoms.astype(model._given_dtype, copy=False), **model.extras, **coder_tensors}
    if affine is not None:
        tensors.update(zip(AFFINE_TENSORS, (affine.mean, affine.forward, affine.backward), strict=True))
    if imputer := affine and affine.imputer:
        tensors.update(zip(IMPUTER_TENSORS, (imputer.mean, imputer.factors, imputer.noise), strict=True))
    version = 4 if imputer else 3 if not CODERS.is_built_in(method) else 1
    description = {
        "format_version": max(version, model.coder._format_version, contrast.format_version if contrast else 1),
        **({"contrast": dataclasses.asdict(contrast)} if contrast else {}),
        "coder": model._stored_coder or {"method": method, **arguments},
        "settings": model.settings,
    }
    return ModelFile(description, {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()})


def from_file(file: ModelFile) -> Model:
    """Rebuild the model that a file holds."""
    description, tensors = file.description, dict(file.tensors)
    arguments = dict(description["coder"])
    coder = CODERS.load(arguments.pop("method"))._from_stored(arguments, tensors)
    imputer = Imputer(*map(tensors.pop, IMPUTER_TENSORS)) if IMPUTER_TENSORS[0] in tensors else None
    affine = Affine(*map(tensors.pop, AFFINE_TENSORS), imputer=imputer) if "mean" in tensors else None
    contrast = stored_contrast(description["contrast"]) if "contrast" in description else None
    atoms, preprocessing = tensors.pop("atoms"), Preprocessing(contrast, affine)
    model = Model(atoms, coder, settings=description["settings"], preprocessing=preprocessing, extras=tensors)
    object.__setattr__(model, "_stored_coder", description["coder"])
    return model
