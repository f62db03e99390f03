"""An image as it is restored: read a box at a time, with its channels first, and written back as it came."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from typing import Any, Self, TypeVar

import numpy as np

from featcore._base import TOO_LARGE, InputError, threaded_map
from featcore._engine import generator, sample_rows
from featcore._images.arrays import Box, ChannelAxis, as_stored, channel_axis_of, read_slice, sliceable, sliced_dtype
from featcore._images.grid import PatchGrid, tile_shape, tiles

T = TypeVar("T")

TILE_VALUES = 2**20

_TILES_AT_ONCE = 8
"""Each takes about 50 MiB while it is worked on."""

_FLOAT32_RANGE = 3e4
_DOUBLE = np.dtype(np.float64)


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
    copies: int = 1  # so many of the first channels are all the same, and one stands for them

    @classmethod
    def of(
        cls,
        image: Any,
        channel_axis: ChannelAxis,
        threads: int,
        mask: Any = None,
        has_missing: bool = False,
        alpha: bool = False,
    ) -> Self:
        """Read the whole image once, so that a bad value is refused before any work. ``alpha`` is a last channel."""
        image = sliceable(image, "image")
        if (dtype := sliced_dtype(image)).kind == "b":
            raise InputError("image holds only True and False; convert it to numbers, such as uint8")
        axis = channel_axis_of(image.shape, channel_axis)
        count = 1 if axis is None else image.shape[axis]
        count -= alpha or (channel_axis == "auto" and count == 4 and not has_missing)
        zeros = np.zeros(count)
        tiled = cls(image, dtype, mask, has_missing, axis, threads, np.arange(count), zeros, zeros, np.ones(count))
        if mask is not None:
            tiled = replace(tiled, mask=sliceable(mask, "mask"))
            if tiled.mask.shape not in (image.shape, tiled.shape[1:]):
                shapes = " or ".join(map(str, dict.fromkeys([image.shape, tiled.shape[1:]])))
                raise InputError(f"mask must have the image's shape, {shapes}, not {tiled.mask.shape}")
        lows, highs, missing, same = zip(*tiled.each_tile(tiled._survey), strict=True)
        tiled = replace(tiled, low=np.fmin.reduce(lows), high=np.fmax.reduce(highs), n_missing=sum(missing))
        if np.isnan(tiled.low).any():
            raise InputError("every value is missing, in the image or in one of its channels; is the mask reversed?")
        if max(-tiled.low.min(), tiled.high.max()) > 1e150:
            raise InputError(TOO_LARGE)
        # Grey that was saved as colour has one noise in all of its channels.
        return replace(tiled.only(np.arange(count) == 0), copies=count) if all(same) else tiled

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
    def tile(self) -> tuple[int, ...]:
        return self.shape[0], *tile_shape(self.shape[1:], TILE_VALUES // max(self.shape[0], 1))

    def each_tile(self, work: Callable[[Box, int], T]) -> Iterator[T]:
        """Yield ``work(box, threads)``, in order. Threads that have no tile of their own help with one."""
        boxes = [(slice(0, self.shape[0]), *box) for box in tiles(self.shape[1:], self.tile[1:])]
        at_once = min(self.threads, len(boxes), _TILES_AT_ONCE)
        return threaded_map(lambda box: work(box, self.threads // at_once), boxes, at_once)

    def read(self, box: Box) -> np.ndarray:
        """Read a box in C order. A missing value is NaN."""
        values = self._values(box)[self.channels]
        values -= self._along_channels(self.low / 2 + self.high / 2)
        return np.divide(values, self._along_channels(self.unit), out=np.empty(values.shape, self.dtype))

    def sample(self, size: tuple[int, ...], seed: int, most: int = 2**17) -> np.ndarray:
        """Draw up to about so many patches from all over the image: (count, channels, values)."""
        counts = [length - side + 1 for length, side in zip(self.shape, size, strict=True)]
        share = min(most, sample_rows(math.prod(size))) / math.prod(counts)

        def draw(box: Box, threads: int) -> np.ndarray:
            places = tuple(np.arange(part.start, min(part.stop, n)) for part, n in zip(box, counts, strict=True))
            if not all(map(len, places)):
                return np.empty((0, math.prod(size)), self.dtype)
            grid, random = PatchGrid(places, size), generator(seed, "patches", *(part.start for part in box))
            return grid.cut(self.read(grid.box), grid.starts[random.random(len(grid.starts)) < share])

        rows = np.concatenate(list(self.each_tile(draw)))
        return rows.reshape(len(rows), size[0], -1)

    def restored(self, work: Callable[[Box, int], np.ndarray] | None, out: Any) -> Any:
        """Return the image with what ``work`` gives for each tile; if values may be missing, only in their places."""

        def finish(box: Box, threads: int) -> tuple[Box, np.ndarray]:
            values = np.array(self._stored(self.image, box, read_slice))
            if work:
                new = work(box, threads) * self._along_channels(self.unit * (self.high > self.low))
                new = as_stored(new + self._along_channels(self.low / 2 + self.high / 2), self.image_dtype)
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

    def _survey(self, box: Box, threads: int) -> tuple[np.ndarray, np.ndarray, int, bool]:
        values = self._values(box)[self.channels]
        if (bad := np.isinf(values) if self.has_missing else ~np.isfinite(values)).any():
            first = np.unravel_index(bad.argmax(), bad.shape)
            place = [int(part.start + at) for part, at in zip(box[1:], first[1:], strict=True)]
            found = "infinity" if np.isinf(values[first]) else "NaN"
            raise InputError(f"the image has {found} at {place}; inpaint fills in values that are missing")
        flat = values.reshape(len(values), -1)
        same = all(np.array_equal(flat[0], other, equal_nan=True) for other in flat[1:])
        return np.fmin.reduce(flat, axis=1), np.fmax.reduce(flat, axis=1), int(np.isnan(flat).sum()), same

    def _values(self, box: Box) -> np.ndarray:
        """Read a box of all channels, with NaN where a value is missing."""
        values = self._stored(self.image, box, read_slice).astype(np.float64, order="C")
        if self.mask is None:
            return values
        observed = self._stored(self.mask, box, getitem)
        if observed.dtype != bool and not np.isin(observed, (0, 1)).all():
            raise InputError("mask must hold only True (observed) and False (missing)")
        return np.where(observed, values, np.nan)

    def _stored(self, array: Any, box: Box, read: Callable[[Any, Box], Any]) -> np.ndarray:
        if self.axis is None or len(array.shape) < len(box):
            return np.asarray(read(array, box[1:]))[None]
        return np.moveaxis(np.asarray(read(array, self._in_image(box))), self.axis, 0)

    def _in_image(self, box: Box) -> Box:
        if self.axis is None:
            return box[1:]
        return (*box[1 : self.axis + 1], slice(0, self.image.shape[self.axis]), *box[self.axis + 1 :])

    def _along_channels(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, *[1] * (len(self.shape) - 1))
