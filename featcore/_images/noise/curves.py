"""How the noise's variance depends on the brightness, under each kind of noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from featcore._images.noise.flat_patches import Variances
from featcore._images.noise.rician import rician_variance

_ORIGIN_EVIDENCE = 2.0
"""By how much an intercept must lower the loss."""


@dataclass(frozen=True)
class Curve:
    """Gives the variance at each mean, as ``gain · mean + floor``, or as Rician noise has it if σ² is ``floor``."""

    floor: float
    gain: float = 0.0
    is_rician: bool = False

    def __call__(self, means: np.ndarray) -> np.ndarray:
        if self.is_rician:
            return self.floor * rician_variance(means / self.floor**0.5)
        return np.maximum(self.floor + self.gain * means, max(0.02 * self.gain**2, 1e-300))

    def loss(self, measured: Variances) -> float:
        """Sum the misfits, so that a wild one counts for little more than a bad one."""
        misfits = measured.misfits(self(measured.means))
        if self.is_rician:  # no mean lies below the background's
            misfits = np.hypot(misfits, np.maximum(1.1 - measured.means / self.floor**0.5, 0) * 20)
        return float(4 * np.log1p(np.square(misfits) / 8).sum())


def _best(measured: Variances, curve: Callable[[float], Curve], least: float, most: float) -> Curve:
    """Search for a curve's one positive parameter, first coarsely and then finely."""
    grid = np.geomspace(least, most, 48)
    at = int(np.argmin([curve(each).loss(measured) for each in grid]))
    finer = np.geomspace(grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)], 24)
    return min((curve(float(each)) for each in finer), key=lambda each: each.loss(measured))


def fit_constant(measured: Variances) -> Curve:
    return _best(measured, Curve, measured.variances.min() / 2, measured.variances.max())


def fit_rician(measured: Variances) -> Curve:
    least, most = measured.variances.min() / 2, measured.variances.max() * 3
    return _best(measured, lambda variance: Curve(variance, is_rician=True), least, most)


def fit_line(measured: Variances, low: float) -> Curve:
    """Fit a rising line. It goes through the origin, as for pure photon noise, unless another is clearly better.

    Pure photon noise also has no value below 0, and ``low`` is the least.
    """
    dark, bright = float(measured.means.min()), float(measured.means.max())
    level = fit_constant(measured).floor

    def through(logs: np.ndarray) -> Curve:
        """Make the line from the logarithms of the darkest variance and of the rise, in units of the mean level."""
        darkest, rise = level * np.exp(np.clip(logs, -12, 12))
        gain = rise / (bright - dark or level**0.5)
        return Curve(darkest - gain * dark, gain)

    ends = np.log(measured.variances[[0, -1]] / level)
    found = optimize.minimize(lambda logs: through(logs).loss(measured), ends, method="Nelder-Mead", tol=1e-3)
    if dark <= 0 or low < 0:
        return through(found.x)
    gains = measured.variances / measured.means
    pure = _best(measured, lambda gain: Curve(0.0, gain), gains.min() / 2, gains.max())
    return pure if pure.loss(measured) < found.fun + _ORIGIN_EVIDENCE else through(found.x)
