"""Taking away each patch's own brightness and contrast, and giving them back."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from featcore._engine import RowsView

EPSILON_SHARE = 0.01
"""The default ε, as a share of the patches' mean square: enough to keep a flat patch's noise small."""


@dataclass(frozen=True)
class ContrastNormalization:
    """Computes ``y = (x − m) / √(s + ε)``, where m is the row's mean and s the mean of ``(x − m)²``.

    Without ``remove_mean``, m is 0. Without an ``epsilon``, nothing is divided.
    Missing values count in neither.
    """

    remove_mean: bool
    epsilon: float | None

    format_version: ClassVar[int] = 2
    """The first version of the model file that holds it."""

    def apply(self, rows: np.ndarray) -> np.ndarray:
        return self._measure(rows)[0].astype(rows.dtype, copy=False)

    def undo(self, rows: np.ndarray, like: np.ndarray) -> np.ndarray:
        """Give rows back the means and the contrasts of the raw rows ``like``."""
        _, mean, spread = self._measure(like)
        return (rows * spread + mean).astype(rows.dtype, copy=False)

    def without_scaling(self) -> Self:
        """Return the normalisation that only takes away what this takes away."""
        return replace(self, epsilon=None)

    def _means(self, values: np.ndarray) -> np.ndarray:
        return _row_means(values)

    def _measure(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | float, np.ndarray | float]:
        # In float64, or the rounding of a large mean would come back as a direction with variance.
        values = rows.astype(np.float64)
        mean: np.ndarray | float = 0.0
        spread: np.ndarray | float = 1.0
        if self.remove_mean:
            values -= (mean := self._means(values))
        if self.epsilon is not None:
            spread = np.sqrt(_row_means(np.square(values)) + self.epsilon)
            values /= self._divisor(spread)
        return values, mean, spread

    def _divisor(self, spread: Any) -> Any:
        return np.where(spread > 0, spread, 1)


@dataclass(frozen=True)
class OffsetNormalization(ContrastNormalization):
    """Divides by ``√(s + ε) + offset``, as SAELens's layer norm does. `undo` multiplies by the root alone."""

    offset: float  # above zero

    format_version: ClassVar[int] = 5

    def _divisor(self, spread: Any) -> Any:
        return spread + self.offset


@dataclass(frozen=True)
class ChannelNormalization(ContrastNormalization):
    """Takes away each channel's own mean. A row holds its channels last, and is still divided by one number."""

    channels: int

    format_version: ClassVar[int] = 6

    def _means(self, values: np.ndarray) -> np.ndarray:
        length = values.shape[1] // self.channels
        return np.tile(_row_means(values.reshape(len(values), length, self.channels))[:, 0], length)


def stored_contrast(fields: dict[str, Any]) -> ContrastNormalization:
    """Rebuild the normalisation that a model file describes."""
    if "channels" in fields:
        return ChannelNormalization(**fields)
    return (OffsetNormalization if "offset" in fields else ContrastNormalization)(**fields)


def _row_means(values: np.ndarray) -> np.ndarray:
    means = values.mean(axis=1, keepdims=True)
    if not np.isnan(means).any():
        return means
    return np.nansum(values, axis=1, keepdims=True) / np.maximum((~np.isnan(values)).sum(axis=1, keepdims=True), 1)


@dataclass(frozen=True)
class ContrastNormalizedRows(RowsView):
    contrast: ContrastNormalization

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.contrast.apply(self.source.read(start, stop))
