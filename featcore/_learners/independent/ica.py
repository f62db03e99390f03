"""Independent component analysis."""

from functools import partial
from typing import Any, Literal

import numpy as np

from featcore._base import InputError, check_choice, check_count, check_flag, check_number
from featcore._engine import Engine, Learner, Rows, Sample, State, TwoPhases, seed_of
from featcore._learners.base import (
    Footprint,
    LearnerTraits,
    LinearEstimator,
    NotConvergedWarning,
    covariance_bytes,
    moments_bytes,
    refuse_missing,
)
from featcore._learners.descent import FullBatchLbfgs, LbfgsState, lbfgs_bytes, over_rows
from featcore._learners.independent.ica_objective import IcaProblem
from featcore._learners.independent.linear_model import filters_of, linear_model
from featcore._learners.linear import (
    CovarianceLearner,
    check_components,
    check_range,
    count_components,
    filters_in,
    leading_signs,
)
from featcore._model import Affine, Model


class ICA(LinearEstimator):
    """Independent component analysis: whiten the data, then rotate it to make the outputs most independent.

    It minimises the mean of ``‖Wx‖₁`` over the whitened samples x, subject to ``WWᵀ = I``, with the ℓ1 norm smoothed to
    ``log cosh``. The sources have unit variance, and are sorted by the variance that they explain.

    Parameters
    ----------
    n_components
        The number of sources or, between 0 and 1, the fraction of the variance to keep. The default, and the maximum,
        is the rank of the data.
    solver
        ``"picard"`` is Picard-O. It separates both super-Gaussian (peaked) and sub-Gaussian (flat) sources, by flipping
        the sign of the objective for the latter. ``"gradient"`` is plain projected gradient descent, which is slower
        and separates only super-Gaussian sources.
    reduce
        Where to look for the sources if ``n_components`` is below the rank: among the leading principal components if
        true, or in the whole whitened space if false.
    smoothing
        The objective replaces ``|y|`` by ``smoothing · log cosh(y / smoothing)``. Smaller values are closer to ℓ1, and
        converge more slowly.
    max_iter
        The maximum number of iterations.
    tol
        Stop when no entry of the gradient, with respect to the rotation's angles, exceeds this. The default is 1e-5, or
        1e-4 if the data is too large to keep in memory and each iteration must read it again.
    random_state
        The seed for all random choices.
    n_jobs
        The number of threads; all cores by default. The result does not depend on it.
    verbose
        With 1, `fit` prints its progress once a second; with 2, after every step.

    Attributes
    ----------
    components_ : (n_components, n_features)
        The unmixing matrix, ``rotation_ @ whitening_``. The sources are ``(X − mean_) @ components_.T``.
    mixing_ : (n_features, n_components)
        The mixing matrix: ``X ≈ sources @ mixing_.T + mean_``. The largest entry of each column is positive.
    rotation_ : (n_components, n_whitened)
        The rotation W, in float64.
    whitening_ : (n_whitened, n_features)
        The whitening matrix.
    mean_ : (n_features,)
        The mean of each feature.
    history_ : dict of arrays
        Per iteration: ``rows`` (samples processed so far) and ``objective``.
    n_components_, n_iter_ : int
        The numbers of sources and of iterations run.
    converged_ : bool
        Whether the solver converged.
    """

    def __init__(
        self,
        n_components: float | None = None,
        *,
        solver: Literal["picard", "gradient"] = "picard",
        reduce: bool = True,
        smoothing: float = 1.0,
        max_iter: int = 2_000,
        tol: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.reduce = reduce
        self.smoothing = smoothing
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def check_arguments(self) -> None:
        check_choice("solver", self.solver, ("picard", "gradient"))
        check_flag("reduce", self.reduce)
        check_number("smoothing", self.smoothing, zero=False)
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol, optional=True)
        if not 1e-3 <= self.smoothing <= 10:
            raise InputError(f"smoothing must be from 0.001 to 10, not {self.smoothing!r}")

    def make_learner(self, rows: Rows) -> TwoPhases:
        check_components(self.n_components, rows.shape[1])
        refuse_missing(rows, "ICA")
        sample = Sample.for_learner(rows.shape, seed_of(self.random_state), rows.shape[1])
        return TwoPhases(CovarianceLearner(rows.shape), partial(self._descent, sample, rows.dtype))

    def continue_from(self, model: Model, replace_atoms: bool) -> None:
        self._start_from(model)

    def memory_needed(self, learner: TwoPhases, rows: Rows) -> int:
        count, width = self._footprint(learner, rows).n_atoms if self.reduce else rows.shape[1], rows.shape[1]
        sample = Sample.for_learner(rows.shape, 0, width)
        whitening = 4 * 8 * count * width
        return max(covariance_bytes(rows), lbfgs_bytes(rows, sample, count**2, count * width) + whitening)

    def _footprint(self, learner: TwoPhases, rows: Rows) -> Footprint:
        count = int(self.n_components or rows.shape[1])  # a share of the variance counts as none
        return Footprint(moments_bytes(rows), count, count)

    def _descent(self, sample: Sample, dtype: np.dtype, found: State) -> Learner:
        real = np.flatnonzero(found["real"])
        count = min(count_components(self.n_components, found["variances"]), len(real))
        start = filters_of(self._start) if self._start else None
        if start is not None and (count := len(start)) > len(real):
            raise InputError(f"the rows vary in only {len(real)} directions, and the model has {count} components")
        kept = real[:count] if self.reduce else real
        axes, spread = found["axes"][kept], np.sqrt(found["variances"][kept, None])
        whitening = Affine(found["mean"], np.ascontiguousarray((filters_in(found)[kept] / spread).T), axes * spread)
        check_range(whitening.forward, whitening.backward, dtype)
        fast = self.solver == "picard"
        problem = IcaProblem(whitening, count, float(self.smoothing), fast, start)
        usual = 1e-5 if sample.is_whole else 1e-4
        tol = usual if self.tol is None else float(self.tol)
        return FullBatchLbfgs(problem, sample, dtype, int(self.max_iter), tol, 10 if fast else 0)

    def set_fitted(self, learner: TwoPhases, state: State, rows: Rows) -> None:
        descent, last = learner.last(state)
        now, whitening = LbfgsState.of(last), descent.problem.whitening
        W = now.x.reshape(whitening.n_outputs, -1)[: descent.problem.n_sources]
        if self._start is None:
            W = W[np.argsort(-np.linalg.norm(W @ whitening.backward, axis=1), kind="stable")]
            W *= leading_signs(W @ whitening.backward)[:, None]
        self.rotation_, self.whitening_, self.mean_ = W, whitening.forward.T, whitening.mean
        self.components_ = (W @ self.whitening_).astype(rows.dtype)
        self.mixing_ = (W @ whitening.backward).astype(rows.dtype).T
        self._affine = Affine(self.mean_, np.ascontiguousarray(self.components_.T), self.mixing_.T)
        self.n_components_, self.n_iter_, self.converged_ = len(W), len(now.history), now.converged
        self.history_ = dict(zip(("rows", "objective"), now.history.T, strict=True))

    def advice(self, learner: TwoPhases, state: State, engine: Engine) -> list[Any]:
        descent, last = learner.last(state)
        notes: list[Any] = []
        if self.n_components_ < (self.n_components or 0):
            notes.append(f"The rows vary in only {self.n_components_} directions, so there are that many components.")
        if not self.converged_:
            change = "Raise max_iter, or lower n_components" if descent.memory else "Use solver='picard'"
            notes.append(
                NotConvergedWarning(
                    f"ICA did not converge in {self.n_iter_:,} iterations: its gradient is "
                    f"{np.abs(last['gradient']).max():.1g}, and tol is {descent.tol:g}. {change}."
                )
            )
        if not descent.memory and engine.on_selection(descent.sample, partial(_has_flat, descent.problem, last["x"])):
            notes.append("Some sources are flatter than a Gaussian. Only solver='picard' can separate those.")
        return notes

    def make_model(self) -> Model:
        return linear_model(self._affine, {}, mean_as_bias=self._start is not None)

    def _history(self) -> dict[str, np.ndarray]:
        return self.history_

    @classmethod
    def _traits(cls, model: Model) -> LearnerTraits:
        return LearnerTraits(ignores_units=True)


def _has_flat(problem: IcaProblem, x: np.ndarray, rows: np.ndarray, threads: int) -> bool:
    signed = IcaProblem(problem.whitening, problem.n_sources, problem.smoothing, adaptive=True)
    point = signed.evaluate(x, over_rows(signed, rows, threads))
    peakedness = point.signs * np.diag(point.curvature.reshape(signed.width, -1))[: signed.n_sources]
    return bool((peakedness < -max(0.02, 3 / np.sqrt(len(rows)))).any())
