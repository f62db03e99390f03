"""Pictures and curves as the explorer's script takes them."""

import base64
from typing import Any

import numpy as np

from featpipe._report import RowForm, as_png, inline, patch_picture, stretched

Drawing = dict[str, Any]

_MOST_POINTS, _MOST_TRACES = 1_024, 8

_MOST_VALUES = 256
"""Of a row with named columns that are given in full. Of an atom, only the largest are."""

_MOST_WEIGHTS = 24

_MISSING = 255
"""A curve's other values are 0 to 254, from its lowest to its highest."""


def atom_drawing(form: RowForm, atom: np.ndarray) -> Drawing:
    """Draw an atom whose largest value is ±1. In a picture, zero is mid-grey."""
    if form.kind == "image":
        return {"image": inline(patch_picture((atom + 1) / 2, form.area, form.channels))}
    traces = form.traces(atom[None])[0]
    drawing = curves(traces, (min(float(atom.min()), 0), max(float(atom.max()), 0)))
    if form.columns:
        largest = np.argsort(-np.abs(atom), stable=True)[:_MOST_WEIGHTS].tolist()
        drawing["weights"] = [[column, round(float(atom[column]), 3)] for column in largest]
    return drawing


def row_drawing(form: RowForm, row: np.ndarray) -> Drawing:
    """Draw a raw row by itself."""
    if form.kind == "image":
        return {"image": inline(patch_picture(stretched(row), form.area, form.channels))}
    if 0 < len(form.columns) <= _MOST_VALUES:
        return {"values": [float(f"{value:.6g}") if np.isfinite(value) else None for value in row.tolist()]}
    return curves(form.traces(row[None])[0])


def crop_drawing(pixels: np.ndarray, corner: tuple[int, ...], size: tuple[int, ...]) -> Drawing:
    """Draw (height, width, channels) around a patch, whose frame is given in shares of the picture."""
    pixels = pixels if pixels.shape[2] == 3 else pixels.mean(axis=2, keepdims=True)
    frame = [
        round(value / length, 4) for each in (corner, size) for value, length in zip(each, pixels.shape, strict=False)
    ]
    return {"image": inline(as_png(stretched(pixels))), "frame": frame}


def curves(traces: np.ndarray, shared_range: tuple[float, float] | None = None) -> Drawing:
    """Encode (channels, length) in a byte a value. A long curve keeps the lowest and the highest of each stretch."""
    traces, length = np.asarray(traces[:_MOST_TRACES], np.float64), traces.shape[1]
    if length > _MOST_POINTS:
        starts = np.linspace(0, length, _MOST_POINTS // 2, endpoint=False).astype(int)
        ends = [pick.reduceat(traces, starts, axis=1) for pick in (np.fmin, np.fmax)]
        traces = np.stack(ends, axis=2).reshape(len(traces), -1)
    ranges = [shared_range or tuple(np.nan_to_num([np.fmin.reduce(each), np.fmax.reduce(each)])) for each in traces]
    levels = [
        np.round((each - low) * ((_MISSING - 1) / (high - low or 1)))
        for each, (low, high) in zip(traces, ranges, strict=True)
    ]
    return {
        "traces": [
            base64.b64encode(np.nan_to_num(each, nan=_MISSING).astype(np.uint8).tobytes()).decode() for each in levels
        ],
        "ranges": [[float(f"{end:.6g}") for end in pair] for pair in ranges],
    }
