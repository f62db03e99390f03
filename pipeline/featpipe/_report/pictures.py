"""A picture of the atoms."""

import io
import math
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from featcore._model import Model, recorded_patch_shape

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_TILES = 1_024
_MOST_CURVES = 64
_MOST_SLICES = 8
_SIDE_PIXELS = 720


def form_of(model: Model) -> tuple[tuple[int, ...], int]:
    """Return the area and the channels that a raw row is drawn with. Rows of a square length may be patches."""
    side = math.isqrt(width := model.n_features)
    return recorded_patch_shape(model) or ((side, side) if side**2 == width and side >= 4 else (width,), 1)


def side_by_side(rows: np.ndarray, area: tuple[int, ...], channels: int) -> bytes:
    """Draw a small PNG of two patches from 0 to 1. Volumes are shown one above the other."""
    first, second = _flattened(rows.reshape(2, -1, *area[-2:], channels))
    axis = int(len(area) == 2)
    gap = np.ones_like(first.take([0], axis))
    values = np.round(255 * np.concatenate([first, gap, second], axis)).astype(np.uint8)
    Image.fromarray(values.squeeze(2) if values.shape[2] == 1 else values).save(picture := io.BytesIO(), "png")
    return picture.getvalue()


def draw_atoms(model: Model) -> bytes:
    """Draw a PNG of the first atoms, as they look in the input's space: tiles if rows may be patches, else curves."""
    atoms, (area, channels) = model.preprocessing.unwhiten(model.atoms[:_MOST_TILES]), form_of(model)
    peaks = np.abs(atoms).max(axis=1, keepdims=True)
    atoms = atoms / np.where(peaks > 0, peaks, 1)
    picture = io.BytesIO()
    if len(area) > 1:
        _tiles(_flattened(atoms.reshape(len(atoms), -1, *area[-2:], channels))).save(picture, "png")
    else:  # a signal's channels follow one another
        curves = atoms[:_MOST_CURVES].reshape(-1, area[0], channels).swapaxes(1, 2).reshape(-1, atoms.shape[1])
        _curves(curves).savefig(picture, format="png", dpi=100)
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


def _curves(atoms: np.ndarray) -> "Figure":
    from matplotlib.figure import Figure  # slow to import, and patches do without it

    across, length = math.isqrt(len(atoms) - 1) + 1, atoms.shape[1]
    figure = Figure(figsize=(10, max(2, -(-len(atoms) // across))))
    axes = figure.add_axes((0, 0, 1, 1), frame_on=False, xticks=[], yticks=[])
    for number, atom in enumerate(atoms):
        left, level = 1.2 * (number % across), -2.8 * (number // across)
        axes.plot([left, left + 1], [level, level], color="0.8", linewidth=0.8)
        axes.plot(left + np.linspace(0, 1, length), level + atom, "C0", linewidth=1, marker="." if length <= 16 else "")
        axes.text(left, level + 1.1, str(number), fontsize=7, color="0.4")
    return figure
