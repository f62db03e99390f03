"""A picture of the atoms."""

import base64
import io
import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from featcore._model import Model
from featpipe._report.forms import RowForm

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_TILES = 1_024
_MOST_CURVES = 64
_MOST_SLICES = 8
_SIDE_PIXELS = 720

_MOST_NAMED, _NAME_LENGTH = 10, 40
"""Channels in a legend, since the colours then repeat; and the letters of each."""


def side_by_side(rows: np.ndarray, area: tuple[int, ...], channels: int) -> bytes:
    """Draw a small PNG of two patches from 0 to 1. Volumes are shown one above the other."""
    first, second = _flattened(rows.reshape(2, -1, *area[-2:], channels))
    axis = int(len(area) == 2)
    return as_png(np.concatenate([first, np.ones_like(first.take([0], axis)), second], axis))


def patch_picture(row: np.ndarray, area: tuple[int, ...], channels: int) -> bytes:
    """Draw a small PNG of one patch from 0 to 1. A white line parts a volume's slices."""
    pixels = _flattened(row.reshape(1, -1, *area[-2:], channels))[0]
    return as_png(np.insert(pixels, np.arange(area[-1], pixels.shape[1], area[-1]), 1, axis=1))


def slices_text(area: tuple[int, ...]) -> str:
    """Say what the picture of a volume's patch shows. It is empty for a flat one."""
    if (count := math.prod(area[:-2])) == 1:
        return ""
    shown = f"All {count}" if count <= _MOST_SLICES else f"{_MOST_SLICES} of the {count:,}"
    return f"{shown} slices along the first axis, from left to right."


def as_png(pixels: np.ndarray) -> bytes:
    """Encode (height, width, 1 or 3) values from 0 to 1."""
    values = np.round(255 * pixels).astype(np.uint8)
    Image.fromarray(values.squeeze(2) if values.shape[2] == 1 else values).save(picture := io.BytesIO(), "png")
    return picture.getvalue()


def inline(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def stretched(values: np.ndarray) -> np.ndarray:
    """Map values to the range from 0 to 1. What is missing becomes 0."""
    values = np.asarray(values, np.float64)
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    return np.nan_to_num((values - low) / (high - low) if high > low else values * 0 + 0.5)


def shown_atoms(model: Model, numbers: Any) -> np.ndarray:
    """Return some atoms as they look in the input's space, each scaled so that its largest value is ±1."""
    atoms = model.preprocessing.unwhiten(model.atoms[numbers])
    peaks = np.abs(atoms).max(axis=1, keepdims=True)
    return atoms / np.where(peaks > 0, peaks, 1)


def draw_atoms(model: Model) -> bytes:
    """Draw a PNG of the first atoms: tiles if rows may be patches, else curves."""
    atoms, form, picture = shown_atoms(model, slice(_MOST_TILES)), RowForm.of(model), io.BytesIO()
    if form.kind == "image":
        _tiles(_flattened(atoms.reshape(len(atoms), -1, *form.area[-2:], form.channels))).save(picture, "png")
    else:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a name's letters may not be in the font
            _curves(form.traces(atoms[:_MOST_CURVES]), form).savefig(picture, format="png", dpi=100)
    return picture.getvalue()


def _flattened(atoms: np.ndarray) -> np.ndarray:
    """Flatten (atoms, slices, height, width, channels): a few slices side by side, and non-RGB channels below."""
    slices, channels = (np.linspace(0, n - 1, min(n, _MOST_SLICES)).round().astype(int) for n in atoms.shape[1::3])
    atoms = atoms[: max(_MOST_TILES // len(slices) ** 2, _MOST_CURVES), slices]
    beside = np.concatenate(list(atoms.swapaxes(0, 1)), axis=2)
    return beside if atoms.shape[-1] == 3 else np.concatenate([beside[..., [at]] for at in channels], axis=1)


def _tiles(atoms: np.ndarray) -> Image.Image:
    """Draw atoms as tiles. Zero is mid-grey in every tile."""
    count, height, width, _ = atoms.shape
    across = min(math.isqrt((count * height - 1) // width) + 1, count)
    zoom, gap = max(1, _SIDE_PIXELS // (across * width)), 2
    tall, wide = height * zoom + gap, width * zoom + gap
    canvas = np.full((-(-count // across) * tall + gap, across * wide + gap, 3), 255, np.uint8)
    for number, atom in enumerate(np.round(127.5 * (1 + atoms))):
        top, left = number // across * tall, number % across * wide
        canvas[top + gap : top + tall, left + gap : left + wide] = atom.repeat(zoom, axis=0).repeat(zoom, axis=1)
    return Image.fromarray(canvas)


def _curves(atoms: np.ndarray, form: RowForm) -> "Figure":
    """Draw (atoms, channels, length) in a grid. All share one `Axes`, since one for each would take seconds."""
    from matplotlib.collections import LineCollection  # slow to import, and patches do without them
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    across, (low, high) = max(math.isqrt(len(atoms) - 1) + 1, min(len(atoms), 3)), (form.x.min(), form.x.max())
    down, span = -(-len(atoms) // across), high - low or 1
    figure = Figure(figsize=(min(3 + 1.5 * across, 10), 1 + min(1.5 * down, 7)), layout="constrained")
    axes, numbers = figure.add_subplot(frame_on=False, yticks=[]), np.arange(len(atoms))
    lefts, levels = 1.2 * (numbers % across), -(2.8 if atoms.min() < 0 else 1.5) * (numbers // across)
    axes.hlines(levels, lefts, lefts + 1, color="0.8", linewidth=0.8)
    for channel in range(form.channels):
        points = np.stack([lefts[:, None] + (form.x - low) / span, levels[:, None] + atoms[:, channel]], axis=2)
        axes.add_collection(LineCollection(list(points), color=f"C{channel % 10}", linewidth=1))
        if len(form.x) <= 16:
            axes.scatter(points[..., 0], points[..., 1], s=6, color=f"C{channel % 10}")
    for number, left, level in zip(numbers, lefts, levels, strict=True):
        axes.text(left, level + 1.05, str(number), fontsize=8, color="0.4")
    ticks = np.array(MaxNLocator(max(8 // across, 3), steps=[1, 2, 5, 10], integer=span >= 4).tick_values(low, high))
    ticks = ticks[(low <= ticks) & (ticks <= high)]
    labels = [f"{tick:g}" for tick in ticks] * across
    axes.set_xticks(np.add.outer(lefts[:across], (ticks - low) / span).ravel(), labels, fontsize=8)
    axes.set_xlabel(form.x_name, parse_math=False)
    axes.set(xlim=(-0.1, 1.2 * across - 0.1), ylim=(levels[-1] + 1.1 * min(atoms.min(), -0.05), 1.3))
    if any(form.trace_names) and form.channels <= _MOST_NAMED:
        handles = axes.collections[1 :: 1 + (len(form.x) <= 16)]
        legend = figure.legend(handles, [""] * form.channels, loc="outside upper center", ncols=5, frameon=False)
        for text, name in zip(legend.get_texts(), form.trace_names, strict=True):
            text.set(text=name[:_NAME_LENGTH], parse_math=False)
    return figure
