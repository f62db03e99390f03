"""Principal component analysis."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.utils.validation import check_is_fitted

from featcore._base import InputError, check_count, check_flag, thread_count
from featcore._engine import ArrayRows, Rows, State
from featcore._learners.base import Footprint, LinearEstimator, covariance_bytes, moments_bytes, refuse_missing
from featcore._learners.linear.covariance import CovarianceLearner, check_components, count_components
from featcore._model import PROJECTION, Affine, Model, Preprocessing, apply_to_all

_WITHOUT_MASK = "fill in the other missing values, or use DictionaryLearning, which takes any mask"


class PCA(LinearEstimator):
    """Project on the leading eigenvectors of the covariance, which is summed in one pass.

    Parameters
    ----------
    n_components
        A count, or a share of the variance between 0 and 1. By default, all.
    center
        Whether to take the mean away first.
    ddof
        The scatter is divided by ``n_samples − ddof``.
    random_state
        Unused, since nothing is drawn. Every estimator accepts it.
    n_jobs
        Threads; all cores by default. The result does not depend on it.

    Attributes
    ----------
    components_ : (n_components, n_features)
        Orthonormal. The largest entry of each is positive.
    explained_variance_, explained_variance_ratio_ : (n_components,)
    mean_ : (n_features,)
    n_components_ : int
    """

    mean_: np.ndarray

    def __init__(
        self,
        n_components: float | None = None,
        *,
        center: bool = True,
        ddof: int = 1,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.ddof = ddof
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None, *, mask: ArrayLike | None = None) -> Self:
        """Learn from the rows of ``X``, (n_samples, n_features). ``y`` is ignored.

        ``mask`` is True where a value was observed, and may hide only whole columns, such as the land in a map of the
        sea. Their entries in ``components_`` and ``mean_`` are zero.
        """
        rows = self._rows(X, reset=True, mask=mask)
        if rows.mask is None:
            return self._fit_rows(rows)
        if not self._takes_mask(rows.mask, fitting=True):
            raise InputError(f"PCA's mask may hide only whole columns, and not all of them; {_WITHOUT_MASK}")
        seen = rows.mask[0]
        self._fit_rows(ArrayRows(rows.array[:, seen], name="the observed part of X"))
        components, mean = np.zeros((self.n_components_, len(seen)), rows.dtype), np.zeros(len(seen))
        components[:, seen], mean[seen] = self.components_, self.mean_
        self.components_, self.mean_, self.n_features_in_ = components, mean, len(seen)
        self._affine = Affine(mean, np.ascontiguousarray(components.T), components)
        return self

    def transform(self, X: ArrayLike, *, mask: ArrayLike | None = None) -> np.ndarray:
        """Map (n_samples, n_features) to (n_samples, n_components). ``mask`` may hide the columns that `fit` lacked."""
        check_is_fitted(self)
        rows = self._rows(X, reset=False, mask=mask)
        if rows.mask is not None:
            if not self._takes_mask(rows.mask, fitting=False):
                raise InputError(f"PCA's mask may hide only the columns that it hid in fit; {_WITHOUT_MASK}")
            rows = ArrayRows(np.where(rows.mask, rows.array, rows.array.dtype.type(0)))
        return apply_to_all(self._affine, rows, thread_count(self.n_jobs))

    def fit_transform(self, X: ArrayLike, y: object = None, *, mask: ArrayLike | None = None) -> np.ndarray:
        """Learn from the rows, and map them."""
        return self.fit(X, mask=mask).transform(X, mask=mask)

    def _takes_mask(self, observed: np.ndarray, fitting: bool) -> bool:
        if observed.ndim != 2:
            return False
        always = np.asarray(observed.all(axis=0))
        if fitting:
            return bool(always.any() and (always == observed.any(axis=0)).all())
        return len(always) == len(self.mean_) and not self.components_[:, ~always].any()

    def check_arguments(self) -> None:
        check_flag("center", self.center)
        check_count("ddof", self.ddof, least=0)

    def make_learner(self, rows: Rows) -> CovarianceLearner:
        check_components(self.n_components, rows.shape[1])
        refuse_missing(rows, "PCA")
        return CovarianceLearner(rows.shape, bool(self.center) and self._start is None, int(self.ddof))

    def continue_from(self, model: Model, replace_atoms: bool) -> None:
        self._start_from(model)

    def memory_needed(self, learner: CovarianceLearner, rows: Rows) -> int:
        return covariance_bytes(rows)

    def _footprint(self, learner: CovarianceLearner, rows: Rows) -> Footprint:
        count = int(min(rows.shape) if self.n_components is None else self.n_components)  # a share counts as none
        return Footprint(moments_bytes(rows), count, count)

    def set_fitted(self, learner: CovarianceLearner, state: State, rows: Rows) -> None:
        variances = state["variances"]
        count = min(count_components(self.n_components, variances), len(variances))
        if self.n_components is None:
            count = min(count, rows.shape[0])
        axes, order = state["axes"][:count], np.arange(count)
        if self._start:  # each axis takes the number and the sign of the old one that it is most like
            axes = state["axes"][: (count := len(self._start.atoms))]
            order = linear_sum_assignment(np.abs(self._start.atoms @ axes.T), maximize=True)[1]
            axes = axes[order] * np.where(np.vecdot(axes[order], self._start.atoms) < 0, -1, 1)[:, None]
        self.components_ = axes.astype(rows.dtype)
        self.explained_variance_ = variances[order]
        self.explained_variance_ratio_ = variances[order] / variances.sum()
        self.mean_ = state["mean"]
        self.n_components_ = count
        self._affine = Affine(self.mean_, np.ascontiguousarray(self.components_.T), self.components_)

    def make_model(self) -> Model:
        centring, extras = (
            Preprocessing(affine=Affine.shift(self.mean_)),
            {"explained_variance": self.explained_variance_},
        )
        return Model(self.components_, PROJECTION, preprocessing=centring, extras=extras)
