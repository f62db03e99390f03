"""Which of an array's axes a patch spans, and what becomes of the channels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from featcore._base import InputError
from featcore._images import Box, Mix
from featpipe._base import shape_text
from featpipe._config import Patches
from featpipe._data.formats import CHANNEL_NAMES, StoredArray

PLANES = ({"y", "x"}, {"lat", "lon"}, {"latitude", "longitude"}, {"height", "width"})


@dataclass(frozen=True)
class PatchLayout:
    """Says how an array is cut into patches.

    Each tuple has an entry for each of the array's axes but that of the channels.
    """

    extent: tuple[int, ...]
    size: tuple[int, ...]
    stride: tuple[int, ...]
    channel_axis: int | None
    is_photo: bool  # so that a second or fourth channel is alpha
    mix: Mix
    area: tuple[int, ...]  # a patch's shape, less leading axes of length 1 and the channels
    channels: int  # in a patch

    @cached_property
    def grid(self) -> tuple[int, ...]:
        """The number of positions that a patch has along each axis."""
        return tuple(
            max((n - k) // step + 1, 0) for n, k, step in zip(self.extent, self.size, self.stride, strict=True)
        )

    @cached_property
    def n_positions(self) -> int:
        return math.prod(self.grid) if math.prod(self.size) == math.prod(self.area) else 0

    @cached_property
    def whole(self) -> Box:
        return tuple(slice(0, length) for length in self.extent)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.area, self.channels) if self.channels > 1 else self.area


def layouts_of(arrays: list[StoredArray], patches: Patches) -> list[PatchLayout]:
    """Lay out each array. Arrays that are alike share one."""
    known: dict[object, PatchLayout] = {}
    layouts = []
    for stored in arrays:
        key = stored.kind, stored.shape, stored.axes, stored.dtype, stored.is_planar, bool(stored.channel_names)
        if key not in known:
            known[key] = _layout(stored, patches)
        layouts.append(known[key])
    return layouts


def _layout(stored: StoredArray, patches: Patches) -> PatchLayout:
    if stored.dtype.kind not in "biuf":
        raise InputError(f"{stored.path} must hold real numbers, not {stored.dtype}")
    as_slices = has_slices_as_channels(stored) and patches.channel_axis is None and patches.color is None
    channel_axis = None if as_slices else _channel_axis(stored, patches.channel_axis)
    spans_all = isinstance(patches.size, list) and len(patches.size) == len(stored.shape)
    if spans_all and stored.is_planar:
        raise InputError(
            f"{stored.path} calls its planes the channels of one picture, as tifffile does "
            "with 3 or 4 slices; if they are slices, save it with photometric='minisblack'"
        )
    if spans_all and stored.kind == "array" and patches.channel_axis is None:  # ImageJ often calls slices channels
        channel_axis = None
    extent = tuple(n for axis, n in enumerate(stored.shape) if axis != channel_axis)
    names = [name for axis, name in enumerate(stored.axes) if axis != channel_axis]
    long = [axis for axis, n in enumerate(extent) if n != 1]
    is_signal = stored.kind == "sound" or (stored.kind == "array" and len(long) < 2 and channel_axis is None)
    size = (
        [patches.size] * (1 if is_signal or len(extent) < 2 else 2) if isinstance(patches.size, int) else patches.size
    )
    stride = patches.stride if isinstance(patches.stride, list) else [patches.stride or 1] * len(size)
    if len(stride) != len(size):
        raise InputError(f"[patches] stride has {len(stride)} entries, and a patch of {stored.path} {len(size)} axes")

    spanned = _spanned(stored, names, long, len(extent), size)
    sizes, strides = (dict(zip(spanned[::-1], given[::-1], strict=False)) for given in (size, stride))

    is_photo = stored.kind == "photo" and (channel_axis is None or stored.axes[-1] == "c")
    count = 1 if channel_axis is None else stored.shape[channel_axis]
    are_distinct = stored.kind == "array" or patches.channel_axis is not None or bool(stored.channel_names)
    keep = are_distinct if patches.color is None else patches.color
    mix: Mix = "rgb" if is_photo else "keep"
    if not keep:
        mix = "grey" if is_photo or (count == 3 and stored.kind != "sound") else "mean"
    return PatchLayout(
        extent=extent,
        size=tuple(sizes.get(axis, 1) for axis in range(len(extent))),
        stride=tuple(strides.get(axis, 1) for axis in range(len(extent))),
        channel_axis=channel_axis,
        is_photo=is_photo,
        mix=mix,
        area=tuple(size[next((axis for axis, n in enumerate(size) if n > 1), -1) :]),
        channels={"rgb": 3, "keep": count}.get(mix, 1),
    )


def _spanned(stored: StoredArray, names: list[str], long: list[int], n_axes: int, size: list[int]) -> Sequence[int]:
    """Return the axes that the size is for. A patch has the length 1 along the others."""
    plane = next(([at for at, name in enumerate(names) if name in pair] for pair in PLANES if pair <= set(names)), [])
    if len(size) >= n_axes or plane == [n_axes - 2, n_axes - 1] or len(long) < len(size):
        return range(n_axes)[-len(size) :]
    if len(size) in (len(plane), len(long)):
        return plane if len(size) == len(plane) else long
    if len(size) == len(space := [at for at, name in enumerate(names) if name in ("x", "y", "z")]) == 3:
        return space
    what = f"has the axes {', '.join(names)}" if any(names) else "does not say what its axes are"
    raise InputError(
        f"{stored.path} is {shape_text(stored.shape)} and {what}; in [patches], give a size "
        f"for each, such as {[size[0]] * n_axes} or {[1] * (n_axes - len(size)) + size}, or name a channel_axis"
    )


def named_channel_axis(stored: StoredArray) -> int | None:
    return max((axis for axis, name in enumerate(stored.axes) if name in CHANNEL_NAMES), default=None)


def has_slices_as_channels(stored: StoredArray) -> bool:
    """Say whether the axis that a file calls the channels is likely slices, which its format calls so by default."""
    return getattr(stored, "slices_as_channels", False)


def _channel_axis(stored: StoredArray, given: int | str | None) -> int | None:
    named = named_channel_axis(stored)
    is_plain = stored.kind == "sound" or (stored.kind == "photo" and len(stored.shape) == 2 + (named is not None))
    if given is None or is_plain:
        return named
    if isinstance(given, str) and given.lower() in stored.axes:
        axis = stored.axes.index(given.lower())
    elif isinstance(given, int) and -len(stored.shape) <= given < len(stored.shape) and len(stored.shape) > 1:
        axis = given % len(stored.shape)
    else:
        names = f", with the axes {', '.join(stored.axes)}" if stored.axes else ""
        raise InputError(f"[patches] channel_axis is {given!r}, but {stored.path} is {shape_text(stored.shape)}{names}")
    if stored.kind == "photo" and named not in (None, axis):
        raise InputError(f"[patches] channel_axis is {given!r}, but {stored.path} has its colours on axis {named}")
    return axis
