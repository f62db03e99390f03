"""What a coder is, and what the greedy and the penalised ones each have in common."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from featcore._checks import InputError, check_count, check_number
from featcore._kernels import shortlist
from featcore._kernels.active_set import ActiveSet
from featcore._kernels.greedy import Stop
from featcore._kernels.parts import Problems, Solutions
from featcore._kernels.simd import aligned, padded


@dataclass(frozen=True, repr=False)
class Coder:
    """A rule that turns a row into a sparse code. Coders are values: frozen, comparable and hashable."""

    _uses_gram: ClassVar[bool] = True

    def _arguments(self) -> dict[str, Any]:
        """As plain Python values, though a grid search may have given NumPy's."""
        return {name: np.asarray(value).item() for name, value in dataclasses.asdict(self).items()}

    def __repr__(self) -> str:
        given = self._arguments()
        shown = [f"{f.name}={given[f.name]!r}" for f in dataclasses.fields(self) if given[f.name] != f.default]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _with_defaults(self, sample: np.ndarray, length: float = 1.0) -> Self:
        """This coder, with whatever was left open chosen to suit these rows, and atoms of this length."""
        raise NotImplementedError

    def _penalty(self, coefficients: np.ndarray) -> float:
        """What these non-zero coefficients add to the objective, beside ½‖x − zD‖²."""
        return 0.0

    def _budget(self, n_atoms: int, n_features: int) -> int:
        """A number of steps that no row which is making progress comes near."""
        return 50 * min(n_atoms, n_features) + 1_000

    def _ridge(self) -> float:
        """The weight of ½‖z‖², which joins the Gram matrix's diagonal."""
        return 0.0

    def _solve(self, problems: Problems, n_features: int) -> Solutions:
        raise NotImplementedError

    def _advice_when_empty(self, sample: np.ndarray, strongest: float, length: float) -> str:
        """What to change when nearly every code is zero, given a typical row's best correlation with a unit atom."""
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class Greedy(Coder):
    """A coder that takes one atom at a time until a stopping rule is met."""

    n_nonzero: int | None = None
    tol: float | None = None

    def __post_init__(self) -> None:
        check_count("n_nonzero", self.n_nonzero, optional=True)
        check_number("tol", self.tol, optional=True)

    def _stop(self) -> Stop:
        count = 2**62 if self.n_nonzero is None else min(int(self.n_nonzero), 2**62)
        return Stop(count, -math.inf if self.tol is None else float(self.tol), 0.0)

    def _penalty(self, coefficients: np.ndarray) -> float:
        # Under tol the error is fixed by design, and better atoms show as shorter codes.
        return float(self.tol or 0) / 2 * len(coefficients)

    def _with_defaults(self, sample: np.ndarray, length: float = 1.0) -> Self:
        if self.n_nonzero is not None or self.tol is not None:
            return self
        return dataclasses.replace(self, n_nonzero=max(1, sample.shape[1] // 10))

    def _advice_when_empty(self, sample: np.ndarray, strongest: float, length: float) -> str:
        energy = typical_norm(sample) ** 2
        if self.tol is not None and self.tol > energy / 2:
            return f"A typical row's squared norm is {energy:.3g}; try tol={energy / 10:.2g}."
        return "The atoms hardly correlate with the rows."


@dataclass(frozen=True, repr=False)
class Penalised(Coder):
    """A coder whose sparsity is set by a weight, ``alpha``."""

    alpha: float | None = None

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, optional=True)

    def _alpha(self) -> float:
        assert self.alpha is not None, "defaults are chosen before any row is coded"
        return float(self.alpha)

    def _alpha_for(self, threshold: float, length: float) -> float:
        """The alpha under which a lone atom is used once its correlation, at unit norm, passes ``threshold``."""
        return threshold * length

    def _with_defaults(self, sample: np.ndarray, length: float = 1.0) -> Self:
        if self.alpha is not None:
            return self
        # A unit atom's correlation with an unrelated row is about ‖x‖/√n_features: ask for a little more.
        threshold = typical_norm(sample) * min(1.2 / math.sqrt(sample.shape[1]), 0.25)
        return dataclasses.replace(self, alpha=float(f"{self._alpha_for(threshold, length):.6g}"))

    def _advice_when_empty(self, sample: np.ndarray, strongest: float, length: float) -> str:
        return (
            f"A typical row's largest correlation with an atom is {strongest * length:.3g}; "
            f"try alpha={self._alpha_for(strongest / 4, length):.2g}."
        )


def typical_norm(sample: np.ndarray) -> float:
    """The median norm of the rows that are not blank, which a few huge rows cannot move."""
    norms = np.sqrt(np.nansum(np.square(sample, dtype=np.float64), axis=1))
    return float(np.median(norms[norms > 0])) if norms.any() else 1.0


def check_coder(coder: object) -> None:
    if not isinstance(coder, Coder):
        raise InputError(f"coder must be a coder such as OMP(n_nonzero=10) or Lasso(alpha=0.1), not {coder!r}")


def empty_solutions(problems: Problems, capacity: int) -> Solutions:
    """Room for ``capacity`` atoms a row. Pages that are never written cost nothing."""
    n_rows = len(problems.norms)
    return Solutions(
        indptr=np.zeros(n_rows + 1, np.int32),
        indices=np.empty(n_rows * capacity, np.int32),
        data=np.empty(n_rows * capacity, problems.correlations.dtype),
        status=np.zeros(n_rows, np.int8),
    )


def empty_active_set(problems: Problems, capacity: int) -> ActiveSet:
    dtype, width = problems.gram.dtype, problems.correlations.shape[1]
    room = padded(capacity + 1, np.float64)
    signs, sizes, right, fit, spare = aligned((5, room), np.float64, np.zeros)
    factor, c = aligned((capacity + 1, room), np.float64), aligned((width,), dtype)
    support, z = np.empty(capacity, np.int32), np.empty(capacity, dtype)
    return ActiveSet(support, signs, sizes, z, factor, right, fit, spare, c, shortlist.empty(capacity, dtype))
