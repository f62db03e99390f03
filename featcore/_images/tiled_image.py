"""An image as it is restored: read a box at a time, with its channels first, and written back as it came."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from typing import Any, Self, TypeVar

import numpy as np

from featcore._base import TOO_LARGE, InputError, threaded_map
from featcore._engine import generator, sample_rows
from featcore._images.arrays import (
    Box,
    ChannelAxis,
    along_channels,
    as_stored,
    channel_axis_of,
    read_slice,
    sliceable,
    sliced_dtype,
)
from featcore._images.grid import PatchGrid, shape_of, tile_shape, tiles

T = TypeVar("T")

TILE_VALUES = 2**20

MAX_BANDS = 4_096
_SIGNAL_CHANNELS = 32

_TILES_AT_ONCE = 8
"""Of the usual size. Each takes 50 to 100 MiB while it is worked on."""

_FLOAT32_RANGE = 3e4
_DOUBLE = np.dtype(np.float64)


def restored_channel_axis(shape: tuple[int, ...], given: ChannelAxis) -> int | None:
    """Settle the channel axis of an image to restore. ``"auto"`` also takes a short last axis on a long signal."""
    if given == "auto" and len(shape) == 2 and shape[1] <= _SIGNAL_CHANNELS and shape[0] >= 64 * max(shape[1], 2):
        return 1
    axis = channel_axis_of(shape, given, limited=False)
    if axis is not None and shape[axis] > MAX_BANDS:
        raise InputError(f"axis {axis} of the shape {shape} cannot be the channels: the limit is {MAX_BANDS:,}")
    return axis


@dataclass(frozen=True, eq=False)
class TiledImage:
    """Reads an image a box at a time, as ``(value − centre) / unit``, with the ``channels`` as the first axis."""

    image: Any
    image_dtype: np.dtype  # of its slices, and of the result
    mask: Any  # None, or True where a value is observed
    has_missing: bool  # whether values may be missing: those that the mask leaves out, and NaN
    axis: int | None
    threads: int
    channels: np.ndarray  # those of the image that are restored
    low: np.ndarray  # from here on, for each of them
    high: np.ndarray
    unit: np.ndarray
    dtype: np.dtype = _DOUBLE
    n_missing: int = 0
    n_same: int = 1  # so many of the first channels are all the same
    copies: int = 1  # and so many are restored as one

    @classmethod
    def of(
        cls,
        image: Any,
        channel_axis: ChannelAxis,
        threads: int,
        mask: Any = None,
        has_missing: bool = False,
    ) -> Self:
        """Read the whole image once, so that a bad value is refused before any work."""
        image = sliceable(image, "image")
        if (dtype := sliced_dtype(image)).kind == "b":
            raise InputError("image holds only True and False; convert it to numbers, such as uint8")
        axis = restored_channel_axis(image.shape, channel_axis)
        count = 1 if axis is None else image.shape[axis]
        zeros = np.zeros(count)
        tiled = cls(image, dtype, mask, has_missing, axis, threads, np.arange(count), zeros, zeros, np.ones(count))
        if mask is not None:
            tiled = replace(tiled, mask=sliceable(mask, "mask"))
            if tiled.mask.shape not in (image.shape, tiled.shape[1:]):
                shapes = " or ".join(map(str, dict.fromkeys([image.shape, tiled.shape[1:]])))
                raise InputError(f"mask must have the image's shape, {shapes}, not {tiled.mask.shape}")
        lows, highs, missing, same = zip(*tiled.each_tile(tiled._survey), strict=True)
        tiled = replace(tiled, low=np.fmin.reduce(lows), high=np.fmax.reduce(highs), n_missing=sum(missing))
        if np.isnan(tiled.low).any() and channel_axis == "auto" and len(image.shape) == 2 and axis is not None:
            return cls.of(image, None, threads, mask, has_missing)  # a narrow picture that lacks a column
        if np.isnan(tiled.low).any():
            where = "the image" if np.isnan(tiled.low).all() else f"channel {np.isnan(tiled.low).argmax()}"
            advice = (
                "is the mask reversed?" if where == "the image" else "with channel_axis=None, its neighbours fill it"
            )
            raise InputError(f"every value is missing in {where}; {advice}")
        if max(-tiled.low.min(), tiled.high.max()) > 1e150:
            raise InputError(TOO_LARGE)
        return replace(tiled, n_same=min(same)).first(count)

    def first(self, count: int) -> Self:
        """Keep the first channels. Grey that was saved as colour has one noise in all, so one stands for all."""
        if self.n_same >= count:
            return replace(self.only(self.channels == 0), copies=count)
        return self.only(self.channels < count)

    def check_out(self, out: Any) -> None:
        if out is not None and getattr(out, "shape", None) != self.image.shape:
            raise InputError(f"out must be an array of the image's shape, {self.image.shape}")
        takes = partial(np.can_cast, self.image_dtype, casting="same_kind")
        if out is not None and not (takes(out.dtype) or (hasattr(out, "__getitem__") and takes(sliced_dtype(out)))):
            raise InputError(f"out holds {out.dtype}, which cannot take the image's {self.image_dtype}")
        in_memory = isinstance(out, np.ndarray) and isinstance(self.image, np.ndarray)
        if out is self.image or (in_memory and np.may_share_memory(out, self.image)):
            raise InputError("out must be another array than the image, whose tiles are read after others are written")

    def only(self, kept: np.ndarray) -> Self:
        parts: dict[str, Any] = {name: getattr(self, name)[kept] for name in ("channels", "low", "high", "unit")}
        return replace(self, **parts)

    def in_units(self, unit: np.ndarray, exact: bool = False) -> Self:
        """Rescale, in float32 unless it must be ``exact`` or that would round by a fair part of a unit."""
        exact = exact or ((self.high - self.low) / unit).max() > _FLOAT32_RANGE
        return replace(self, unit=unit, dtype=_DOUBLE if exact else np.dtype(np.float32))

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.channels), *(length for axis, length in enumerate(self.image.shape) if axis != self.axis)

    @property
    def centre(self) -> np.ndarray:
        return self.low / 2 + self.high / 2

    @property
    def tile(self) -> tuple[int, ...]:
        """A tile of many bands holds up to eight times the usual values, or most of it would be margin."""
        bands = max(self.shape[0], 1)
        return self.shape[0], *tile_shape(self.shape[1:], TILE_VALUES // max(min(bands, 32), bands // 8))

    def each_tile(self, work: Callable[[Box, int], T]) -> Iterator[T]:
        """Yield ``work(box, threads)``, in order. Threads that have no tile of their own help with one."""
        boxes = [(slice(0, self.shape[0]), *box) for box in tiles(self.shape[1:], self.tile[1:])]
        at_once = min(
            self.threads, len(boxes), max(_TILES_AT_ONCE * TILE_VALUES // max(math.prod(self.tile), TILE_VALUES), 2)
        )
        return threaded_map(lambda box: work(box, self.threads // at_once), boxes, at_once)

    def read(self, box: Box) -> np.ndarray:
        """Read a box in C order. A missing value is NaN."""
        return self.scaled(self.values(box)).astype(self.dtype, order="C", copy=False)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return (values - along_channels(self.centre, values)) / along_channels(self.unit, values)

    def values(self, box: Box) -> np.ndarray:
        """Read a box in the image's own units, as float64."""
        return self._values(box)[self.channels]

    def sample(self, size: tuple[int, ...], seed: int, most: int = 2**17) -> np.ndarray:
        """Draw up to about so many patches from all over the image: (count, channels, values)."""
        return self.sample_of(self.read, size, seed, most)[0]

    def sample_of(
        self, read: Callable[[Box], np.ndarray], size: tuple[int, ...], seed: int, most: int = 2**17
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw patches of what ``read`` makes of the image. Returns them, and where they start: (count, axes)."""
        counts = [length - side + 1 for length, side in zip(self.shape[1:], size[1:], strict=True)]
        share = min(most, sample_rows(math.prod(size))) / math.prod(counts)

        def draw(box: Box, threads: int) -> tuple[np.ndarray, np.ndarray] | None:
            places = [np.arange(part.start, min(part.stop, n)) for part, n in zip(box[1:], counts, strict=True)]
            if not all(map(len, places)):
                return None
            grid = PatchGrid((np.arange(1), *places), size)
            starts = grid.starts[
                generator(seed, "patches", *(part.start for part in box)).random(len(grid.starts)) < share
            ]
            where = np.transpose(np.unravel_index(starts, shape_of(grid.box[1:]))) + [at[0] for at in places]
            return grid.cut(np.ascontiguousarray(read(grid.box)), starts), where

        rows, starts = map(np.concatenate, zip(*filter(None, self.each_tile(draw)), strict=True))
        return rows.reshape(len(rows), size[0], math.prod(size[1:])), starts

    def around(self, box: Box, margin: Sequence[int]) -> Box:
        """Widen a box along each axis but the channels, as far as the image goes."""
        sides = zip(box[1:], margin, self.shape[1:], strict=True)
        return box[0], *(slice(max(part.start - more, 0), min(part.stop + more, end)) for part, more, end in sides)

    def restored(self, work: Callable[[Box, int], np.ndarray] | None, out: Any) -> Any:
        """Return the image with what ``work`` gives for each tile; if values may be missing, only in their places."""

        def finish(box: Box, threads: int) -> tuple[Box, np.ndarray]:
            values = np.array(self.box_of(self.image, box))
            if work:
                new = work(box, threads) * along_channels(self.unit * (self.high > self.low), values)
                new = as_stored(new + along_channels(self.centre, values), self.image_dtype)
                channels = np.arange(self.copies) if self.copies > 1 else self.channels
                values[channels] = (
                    np.where(np.isnan(self._values(box)[channels]), new, values[channels]) if self.has_missing else new
                )
            if values.dtype.kind != self.image_dtype.kind:  # integers, of which some were masked
                values = np.nan_to_num(values).astype(self.image_dtype)
            return self._in_image(box), values[0] if self.axis is None else np.moveaxis(values, 0, self.axis)

        out = np.empty(self.image.shape, self.image_dtype) if out is None else out
        for box, values in self.each_tile(finish):
            out[box] = values
        return out

    def _survey(self, box: Box, threads: int) -> tuple[np.ndarray, np.ndarray, int, int]:
        values = self.values(box)
        if (bad := np.isinf(values) if self.has_missing else ~np.isfinite(values)).any():
            first = np.unravel_index(bad.argmax(), bad.shape)
            place = [int(part.start + at) for part, at in zip(box[1:], first[1:], strict=True)]
            found = "infinity" if np.isinf(values[first]) else "NaN"
            raise InputError(f"the image has {found} at {place}; inpaint fills in values that are missing")
        flat = values.reshape(len(values), -1)
        same = next(
            (at for at in range(1, len(flat)) if not np.array_equal(flat[0], flat[at], equal_nan=True)), len(flat)
        )
        return np.fmin.reduce(flat, axis=1), np.fmax.reduce(flat, axis=1), int(np.isnan(flat).sum()), same

    def _values(self, box: Box) -> np.ndarray:
        """Read a box of all channels, with NaN where a value is missing."""
        values = self.box_of(self.image, box).astype(np.float64, order="C")
        if self.mask is None:
            return values
        observed = self.box_of(self.mask, box, getitem)
        if observed.dtype != bool and not np.isin(observed, (0, 1)).all():
            raise InputError("mask must hold only True (observed) and False (missing)")
        return np.where(observed, values, np.nan)

    def box_of(self, array: Any, box: Box, read: Callable[[Any, Box], Any] = read_slice) -> np.ndarray:
        """Read a box of any array of the image's shape, with or without its channel axis, with all channels first."""
        if self.axis is None or len(array.shape) < len(box):
            return np.asarray(read(array, box[1:]))[None]
        return np.moveaxis(np.asarray(read(array, self._in_image(box))), self.axis, 0)

    def _in_image(self, box: Box) -> Box:
        if self.axis is None:
            return box[1:]
        return (*box[1 : self.axis + 1], slice(0, self.image.shape[self.axis]), *box[self.axis + 1 :])
