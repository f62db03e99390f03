"""Sharing out the reading: small files in groups, and a large array in tiles that follow its chunks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product

from featcore._images import Box
from featpipe._data.formats import StoredArray
from featpipe._data.patches.layout import PatchLayout

TILE_BYTES = 2**26
"""What a task reads at once, unless one chunk, or one patch's chunks, are more."""

_OUTPUT_SHARE = 0.25
"""A byte of patches counts for so much in a task's size. They are written as they are cut."""

_MOST_FILES = 2_048


@dataclass(frozen=True)
class Tile:
    """Describes one task's work: all positions of several arrays, or some ``places`` along each axis of one."""

    arrays: list[StoredArray]
    layouts: list[PatchLayout]
    first_array: int
    first_position: int  # of the first array, when those of all arrays are numbered in order
    places: tuple[range, ...] | None = None

    def area(self, layout: PatchLayout) -> Box:
        """Return the pixels that it needs of one array."""
        if self.places is None:
            return layout.whole
        spans = zip(self.places, layout.size, layout.stride, strict=True)
        return tuple(slice(places.start * step, places[-1] * step + size) for places, size, step in spans)

    @property
    def n_positions(self) -> int:
        return math.prod(map(len, self.places)) if self.places else sum(each.n_positions for each in self.layouts)

    @property
    def peak_bytes(self) -> int:
        """The pixels, and as much again or one chunk for decoding and turning them."""
        stored, layout = max(zip(self.arrays, self.layouts, strict=True), key=lambda pair: _bytes(pair[0]))
        pixels = math.prod(part.stop - part.start for part in self.area(layout)) * _pixel_bytes(stored, layout)
        return pixels + max(stored.chunk_bytes, pixels)


def plan_tiles(
    arrays: list[StoredArray], layouts: list[PatchLayout], position_bytes: float, n_tasks: int
) -> Iterator[Tile]:
    """Share the arrays out among tasks.

    ``position_bytes`` is what a position yields, on average. Small work still makes about ``n_tasks``.
    """
    output = position_bytes * _OUTPUT_SHARE
    costs = [_bytes(stored) + output * layout.n_positions for stored, layout in zip(arrays, layouts, strict=True)]
    budget = min(max(sum(costs) / n_tasks, TILE_BYTES / 16), TILE_BYTES)
    start = first_position = position = 0
    waiting = 0.0
    for number, (layout, cost) in enumerate(zip(layouts, costs, strict=True)):
        if number > start and (waiting + cost > budget or number - start == _MOST_FILES):
            yield Tile(arrays[start:number], layouts[start:number], start, first_position)
            start, first_position, waiting = number, position, 0
        waiting, position = waiting + cost, position + layout.n_positions
        if cost > budget:
            for places in _places(arrays[number], layout, output / math.prod(layout.stride), budget):
                yield Tile([arrays[number]], [layout], number, first_position, places)
            start, first_position, waiting = number + 1, position, 0
    if start < len(arrays):
        yield Tile(arrays[start:], layouts[start:], start, first_position)


def _bytes(stored: StoredArray) -> int:
    return math.prod(stored.shape) * stored.dtype.itemsize


def _pixel_bytes(stored: StoredArray, layout: PatchLayout) -> int:
    return stored.dtype.itemsize * (1 if layout.channel_axis is None else stored.shape[layout.channel_axis])


def _places(
    stored: StoredArray, layout: PatchLayout, pixel_output: float, budget: float
) -> Iterator[tuple[range, ...]]:
    """Split one large array into tiles.

    Patches reach into the next chunks, which are decoded again. A tile doubles where that wastes the most.
    """
    chunks = [length for axis, length in enumerate(stored.chunks) if axis != layout.channel_axis]
    tile = list(map(min, chunks, layout.extent))
    again = [-(-(size - 1) // chunk) * chunk for size, chunk in zip(layout.size, tile, strict=True)]
    while short := [axis for axis, length in enumerate(layout.extent) if tile[axis] < length]:
        axis = max(short, key=lambda axis: (again[axis] / tile[axis], axis))
        grown = [2 * length if at == axis else length for at, length in enumerate(tile)]
        pixels = math.prod(
            min(n + size - 1, most) for n, size, most in zip(grown, layout.size, layout.extent, strict=True)
        )
        room = max(budget, 2 * TILE_BYTES) if again[axis] > tile[axis] else budget
        if pixels * (_pixel_bytes(stored, layout) + pixel_output) > room:
            break
        tile = grown
    each_axis = []
    for length, step, count in zip(tile, layout.stride, layout.grid, strict=True):
        edges = sorted({min(-(-start // step), count) for start in range(0, count * step + length, length)})
        each_axis.append([range(low, high) for low, high in pairwise(edges)])
    return product(*each_axis)
