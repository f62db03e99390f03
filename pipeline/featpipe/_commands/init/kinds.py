"""What a source's arrays are, as far as their names, shapes and values tell, and what else they may be."""

import math
import os
import re
from typing import Literal, NamedTuple

import numpy as np

from featcore._base import InputError
from featpipe._base import shape_text
from featpipe._commands.init.caches import companions_in
from featpipe._commands.init.preview import SourcePreview
from featpipe._data import PLANES, StoredArray, has_slices_as_channels, named_channel_axis, read_box

Kind = Literal["activations", "cube", "volume", "images", "recording", "rows", "columns"]

KINDS: dict[Kind, str] = {
    "activations": "(batch, position, feature); each position is a row",
    "cube": "a hyperspectral cube; each pixel's spectrum is a row",
    "volume": "a volume, cut into patches across its slices",
    "images": "images, each cut into flat patches",
    "recording": "a recording of several channels, cut into windows",
    "rows": "a matrix whose rows are the samples",
    "columns": "a matrix whose columns are the samples",
}

_OF_MATRICES: tuple[Kind, ...] = ("rows", "columns", "recording", "images")
_OF_STACKS: tuple[Kind, ...] = ("activations", "cube", "volume", "images")

_ACTIVATIONS = re.compile(r"activation|(?<![a-z])acts?(?![a-z])|hidden|resid_|embedding|hook_", re.IGNORECASE)
_SPECTRA = re.compile(r"cube|hsi|spectr|reflectance|radiance", re.IGNORECASE)
_POSITION_AXES = {"position", "pos", "token", "tokens", "seq", "sequence"}

_LEAST_BANDS, _MOST_CHANNELS = 16, 512

_SMOOTH, _ROUGH = 0.2, 0.5
"""Bounds on `_roughness`."""


class Guess(NamedTuple):
    """Says what the arrays are taken for. If there are ``others``, the user is to be asked."""

    kind: Kind | None  # None where the format or the axes' names settle it
    reason: str = ""
    others: tuple[Kind, ...] = ()


def recognise(found: SourcePreview) -> Guess:
    """Say what a source holds, from its largest array."""
    if (stored := found.largest) is None:
        is_cache = found.options.flatten or companions_in(found).mask
        return Guess("activations", "each record is a sequence") if is_cache else Guess(None)
    if stored.kind == "sound" or stored.dataset_notes or stored.dtype.kind not in "biuf":
        return Guess(None)
    if len(stored.shape) == 2 and named_channel_axis(stored) is not None and set(stored.axes) & {"t", "time"}:
        return Guess("recording", f"its axes are {', '.join(stored.axes)}")
    if (axis := named_channel_axis(stored)) is not None and len(stored.shape) == 3:
        if stored.shape[axis] < _LEAST_BANDS or has_slices_as_channels(stored):
            return Guess(None)
        is_named = stored.axes[axis] in ("band", "bands", "wavelength")
        return Guess("cube", f"each pixel has {stored.shape[axis]:,} channels", () if is_named else ("images",))
    if stored.kind != "array" or any(plane <= set(stored.axes) for plane in PLANES) or len(stored.shape) < 2:
        return Guess(None)
    return _of_matrix(found, stored) if len(stored.shape) == 2 else _of_stack(found, stored)


def check_kind(found: SourcePreview, kind: str) -> Kind:
    """Refuse a kind that the source cannot be."""
    possible: tuple[Kind, ...] = ("activations", "rows")
    if stored := found.largest:
        possible = {1: (), 2: _OF_MATRICES, 3: _OF_STACKS}.get(len(stored.shape), ("activations", "volume", "images"))
    if only := {"photos": ("cube", "volume", "images"), "sound": ("recording",)}.get(found.family):
        possible = tuple(each for each in possible if each in only)
    for each in possible:
        if each == kind:
            return each
    if kind not in KINDS:
        raise InputError(f"the kind must be one of {', '.join(KINDS)}, not {kind!r}")
    what = f"{stored.path} is {shape_text(stored.shape)}" if stored else "the source holds tables"
    raise InputError(f"{what}, so its kind cannot be {kind}" + f"; it can be {', '.join(possible)}" * bool(possible))


def band_axis(stored: StoredArray) -> int:
    """Find a cube's bands: the axis that is named so, or else the first or the last."""
    if (named := named_channel_axis(stored)) is not None:
        return named
    first, middle, last = stored.shape
    if (first == middle) != (middle == last):  # the pixels make a square
        return 2 if first == middle else 0
    values = _sample(stored, (128, 128, 128))
    return 0 if _leading_share(values, 0) > _leading_share(values, 2) else 2


