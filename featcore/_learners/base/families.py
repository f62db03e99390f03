"""What the built-in estimators share: the linear ones an affine map, and the sparse ones a held-out sample."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from featcore._base import FeatcoreWarning, InputError, serial_blas
from featcore._coding import TASK_ROWS, RowCoder
from featcore._engine import Rows, Sample, rows_of
from featcore._learners.base.estimator import Estimator
from featcore._model import Affine, Model, apply_to_all, reused_coder, with_rows


class NotConvergedWarning(FeatcoreWarning, ConvergenceWarning):
    """Says that a solver ran out of iterations. A filter on either parent class catches it."""


class LinearEstimator(Estimator):
    """Transforms rows by an affine map."""

    _affine: Affine
    verbose: int = 0
    _has_verbose = True

    def transform(self, X: ArrayLike, *, lazy: bool = False) -> Any:
        """Apply the fitted linear map to ``X``, and return an array of shape (n_samples, n_components).

        With ``lazy``, the result is a Dask array.
        """
        check_is_fitted(self)
        return apply_to_all(self._affine, self._rows(X, reset=False), self.n_jobs, lazy)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Map transformed data back to shape (n_samples, n_features). Discarded directions are not recovered."""
        check_is_fitted(self)
        rows = rows_of(X)
        if rows.shape[1] != self._affine.n_outputs:
            raise InputError(f"X must have {self._affine.n_outputs} columns, not {rows.shape[1]}")
        with serial_blas():
            return self._affine.undo(rows.read(0, rows.shape[0]))

    def _as_preprocessing(self) -> tuple[Affine, dict[str, Any]]:
        """Return the map, and how a model that starts with it records that."""
        check_is_fitted(self)
        return self._affine, with_rows({type(self).__name__.lower(): self._recorded_arguments()}, self._columns())

    @property
    def _n_features_out(self) -> int:
        return self._affine.n_outputs


class CodingEstimator(Estimator):
    """Transforms rows into its model's sparse codes, and holds some rows out of training."""

    sparse_output: bool

    verbose: int = 0
    _has_verbose = _uses_validation = True
    _unrecorded = ("n_jobs", "sparse_output", "init")

    def transform(self, X: ArrayLike, *, mask: ArrayLike | None = None, lazy: bool = False) -> Any:
        """Encode ``X``, and return codes of shape (n_samples, n_components).

        The codes are dense unless ``sparse_output`` is set. With ``lazy``, they are a Dask array. ``mask`` is True
        where a value was observed, but an autoencoder does not accept missing values.
        """
        return self._encode(X, mask, lazy, self.sparse_output)

    def score(self, X: ArrayLike, y: object = None, *, mask: ArrayLike | None = None) -> float:
        """Return the negative squared reconstruction error, summed over features and averaged over samples.

        Higher is better, and the sparsity penalty is not included. ``mask`` is as in `transform`.
        """
        model, rows = self.to_model(), self._rows(X, reset=False, mask=mask)
        coder = RowCoder(model.preprocessing.view, reused_coder(model, rows), rows.has_missing)
        return -sum(rows.map(partial(_squared_error, model, coder), TASK_ROWS, self.n_jobs)) / max(rows.shape[0], 1)

    def _held_out(self, rows: Rows) -> Sample | None:
        learner: Any = self.make_learner(rows)
        return learner.sample if learner.sample.n_held else None


def _squared_error(model: Model, coder: RowCoder, rows: np.ndarray) -> float:
    return float(np.nansum(np.square(rows - model.decode(coder.to_sparse(rows)), dtype=np.float64)))


def refuse_missing(rows: Rows, what: str) -> None:
    if rows.has_missing:
        raise InputError(f"{what} mixes all features of a row, so it cannot be used with missing values")
