"""Conjugate gradients on arrays of any shape."""

from collections.abc import Callable

import numpy as np

Linear = Callable[[np.ndarray], np.ndarray]


def inner(left: np.ndarray, right: np.ndarray) -> float:
    """Return the real inner product, in which a complex value counts as two real ones."""
    return float(np.vdot(left, right).real)


def conjugate_gradients(
    apply: Linear, residual: np.ndarray, steps: int, tol: float, precondition: Linear = lambda values: values
) -> np.ndarray:
    """Solve ``apply(x) = residual`` from zero, until the residual has fallen to ``tol`` of its norm.

    SciPy's solver takes only maps that are linear over their own type. A complex array is a pair of real ones here.
    """
    found, direction = np.zeros_like(residual), precondition(residual)
    first = energy = inner(residual, direction)
    for _ in range(steps):
        if energy <= tol**2 * first or (curvature := inner(direction, applied := apply(direction))) <= 0:
            break
        found += energy / curvature * direction
        residual = residual - energy / curvature * applied
        previous, energy = energy, inner(residual, scaled := precondition(residual))
        direction = scaled + energy / previous * direction
    return found
