"""Reconstruction ICA."""

import math
from functools import partial
from typing import Any

import numpy as np

from featcore._base import check_count, check_flag, check_number, check_square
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
from featcore._learners.descent import FullBatchLbfgs, LbfgsState, lbfgs_bytes
from featcore._learners.independent.linear_model import filters_of, linear_model
from featcore._learners.independent.rica_objective import RicaProblem
from featcore._learners.linear import CovarianceLearner, check_range
from featcore._model import Affine, Model


class RICA(LinearEstimator):
    """Reconstruction ICA: learn any number of linear filters W whose outputs are sparse and reconstruct the input.

    It minimises the mean of ``alpha‖Wx‖₁ + ½‖WᵀWx − x‖²`` by L-BFGS (Le et al. 2011). The data need not be whitened,
    and is not centred. The ℓ1 norm is smoothed near zero, over a tenth of the data's root mean square.

    Parameters
    ----------
    n_components
        The number of filters, which may exceed the number of features. The default is the rank of the data.
    alpha
        The weight of the ℓ1 penalty, in the units of the data. The default is 0.1 times the data's standard deviation
        along a typical direction.
    unit_rows
        Constrain each filter (each row of W) to unit norm. Otherwise the filters shrink, and a large ``alpha`` drives
        them to zero.
    max_iter
        The maximum number of iterations.
    tol
        Stop when ten iterations improve the objective by less than this fraction.
    random_state
        The seed for all random choices.
    n_jobs
        The number of threads; all cores by default. The result does not depend on it.
    verbose
        With 1, `fit` prints its progress once a second; with 2, after every step.

    Attributes
    ----------
    components_ : (n_components, n_features)
        The filters W. The codes are ``X @ components_.T``.
    mixing_ : (n_features, n_components)
        The pseudo-inverse of W, which decodes: ``X ≈ codes @ mixing_.T``.
    alpha_ : float
        The penalty weight that was used.
    history_ : dict of arrays
        Per iteration: ``rows`` (samples processed so far) and ``objective``.
    n_components_, n_iter_ : int
        The numbers of filters and of iterations run.
    converged_ : bool
        Whether the solver converged.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float | None = None,
        unit_rows: bool = True,
        max_iter: int = 2_000,
        tol: float = 1e-4,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.unit_rows = unit_rows
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def check_arguments(self) -> None:
        check_count("n_components", self.n_components, optional=True)
        check_number("alpha", self.alpha, optional=True)
        check_flag("unit_rows", self.unit_rows)
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol)
        check_square(self.n_components or 0, "components", "Learn fewer.")

    def make_learner(self, rows: Rows) -> TwoPhases:
        refuse_missing(rows, "RICA")
        covariance = CovarianceLearner(rows.shape, center=False, ddof=0)
        sample = Sample.for_learner(rows.shape, seed_of(self.random_state), self.n_components or rows.shape[1])
        return TwoPhases(covariance, partial(self._descent, sample, rows.dtype))

    def continue_from(self, model: Model, replace_atoms: bool) -> None:
        self._start_from(model)
        self.n_components = len(model.atoms)
        self.alpha = model.settings["learner"]["alpha"] if self.alpha is None else self.alpha

    def memory_needed(self, learner: TwoPhases, rows: Rows) -> int:
        count, width = self._footprint(learner, rows).n_atoms, rows.shape[1]
        sample = Sample.for_learner(rows.shape, 0, count)
        squares = 7 * 8 * width**2  # the axes, and the reconstruction term
        return max(covariance_bytes(rows), lbfgs_bytes(rows, sample, count * width, count * width) + squares)

    def _footprint(self, learner: TwoPhases, rows: Rows) -> Footprint:
        count = int(self.n_components or rows.shape[1])
        return Footprint(moments_bytes(rows), count, count)

    def _descent(self, sample: Sample, dtype: np.dtype, found: State) -> Learner:
        axes, variances = found["axes"][found["real"]], found["variances"][found["real"]]
        count, scale = int(self.n_components or len(axes)), math.sqrt(found["variances"].mean())
        check_range(np.array(1 / scale), np.array(scale), dtype)
        alpha = _suited_alpha(variances[:count]) if self.alpha is None else float(self.alpha)
        start = filters_of(self._start) if self._start else None
        problem = RicaProblem(axes, variances, scale, count, alpha, bool(self.unit_rows), start)
        return FullBatchLbfgs(problem, sample, dtype, int(self.max_iter), float(self.tol))

    def set_fitted(self, learner: TwoPhases, state: State, rows: Rows) -> None:
        descent, last = learner.last(state)
        now, problem = LbfgsState.of(last), descent.problem
        W = now.x.reshape(problem.n_filters, -1) @ problem.axes
        self.components_ = W.astype(rows.dtype)
        self.mixing_ = np.linalg.pinv(W, rtol=1e-4).astype(rows.dtype)  # a smaller gain would decode rounding
        forward, backward = (np.ascontiguousarray(matrix.T) for matrix in (self.components_, self.mixing_))
        self._affine = Affine(np.zeros(rows.shape[1]), forward, backward)
        self.alpha_, self.n_components_ = problem.alpha, len(W)
        self.n_iter_, self.converged_ = len(now.history), now.converged
        self.history_ = {"rows": now.history[:, 0], "objective": now.history[:, 1] * problem.scale**2}

    def advice(self, learner: TwoPhases, state: State, engine: Engine) -> list[Any]:
        problem = learner.last(state)[0].problem
        notes: list[Any] = []
        if not self.converged_:
            notes.append(
                NotConvergedWarning(
                    f"RICA did not converge in {self.n_iter_:,} iterations. Raise max_iter, or whiten the rows."
                )
            )
        wanted = problem.variances[: self.n_components_]
        gains = np.linalg.svd(self.components_.astype(np.float64), compute_uv=False)[: len(wanted)]
        if (lost := int((gains < 0.05).sum())) > len(wanted) / 2:
            notes.append(
                f"With alpha={self.alpha_:g}, the filters have let go of {lost} of {len(wanted)} directions. "
                f"Try alpha={min(_suited_alpha(wanted), self.alpha_ / 4):.2g}, or whiten the rows."
            )
        return notes

    def make_model(self) -> Model:
        return linear_model(self._affine, {"learner": {"alpha": self.alpha_}})

    def _history(self) -> dict[str, np.ndarray]:
        return self.history_

    @classmethod
    def _traits(cls, model: Model) -> LearnerTraits:
        return LearnerTraits(spends_atoms_on_mean=True)


def _suited_alpha(variances: np.ndarray) -> float:
    """Choose alpha from the variances' geometric mean, since on raw rows a few directions hold nearly all of them."""
    return float(f"{0.1 * math.exp(np.log(variances).mean() / 2):.6g}")
