"""Whitening: PCA, ZCA, or centring and one common scale."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from featcore._base import InputError, check_choice, check_number, warn_of
from featcore._engine import Learner, Rows, State
from featcore._learners.base import Footprint
from featcore._learners.linear.covariance import check_components, count_components
from featcore._learners.linear.estimator import CovarianceEstimator
from featcore._learners.linear.methods import memory_of
from featcore._learners.linear.missing import MissingValuePhases, ObservedVariances
from featcore._learners.linear.spectrum import NULL_SPREAD, check_range, filters_in
from featcore._model import PROJECTION, Affine, Imputer, Model, Preprocessing

_EPSILON_SHARE = 1e-5


class Whitening(CovarianceEstimator):
    """Centre and whiten the data (ZCA or PCA whitening), so that its covariance becomes the identity.

    The map comes from the eigendecomposition of the covariance, ``C = U diag(λ) Uᵀ``. Directions with no variance are
    dropped, never amplified. If it is fitted with a ``mask``, it imputes missing values before whitening. The exception
    is ``"scale"`` without ``n_components``, which mixes no features and leaves them as NaN.

    Parameters
    ----------
    method
        ``"pca"`` projects on the eigenvectors and scales by ``1/√(λ+ε)``. ``"zca"`` then rotates back, which gives the
        whitening closest to the input. ``"scale"`` only divides by a single number, so that the features' mean variance
        is 1.
    n_components
        The number of principal directions to keep or, between 0 and 1, the fraction of the variance. By default all are
        kept. If it is given, ``"scale"`` first projects on those directions.
    epsilon
        The regulariser ε that is added to each eigenvalue. The default is 1e-5 times the mean eigenvalue.
    center, ddof, random_state, n_jobs
        As for `PCA`.
    device
        Where to compute the covariance, such as ``"cpu"`` or ``"cuda"``. See `encode`.
    verbose
        With 1, `fit` prints its progress once a second; with 2, after every step.

    Attributes
    ----------
    components_ : (n_outputs, n_features)
        The whitening matrix: ``transform(X)`` is ``(X − mean_) @ components_.T``.
    explained_variance_ : (n_components_,)
        The eigenvalues λ of the directions kept. For ``"scale"`` without ``n_components``, each feature's variance.
    mean_ : (n_features,)
        The mean that is subtracted from each sample.
    epsilon_ : float
        The ε that was used.
    n_components_ : int
        The number of directions kept.
    """

    _has_device = True

    def __init__(
        self,
        method: Literal["zca", "pca", "scale"] = "zca",
        *,
        n_components: float | None = None,
        epsilon: float | None = None,
        center: bool = True,
        ddof: int = 1,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.method = method
        self.n_components = n_components
        self.epsilon = epsilon
        self.center = center
        self.ddof = ddof
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device

    @property
    def components_(self) -> np.ndarray:  # type: ignore[override]
        forward = self._affine.forward  # "scale" keeps one number, since it must suit very wide rows
        return forward.T if forward.ndim else forward * np.eye(len(self.mean_), dtype=forward.dtype)

    def check_arguments(self) -> None:
        check_choice("method", self.method, ("zca", "pca", "scale"))
        check_number("epsilon", self.epsilon, optional=True)
        super().check_arguments()

    def make_learner(self, rows: Rows) -> Learner:
        check_components(self.n_components, rows.shape[1])
        plain = self._covariance_learner(rows.shape)
        if not rows.has_missing:
            return plain
        return ObservedVariances(plain) if plain.diagonal else MissingValuePhases(plain)

    def memory_needed(self, learner: Learner, rows: Rows) -> int:
        return memory_of(learner, rows).shared

    def _footprint(self, learner: Learner, rows: Rows) -> Footprint:
        return Footprint(memory_of(learner, rows).per_thread)

    def _set_from(self, state: State, rows: Rows) -> None:
        variances = state["variances"]
        self.mean_, self._covariance = state["mean"], state if self._in_run else {}
        self.epsilon_ = float(_EPSILON_SHARE * variances.mean() if self.epsilon is None else self.epsilon)
        if self._is_diagonal:
            backward = np.sqrt(variances.mean() + self.epsilon_)
            forward = 1 / backward
        else:
            wanted = count_components(self.n_components, variances)
            kept = np.flatnonzero(state["real"])[:wanted]
            if len(kept) < (self.n_components or 0):
                warn_of([f"The rows vary in only {len(kept)} directions, so those are kept, not {wanted}."])
            if self.epsilon is None and self.method != "scale":
                warn_of([_about_faint_features(variances[kept], state["axes"][kept], self.epsilon_)])
            variances, axes = variances[kept], state["axes"][kept]
            spread = np.sqrt((variances.mean() if self.method == "scale" else variances[:, None]) + self.epsilon_)
            forward, backward = (filters_in(state)[kept] / spread).T, axes * spread
            if self.method == "zca":
                forward, backward = forward @ axes, axes.T @ backward
        check_range(forward, backward, rows.dtype)
        self._affine = Affine(self.mean_, *(np.asarray(m, rows.dtype, order="C") for m in (forward, backward)))
        self.explained_variance_ = variances
        self.n_components_ = len(variances)
        if rows.has_missing and not self._is_diagonal:
            self._affine = replace(self._affine, imputer=_imputer(state))

    def _affine_with_gaps(self) -> Affine:
        if not self._takes_mask(fitting=False):
            raise InputError("this whitening was fitted without a mask, so it cannot fill values in; give fit one too")
        return self._affine

    def _takes_mask(self, fitting: bool) -> bool:
        return fitting or not self._affine.forward.ndim or self._affine.imputer is not None

    @property
    def _is_diagonal(self) -> bool:
        return self.method == "scale" and self.n_components is None

    def make_model(self) -> Model:
        atoms = np.eye(self._affine.n_outputs, dtype=self._affine.forward.dtype)
        return Model(
            atoms,
            PROJECTION,
            preprocessing=Preprocessing(affine=self._affine),
            settings={"whitening": self._recorded_arguments()},
        )


def _imputer(state: State) -> Imputer:
    factors = state["axes"][state["real"]] * np.sqrt(state["variances"][state["real"], None])
    own = np.square(factors).sum(axis=0)
    return Imputer(state["mean"], factors, NULL_SPREAD**2 * np.maximum(own, NULL_SPREAD**4 * own.max()))


def _about_faint_features(variances: np.ndarray, axes: np.ndarray, epsilon: float) -> str | None:
    """Word a warning if whole features lie in directions that ε leaves at under a hundredth of the others' spread."""
    in_faint = np.square(axes[variances < 1e-4 * epsilon]).sum(axis=0)
    own = variances @ np.square(axes)
    if not (count := int(((in_faint > 0.1) & (own < 1e-4 * epsilon)).sum())):
        return None
    return (
        f"{count:,} features vary far less than the default epsilon of {epsilon:.2g}, and so stay faint. "
        "If they are in other units, set epsilon=0."
    )


def least_width(whitening: Whitening) -> int | None:
    """Return the fewest features that a row can have afterwards, or None if it is sure to keep its width."""
    if whitening.method == "zca" or (whitening.method == "scale" and whitening.n_components is None):
        return None
    return max(int(whitening.n_components or 1), 1)


def fills_in(whitening: Whitening) -> bool:
    """Say whether it will fill in missing values. One that only scales lets them pass."""
    return not whitening._is_diagonal


def affine_of(whitening: Whitening) -> Affine:
    """Return a fitted whitening's map."""
    return whitening._affine


def eigendecomposition_of(whitening: Whitening) -> tuple[np.ndarray, np.ndarray] | None:
    """Return all eigenvalues and eigenvectors of the centred covariance, if a fit in a run has found them."""
    found = whitening._covariance
    return (found["variances"], found["axes"]) if whitening.center and "axes" in found else None
