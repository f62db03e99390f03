"""A model's codes, error or reconstruction in an image's own shape, a tile at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import Any, Literal

import numpy as np
from scipy import sparse

from featcore._base import InputError, cached_property, check_choice, thread_count, threaded_map, usable_memory
from featcore._coding import PreparedCoder, to_csr
from featcore._engine import ArrayRows
from featcore._images.arrays import Box, ChannelAxis, channel_axis_of, full_scale, sliceable, sliced_dtype
from featcore._images.grid import PatchGrid, tile_shape, tiles, within
from featcore._images.input_image import ImageTooSmallError, InputImage
from featcore._images.patch_shape import Lengths, patch_shape, per_axis
from featcore._model import (
    ChannelNormalization,
    Model,
    SignalModel,
    as_any_model,
    recorded_patch_shape,
    reused_coder,
    takes_missing,
)

MapKind = Literal["codes", "error", "reconstruction"]
MAP_KINDS = ("codes", "error", "reconstruction")

_TILE_VALUES, _TILE_PIXELS = 2**22, 2**18

_SAMPLE_SIDE = 1_024
"""About so many patches settle a coder's open defaults."""


def maps(
    image: Any,
    model: Any,
    what: MapKind = "codes",
    *,
    atoms: Sequence[int] | None = None,
    stride: Lengths = 1,
    patch_size: Lengths | None = None,
    channel_axis: ChannelAxis = "auto",
    out: Any = None,
    n_jobs: int | None = None,
) -> Any:
    """Encode every patch of an array, and return a map of the codes, the error or the reconstruction.

    Parameters
    ----------
    image
        A signal, an image, a volume or a spectral cube, with any number of channels. It is read one tile at a time, so
        it may be a Zarr or HDF5 array. For a model from a run, it is scaled and converted to grey or colour as in that
        run. NaN marks a missing value. Patches that the model cannot encode because of NaN are skipped, and positions
        left without a patch get NaN.
    model
        A `Model`, its path or a fitted estimator. A `ConvolutionalModel` places each coefficient at its atom's centre,
        gives the squared error at each position, and accepts neither NaN nor a stride.
    what
        ``"codes"`` gives each position the code of the patch centred on it, or of the nearest patch. ``"error"`` gives
        it the mean squared error of the patches that cover it. ``"reconstruction"`` averages those patches'
        reconstructions. Errors and reconstructions are in the image's units.
    atoms
        For ``"codes"``, the indices of the atoms to include, in order. By default all are included.
    stride
        The step between patches, at most the patch size.
    patch_size
        The patch size. It is needed only if the model does not record it and its patches are not square.
    channel_axis
        The axis that holds the channels. By default it is the last axis, or else the first, whose length equals the
        model's number of channels or of features.
    out
        An array of the result's shape to write to, such as a Zarr array.
    n_jobs
        The number of threads; all cores by default.

    Returns
    -------
    An array with the image's shape, less its channel axis. ``"codes"`` adds a last axis of atoms, and
    ``"reconstruction"`` has the model's channels.
    """
    given, image = as_any_model(model), sliceable(image, "image")
    model = given.as_patches() if isinstance(given, SignalModel) else given
    axis = channel_axis_for_model(model, image.shape, channel_axis, patch_size)
    has_colours = len(image.shape) > 2 and axis == len(image.shape) - 1 and image.shape[-1] <= 4
    is_grey = axis is None and (known := recorded_patch_shape(model)) is not None and len(known[0]) == 2
    is_photo = channel_axis == "auto" and (has_colours or is_grey)
    picture = InputImage(image, axis, full_scale(sliced_dtype(image)), is_photo, "the image", has_missing=True)
    mapper = mapper_for(given)(picture, *patch_size_in(model, picture, patch_size), what, atoms, stride)
    if out is None:
        if (needed := math.prod(mapper.shape) * mapper.dtype.itemsize) > usable_memory():
            raise InputError(
                f"the map would take {needed / 2**30:,.1f} GiB; choose some atoms, or give an out on a disk"
            )
        out = np.empty(mapper.shape, mapper.dtype)
    elif getattr(out, "shape", None) != mapper.shape or np.dtype(out.dtype).kind != "f":
        raise InputError(f"out must be an array of floats of the shape {mapper.shape}")
    elif out is image or (
        isinstance(out, np.ndarray) and isinstance(image, np.ndarray) and np.may_share_memory(out, image)
    ):
        raise InputError("out must be another array than the image, whose tiles are read after others are written")
    mapper.write(out, mapper.last_axis_at, thread_count(n_jobs))
    return out


def mapper_for(model: Model | SignalModel) -> Callable[..., "Mapper"]:
    """Return what makes a model's `Mapper` from the other arguments."""
    if isinstance(model, SignalModel):
        return partial(resolve_name("featcore._convolution:SignalMapper"), model.as_patches(), signal_model=model)
    return partial(Mapper, model)


