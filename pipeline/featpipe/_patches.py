"""Square patches, drawn without repeats from a list of photos."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import ClassVar, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from featcore._checks import InputError
from featcore._sampling import generator
from featpipe._photos import intensities, read_photo

DEFAULT_COUNT = 1_000_000


@dataclass(frozen=True)
class Share:
    """The rows that one photo gives."""

    path: str
    size: tuple[int, int]
    number: int  # among the photos that are large enough
    start: int
    stop: int


@dataclass(frozen=True)
class PatchRows:
    """Rows in the order of the photos. Each photo gives its share of the count, by its number of positions."""

    shares: tuple[Share, ...]
    patch_shape: tuple[int, ...]
    shape: tuple[int, int]
    dtype: np.dtype
    seed: int
    holes: ClassVar[bool] = False

    @classmethod
    def plan(
        cls,
        photos: dict[str, tuple[int, int]],
        patch_shape: tuple[int, ...],
        count: int | None,
        dtype: str,
        seed: int,
    ) -> Self:
        """From the sizes of photos that can each hold a patch."""
        side = patch_shape[0]
        edges = [0, *accumulate((height - side + 1) * (width - side + 1) for height, width in photos.values())]
        count = count or min(edges[-1], DEFAULT_COUNT)
        if count > edges[-1]:
            raise InputError(
                f"[patches] count is {count:,}, but the photos hold only {edges[-1]:,} different {side}×{side} patches"
            )
        offset = int(generator(seed, "shares").integers(edges[-1]))
        rows = [(edge * count + offset) // edges[-1] for edge in edges]
        shares = (Share(*photo, number, *rows[number : number + 2]) for number, photo in enumerate(photos.items()))
        used = tuple(share for share in shares if share.stop > share.start)
        return cls(used, patch_shape, (count, math.prod(patch_shape)), np.dtype(dtype), seed)

    @property
    def stored_dtype(self) -> np.dtype:
        return self.dtype

    def narrowed(self, start: int, stop: int) -> Self:
        """A handle for these rows alone, which does not carry every photo's name to a worker."""
        return replace(self, shares=tuple(share for share in self.shares if share.start < stop and share.stop > start))

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, self.shape[1]), self.dtype)
        for share in self.narrowed(start, stop).shares:
            first, last = max(start, share.start), min(stop, share.stop)
            rows[first - start : last - start] = self._cut(share, slice(first - share.start, last - share.start))
        return rows

    def _cut(self, share: Share, part: slice) -> np.ndarray:
        pixels = read_photo(share.path)
        if pixels.shape[:2] != share.size:
            raise InputError(f"{share.path} changed while it was being read")
        windows = np.moveaxis(sliding_window_view(pixels, self.patch_shape[:2], axis=(0, 1)), 2, -1)
        height, width = windows.shape[:2]
        places = generator(self.seed, "patches", share.number).choice(height * width, share.stop - share.start, False)
        patches = intensities(windows[np.divmod(places[part], width)], len(self.patch_shape) == 3, self.dtype)
        return patches.reshape(len(patches), -1)
