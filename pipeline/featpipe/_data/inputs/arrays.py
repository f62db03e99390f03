"""A source of photos, volumes or signals: the axes that a patch or an atom spans in each, and their channels."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

from featcore._base import InputError
from featpipe._base import shape_text
from featpipe._config import Patches
from featpipe._data.formats import StoredArray
from featpipe._data.inputs.base import Input, PatchSpec
from featpipe._data.patches import PatchLayout, layouts_of


@dataclass(frozen=True)
class ArrayInput(Input):
    """Lays out a source's arrays, and checks them against each other."""

    patches: Patches
    _: KW_ONLY
    channel_order: tuple[tuple[str, ...], str] | None = None  # another source's channels, and whose they are

    @cached_property
    def patch_spec(self) -> PatchSpec | None:
        if not self._arrays:
            return None
        layout, names = self._layouts[0], self._arrays[0].channel_names
        names = names if len(names) == layout.channels else ()
        return PatchSpec(layout.shape, layout.channels, self.patches, _one_rate(self._arrays), names)

    @property
    def columns(self) -> list[str]:
        """The names of the channels that are kept apart, if the files are recordings."""
        return list(self._arrays[0].channel_names) if self._arrays and self._layouts[0].channels > 1 else []

    def in_column_order(self, columns: Sequence[str], whose: str) -> Self:
        return replace(self, channel_order=(tuple(columns), whose)) if columns and self.columns else self

    @cached_property
    def too_small(self) -> list[str]:
        """The names of the arrays that hold no whole patch."""
        return [stored.name for stored, layout in self._laid_out if not layout.n_positions]

    @cached_property
    def _laid_out(self) -> list[tuple[StoredArray, PatchLayout]]:
        arrays = self.headers.found if self.patches.color is False else self._with_matched_channels()
        return list(zip(arrays, self._layouts_of(arrays), strict=True))

    def _with_matched_channels(self) -> list[StoredArray]:
        """Put each recording's channels in one order, by name. A lone channel may have any name."""
        arrays: list[StoredArray] = self.headers.found
        if not (first := next((stored for stored in arrays if stored.channel_names), None)):
            return arrays
        names, whose = self.channel_order or (first.channel_names, first.path)
        return [stored.in_channel_order(names, whose) for stored in arrays]

    @cached_property
    def _arrays(self) -> list[StoredArray]:
        return [stored for stored, layout in self._laid_out if layout.n_positions]

    @cached_property
    def _layouts(self) -> list[PatchLayout]:
        return [layout for _, layout in self._laid_out if layout.n_positions]

    def _layouts_of(self, arrays: list[StoredArray]) -> list[PatchLayout]:
        return layouts_of(arrays, self.patches)

    def _check_arrays(self) -> bool:
        """Check the headers that are known, and say whether any of them is large enough."""
        if ours := next((stored for stored in self.headers.found if stored.dataset_notes), None):
            raise InputError(f"{ours.path} already is patches; use it alone, and take out the [patches] section")
        if self.patch_spec is None:
            if self.has_all_headers:
                raise self._all_too_small()
            return False
        _check_alike(self._arrays, self._layouts)
        return True

    def _why_idle(self, path: str) -> str:
        return "holds no whole patch"

    def _all_too_small(self) -> InputError:
        if not self._laid_out:
            return InputError("the source's files hold no array to cut")
        stored, layout = max(self._laid_out, key=lambda pair: min(pair[1].extent, default=0))
        return InputError(
            f"[patches] size is {self.patches.size}, but no file is that large; "
            f"the nearest is {stored.path}, at {shape_text(layout.extent)}"
            + " (size leaves out the channels, which color = true keeps)"
            * (layout.channel_axis is not None)
        )


def _one_rate(arrays: list[StoredArray]) -> Any:
    rates = {stored.sample_rate: stored.path for stored in arrays[::-1] if stored.sample_rate}
    if len(rates) > 1:
        (rate, path), (other_rate, other) = list(rates.items())[:2]
        raise InputError(
            f"the sample rates differ: {path} has {rate:,} Hz, and {other} has {other_rate:,} Hz; resample to one rate"
        )
    return next(iter(rates), None)


def _check_alike(arrays: list[StoredArray], layouts: list[PatchLayout]) -> None:
    first = layouts[0]
    for stored, layout in zip(arrays, layouts, strict=True):
        if stored.axes != arrays[0].axes and sorted(stored.axes) == sorted(arrays[0].axes):
            raise InputError(
                f"{arrays[0].path} has the axes {', '.join(arrays[0].axes)}, and {stored.path} another order"
            )
        if layout.area != first.area or layout.channels != first.channels:
            mine, theirs = (f"{shape_text(each.area)} with {each.channels} channels" for each in (first, layout))
            raise InputError(f"a patch of {arrays[0].path} would be {mine}, and one of {stored.path} {theirs}")
