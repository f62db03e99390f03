"""Principal component analysis."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from featcore._base import check_count, check_flag
from featcore._engine import Rows, State
from featcore._learners.base import LinearEstimator, covariance_bytes, refuse_missing
from featcore._learners.linear.covariance import CovarianceLearner, check_components, count_components
from featcore._model import PROJECTION, Affine, Model, Preprocessing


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
