"""How well a spline fills an image's gaps, as found by hiding some observed values in a few windows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np
from scipy import ndimage

from featcore._engine import generator
from featcore._images.grid import tile_shape, tiles
from featcore._images.restore.fill import smooth_fill
from featcore._images.tiled_image import TiledImage

_TENSIONS = (1.0, 0.1, 0.0)
_EVIDENCE = 2.0
"""In standard errors. The middle tension is never far from the best, so another must be clearly better."""
_SHALLOW, _LONGEST_PERIOD = 1.5, 4
_WINDOW_VALUES, _WINDOWS = 2**14, 6
_MOST_KEPT, _LEAST_KEPT = 0.8, 16
"""Of a window's observed values: a share, and a number."""
_ROUGH = 0.4
"""An error of this share of the contrast would be little less across a narrower gap."""
_LEAST_ERROR = 1e-5
"""As a share of the image's range."""


@dataclass(frozen=True)
class SplineTrial:
    """Holds the best tension, and the root mean square error that is to be expected with it."""

    tension: float
    error: float
    smoothness: float  # how many times larger the error is under the most tension: 1 for a sharp photo
    is_regular: bool = False  # whether the mask repeats every few values, as when every other row is missing

    @classmethod
    def of(cls, tiled: TiledImage, axes: tuple[int, ...], seed: int) -> Self:
        random, errors, depths, narrowings, variances = generator(seed, "held out"), [], [], [], []
        regular = []
        for values in islice(_windows(tiled, random), _WINDOWS):
            missing = np.isnan(values)
            # So many are hidden that the gaps between the rest are about as deep as the real ones.
            depth = depths_of(missing)[missing].mean()
            density = max((0.8 / depth) ** len(axes), _LEAST_KEPT / missing[0].size)
            hidden = (random.random(values.shape[1:]) > min(density / (1 - missing.mean()), _MOST_KEPT)) & ~missing
            if hidden.any() and not (hidden | missing).reshape(len(values), -1).all(axis=1).any():
                fills = (smooth_fill(np.where(hidden, np.nan, values), each, axes, 1e-3) for each in _TENSIONS)
                errors.append([np.abs(fill - values)[hidden] for fill in fills])
                depths.append(depth)
                regular.append(any(_repeats(missing, axis) for axis in axes))
                narrowings.append(min(depth / depths_of(hidden | missing)[hidden].mean(), 1))
                variances.append(np.nanvar(values.reshape(len(values), -1), axis=1).mean())
        if not errors:
            return cls(_TENSIONS[1], _LEAST_ERROR, 1.0)
        found = np.hstack(errors, dtype=np.float64)
        spreads, gains = np.maximum(np.sqrt(np.square(found).mean(axis=1)), _LEAST_ERROR), found[1] - found
        is_better = gains.mean(axis=1) > _EVIDENCE * gains.std(axis=1) / math.sqrt(gains.shape[1])
        best = min([1, *np.flatnonzero(is_better).tolist()], key=spreads.__getitem__)
        # A hidden value of a regular grid is farther from the others than a missing one is.
        power = max(1 - spreads[best] / max(_ROUGH * math.sqrt(np.mean(variances)), _LEAST_ERROR), 0)
        error = spreads[best] * np.mean(narrowings) ** power
        # Deep gaps give little evidence, and there too much tension costs a smooth image dearly.
        tension = _TENSIONS[best] / max(float(np.mean(depths)) / _SHALLOW, 1) ** 2
        if spreads[best] ** 2 > np.mean(variances):  # the mean would do better, as in a tone: do not overshoot as well
            tension = _TENSIONS[0]
        return cls(tension, float(error), float(max(spreads[0] / spreads[best], 1)), any(regular))


def depths_of(missing: np.ndarray) -> np.ndarray:
    """Return each value's distance from the nearest observed one in its channel."""
    return np.array([ndimage.distance_transform_edt(plane) for plane in missing], np.float32)


def _repeats(missing: np.ndarray, axis: int) -> bool:
    """Say whether a mask that changes from one value to the next is all but the same a few values on."""
    lines = missing.swapaxes(0, axis)
    changes = [np.mean(lines[step:] != lines[:-step]) for step in range(1, min(_LONGEST_PERIOD + 1, len(lines)))]
    return len(changes) > 1 and bool(min(changes[1:]) < changes[0] / 4)


def _windows(tiled: TiledImage, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield, in a random order, the windows that have gaps among observed values that vary."""
    window = tile_shape(tiled.shape[1:], _WINDOW_VALUES // min(tiled.shape[0], 4))
    boxes = tiles(tiled.shape[1:], window)
    for at in random.permutation(len(boxes)):
        box = slice(0, tiled.shape[0]), *boxes[at]
        values = tiled.read(tiled.around(box, [2] * len(window)))  # for holes that end where a window does
        flat = values.reshape(len(values), -1)
        if np.isnan(flat).any() and (np.fmax.reduce(flat, axis=1) - np.fmin.reduce(flat, axis=1)).sum() > 0:
            yield values