def _of_stack(found: SourcePreview, stored: StoredArray) -> Guess:
    shape, name = stored.shape, stored.inner_name or os.path.basename(stored.path)
    possible = [each for each in _OF_STACKS if each != "cube" or len(shape) == 3]

    def guess(kind: Kind, reason: str) -> Guess:
        return Guess(kind, reason, tuple(each for each in possible if each != kind))

    if len(shape) == 3 and (beside := companions_in(found)).are_tokens:
        return Guess("activations", f"beside it: {', '.join(beside.names)}")
    if len(shape) == 3 and stored.axes[1:2] and stored.axes[1] in _POSITION_AXES:
        return Guess("activations", f"its axes are {', '.join(stored.axes)}")
    if shape[-1] <= 4:  # colours
        return Guess(None)
    values = _sample(stored, (*[2] * (len(shape) - 3), 64, 64, 512))
    if stored.dtype.kind == "f" and _ACTIVATIONS.search(name):
        return guess("activations", f"it is called {name}")
    if len(shape) == 3 and shape[axis := band_axis(stored)] >= _LEAST_BANDS:
        if _SPECTRA.search(name):
            return guess("cube", f"it is called {name}")
        if shape.count(shape[axis]) == 1 and _roughness(values, axis) < _SMOOTH and _leading_share(values, axis) > 0.97:
            return guess("cube", f"three smooth spectra span nearly all of its {shape[axis]:,} bands")
    if stored.dtype.kind == "f" and _roughness(values, -1) > _ROUGH:
        return guess("activations", "neighbours along its last axis are unrelated")
    is_stack = shape[0] > 4 * max(shape[1:]) or min(shape[-3:]) < 8
    return guess("images" if is_stack else "volume", "only its shape tells")


def _of_matrix(found: SourcePreview, stored: StoredArray) -> Guess:
    (n_rows, n_columns), short, long = stored.shape, min(stored.shape), max(stored.shape)
    is_wide = n_columns > n_rows

    def guess(kind: Kind, reason: str) -> Guess:
        return Guess(kind, reason, tuple(each for each in _OF_MATRICES if each != kind))

    if 1 < short <= _MOST_CHANNELS and long >= max(20 * short, 5_000 if is_wide else 1_000):
        values = _sample(stored, (short, 4_096) if is_wide else (4_096, short))
        in_time, across = _roughness(values, is_wide), _roughness(values, not is_wide)
        if in_time < _SMOOTH and (short <= 16 or in_time < across):  # the pixels of a cube are smoother across
            return guess("recording", f"its {short:,} {'rows' if is_wide else 'columns'} change smoothly")
    shapes = [each.shape for each in found.headers if len(each.shape) == 2]
    if short == 1 or not is_wide or any(shape[0] != n_rows for shape in shapes):
        return Guess(None)
    if stored.path.lower().endswith(".mat"):
        return guess("columns", "it is wider than tall, and MATLAB keeps samples in columns")
    if n_columns >= 20 * n_rows * shapes.count(stored.shape):
        return guess("columns", "it has far more columns than rows")
    return Guess(None)


def _sample(stored: StoredArray, sizes: tuple[int, ...]) -> np.ndarray:
    """Read a box of at most these sizes from an array's middle. What is not finite becomes 0."""
    starts = [max(length - size, 0) // 2 for length, size in zip(stored.shape, sizes, strict=True)]
    box = tuple(slice(at, min(at + size, length)) for at, size, length in zip(starts, sizes, stored.shape, strict=True))
    values = np.nan_to_num(read_box(stored, box).astype(np.float64), posinf=0, neginf=0)
    return values / (np.abs(values).max(initial=0) or 1)


def _roughness(values: np.ndarray, axis: int) -> float:
    """Return 1 less the correlation of neighbours along an axis: about 1 for noise, and 0 for smooth values."""
    variance = values.var(int(axis)).mean()
    return float(np.square(np.diff(values, axis=axis)).mean() / (2 * variance)) if variance else math.inf


def _leading_share(values: np.ndarray, axis: int) -> float:
    """Return the share of the variance that three principal components hold, of the vectors along an axis."""
    rows = np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])
    rows = rows - rows.mean(axis=0)
    variances = np.linalg.eigvalsh(rows.T @ rows)
    return float(variances[-3:].sum() / (variances.sum() or math.inf))
