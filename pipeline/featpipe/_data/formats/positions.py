"""Sequences of positions as rows: which positions exist, and finding a row among them."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from featcore._base import InputError
from featpipe._data.formats.table import SeekableTable

STRETCH_POSITIONS = 2**15
"""About the most whose mask is read to find one block of rows."""


@dataclass(frozen=True)
class SequenceTable(SeekableTable):
    """Gives a row for each position that is neither masked nor skipped.

    The positions are divided into stretches, and only the number of rows in each is kept. So the header stays small,
    and a block of rows is found from a small part of the mask.
    """

    edges: tuple[int, ...]  # the rows before each stretch, and then all; empty if the file is only read in order
    skip_positions: tuple[int, ...]

    def read(self, start: int, stop: int) -> np.ndarray:
        parts = [self._values_in(*part) for part in self._stretches(start, stop)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def labels(self, start: int, stop: int, column: int = 0) -> list[str]:
        return [label for part in self._stretches(start, stop) for label in self._labels_in(*part, column)]

    def origins(self, start: int, stop: int) -> np.ndarray:
        return np.concatenate([self._origins_in(*part) for part in self._stretches(start, stop)])

    @abstractmethod
    def _values_in(self, stretch: int, rows: slice) -> np.ndarray:
        """Read some of a stretch's rows."""

    @abstractmethod
    def _labels_in(self, stretch: int, rows: slice, column: int) -> list[str]: ...

    @abstractmethod
    def _origins_in(self, stretch: int, rows: slice) -> np.ndarray: ...

    def _stretches(self, start: int, stop: int) -> Iterator[tuple[int, slice]]:
        while start < stop:
            number = bisect_right(self.edges, start) - 1
            first, end = self.edges[number], min(self.edges[number + 1], stop)
            yield number, slice(start - first, end - first)
            start = end


def unmasked(mask: np.ndarray, path: str) -> np.ndarray:
    """Say where a mask is not 0. Segments' numbers and weights serve as well as ones."""
    if mask.dtype.kind not in "biuf":
        raise InputError(f"the mask in {path} must hold numbers, not {mask.dtype}", path=path)
    if len(odd := mask[~(mask >= 0)]):
        # In a mask that is added to attention scores, 0 marks what is kept: the opposite.
        raise InputError(
            f"the mask in {path} holds {odd[0]:g}; it must be 0 for padding and above 0 for the rest, "
            "so save an additive mask as mask == 0",
            path=path,
        )
    return mask != 0


def kept_positions(present: np.ndarray, lengths: np.ndarray, skipped: Sequence[int]) -> np.ndarray:
    """Return the indices of the positions that give rows, among those of sequences that lie end to end.

    ``skipped`` counts only positions that are ``present``. So 0 is a sequence's first token and -1 its last, on
    whichever side it is padded.
    """
    kept = np.flatnonzero(present)
    if not skipped:
        return kept
    ends = np.searchsorted(kept, np.cumsum(lengths))
    counts = np.diff(ends, prepend=0)
    from_end = np.arange(len(kept)) - np.repeat(ends, counts)
    return kept[~(np.isin(from_end, skipped) | np.isin(from_end + np.repeat(counts, counts), skipped))]
