"""The `Estimator` interface: a learner's arguments and its fitted model, as a scikit-learn transformer."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from featcore._base import FeatcoreWarning, InputError, ProgressPrinter, construct, serial_blas, warn_of
from featcore._coding import Coder, PreparedCache, check_coder, encode_lazily
from featcore._engine import (
    ArrayRows,
    CheckpointStore,
    Engine,
    GivenRows,
    Learner,
    Rows,
    Sample,
    State,
    Watch,
    is_read_in_parts,
    plain_dtypes,
    refuse_masked,
    refuse_stream,
    rows_of,
    train,
)
from featcore._learners.base.footprint import Footprint
from featcore._learners.base.registry import LEARNERS
from featcore._model import Model, hidden_score, prepared_coder, with_cache, with_preprocessing, with_rows
from featcore._torch import NATIVE


class LearnerTraits(NamedTuple):
    """Says what may be expected of a learner's models, which decides the advice that a report gives."""

    spends_atoms_on_mean: bool = False  # unless the rows are centred
    ignores_units: bool = False  # whether the scale of each feature makes no difference
    seeks_sparse_atoms: bool = False  # so that they should beat rows picked at random
    reconstructs: bool = True  # whether the codes are meant to give the rows back


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """The base class of the estimators: a scikit-learn transformer that fits a `Model`, in memory or in a run.

    To add one, subclass it and implement `make_learner` and `make_model`. As in scikit-learn, the constructor only
    stores its arguments, so a dataclass will do. Those arguments are also the keys of a run file's ``[learner]``
    section, and a run passes its seed as ``random_state``. Register the class in the entry-point group
    `featcore.learners` so that run files can name it.
    """

    n_jobs: int | None = None
    components_: np.ndarray

    def check_arguments(self) -> None:
        """Raise an `InputError` for arguments that are invalid whatever the data. By default it checks nothing."""

    @abstractmethod
    def make_learner(self, rows: Rows) -> Learner:
        """Return the `Learner` that will train on ``rows``, or raise an `InputError` if they are unsuitable.

        A run also calls this before the data exists, so it may use ``rows.shape`` and ``rows.dtype``, but must not read
        any values.
        """

    def set_fitted(self, learner: Any, state: State, rows: Rows) -> None:
        """Set the fitted attributes from the learner's final state. By default ``state["name"]`` becomes ``name_``."""
        for name, value in state.items():
            setattr(self, f"{name}_", value)
        self.components_ = self._checked_model(rows).atoms
        self.n_components_ = len(self.components_)

    @abstractmethod
    def make_model(self) -> Model:
        """Build the `Model` from the fitted attributes.

        `to_model` adds the arguments to its ``settings``, and chooses a missing ``alpha`` from the training rows.
        """

    def memory_needed(self, learner: Any, rows: Rows) -> int:
        """Estimate the bytes that a worker needs in addition to one block of rows, so that a run can fail early."""
        return 0

    def _footprint(self, learner: Any, rows: Rows) -> Footprint:
        return Footprint()

    def advice(self, learner: Any, state: State, engine: Engine) -> Sequence[str | FeatcoreWarning | None]:
        """Return a list of warnings about the finished fit. By default it is empty."""
        return []

    def continue_from(self, model: Any, replace_atoms: bool) -> None:
        """Make the next fit a warm start from ``model``, in which each atom keeps its index.

        An override should store what the learner's first state needs in an attribute, and raise an `InputError` if the
        model does not match the arguments, for example in size. ``replace_atoms`` says whether unused atoms may be
        replaced. The fit then receives samples preprocessed by that model. Without an override, a run file with
        ``[warm_start]`` is rejected.
        """
        raise InputError(f"{type(self).__name__} cannot start from an earlier model")

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit to ``X``, of shape (n_samples, n_features), and return the estimator.

        ``X`` may be any array, sparse matrix, tensor or data frame, and is read in blocks. A Dask collection is fitted
        on the current Dask client. ``y`` is ignored.
        """
        return self._fit_rows(self._rows(X, reset=True))

    def transform(self, X: ArrayLike, *, lazy: bool = False) -> Any:
        """Encode ``X``, and return codes of shape (n_samples, n_components). With ``lazy``, they are a Dask array."""
        return self._encode(X, None, lazy, as_sparse=False)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Reconstruct samples from sparse or dense codes, and return an array of shape (n_samples, n_features)."""
        return self.to_model().decode(X)

    def hidden_score(self, X: ArrayLike, y: object = None) -> float:
        """Return the negative error in predicting hidden entries of ``X``. See `featcore.hidden_score`."""
        return hidden_score(self, X)

    def to_model(self) -> Model:
        """Return the fitted `Model`, which can be used without scikit-learn and without this estimator."""
        check_is_fitted(self)
        model = self.make_model()
        if model.coder._open_arguments and self._settled_coder:
            settled = {name: self._settled_coder._arguments()[name] for name in model.coder._open_arguments}
            model = replace(model, coder=replace(model.coder, **settled))
        if method := LEARNERS.name_of(*type(self).__mro__):
            own = model.settings.get("learner", {})
            model.settings["learner"] = {"method": method, **self._recorded_arguments(), **own}
        if columns := self._columns():
            model = with_preprocessing(model, model.preprocessing, with_rows(model.settings, columns))
        return with_cache(model, self._cache) if self._cache else model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the fitted model to ``path``, as a file that `featcore.load` reads."""
        self.to_model().save(path)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, as in scikit-learn. ``deep`` adds the coder's, such as ``coder__alpha``."""
        params = super().get_params(deep)
        if deep and isinstance(coder := params.get("coder"), Coder):
            params.update({f"coder__{name}": value for name, value in coder._arguments().items()})
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, as in scikit-learn, and return the estimator.

        Coders are immutable, so ``coder__alpha=...`` replaces the coder with a new one.
        """
        keys = [key for key in params if key.startswith("coder__") and "coder" in self.get_params(deep=False)]
        nested = {key.removeprefix("coder__"): params.pop(key) for key in keys}
        super().set_params(**params)
        if nested:
            coder = self._given_coder()
            super().set_params(coder=construct(type(coder), {**coder._arguments(), **nested}))
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._is_fitted or "n_components_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags

    # What follows suits any estimator, and the built-in ones refine it.

    _is_fitted = False

    _settled_coder: Coder | None = None
    """The model's coder with the defaults that the training rows gave it, if `make_model` leaves any open."""

    _cache: PreparedCache | None = None
    """What its models have prepared, if they may share that."""

    _later_arguments: ClassVar[Mapping[str, Any]] = {}
    """Those that count only if they differ from these defaults, so that earlier models and runs keep their ids."""

    _has_device = False
    """Whether it takes the argument ``device``."""

    _has_verbose = False
    """Whether it takes the argument ``verbose``."""

    _takes_signals = False
    """Whether it learns from whole signals or images, whose tiles are its rows, and makes a `SignalModel`."""

    _in_run = False
    """Whether it is worth some time or memory to keep what a run reports, such as a curve of held-out scores."""

    _start: Model | None = None
    """The model that a built-in learner goes on from."""

    _uses_validation = False
    """Whether its learner scores held-out rows as it goes, and so takes a run's validation rows."""

    _unrecorded: tuple[str, ...] = ("n_jobs",)
    """The arguments that a model file leaves out."""

    @property
    def _device(self) -> str:
        """Its argument ``device``, if that is featcore's own. Another package may mean something else by the name."""
        return getattr(self, "device", NATIVE) if self._has_device else NATIVE

    @classmethod
    def _traits(cls, model: Model) -> LearnerTraits:
        return LearnerTraits()

    def _given_coder(self) -> Coder:
        """Return the ``coder`` argument of an estimator that has one."""
        check_coder(coder := self.get_params(deep=False)["coder"])
        return coder

    def _check_out_of_core(self) -> None:
        """Refuse arguments that need all rows in memory at once."""

    def _model_files(self) -> dict[str, str | os.PathLike[str]]:
        """Return the arguments that name a model file."""
        return {}

    def _advice_beforehand(self, rows: Rows) -> str | None:
        """Return a warning that should not wait for the end of a long fit."""
        return None

    def _held_out(self, rows: Rows) -> Sample | None:
        """Return the sample whose held-out rows a seeded fit on these never sees, if there are any."""
        return None

    def _history(self) -> dict[str, np.ndarray]:
        """Return the curves of the last fit, which have at least ``rows`` and ``objective``, if there are any."""
        return {}

    def _n_replaced(self) -> int:
        """Count the atoms that the last fit started afresh."""
        return 0

    def _start_from(self, model: Model) -> None:
        """Set `_start`, unless the model has another size than ``n_components`` asks for."""
        wanted = self.get_params()["n_components"]
        if isinstance(wanted, Integral) and wanted != len(model.atoms):
            raise InputError(f"it has {len(model.atoms):,} atoms, and n_components is {wanted:,}")
        self._start = model

    def _encode(self, X: Any, mask: Any, lazy: bool, as_sparse: bool) -> Any:
        model = self.to_model()
        rows: Any = self._rows(X, reset=False, mask=mask)
        if lazy:
            with rows.working_on(self._device, lazy):
                return encode_lazily(rows, model.preprocessing.view, prepared_coder(model, rows), as_sparse)
        codes = model.encode(rows, n_jobs=self.n_jobs, device=self._device)
        return codes if as_sparse else codes.toarray()

    def _fit_rows(self, rows: GivenRows) -> Self:
        self.check_arguments()
        with rows.working_on(self._device):
            warn_of([self._advice_beforehand(rows)])
            with closing(rows.engine(self.n_jobs)) as engine:
                return self._fit_on(engine, self._printer())

    def _printer(self) -> Watch | None:
        """Return what prints the progress, if the argument ``verbose`` asks for that."""
        verbose = getattr(self, "verbose", 0) if self._has_verbose else 0
        if not isinstance(verbose, Integral | np.bool_) or int(verbose) < 0:
            raise InputError(f"verbose must be True, False or a whole number of at least 0, not {verbose!r}")
        return ProgressPrinter(type(self).__name__, 1.0 if verbose == 1 else 0.0) if verbose else None

    def _fit_on(self, engine: Engine, watch: Watch | None = None, store: CheckpointStore | None = None) -> Self:
        self.check_arguments()
        learner = self.make_learner(engine.rows)
        state = train(learner, engine, watch, store)
        with serial_blas():
            self.set_fitted(learner, state, engine.rows)
            self._is_fitted = True
            self._settle(engine.rows)
            warn_of(self.advice(learner, state, engine))
        return self

    def _settle(self, rows: Rows) -> None:
        """Check the fitted model, and settle what it leaves to the rows."""
        if (model := self._checked_model(rows)).coder._open_arguments:
            self._settled_coder = prepared_coder(model, rows).coder
        self.n_features_in_ = rows.shape[1]

    def _checked_model(self, rows: Rows) -> Model:
        """Call `make_model`, and refuse anything but a model for such rows."""
        if not isinstance(model := self.make_model(), Model) or model.n_features != rows.shape[1]:
            gave = model if isinstance(model, Model) else f"a {type(model).__name__}"
            raise InputError(
                f"{type(self).__name__}.make_model must return a Model for rows of {rows.shape[1]} features, not {gave}"
            )
        return model

    def _rows(self, X: Any, *, reset: bool, mask: ArrayLike | None = None) -> GivenRows:
        """Check rows against scikit-learn's conventions. With ``reset``, note their width and their columns' names."""
        refuse_stream(X)
        if np.ma.is_masked(X):  # scikit-learn would drop the mask without a word
            refuse_masked(X, "X", self._takes_mask(reset))
        if not is_read_in_parts(X):
            array = validate_data(self, X, reset=reset, ensure_all_finite=False, ensure_min_samples=int(reset))
            return replace(ArrayRows.of(array, mask), column_dtypes=plain_dtypes(X, array.dtype))
        rows = rows_of(X, mask)
        if reset and not rows.shape[0]:
            raise InputError("there is nothing to learn from: there are no rows")
        empty = X._meta if hasattr(X, "to_dask_array") else np.empty((0, rows.shape[1]))  # with a frame's names
        validate_data(self, empty, reset=reset, skip_check_array=True)
        return rows

    def _takes_mask(self, fitting: bool) -> bool:
        """Say whether `fit`, or else `transform`, takes a ``mask``."""
        return False

    def _columns(self) -> list[str]:
        """Return the names of the training rows' columns, if they had any."""
        return [str(name) for name in getattr(self, "feature_names_in_", ())]

    def _counted_arguments(self) -> dict[str, Any]:
        """Return the arguments that tell one job from another. The device does not, so that work can move."""
        given = self.get_params(deep=False)
        later = self._later_arguments
        unset = [
            name
            for name in later
            if (value := given.get(name)) is None or (np.isscalar(value) and value == later[name])
        ]
        aside = [*unset, *["device"] * self._has_device, *["verbose"] * self._has_verbose]
        return {name: value for name, value in given.items() if name not in aside}

    def _recorded_arguments(self) -> dict[str, Any]:
        """Return the arguments that a model file records: plain values that bear on the result."""
        values = {name: value for name, value in self._counted_arguments().items() if name not in self._unrecorded}
        values = {name: value.item() if isinstance(value, np.generic) else value for name, value in values.items()}
        return {name: value for name, value in values.items() if isinstance(value, str | int | float)}

    @property
    def _n_features_out(self) -> int:
        check_is_fitted(self)
        return len(self.make_model().atoms)
