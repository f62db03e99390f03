"""The keys of ``[patches]`` that suit a source."""

import math
from collections import Counter

from featpipe._commands.init.kinds import Kind, band_axis
from featpipe._commands.init.preview import SourcePreview
from featpipe._commands.init.toml_text import Keys
from featpipe._config import Patches
from featpipe._data import (
    CHANNEL_NAMES,
    PLANES,
    StoredArray,
    has_slices_as_channels,
    layouts_of,
    named_channel_axis,
)

_WINDOW, _WINDOW_VALUES = 64, 4_096
"""A recording's window, in samples, and the most values that it may have over all channels."""


def _are_rows(headers: list[StoredArray]) -> bool:
    first = headers[0]
    if first.kind != "array" or set(first.axes) in PLANES or any(len(stored.shape) > 2 for stored in headers):
        return False
    if all(stored.shape[:-1] in ((), (1,)) for stored in headers):  # one embedding in each file, or signals
        return len(headers) >= 20 and len({stored.shape for stored in headers}) == 1 and first.shape[-1] <= 16_384
    widths = Counter(stored.shape[-1] for stored in headers)
    return 1 not in widths and (len(widths) == 1 or max(widths.values()) > len(headers) / 2)  # a run names the odd one


def _window(stored: StoredArray) -> Keys:
    """Choose a recording's window: about a quarter of a second, if its rate is known."""
    named = named_channel_axis(stored)
    axis = stored.shape.index(min(stored.shape)) if named is None else named
    wanted = 2 ** round(math.log2(stored.sample_rate / 4)) if stored.sample_rate else _WINDOW
    length = max(min(max(wanted, 16), 256, _WINDOW_VALUES // stored.shape[axis], stored.shape[1 - axis] // 4), 2)
    return {"size": ([length], "samples in a window"), "channel_axis": (axis - 2, "a window spans all channels")}


def _pixel(stored: StoredArray) -> Keys:
    return {
        "size": (1, "each pixel's spectrum is a row"),
        "channel_axis": (band_axis(stored) - 3, "the bands"),
        "keep_blank": (True, "one pixel always counts as blank"),
    }


def _axes_apart(stored: StoredArray) -> list[int]:
    """Find the axes that no patch should span: one of unrelated images, or time where it follows the space."""
    if not any(plane <= set(stored.axes) for plane in PLANES):
        return []
    return [axis for axis, name in enumerate(stored.axes) if name == "i" or (name == "t" and axis > 1)]


def _size(headers: list[StoredArray], kind: Kind | None) -> Keys:
    """Choose a patch size for the commonest sort of file."""
    usual = Counter(stored.axes or len(stored.shape) for stored in headers).most_common(1)[0][0]
    model = max(
        (each for each in headers if usual in (each.axes, len(each.shape))), key=lambda each: math.prod(each.shape)
    )
    shape, keys = model.shape, Keys()
    named = [axis for axis, name in enumerate(model.axes) if name in CHANNEL_NAMES][-1:]
    apart = _axes_apart(model)
    may_be_colours = model.kind == "array" and not apart and (kind != "volume" or len(shape) > 3)
    if has_slices_as_channels(model):
        named = []
    elif not named and may_be_colours and sum(n > 1 for n in shape) > 1:
        named = [axis for axis in (len(shape) - 1, len(shape) - 3) if axis >= 0 and 1 < shape[axis] <= 4][:1]
        if named:
            keys["channel_axis"] = named[0] - len(shape), "a guess, since that axis is so short"
    extent = [1 if axis in apart else n for axis, n in enumerate(shape) if axis not in named]
    long = [axis for axis, n in enumerate(extent) if n > 1]
    if len(long) < 2 and model.kind != "photo":
        length = min(128 if model.kind == "sound" else 64, max(max(extent, default=1) // 4, 1))
        return {"size": ([length], "samples in a window"), **keys}
    is_batch = bool(keys) or (not model.axes and extent[0] > 4 * max(extent[1:], default=0))  # of unrelated pictures
    is_volume = len(long) > 2 and not is_batch and min(extent[axis] for axis in long[-3:]) >= 8
    is_volume = is_volume if kind is None else kind == "volume"
    in_plane = [axis for axis in long if model.axes[:2] == ("x", "y") and axis < 2]  # NIfTI's slices come last
    spanned = long[-3:] if is_volume else in_plane if len(in_plane) == 2 else long[-2:]
    size = [min(8, extent[axis]) if axis in spanned else 1 for axis in range(len(extent))]
    size = size[-2:] if model.kind == "photo" and not is_volume else size
    comment = "one length for each axis" + "; 1 along the slices cuts flat patches from each" * (len(size) > 2)
    return {"size": (size[0], "pixels on each side") if size == [size[0]] * 2 else (size, comment), **keys}


def patch_keys(found: SourcePreview, kind: Kind | None) -> Keys:
    """Choose the keys of ``[patches]``; none for a source of rows."""
    if kind in ("rows", "columns") or (stored := found.largest) is None or (not kind and _are_rows(found.headers)):
        return {}
    keys = _window(stored) if kind == "recording" else _pixel(stored) if kind == "cube" else _size(found.headers, kind)
    medium = found.headers[0].kind
    layouts = layouts_of(found.headers, Patches(**{key: value for key, (value, _) in keys.items()}))
    total = sum(layout.n_positions for layout in layouts)
    count = min(total, 1_000_000, max(2**27 // math.prod(layouts[0].shape), 10_000))
    keys["count" if count < total else "# count"] = count, f"drawn at random, of {total:,}; or a grid, with stride = 4"
    if medium == "photo" and any(stored.axes[-1] == "c" and stored.shape[-1] == 3 for stored in found.headers):
        keys["# color"] = True, "keep red, green and blue; without it, patches are grey"
    is_measured = medium != "sound" or bool(stored.channel_names)  # unlike sound, which has no baseline
    if is_measured and len(layouts[0].area) == 1 and layouts[0].area[0] > 1 and layouts[0].channels > 1:
        keys["remove_mean"] = "channels", "each channel's own, in each window"
    elif medium != "sound" and math.prod(layouts[0].area) > 1:
        keys["remove_mean"] = True, "each patch's own"
    keys["# normalize_contrast"] = True, "bring faint and strong patches to one level"
    return keys
