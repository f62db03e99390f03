"""One row of features for each image: the codes of its patches, pooled over a grid."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

import numpy as np

from featcore._base import InputError, cached_property, check_choice, thread_count, threaded_map, warn_of
from featcore._coding import PreparedCoder
from featcore._engine import ArrayRows
from featcore._images.arrays import (
    ChannelAxis,
    channel_axis_of,
)
from featcore._images.grid import PatchGrid, tile_shape, tiles
from featcore._images.input_image import ImageTooSmallError, InputImage
from featcore._images.patch_shape import Lengths, patch_shape, per_axis
from featcore._kernels import pool
from featcore._model import Model, as_model, prepared_coder, recorded_patch_shape

MAX_WIDTH = 2**24

ALL_ZERO = "All features are zero. Are the images in the units that the model was trained in?"

_TILE_VALUES = 2**21
_SAMPLE_PATCHES = 1_024


@dataclass(frozen=True, eq=False)
class FeatureExtractor:
    model: Model
    grid: Lengths
    pooling: str
    signs: str
    stride: Lengths
    patch_size: Lengths | None

    def __post_init__(self) -> None:
        check_choice("pooling", self.pooling, ("max", "mean"))
        check_choice("signs", self.signs, ("split", "abs"))

    def shape(self, picture: InputImage) -> tuple[int, int, int]:
        """Return the numbers of cells, signs and atoms, or refuse an image that the model does not suit."""
        cells = self._layout(picture)[2]
        shape = math.prod(cells), 2 if self.signs == "split" else 1, len(self.model.atoms)
        if math.prod(shape) > MAX_WIDTH:
            raise InputError(f"a row would have {math.prod(shape):,} features, and the limit is {MAX_WIDTH:,}")
        return shape

    def row(self, picture: InputImage) -> np.ndarray:
        (*area, channels), stride, cells = self._layout(picture)
        counts = [(n - side) // step + 1 for n, side, step in zip(picture.extent, area, stride, strict=True)]
        pooled, dtype = np.zeros(self.shape(picture)), self.model.atoms.dtype
        owners = [np.arange(count) * many // count for count, many in zip(counts, cells, strict=True)]
        coder = self._shared_coder
        for box in tiles(counts, tile_shape(counts, _TILE_VALUES // (channels * math.prod(stride)))):
            places = [np.arange(part.start, part.stop) * step for part, step in zip(box, stride, strict=True)]
            grid = PatchGrid((*places, np.arange(1)), (*area, channels))
            values = picture.read(grid.box[:-1], channels, recorded_patch_shape(self.model) is not None, dtype)
            cell = np.ravel_multi_index(np.ix_(*(each[part] for each, part in zip(owners, box, strict=True))), cells)
            if coder is None:
                sample = grid.cut(values, grid.starts[:: max(len(grid.starts) // _SAMPLE_PATCHES, 1)])
                coder = prepared_coder(self.model, ArrayRows(sample))
            for batch in grid.batches():
                codes = coder.code(self.model.preprocessing.apply(grid.cut(values, grid.starts[batch])))
                pool(codes, cell.ravel()[batch], self.pooling == "max", pooled)
        if self.pooling == "mean":
            pooled /= reduce(np.multiply.outer, map(np.bincount, owners)).reshape(-1, 1, 1)
        return pooled.astype(dtype).ravel()

    def __reduce__(self) -> tuple[Any, ...]:
        return FeatureExtractor, (self.model, self.grid, self.pooling, self.signs, self.stride, self.patch_size)

    @cached_property
    def _shared_coder(self) -> PreparedCoder | None:
        """The coder for all images, unless it has defaults to settle on each image's own patches."""
        return None if self.model.coder._open_arguments else PreparedCoder(self.model.atoms, self.model.coder)

    def _layout(self, picture: InputImage) -> tuple[tuple[int, ...], ...]:
        """Return a patch's size with its channels, the stride and the cells, each for every axis of the image."""
        area, channels = patch_shape(self.model, len(picture.extent), picture.channels, self.patch_size)
        flat = (1,) * (len(picture.extent) - len(area))
        stride, cells = (flat + per_axis(name, getattr(self, name), len(area)) for name in ("stride", "grid"))
        least = tuple(side + (many - 1) * step for side, many, step in zip(flat + area, cells, stride, strict=True))
        if any(length < needed for length, needed in zip(picture.extent, least, strict=True)):
            raise ImageTooSmallError(
                picture.name, f"is {picture.extent}, and a patch in each cell of the grid needs {least}"
            )
        return (*flat, *area, channels), stride, cells


def input_images(images: Any, channel_axis: ChannelAxis) -> list[InputImage]:
    if isinstance(images, str | bytes) or not hasattr(images, "__len__") or not len(images):
        raise InputError("images must be a list of arrays, or an array of them; featpipe.features reads files")
    return [InputImage.of(image, channel_axis, f"image {number}") for number, image in enumerate(images)]


def features(
    images: Sequence[Any] | np.ndarray,
    model: Any,
    *,
    grid: Lengths = 3,
    pooling: Literal["max", "mean"] = "max",
    signs: Literal["split", "abs"] = "split",
    stride: Lengths = 1,
    patch_size: Lengths | None = None,
    channel_axis: ChannelAxis = "auto",
    n_jobs: int | None = None,
) -> np.ndarray:
    """Extract features from images, by encoding every patch and pooling the codes over the cells of a grid.

    Parameters
    ----------
    images
        A list of images, which may differ in size, or an array with the images along its first axis. For a model from a
        run, they are scaled and converted to grey or colour as in that run.
    model
        A `Model`, its path or a fitted estimator.
    grid
        The number of pooling cells along each axis: one number, or one per axis of a patch.
    stride
        The step between patches: one number, or one per axis of a patch.
    pooling
        ``"max"`` or ``"mean"``: how the absolute values of an atom's coefficients are pooled within a cell.
    signs
        ``"split"`` pools positive and negative coefficients separately, and ``"abs"`` pools them together.
    patch_size, channel_axis, n_jobs
        As for `denoise`.

    Returns
    -------
    features : ndarray, (n_images, cells × signs × atoms)
        The columns are ordered by cell, then by sign, then by atom.
    """
    plan = FeatureExtractor(as_model(model), grid, pooling, signs, stride, patch_size)
    pictures, shape = input_images(images, channel_axis), getattr(images, "shape", ())
    known = recorded_patch_shape(plan.model)
    if known and len(known[0]) == 2 and len(shape) == 2 + (channel_axis_of(shape, "auto") is not None):
        raise InputError(f"images is {shape}, which looks like one image; put it in a list")
    rows = np.empty((len(pictures), common_width((plan, each) for each in pictures)), plan.model.atoms.dtype)
    for number, row in enumerate(threaded_map(plan.row, pictures, thread_count(n_jobs))):
        rows[number] = row
    warn_of([None if rows.any() else ALL_ZERO])
    return rows


def common_width(jobs: Iterable[tuple[FeatureExtractor, InputImage]]) -> int:
    widths = {math.prod(plan.shape(picture)): picture.name for plan, picture in jobs}
    if len(widths) > 1:
        raise InputError(f"{' and '.join(list(widths.values())[:2])} have different numbers of axes; give patch_size")
    return next(iter(widths))
