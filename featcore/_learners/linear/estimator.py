"""What PCA and whitening share: learning from a covariance, also of a stream or of rows with missing values."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from featcore._base import InputError, check_count, check_flag, serial_blas
from featcore._engine import Engine, Rows, State, column_dtypes, rounding_of, working_dtype
from featcore._learners.base import LinearEstimator, NotConvergedWarning
from featcore._learners.linear.covariance import CovarianceLearner, check_components
from featcore._learners.linear.missing import MissingValuePhases
from featcore._learners.linear.moments import Moments
from featcore._model import Affine, apply_to_all

_MOST_KEPT_FEATURES = 2_048
"""Up to this width, `fit` keeps the covariance, so that `partial_fit` can go on from it."""

_LEARNED = ("mean_", "components_", "n_components_", "explained_variance_", "explained_variance_ratio_")
_LEARNED_LATER = frozenset({*_LEARNED, "noise_variance_", "epsilon_", "_affine", "_residual_variance"})


class _Stream(NamedTuple):
    """Holds the moments of all rows so far, and stands for those rows where only their shape and types count."""

    moments: Moments
    column_dtypes: tuple[np.dtype, ...]
    center: bool
    has_missing: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.moments.count, len(self.moments.mean)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*map(working_dtype, set(self.column_dtypes)))

    @property
    def stored_dtype(self) -> np.dtype:
        return max(set(self.column_dtypes), key=rounding_of)


class CovarianceEstimator(LinearEstimator):
    n_components: float | None
    center: bool
    ddof: int

    _stream: _Stream | None = None

    def fit(self, X: ArrayLike, y: object = None, *, mask: ArrayLike | None = None) -> Self:
        """Fit to ``X``, of shape (n_samples, n_features), and return the estimator.

        ``mask`` is True where a value was observed. ``y`` is ignored.
        """
        return self._fit_rows(self._rows(X, reset=True, mask=mask))

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Update the fit with the batch ``X``, and return the estimator.

        The result equals that of `fit` on all samples so far, up to rounding. Each call only accumulates the mean and
        the covariance. The eigendecomposition is computed when the result is first used.
        """
        self.check_arguments()
        before, is_fitted = self._stream, self.__sklearn_is_fitted__()
        rows = self._rows(X, reset=not is_fitted)
        if is_fitted and before is None:
            raise InputError(
                f"partial_fit goes on only from a fit on complete rows of up to {_MOST_KEPT_FEATURES:,} features; "
                "give all rows to partial_fit of a new estimator"
            )
        check_components(self.n_components, rows.shape[1])
        plain = CovarianceLearner(
            (2, rows.shape[1]), ddof=0, diagonal=self._is_diagonal
        )  # which refuses too many features
        if before and (before.center, before.moments.scatter.ndim == 1) != (self.center, self._is_diagonal):
            raise InputError("the stream began with other arguments; use fit to start again")
        if before and before.shape[1] != rows.shape[1]:  # a fit on other rows has failed since
            raise InputError(f"the stream began with {before.shape[1]:,} features; use fit to start again")
        if not rows.shape[0]:
            return self
        with rows.working_on(self._device):
            moments, dtypes = plain.moments(rows.engine(self.n_jobs)), column_dtypes(rows)
        if before:
            moments = before.moments + moments
            dtypes = tuple(max(pair, key=rounding_of) for pair in zip(before.column_dtypes, dtypes, strict=True))
        for name in _LEARNED_LATER:
            self.__dict__.pop(name, None)
        self._stream, self._is_fitted = _Stream(moments, dtypes, bool(self.center)), True
        return self

    if not TYPE_CHECKING:  # or any name would pass for an attribute

        def __getattr__(self, name: str) -> Any:
            """Decompose a stream's covariance when something that follows from it is first asked for."""
            if name in _LEARNED_LATER and (stream := self._stream) and "_affine" not in vars(self):
                learner = self._covariance_learner(stream.shape)
                with serial_blas():
                    self._set_from(learner.decompose(stream, stream.moments), stream)
            return object.__getattribute__(self, name)

    def transform(self, X: ArrayLike, *, mask: ArrayLike | None = None, lazy: bool = False) -> Any:
        """Apply the fitted projection to ``X``, and return an array of shape (n_samples, n_outputs).

        ``mask`` is True where a value was observed. Missing values are first imputed by their expectation, given the
        rest of the sample. With ``lazy``, the result is a Dask array.
        """
        check_is_fitted(self)
        rows = self._rows(X, reset=False, mask=mask)
        return apply_to_all(self._affine if mask is None else self._affine_with_gaps(), rows, self.n_jobs, lazy)

    def fit_transform(self, X: ArrayLike, y: object = None, *, mask: ArrayLike | None = None) -> np.ndarray:
        """Fit to ``X``, and return ``transform(X)``. ``mask`` is passed to both steps."""
        return self.fit(X, mask=mask).transform(X, mask=mask)

    def check_arguments(self) -> None:
        check_flag("center", self.center)
        check_count("ddof", self.ddof, least=0)

    def set_fitted(self, learner: Any, state: State, rows: Rows) -> None:
        self._set_from(found := _last(learner, state), rows)
        self._stream = None
        is_whole = "total" not in found and not (rows.has_missing or self._in_run)
        if is_whole and (self._is_diagonal or rows.shape[1] <= _MOST_KEPT_FEATURES):
            scatter = (
                found["variances"] if self._is_diagonal else (found["axes"].T * found["variances"]) @ found["axes"]
            )
            moments = Moments(rows.shape[0], found["mean"], scatter * (rows.shape[0] - self.ddof))
            self._stream = _Stream(moments, column_dtypes(rows), bool(self.center))

    def advice(self, learner: Any, state: State, engine: Engine) -> list[Any]:
        if (found := _last(learner, state)).get("converged", True):
            return []
        cause = "so many values are missing" if engine.rows.has_missing else "the last of them have like variances"
        message = f"The components had not settled after {int(found['passes'])} passes, since {cause}. Ask for fewer."
        return [NotConvergedWarning(message)]

    @abstractmethod
    def _set_from(self, found: State, rows: Rows) -> None:
        """Set the fitted attributes, given what a `CovarianceLearner` or one of its like has found."""

    @abstractmethod
    def _affine_with_gaps(self) -> Affine:
        """Return the map for rows with missing values."""

    @property
    def _is_diagonal(self) -> bool:
        """Whether each feature's own variance is all that it needs."""
        return False

    def _covariance_learner(self, shape: tuple[int, int]) -> CovarianceLearner:
        return CovarianceLearner(shape, bool(self.center) and self._start is None, int(self.ddof), self._is_diagonal)

    def _takes_mask(self, fitting: bool) -> bool:
        return True


def _last(learner: Any, state: State) -> State:
    return learner.last(state)[1] if isinstance(learner, MissingValuePhases) else state
