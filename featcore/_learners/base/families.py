"""What the built-in estimators share: the linear ones an affine map, and the sparse ones a held-out sample."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from featcore._base import FeatcoreWarning, InputError, serial_blas, thread_count
from featcore._engine import ArrayRows, Rows, Sample
from featcore._learners.base.estimator import Estimator
from featcore._model import Affine, apply_to_all, with_rows


class NotConvergedWarning(FeatcoreWarning, ConvergenceWarning):
    """Says that a solver ran out of iterations. A filter on either parent class catches it."""


class LinearEstimator(Estimator):
    """Transforms rows by an affine map."""

    _affine: Affine

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Map (n_samples, n_features) to (n_samples, n_outputs)."""
        check_is_fitted(self)
        return apply_to_all(self._affine, self._rows(X, reset=False), thread_count(self.n_jobs))

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Map back to the input's space, less the directions that were dropped."""
        check_is_fitted(self)
        rows = ArrayRows.of(X)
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

    _uses_validation = True
    _unrecorded = ("n_jobs", "sparse_output", "init")

    def transform(self, X: ArrayLike, *, mask: ArrayLike | None = None) -> np.ndarray | sparse.csr_array:
        """Return the rows' codes, (n_samples, n_components)."""
        model = self.to_model()
        codes = model.encode(self._rows(X, reset=False).array, mask=mask, n_jobs=self.n_jobs)
        return codes if self.sparse_output else codes.toarray()

    def score(self, X: ArrayLike, y: object = None, *, mask: ArrayLike | None = None) -> float:
        """Return minus the mean squared error of a row's reconstruction. Sparsity does not count."""
        model = self.to_model()
        rows = self._rows(X, reset=False, mask=mask)
        left = rows.read(0, rows.shape[0]) - model.decode(model.encode(rows.array, mask=mask, n_jobs=self.n_jobs))
        return -float(np.nansum(np.square(left, dtype=np.float64))) / max(rows.shape[0], 1)

    def _held_out(self, rows: Rows) -> Sample | None:
        learner: Any = self.make_learner(rows)
        return learner.sample if learner.sample.n_held else None


def refuse_missing(rows: Rows, what: str) -> None:
    if rows.has_missing:
        raise InputError(f"{what} mixes all features of a row, so it cannot be used with missing values")
