"""What makes a learner a scikit-learn transformer."""

import os
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from featcore._affine import Affine, apply_to_all
from featcore._blocks import Engine, Keeper, Learner, State, ThreadEngine, train
from featcore._checks import FeatcoreWarning, InputError, check_count, warn_of
from featcore._model import Model
from featcore._rows import ArrayRows, Rows, as_matrix
from featcore._sampling import Sample
from featcore._threads import serial_blas, thread_count


class NotConverged(FeatcoreWarning, ConvergenceWarning):
    """Either parent catches it."""


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Arguments in, a `Learner` out; and from its last state, fitted attributes and a `Model`.

    That is all that an engine's owner needs, so the pipeline holds no code for any one learner.
    """

    n_jobs: int | None
    components_: np.ndarray

    _traced = False
    """Whether it is worth some time or memory to keep what a run reports, such as a curve of held-out scores."""

    _start: Model | None = None
    """A model to go on from. The rows come preprocessed by it, and each of its atoms keeps its number."""

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn from the rows of ``X``, (n_samples, n_features). ``y`` is ignored."""
        return self._fit_rows(self._rows(X, reset=True))

    def to_model(self) -> Model:
        """What was learned, as a `Model`, which needs neither scikit-learn nor this object."""
        check_is_fitted(self)
        return self._model()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `featcore.load` reads."""
        self.to_model().save(path)

    def _check_arguments(self) -> None:
        """The checks that need no data."""
        raise NotImplementedError

    def _in_memory_only(self) -> str | None:
        """Why these arguments cannot be run over blocks that are out of memory, if so."""
        return None

    def _learner(self, rows: Rows) -> Learner:
        """Check the arguments against the rows' shape. It reads no data."""
        raise NotImplementedError

    def _memory(self, learner: Any, rows: Rows) -> int:
        """Bytes that one worker needs, at the least, beside a block of rows. A covariance's, unless overridden."""
        return 0 if getattr(learner, "diagonal", False) else 4 * 8 * rows.shape[1] ** 2

    def _adopt(self, learner: Any, state: State, rows: Rows) -> None:
        """Set the fitted attributes."""
        raise NotImplementedError

    def _model(self) -> Model:
        raise NotImplementedError

    def _advice(self, learner: Any, state: State, engine: Engine) -> Sequence[str | FeatcoreWarning | None]:
        """Warnings about what was learned."""
        return []

    def _held_out(self, rows: Rows) -> Sample | None:
        """The sample whose held-out rows a seeded fit on these never sees, if there are any."""
        return None

    def _continue_from(self, model: Model, replace_atoms: bool) -> None:
        """Set `_start`, and the arguments that follow from it. Refuses a model of another size."""
        wanted = self.get_params()["n_components"]
        if isinstance(wanted, Integral) and wanted != len(model.atoms):
            raise InputError(f"it has {len(model.atoms):,} atoms, and n_components is {wanted:,}")
        self._start = model

    def _fit_rows(self, rows: Rows) -> Self:
        return self._fit_on(ThreadEngine(rows, thread_count(self.n_jobs)))

    def _fit_on(
        self, engine: Engine, watch: Callable[[int, int], None] | None = None, keeper: Keeper | None = None
    ) -> Self:
        self._check_arguments()
        learner = self._learner(engine.rows)
        state = train(learner, engine, watch, keeper)
        with serial_blas():
            self._adopt(learner, state, engine.rows)
            warn_of(self._advice(learner, state, engine))
        self.n_features_in_ = engine.rows.shape[1]
        return self

    def _rows(self, X: Any, *, reset: bool, mask: ArrayLike | None = None) -> ArrayRows:
        if np.ma.is_masked(X):
            as_matrix(X, "X")  # refuses it; scikit-learn would drop the mask without a word
        array = validate_data(self, X, reset=reset, ensure_all_finite=False, ensure_min_samples=int(reset))
        return ArrayRows.of(array, mask)

    def _settings(self) -> dict[str, Any]:
        """The arguments that a model file records: plain values that bear on the result."""
        values = {name: getattr(self, name) for name in self._get_param_names() if name != "n_jobs"}
        values = {name: value.item() if isinstance(value, np.generic) else value for name, value in values.items()}
        return {name: value for name, value in values.items() if isinstance(value, str | int | float)}

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_components_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class LinearEstimator(Estimator):
    """An estimator whose transform is an affine map."""

    _affine: Affine

    def transform(self, X: ArrayLike) -> np.ndarray:
        """(n_samples, n_features) to (n_samples, n_outputs)."""
        check_is_fitted(self)
        return apply_to_all(self._affine, self._rows(X, reset=False), thread_count(self.n_jobs))

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Back to the input's space, less the directions that were dropped."""
        check_is_fitted(self)
        rows = ArrayRows.of(X)
        if rows.shape[1] != self._affine.n_outputs:
            raise InputError(f"X must have {self._affine.n_outputs} columns, not {rows.shape[1]}")
        with serial_blas():
            return self._affine.undo(rows.read(0, rows.shape[0]))

    def _as_preprocessing(self) -> tuple[Affine, dict[str, Any]]:
        """The map, and how a model that starts with it records that."""
        check_is_fitted(self)
        return self._affine, {type(self).__name__.lower(): self._settings()}

    @property
    def _n_features_out(self) -> int:
        return self._affine.n_outputs


class CodingEstimator(Estimator):
    """An estimator whose transform is its model's sparse code, and which holds some rows out."""

    sparse_output: bool

    def transform(self, X: ArrayLike, *, mask: ArrayLike | None = None) -> np.ndarray | sparse.csr_array:
        """The rows' codes, (n_samples, n_components)."""
        model = self.to_model()
        codes = model.encode(self._rows(X, reset=False).array, mask=mask, n_jobs=self.n_jobs)
        return codes if self.sparse_output else codes.toarray()

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Rows, from sparse or dense codes."""
        return self.to_model().decode(X)

    def score(self, X: ArrayLike, y: object = None, *, mask: ArrayLike | None = None) -> float:
        """Minus the mean squared error of a row's reconstruction. Sparsity does not count."""
        model = self.to_model()
        rows = self._rows(X, reset=False, mask=mask)
        left = rows.read(0, rows.shape[0]) - model.decode(model.encode(rows.array, mask=mask, n_jobs=self.n_jobs))
        return -float(np.nansum(np.square(left, dtype=np.float64))) / max(rows.shape[0], 1)

    def _held_out(self, rows: Rows) -> Sample | None:
        learner: Any = self._learner(rows)
        return learner.sample if learner.sample.n_held else None


def seed_of(random_state: Any) -> int:
    """One number that fixes every draw of a fit."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    check_count("random_state", random_state, least=0)
    assert isinstance(random_state, Integral)
    return int(random_state)


def sample_bytes(sample: Sample, rows: Rows) -> int:
    """It is held twice while it is gathered."""
    return 2 * sample.size * rows.shape[1] * rows.dtype.itemsize


def refuse_holes(rows: Rows, what: str) -> None:
    if rows.holes:
        raise InputError(f"{what} mixes all features of a row, so it cannot be used with missing values")