def channel_axis_for_model(
    model: Model, shape: tuple[int, ...], given: ChannelAxis, patch_size: Lengths | None = None
) -> int | None:
    """Settle an array's channel axis by the number of channels that a model takes."""
    if given != "auto" or len(shape) < 2:
        return channel_axis_of(shape, given, limited=False)
    if known := recorded_patch_shape(model):
        area, channels = known
        may_have = channels > 1 and len(shape) > len(area)
    else:  # a row is then a pixel's spectrum, unless it is likelier a square patch of a flat image
        channels, is_square = model.n_features, math.isqrt(model.n_features) ** 2 == model.n_features
        may_have = bool(np.max(patch_size or 1) == 1) and (len(shape) > 2 or not is_square or patch_size is not None)
    if may_have and (fitting := [axis for axis in (len(shape) - 1, 0, *range(len(shape))) if shape[axis] == channels]):
        return fitting[0]
    if len(shape) == 2 and shape[1] <= 4 and not (known and len(known[0]) > 1):  # a signal's
        return 1
    return channel_axis_of(shape, "auto")


def patch_size_in(model: Model, image: InputImage, given: Lengths | None) -> tuple[tuple[int, ...], int]:
    """Return a patch's length along each of an image's axes, and its channels."""
    n_axes = len(image.extent)
    if not recorded_patch_shape(model) and given is None:
        if image.axis is not None and image.channels == model.n_features:
            return (1,) * n_axes, image.channels
        if n_axes == 1 and model.n_features % image.channels == 0:
            return (model.n_features // image.channels,), image.channels
    area, channels = patch_shape(model, n_axes, image.channels, given)
    return (1,) * (n_axes - len(area)) + area, channels


def check_map(model: Model, what: str, atoms: Sequence[int] | None) -> None:
    check_choice("what", what, MAP_KINDS)
    if atoms is None:
        return
    if what != "codes":
        raise InputError(f"atoms chooses among the codes, and has no effect on the {what}")
    numbers = np.asarray(atoms)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu" or numbers.min() < 0 or numbers.max() >= len(model.atoms):
        raise InputError(f"atoms must be a list of numbers from 0 to {len(model.atoms) - 1}, not {atoms!r}")


@dataclass(frozen=True, eq=False)
class Mapper:
    """Maps one image. A tile is read with every patch that bears on it, so the tiling does not show in the map."""

    model: Model
    image: InputImage
    size: tuple[int, ...]  # of a patch, along each of the image's axes but the channels'
    channels: int  # of a patch
    what: str
    atoms: Sequence[int] | None = None
    stride: Lengths = 1

    def __post_init__(self) -> None:
        check_map(self.model, self.what, self.atoms)
        if any(side > length for side, length in zip(self.size, self.image.extent, strict=True)):
            raise ImageTooSmallError(self.image.name, f"is {self.image.extent}, and a patch is {self.size}")
        if any(step > side for step, side in zip(self._steps, self.size, strict=True)):
            raise InputError(f"stride is {self.stride!r}, which would leave gaps between patches of {self.size}")

    @property
    def dtype(self) -> np.dtype:
        return self.model.atoms.dtype

    @property
    def depth(self) -> int:
        """The number of values at each place."""
        if self.what == "codes":
            return len(self.model.atoms if self.atoms is None else self.atoms)
        return 1 if self.what == "error" else self.channels

    @property
    def last_axis_at(self) -> int | None:
        """Where a place's values go in a map in memory. None if there is just one, which needs no axis."""
        if self.what == "codes":
            return len(self.size)
        if self.what == "error" or (self.channels == 1 and (self.image.axis is None or self.image.channels > 1)):
            return None
        return len(self.size) if self.image.axis is None else self.image.axis

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shape_with(self.last_axis_at)

    def shape_with(self, axis: int | None) -> tuple[int, ...]:
        extent = self.image.extent
        return extent if axis is None else (*extent[:axis], self.depth, *extent[axis:])

    def write(self, out: Any, axis: int | None, threads: int) -> None:
        """Fill an array, which has each place's values along this axis."""
        at_once = min(threads, len(boxes := self._boxes()))
        found = threaded_map(lambda box: self._tile(box, threads // at_once), boxes, at_once)
        for box, values in zip(boxes, found, strict=True):
            if axis is None:
                out[box] = values[..., 0]
            else:
                out[(*box[:axis], slice(0, self.depth), *box[axis:])] = np.moveaxis(values, -1, axis)

    def _boxes(self) -> list[Box]:
        extent = self.image.extent
        return tiles(extent, tile_shape(extent, min(_TILE_VALUES // max(self.depth, self.channels), _TILE_PIXELS)))

    @cached_property
    def _steps(self) -> tuple[int, ...]:
        """One number, or a short list, is for the axes that a patch spans."""
        spanned = [axis for axis, side in enumerate(self.size) if side > 1] or range(len(self.size))
        if isinstance(self.stride, Sequence) and len(self.stride) == len(self.size):
            spanned = range(len(self.size))
        steps = dict(zip(spanned, per_axis("stride", self.stride, len(spanned)), strict=True))
        return tuple(steps.get(axis, 1) for axis in range(len(self.size)))

    @cached_property
    def _white(self) -> float:
        """The image's value that is 1 to the model."""
        return self.image.white if recorded_patch_shape(self.model) else 1

    @cached_property
    def _coder(self) -> PreparedCoder:
        sample = np.zeros((1, self.model.n_features), self.dtype)
        if self.model.coder._open_arguments:  # settled in the image's middle, and so the same for all tiles
            side = round(_SAMPLE_SIDE ** (1 / len(self.size)))
            middle = tuple(slice(max(n - side, 0) // 2, (n + side) // 2) for n in self.image.extent)
            grid, values = self._read(PatchGrid.touching(middle, self.image.extent, self.size).places)
            sample = np.nan_to_num(grid.cut(values, grid.starts))
        return reused_coder(self.model, ArrayRows(sample))

    def _read(self, places: tuple[np.ndarray, ...]) -> tuple[PatchGrid, np.ndarray]:
        grid = PatchGrid((*places, np.arange(1)), (*self.size, self.channels))
        return grid, self.image.read(grid.box[:-1], self.channels, self._white != 1, self.dtype)

    def _usable(self, missing: np.ndarray) -> np.ndarray:
        return ~np.asarray(missing.all(axis=1) if takes_missing(self.model) else missing.any(axis=1))

    def _has_mean(self, patches: np.ndarray) -> np.ndarray:
        """Say which values lie in a channel of which their patch holds any value."""
        length = math.prod(self.size)
        return np.tile(~np.isnan(patches).reshape(len(patches), length, self.channels).all(axis=1), length)

    def _code(self, patches: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
        """Say which patches can be coded, and code those."""
        usable = self._usable(missing := np.isnan(patches))
        rows = self.model.preprocessing.apply(patches if usable.all() else patches[usable])
        return usable, to_csr(
            self._coder.code(rows, bool(missing.any() and np.isnan(rows).any())), len(self.model.atoms)
        )

    def _tile(self, box: Box, threads: int) -> np.ndarray:
        """Return a box of the map, with each place's values on a last axis."""
        return self._codes(box, threads) if self.what == "codes" else self._averages(box, threads)

    def _codes(self, box: Box, threads: int) -> np.ndarray:
        nearest = []
        for part, length, side, step in zip(box, self.image.extent, self.size, self._steps, strict=True):
            wanted, last = np.clip(np.arange(part.start, part.stop) - side // 2, 0, length - side), length - side
            below = wanted // step * step
            above = np.minimum(below + step, last)
            nearest.append(np.unique(np.where(wanted - below <= above - wanted, below, above), return_inverse=True))
        places, owners = zip(*nearest, strict=True)
        grid, values = self._read(places)
        found = np.full((len(grid.starts), self.depth), np.nan, self.dtype)

        def code(batch: slice) -> None:
            usable, codes = self._code(grid.cut(values, grid.starts[batch]))
            found[batch][usable] = (codes if self.atoms is None else codes[:, list(self.atoms)]).toarray()

        list(threaded_map(code, grid.batches(), threads))
        return found.reshape(*map(len, places), -1)[np.ix_(*owners)]

    def _averages(self, box: Box, threads: int) -> np.ndarray:
        area = PatchGrid.touching(box, self.image.extent, self.size, self._steps)
        grid, values = self._read(area.places)
        # A patch without any value of a channel cannot give it back its mean, and so has no say in it.
        may_lack_means = isinstance(self.model.preprocessing.contrast, ChannelNormalization) and np.isnan(values).any()

        def reconstructions(starts: np.ndarray) -> tuple[np.ndarray, ...]:
            usable, codes = self._code(patches := grid.cut(values, starts))
            return starts[usable], self.model.decode(codes, like=patches[usable]).astype(np.float64), patches[usable]

        def estimates(starts: np.ndarray) -> tuple[np.ndarray, ...]:
            starts, decoded, patches = reconstructions(starts)
            decoded = decoded * self._has_mean(patches) if may_lack_means else decoded
            return starts, decoded * self._white, np.ones(len(starts))

        def votes(starts: np.ndarray) -> tuple[np.ndarray, ...]:
            usable = self._usable(np.isnan(patches := grid.cut(values, starts)))
            return starts[usable], self._has_mean(patches[usable]).astype(np.float64), np.ones(usable.sum())

        def errors(starts: np.ndarray) -> tuple[np.ndarray, ...]:
            starts, decoded, patches = reconstructions(starts * self.channels)
            means = np.nanmean(np.square(patches - decoded), axis=1, keepdims=True) * self._white**2
            return starts // self.channels, means.repeat(math.prod(self.size), axis=1), np.ones(len(starts))

        if self.what == "error":
            found = area.averages(errors, np.dtype(np.float64), threads)[..., None]
        else:
            found = grid.averages(estimates, np.dtype(np.float64), threads)
            if may_lack_means:
                shares = grid.averages(votes, np.dtype(np.float64), threads)
                found /= np.where(shares > 0, shares, np.nan)
        return found[within(box, area.box)].astype(self.dtype)
