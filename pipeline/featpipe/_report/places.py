"""Naming a row by its file, and by its position or its time there."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from featcore._convolution import TileRows
from featcore._engine import Rows, Sample
from featpipe._cluster import Workers
from featpipe._data import Dataset, source_row
from featpipe._scoring import CodingTotals
from featpipe._storage import has_origins, read_origins


class Place(NamedTuple):
    file: str
    position: tuple[int, ...]  # of a patch's first value, or of a row
    is_patch: bool


@dataclass(frozen=True)
class RowPlaces:
    """Finds where rows came from: those of a dataset, of a ``subset`` of it, or of a shuffled ``sample`` of that."""

    dataset: Dataset
    subset: Rows | None = None
    sample: Sample | None = None

    def of(self, numbers: Sequence[int], workers: Workers) -> list[Place]:
        numbers = [self.sample.number_at(number) for number in numbers] if self.sample else numbers
        if self.subset is not None and self.subset is not self.dataset.rows:  # which has to read a block for each
            numbers = list(workers.each("places", [partial(source_row, self.subset, number) for number in numbers]))
        return [place_in(self.dataset, number) for number in numbers]


def place_in(dataset: Dataset, row: int) -> Place:
    rows, files = dataset.rows, dataset.files
    if isinstance(rows, TileRows):
        number, corner = rows.core_of(row)
        return Place(files.names[number], corner, True)
    table = int(np.searchsorted(rows.edges, row, "right")) - 1
    if dataset.patch_spec and has_origins(path := rows.tables[table].path):
        [file], [position] = read_origins(path, row - rows.edges[table], row - rows.edges[table] + 1)
        return Place(file, tuple(position.tolist()), True)
    edges = np.cumsum([0, *files.counts])
    number = int(np.searchsorted(edges, row, "right")) - 1
    position = rows.origins(row, row + 1)[0] if rows.origin_width else np.array([row - edges[number]])
    return Place(files.names[number], tuple(position.tolist()), False)


def largest_places(totals: CodingTotals, dataset: Dataset) -> list[Place]:
    """Find the rows of the largest norms."""
    return [place_in(dataset, row) for _, row in totals.norms[0].largest]


def position_text(position: Sequence[int], is_patch: bool, sample_rate: float | None) -> str:
    """Word a position: as a row's number, as an index into its file, or as a time."""
    if is_patch and sample_rate:
        before = f"{list(position[:-1])}, " * any(position[:-1])
        return f"at {before}{clock_time(position[-1] / sample_rate)} (sample {position[-1]:,})"
    if len(position) == 1:
        return f"at sample {position[0]:,}" if is_patch else f"row {position[0]:,}"
    return f"at {list(position)}"


def clock_time(seconds: float) -> str:
    minutes, thousandths = divmod(round(1e3 * seconds), 60_000)
    if not minutes:
        return f"{thousandths / 1e3:.3f} s"
    return f"{f'{minutes // 60}:{minutes % 60:02}' if minutes >= 60 else minutes}:{thousandths / 1e3:06.3f}"


def common_folder(names: Sequence[str]) -> str:
    """Return the start that all of these paths share, up to a slash, which a short name goes without."""
    first, last = (name.split("/")[:-1] for name in (min(names), max(names)))
    return "".join(f"{part}/" for part, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False)))
