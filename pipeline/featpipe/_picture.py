"""A picture of the atoms."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from featcore._model import Model

_MOST_TILES = 1_024
_MOST_CURVES = 64
_SIDE_PIXELS = 720


def draw_atoms(model: Model, patch_shape: tuple[int, ...] | None, path: Path) -> None:
    """The first atoms, in order, as they look in the input's space: tiles if rows may be patches, else curves."""
    atoms = model.atoms[:_MOST_TILES]
    if model._affine is not None:
        atoms = np.dot(atoms, model._affine.backward)
    side = math.isqrt(atoms.shape[1])
    if patch_shape is None and side**2 == atoms.shape[1] and side >= 4:
        patch_shape = (side, side)
    peaks = np.abs(atoms).max(axis=1, keepdims=True)
    atoms = atoms / np.where(peaks > 0, peaks, 1)
    if patch_shape:
        _tiles(atoms.reshape(len(atoms), *patch_shape[:2], -1)).save(path)
    else:
        _curves(atoms[:_MOST_CURVES]).savefig(path, dpi=100)


def _tiles(atoms: np.ndarray) -> Image.Image:
    """Zero is mid-grey in every tile."""
    count, height, width, _ = atoms.shape
    across = math.isqrt(count - 1) + 1
    zoom, gap = max(1, _SIDE_PIXELS // (across * width)), 2
    tall, wide = height * zoom + gap, width * zoom + gap
    canvas = np.full((-(-count // across) * tall + gap, across * wide + gap, 3), 255, np.uint8)
    for number, atom in enumerate(np.round(127.5 * (1 + atoms))):
        top, left = number // across * tall, number % across * wide
        canvas[top + gap : top + tall, left + gap : left + wide] = atom.repeat(zoom, axis=0).repeat(zoom, axis=1)
    return Image.fromarray(canvas)


def _curves(atoms: np.ndarray) -> Figure:
    across, length = math.isqrt(len(atoms) - 1) + 1, atoms.shape[1]
    figure = Figure(figsize=(10, max(2, -(-len(atoms) // across))))
    axes = figure.add_axes((0, 0, 1, 1), frame_on=False, xticks=[], yticks=[])
    for number, atom in enumerate(atoms):
        left, level = 1.2 * (number % across), -2.8 * (number // across)
        axes.plot([left, left + 1], [level, level], color="0.8", linewidth=0.8)
        axes.plot(left + np.linspace(0, 1, length), level + atom, "C0", linewidth=1, marker="." if length <= 16 else "")
        axes.text(left, level + 1.1, str(number), fontsize=7, color="0.4")
    return figure
