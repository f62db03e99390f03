"""Where the marks of a small chart go. The page's template draws them as SVG, which stays sharp at any width."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

_ACROSS, _UP = (48.0, 346.0), (176.0, 10.0)
"""The plot's edges, in a picture of 360 × 216."""

_MOST_POINTS = 300

_MOST_LANES, _LANE, _LANE_TITLE = 8, 60, 20


class Line(NamedTuple):
    name: str
    x: Any
    y: Any
    style: str = "main"


@dataclass
class Chart:
    title: str
    caption: str
    x_name: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    paths: list[tuple[Line, str, list[tuple[float, float]]]] = field(default_factory=list)  # with its points and dots
    bars: list[tuple[float, float, float, float]] = field(default_factory=list)  # left, top, width and height


class _Scale:
    def __init__(self, values: np.ndarray, log: bool, ends: tuple[float, float]) -> None:
        self.log, self._ends = log, ends
        self._is_count = bool((values % 1 == 0).all() and np.ptp(values) > 1)
        low, high = self._stretched(np.array([values.min(), values.max()]))
        margin = 0.03 * (high - low) if high - low > 1e-9 * abs(high) else abs(high) / 10 or 0.5
        self._range = low - margin * (log or low != 0), high + margin

    def __call__(self, values: Any) -> np.ndarray:
        return np.interp(self._stretched(values), self._range, self._ends).round(1)

    def ticks(self, percent: bool = False, most: int = 5) -> list[tuple[float, str]]:
        low, high = np.power(10.0, self._range) if self.log else self._range
        values = np.asarray(MaxNLocator(most, steps=[1, 2, 5, 10], integer=self._is_count).tick_values(low, high))
        if self.log and high > 8 * low:
            powers = np.arange(np.floor(self._range[0]), np.ceil(self._range[1]) + 1)
            values = np.outer(10 ** powers[:: len(powers) // 7 + 1], [1] if high > 200 * low else [1, 3]).ravel()
        values = values[(low <= values) & (values <= high)]
        return [(float(self(value)), f"{100 * value:.4g}%" if percent else short(value)) for value in values]

    def _stretched(self, values: Any) -> np.ndarray:
        return np.log10(values) if self.log else np.asarray(values, float)


def short(value: float) -> str:
    size, letter = next(((s, c) for s, c in [(1e9, "G"), (1e6, "M"), (1e3, "k")] if s <= abs(value) < 1e12), (1, ""))
    if 0 < abs(value) < 1e-3:
        return np.format_float_scientific(value, 2, trim="-", exp_digits=1)
    return f"{value / size + 0:.4g}{letter}"


def lines(
    title: str, caption: str, x_name: str, given: Sequence[Line], log: str = "", percent: bool = False
) -> Chart | None:
    """Lay out a line chart.

    ``log`` names the axes that are logarithmic, which leave out what is not positive. With a 0, y starts there.
    """
    drawn = []
    for line in given:
        x, y = np.asarray(line.x, float), np.asarray(line.y, float)
        kept = np.flatnonzero(np.isfinite(y) & ((x > 0) | ("x" not in log)) & ((y > 0) | ("y" not in log)))
        if len(kept) > _MOST_POINTS:
            spaced = np.geomspace if "x" in log else np.linspace
            kept = kept[np.unique(spaced(1, len(kept), _MOST_POINTS).round().astype(int)) - 1]
        drawn += [line._replace(x=x[kept], y=y[kept])] if len(kept) else []
    if not drawn:
        return None
    across = _Scale(np.concatenate([line.x for line in drawn]), "x" in log, _ACROSS)
    up = _Scale(np.concatenate([line.y for line in drawn] + [[0.0, 0.01]] * ("0" in log)), "y" in log, _UP)
    chart = Chart(title, caption, x_name, across.ticks(), up.ticks(percent))
    for line in drawn:
        points = list(zip(across(line.x).tolist(), up(line.y).tolist(), strict=True))
        dotted = len(set(points)) <= (1 if line.style == "level" else 24)
        chart.paths.append((line, " ".join(f"{x},{y}" for x, y in points), points if dotted else []))
    return chart


@dataclass
class TraceChart:
    """Draws rows as curves, in a lane for each channel. It is as wide as a `Chart`, and ``height`` high."""

    x_name: str
    x_ticks: list[tuple[float, str]]
    height: float
    lanes: list[tuple[str, int, list[tuple[float, str]], list[str]]]  # name, top, ticks and each row's points
    n_left_out: int


def traces(x: np.ndarray, x_name: str, rows: np.ndarray, names: Sequence[str]) -> TraceChart:
    """Lay out (rows, channels, length). A channel's rows share its scale."""
    across, lanes, count = _Scale(x, False, _ACROSS), [], min(len(names), _MOST_LANES)
    step = _LANE * (2 if count == 1 else 1) + _LANE_TITLE
    for channel in range(count):
        values, top = rows[:, channel], channel * step + _LANE_TITLE
        seen = values[np.isfinite(values)]
        up = _Scale(seen if len(seen) else np.zeros(1), False, (top + step - _LANE_TITLE, top))
        curves = []
        for each in values:
            kept = outline(each, _MOST_POINTS)
            curves.append(" ".join(f"{a:g},{b:g}" for a, b in zip(across(x[kept]), up(each[kept]), strict=True)))
        lanes.append((names[channel], top, up.ticks(most=3), curves))
    return TraceChart(x_name, across.ticks(), count * step + 4, lanes, len(names) - count)


def outline(values: np.ndarray, most: int) -> np.ndarray:
    """Choose at most so many of a curve's points: the lowest and the highest of each stretch, so that peaks stay."""
    kept = np.flatnonzero(np.isfinite(values))
    if len(kept) <= most:
        return kept
    stretches = np.array_split(kept, most // 2)
    return np.unique([part[pick(values[part])] for part in stretches for pick in (np.argmin, np.argmax)])


def histogram(
    title: str, caption: str, x_name: str, edges: np.ndarray, counts: np.ndarray, log: str = "", percent: bool = False
) -> Chart | None:
    """Lay out a histogram. On a logarithmic height, a lone outlier still shows."""
    if not len(used := np.flatnonzero(counts)):
        return None
    across = _Scale(edges[used[0] : used[-1] + 2] if "x" in log else edges, "x" in log, _ACROSS)
    up = _Scale(np.array([0.5 if "y" in log else 0, max(counts.max(), 5)]), "y" in log, _UP)
    lefts, rights, tops = across(edges[used]), across(edges[used + 1]), up(counts[used])
    bars = np.column_stack([lefts, tops, np.maximum(rights - lefts, 1), _UP[0] - tops]).round(1).tolist()
    return Chart(title, caption, x_name, across.ticks(percent), up.ticks(), bars=bars)
