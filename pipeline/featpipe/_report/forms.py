"""What a model's rows are, as far as pictures go: patches, windows of a signal, spectra, or plain rows."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from featcore._model import Model, recorded_patch_shape, sample_rate_of


@dataclass(frozen=True, eq=False)
class RowForm:
    """Says how a raw row is drawn. All kinds but ``"image"`` are one trace for each channel, along ``x``."""

    kind: Literal["image", "signal", "spectrum", "row"]
    area: tuple[int, ...]
    channels: int
    x: np.ndarray
    x_name: str
    trace_names: tuple[str, ...]  # one for each channel, perhaps empty
    sample_rate: float | None = None
    columns: tuple[str, ...] = ()  # of a plain row, if their names say more than their places

    @classmethod
    def of(cls, model: Model) -> Self:
        """Go by what the model records. If that is nothing, rows of a square length may be patches, unless named."""
        width, units, known = model.n_features, model.settings.get("units", {}), recorded_patch_shape(model)
        value, rate = units.get("values", ""), sample_rate_of(model)
        area, channels = known or ((width,), 1)
        if len(area) > 1:
            return cls("image", area, channels, np.empty(0), "", ())
        if area[0] > 1 and (known or rate):
            names = units.get("channels") or model.settings.get("patches", {}).get("channel_names")
            names = names or [f"channel {at}" * (channels > 1) for at in range(channels)]
            names = tuple(f"{name} ({value})" if name and value else name or value for name in names)
            return cls("signal", area, channels, *time_axis(area[0], rate), names, rate)
        bands, is_said = units.get("bands") or _numbers_in(model.columns), bool(units.keys() & {"band_name", "values"})
        if known or bands or is_said:
            x = np.arange(width) if not bands else np.linspace(bands[0], bands[1], width) if len(bands) == 2 else bands
            return cls("spectrum", (width,), 1, np.array(x, float), units.get("band_name", "band"), (value,))
        columns = model.columns or ()
        columns = columns if len({re.sub("[0-9]+", "", name) for name in columns}) > 1 else ()  # unlike p0, p1, p2
        if (side := math.isqrt(width)) ** 2 == width and side >= 4 and not columns:
            return cls("image", (side, side), 1, np.empty(0), "", ())
        return cls("row", area, 1, np.arange(width, dtype=float), "feature", ("",), columns=columns)

    def traces(self, rows: np.ndarray) -> np.ndarray:
        """Turn rows into (n_rows, channels, length)."""
        return rows.reshape(len(rows), -1, self.channels).swapaxes(1, 2)


def time_axis(length: int, rate: float | None) -> tuple[np.ndarray, str]:
    if not rate:
        return np.arange(length, dtype=float), "sample"
    return (
        (np.arange(length) / rate, "time (s)") if length >= 2 * rate else (np.arange(length) * 1e3 / rate, "time (ms)")
    )


def _numbers_in(columns: tuple[str, ...] | None) -> list[float] | None:
    """Return the columns' names as numbers, if they are such as wavelengths: all rising, or all falling."""
    with suppress(ValueError):
        numbers = list(map(float, columns or ()))
        steps = np.sign(np.diff(numbers)) if np.isfinite(numbers).all() else np.zeros(1)
        return numbers if len(numbers) > 2 and abs(steps.sum()) == len(steps) and numbers[:2] != [0, 1] else None
    return None
