"""Principal component analysis."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.utils.validation import check_is_fitted

from featcore._base import InputError
from featcore._engine import Learner, Rows, State, block_rows
from featcore._learners.base import Footprint
from featcore._learners.linear import methods
from featcore._learners.linear.covariance import check_components, count_components
from featcore._learners.linear.estimator import CovarianceEstimator
from featcore._learners.linear.spectrum import NULL_SPREAD
from featcore._model import PROJECTION, Affine, Imputer, Model, Preprocessing


class PCA(CovarianceEstimator):
    """Principal component analysis: project the data on the leading eigenvectors of its covariance.

    The covariance is normally accumulated in one pass. For few samples, very many features, sparse input or missing
    values, a solver that does not form the covariance is chosen automatically.

    Parameters
    ----------
    n_components
        The number of components to keep or, between 0 and 1, the fraction of the variance to explain. By default all
        are kept.
    center
        Whether to subtract each feature's mean first.
    ddof
        Delta degrees of freedom: the covariance is normalised by ``n_samples − ddof``.
    random_state
        Unused, since the result needs no seed. It is accepted because every estimator takes it.
    n_jobs
        The number of threads; all cores by default. The result does not depend on it.
    device
        Where to compute the covariance, such as ``"cpu"`` or ``"cuda"``. See `encode`.
    verbose
        With 1, `fit` prints its progress once a second; with 2, after every step.

    Attributes
    ----------
    components_ : (n_components, n_features)
        The orthonormal principal axes. Each is signed so that its largest entry is positive.
    explained_variance_, explained_variance_ratio_ : (n_components,)
        The variance along each component, and its fraction of the total variance.
    noise_variance_ : float
        The mean variance of the discarded components, out of the first ``min(n_samples, n_features)``.
    mean_ : (n_features,)
        The mean that is subtracted from each sample.
    n_components_ : int
        The number of components kept.
    """

    mean_: np.ndarray

    _has_device = True

    def __init__(
        self,
        n_components: float | None = None,
        *,
        center: bool = True,
        ddof: int = 1,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.ddof = ddof
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device

    def fit(self, X: ArrayLike, y: object = None, *, mask: ArrayLike | None = None) -> Self:
        """Fit the components to ``X``, of shape (n_samples, n_features), and return the estimator.

        ``mask`` is True where a value was observed. A feature that is never observed, such as land in a map of the sea,
        gets zeros in ``components_`` and ``mean_``. ``y`` is ignored.
        """
        rows = self._rows(X, reset=True, mask=mask)
        if (seen := rows.observed_columns()) is None:
            return self._fit_rows(rows)
        if not seen.any():
            raise InputError("there is nothing to learn from: the mask hides all values")
        self._fit_rows(rows.complete_columns(np.flatnonzero(seen)))
        components, mean = np.zeros((self.n_components_, len(seen)), rows.dtype), np.zeros(len(seen))
        components[:, seen], mean[seen] = self.components_, self.mean_
        self.components_, self.mean_, self.n_features_in_, self._stream = components, mean, len(seen), None
        self._affine = Affine(mean, np.ascontiguousarray(components.T), components)
        return self

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return the log-likelihood of each sample under probabilistic PCA, with shape (n_samples,).

        The model is a Gaussian with variance ``explained_variance_`` along the components, and ``noise_variance_`` in
        all other directions.
        """
        check_is_fitted(self)
        rows, floor = self._rows(X, reset=False), np.finfo(np.float64).eps * self.explained_variance_.max()
        variances, noise = np.maximum(self.explained_variance_, floor), max(self.noise_variance_, floor)
        density = partial(_log_likelihoods, self.mean_, self.components_.astype(np.float64), variances, noise)
        return np.concatenate(list(rows.map(density, block_rows(rows.shape[1]), self.n_jobs)))

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the mean log-likelihood of the samples in ``X``. See `score_samples`.

        On held-out data, it is highest for the right number of components.
        """
        return float(self.score_samples(X).mean())

    def make_learner(self, rows: Rows) -> Learner:
        check_components(self.n_components, rows.shape[1])
        wanted = len(self._start.atoms) if self._start else self.n_components
        return methods.choose(rows, wanted, bool(self.center) and self._start is None, int(self.ddof))

    def continue_from(self, model: Model, replace_atoms: bool) -> None:
        self._start_from(model)

    def memory_needed(self, learner: Learner, rows: Rows) -> int:
        return methods.memory_of(learner, rows).shared

    def _footprint(self, learner: Learner, rows: Rows) -> Footprint:
        count = int(min(rows.shape) if self.n_components is None else self.n_components)  # a share counts as none
        return Footprint(methods.memory_of(learner, rows).per_thread, count, count)

    def _set_from(self, found: State, rows: Rows) -> None:
        variances, total = found["variances"], float(found.get("total", found["variances"].sum()))
        count = min(count_components(self.n_components, variances), len(found["axes"]))
        if self.n_components is None:
            count = min(count, rows.shape[0])
        axes, order = found["axes"][:count], np.arange(count)
        if self._start:  # each axis takes the number and the sign of the old one that it is most like
            axes = found["axes"][: (count := len(self._start.atoms))]
            order = linear_sum_assignment(np.abs(self._start.atoms @ axes.T), maximize=True)[1]
            axes = axes[order] * np.where(np.vecdot(axes[order], self._start.atoms) < 0, -1, 1)[:, None]
        self.components_ = axes.astype(rows.dtype)
        self.explained_variance_ = variances[order]
        self.explained_variance_ratio_ = variances[order] / total
        rest = max(total - variances[:count].sum(), 0.0) if "total" in found else variances[count:].sum()
        self.noise_variance_ = float(rest / (min(rows.shape) - count)) if count < min(rows.shape) else 0.0
        self._residual_variance = float(rest / max(rows.shape[1] - count, 1))
        self.mean_ = found["mean"]
        self.n_components_ = count
        self._affine = Affine(self.mean_, np.ascontiguousarray(self.components_.T), self.components_)
        if rows.has_missing:
            self._affine = self._affine_with_gaps()

    def _affine_with_gaps(self) -> Affine:
        variances = self.explained_variance_
        noise = max(self._residual_variance, NULL_SPREAD**2 * variances.sum() / len(self.mean_))
        factors = self.components_ * np.sqrt(np.maximum(variances - noise, 0))[:, None]
        return replace(self._affine, imputer=Imputer(self.mean_, factors, np.full(len(self.mean_), noise)))

    def make_model(self) -> Model:
        centring = Preprocessing(affine=replace(Affine.shift(self.mean_), imputer=self._affine.imputer))
        extras = {"explained_variance": self.explained_variance_}
        return Model(self.components_, PROJECTION, preprocessing=centring, extras=extras)


def _log_likelihoods(
    mean: np.ndarray, axes: np.ndarray, variances: np.ndarray, noise: float, rows: np.ndarray
) -> np.ndarray:
    centred, n_left = rows - mean, len(mean) - len(axes)
    projected = centred @ axes.T
    terms = (np.square(projected) / variances).sum(axis=1) + np.log(2 * np.pi * variances).sum()
    if n_left:
        centred -= projected @ axes
        terms += np.einsum("ij,ij->i", centred, centred) / noise + n_left * np.log(2 * np.pi * noise)
    return -terms / 2
