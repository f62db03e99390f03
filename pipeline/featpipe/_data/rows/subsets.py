"""Subsets of a dataset, chosen by the rows' places, norms or hashes, without a copy."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from featcore._engine import Rows, RowsView, block_rows
from featcore._model import estimated_norms
from featpipe._cluster import DaskEngine, StageContext
from featpipe._data.rows.stratified import splitmix64


@dataclass(frozen=True, eq=False)
class RowFilter:
    """Takes the rows on the wanted side of the ``edges`` whose norm and hash are within ``norms`` and ``hashes``."""

    edges: np.ndarray  # where each held-out stretch begins and ends
    held: bool = False
    norms: tuple[float, float] | None = None
    hashes: tuple[float, float] | None = None

    def __call__(self, rows: np.ndarray, start: int) -> np.ndarray:
        taken = np.searchsorted(self.edges, np.arange(start, start + len(rows)), "right") % 2 == self.held
        for bounds, measure in ((self.norms, estimated_norms), (self.hashes, row_hashes)):
            if bounds:
                values = measure(rows)
                taken &= (bounds[0] <= values) & (values <= bounds[1])
        return taken

    def count_below(self, numbers: np.ndarray) -> np.ndarray:
        """Count how many rows before each are on the wanted side."""
        edges = np.append(0, self.edges)
        side = np.arange(len(edges)) % 2 == self.held
        before = np.append(0, np.cumsum(np.diff(edges) * side[:-1]))
        last = np.searchsorted(edges, numbers, "right") - 1
        return before[last] + (numbers - edges[last]) * side[last]


def row_hashes(rows: np.ndarray) -> np.ndarray:
    """Hash each row to a number from 0 to 1 by its values alone, wherever it lies and however often it recurs.

    Stored versions rely on it, so it must never change. Blank rows, which may be many, get 1.
    """
    bits = np.ascontiguousarray(rows, np.float32).view(np.uint32)
    weights = splitmix64(np.arange(1, rows.shape[1] + 1)).astype(np.uint32) | np.uint32(1)
    sums = np.einsum("ij,j->i", bits ^ (bits >> np.uint32(16)), weights)  # small whole numbers end in zeros
    return np.where(sums == 0, 1, splitmix64(sums) / 2**63)


@dataclass(frozen=True, eq=False)
class Subset(RowsView):
    """Gives the rows that a rule takes. Nothing is copied: it knows only how many each block of the source gives."""

    rule: RowFilter
    edges: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.edges[-1]), self.source.shape[1]

    def read(self, start: int, stop: int) -> np.ndarray:
        size, rows = block_rows(self.shape[1]), np.empty((stop - start, self.shape[1]), self.dtype)
        for block in range(np.searchsorted(self.edges, start, "right") - 1, np.searchsorted(self.edges, stop)):
            before, first, last = self.edges[block], max(self.edges[block], start), min(self.edges[block + 1], stop)
            if last > first:
                found = self.source.read(block * size, min((block + 1) * size, self.source.shape[0]))
                taken = np.flatnonzero(self.rule(found, block * size))
                rows[first - start : last - start] = found[taken[first - before : last - before]]
        return rows


def source_row(rows: Rows, number: int) -> int:
    """Return the number that a row of a `Subset` has in its source."""
    if not isinstance(rows, Subset):
        return number
    size, block = block_rows(rows.shape[1]), int(np.searchsorted(rows.edges, number, "right")) - 1
    found = rows.source.read(block * size, min((block + 1) * size, rows.source.shape[0]))
    return block * size + int(np.flatnonzero(rows.rule(found, block * size))[number - rows.edges[block]])


def filter_rows(context: StageContext, rows: Rows, rules: list[RowFilter]) -> list[Subset]:
    if not any(rule.norms or rule.hashes for rule in rules):
        starts = np.append(np.arange(0, rows.shape[0], block_rows(rows.shape[1])), rows.shape[0])
        return [Subset(rows, rule, rule.count_below(starts)) for rule in rules]
    counts = np.array(DaskEngine(context, rows).reduce(partial(_count, rules)))
    return [Subset(rows, rule, np.append(0, np.cumsum(each))) for rule, each in zip(rules, counts.T, strict=True)]


def _count(rules: list[RowFilter], rows: np.ndarray, start: int) -> list[list[int]]:
    return [[int(rule(rows, start).sum()) for rule in rules]]
