"""One iteration of L-BFGS: the direction, and the search along it."""

import math

import numpy as np

from featcore._learners.descent.problem import Average, Evaluation, Problem

_TRIALS = 12


def direction(point: Evaluation, steps: np.ndarray, changes: np.ndarray, pace: float) -> np.ndarray:
    """Find the search direction by Nocedal's two-loop recursion. ``pace`` stands in for unknown curvature."""
    found, shares = -point.gradient, []
    products = np.einsum("ij,ij->i", steps, changes)
    for step, change, product in zip(steps[::-1], changes[::-1], products[::-1], strict=True):
        shares.append(step @ found / product)
        found -= shares[-1] * change
    found *= 1 / point.curvature if len(point.curvature) else pace
    for step, change, product, share in zip(steps, changes, products, shares[::-1], strict=True):
        found += (share - change @ found / product) * step
    return found / max(1, np.abs(found).max())  # no parameter is worth moving by more than its own size


def search(
    problem: Problem, average: Average, x: np.ndarray, here: Evaluation, direction: np.ndarray, rounding: float
) -> tuple[np.ndarray, Evaluation] | None:
    """Find a step along ``way`` that lowers the objective, and the point there; or None."""
    slope, length, found, shortened = float(here.gradient @ direction), 1.0, None, False
    noise = 4 * rounding * float(np.abs(here.terms).sum())
    for _ in range(_TRIALS if slope < 0 else 0):
        there = problem.evaluate(problem.moved(x, length * direction), average)
        change, new_slope = float((there.terms - here.terms) @ here.signs), float(there.gradient @ direction)
        # Near the end a change is lost in rounding, but slopes still tell (Hager and Zhang's approximate test).
        if change <= 1e-4 * length * slope or (change <= noise and abs(new_slope) <= -0.9 * slope):
            found = length * direction, there
            if shortened or new_slope >= 0.9 * slope or length * np.abs(direction).max() > 0.25:
                break
            length *= 4
        elif found:
            break
        else:
            parabola = -slope * length / (2 * (change - slope * length)) if math.isfinite(change) else 0.0
            length, shortened = length * min(max(parabola, 0.1), 0.5), True
    return found
