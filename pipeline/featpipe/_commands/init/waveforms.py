"""Whether a recording consists of waveforms that recur, and the keys with which convolutional atoms learn them."""

import math

import numpy as np
from scipy import signal as scipy_signal

from featcore._convolution import SignalReader
from featcore._model import CONVOLUTIONAL
from featpipe._commands.init.toml_text import Keys
from featpipe._data import SignalInput

_SAMPLE_VALUES, _BASELINE = 2**18, 512

_SPIKY = 10
"""The kurtosis from which peaks stand out. That of Gaussian noise is 3."""

_FEWEST_PEAKS = 20

_SHORTEST, _LONGEST = 16, 512


def waveform_length(given: SignalInput) -> int | None:
    """Return a window that holds one waveform, if the middle of the longest recording has many sharp peaks."""
    longest = max(given.signals, key=lambda each: math.prod(each.extent))
    values = _middle(longest).astype(np.float64)
    squares = np.square(values / np.maximum(np.abs(values).max(axis=1, keepdims=True), np.finfo(float).tiny))
    spreads = squares.mean(axis=1)
    if (
        not spreads.any()
        or np.median(np.square(squares).mean(axis=1)[spreads > 0] / spreads[spreads > 0] ** 2) < _SPIKY
    ):
        return None
    energies = np.square(values).sum(axis=0)
    peaks = scipy_signal.find_peaks(energies, np.quantile(energies, 0.999) / 4, distance=_SHORTEST)[0]
    if len(peaks) < _FEWEST_PEAKS:
        return None
    width = np.median(scipy_signal.peak_widths(energies, peaks, wlen=_LONGEST)[0])
    return int(np.clip(min(0.8 * np.median(np.diff(peaks)), 40 * width) // 8 * 8, _SHORTEST, _LONGEST))


def _middle(signal: SignalReader) -> np.ndarray:
    length = _SAMPLE_VALUES // signal.channels
    box = tuple(
        slice(max(n - length, 0) // 2, min((n + length) // 2, n)) if side > 1 else slice(0, 1)
        for n, side in zip(signal.extent, signal.size, strict=True)
    )
    return signal.read(box, [_BASELINE]).reshape(signal.channels, -1)


def signal_keys(patches: Keys, length: int | None) -> Keys:
    """Keep those keys of ``[patches]`` that say how whole signals are read."""
    keys = {key: entry for key, entry in patches.items() if key.lstrip("# ") in ("size", "channel_axis", "color")}
    size = keys["size"][0]
    size = [length if side > 1 else 1 for side in size] if length else 12 if size == 8 else size
    return keys | {"size": (size, "of an atom; it should hold a whole waveform")}


def learner_keys(given: SignalInput, was_chosen: bool) -> dict[str, Keys]:
    assert given.patch_spec
    is_signal = len(given.patch_spec.shape) - (given.patch_spec.channels > 1) == 1
    why = "since it has sharp waveforms that recur; for patches, run init with --method dictionary"
    return {
        "learner": {
            "method": (CONVOLUTIONAL, why if was_chosen else "each atom may lie anywhere"),
            "n_components": (
                2 if was_chosen else 8 if is_signal else 32,
                "kinds of waveform" if is_signal else "atoms",
            ),
            "# alpha": (1.0, "larger gives fewer events; by default it follows the data's scale"),
            "# positive": (True, "no atom is used upside down"),
        }
    }
