"""Which rows train and which are scored: less those of outlying norm, and with whole files held out."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from featcore._blocks import all_blocks, block_rows
from featcore._checks import InputError
from featcore._contrast import EPSILON_SHARE, Contrast
from featcore._rows import Rows, RowsView
from featcore._sampling import MAX_HELD_OUT, MIXED_BLOCKS, Sample, generator, mixed_blocks, sample_rows
from featcore._storage import real
from featpipe._dataset import Files, create_rows
from featpipe._draw import scrambled
from featpipe._engine import DaskEngine
from featpipe._sections import Patches
from featpipe._shards import ShardRows
from featpipe._stores import open_to_write
from featpipe._workers import Workers


@dataclass(frozen=True, eq=False)
class Rule:
    """Takes the rows on the wanted side of the ``edges`` whose norm is within ``norms``, and lot within ``lots``."""

    edges: np.ndarray  # where each held-out stretch begins and ends
    held: bool = False
    norms: tuple[float, float] | None = None
    lots: tuple[float, float] | None = None

    def __call__(self, rows: np.ndarray, start: int) -> np.ndarray:
        taken = np.searchsorted(self.edges, np.arange(start, start + len(rows)), "right") % 2 == self.held
        for bounds, measure in ((self.norms, _norms), (self.lots, lots_of)):
            if bounds:
                values = measure(rows)
                taken &= (bounds[0] <= values) & (values <= bounds[1])
        return taken

    def count_below(self, numbers: np.ndarray) -> np.ndarray:
        """How many rows before each are on the wanted side."""
        edges = np.append(0, self.edges)
        side = np.arange(len(edges)) % 2 == self.held
        before = np.append(0, np.cumsum(np.diff(edges) * side[:-1]))
        last = np.searchsorted(edges, numbers, "right") - 1
        return before[last] + (numbers - edges[last]) * side[last]


def lots_of(rows: np.ndarray) -> np.ndarray:
    """A number from 0 to 1 that follows from a row's values alone, wherever it lies and however often it recurs.

    Stored versions rely on it, so it must never change. Blank rows, which may be many, get 1.
    """
    bits = np.ascontiguousarray(rows, np.float32).view(np.uint32)
    weights = scrambled(np.arange(1, rows.shape[1] + 1)).astype(np.uint32) | np.uint32(1)
    sums = np.einsum("ij,j->i", bits ^ (bits >> np.uint32(16)), weights)  # small whole numbers end in zeros
    return np.where(sums == 0, 1, scrambled(sums) / 2**63)


def _norms(rows: np.ndarray) -> np.ndarray:
    """A hole counts as an average value of its row."""
    squares = np.square(rows, dtype=np.float64)
    if not np.isnan(sums := squares.sum(axis=1)).any():
        return np.sqrt(sums)
    return np.sqrt(np.nansum(squares, axis=1) * (rows.shape[1] / np.maximum((~np.isnan(rows)).sum(axis=1), 1)))


@dataclass(frozen=True, eq=False)
class Subset(RowsView):
    """The rows that a rule takes. Nothing is copied: it knows only how many each block of the source gives."""

    rule: Rule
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


def subsets(workers: Workers, rows: Rows, rules: list[Rule]) -> list[Subset]:
    if not any(rule.norms or rule.lots for rule in rules):
        starts = np.append(np.arange(0, rows.shape[0], block_rows(rows.shape[1])), rows.shape[0])
        return [Subset(rows, rule, rule.count_below(starts)) for rule in rules]
    counts = np.array(DaskEngine(workers, rows).reduce(partial(_count, rules), all_blocks(rows.shape)))
    return [Subset(rows, rule, np.append(0, np.cumsum(each))) for rule, each in zip(rules, counts.T, strict=True)]


def _count(rules: list[Rule], rows: np.ndarray, start: int) -> list[list[int]]:
    return [[int(rule(rows, start).sum()) for rule in rules]]


def hold_out_files(files: Files, share: float, seed: int) -> tuple[np.ndarray, list[str]]:
    """The edges of the rows of a seeded share of the files, and those files."""
    paths = files.paths
    used = list(dict.fromkeys(path for path, count in zip(paths, files.counts, strict=True) if count))
    if len(used) < 2:
        raise InputError("[validation] files holds whole files out, and all rows come from one; give a source instead")
    count = min(max(round(share * len(used)), 1), len(used) - 1)
    held = [used[number] for number in np.sort(generator(seed, "files").permutation(len(used))[:count])]
    return edges_of(files, held), held


def edges_of(files: Files, held: list[str]) -> np.ndarray:
    """Where each stretch of these files' rows begins and ends."""
    wanted = set(map(real, held))
    is_held = np.array([real(path) in wanted for path in files.paths])
    return np.cumsum([0, *files.counts])[np.diff(is_held, prepend=False, append=False)]


def usual_norms(workers: Workers, rows: Rows, ratio: float, seed: int) -> tuple[float, float]:
    """Within that ratio of the median norm of a sample. Padding is all zeros, and does not count towards it."""
    sample = Sample(rows.shape, seed, min(rows.shape[0], sample_rows(rows.shape[1])), 0)
    norms = np.concatenate(DaskEngine(workers, rows).reduce(partial(_sampled_norms, sample), sample.blocks()))
    if not norms.any():
        raise InputError(f"there is nothing to learn from: the {len(norms):,} sampled rows are all blank")
    median = float(np.median(norms[norms > 0]))
    return median / ratio, median * ratio


def _sampled_norms(sample: Sample, rows: np.ndarray, start: int) -> list[np.ndarray]:
    return [_norms(sample.pick(rows, start)[0])]


def gather_validation(workers: Workers, rows: Rows, seed: int, target: str) -> ShardRows:
    """A capped, shuffled sample of the rows, in a small dataset of its own."""
    sample = Sample(rows.shape, seed, min(rows.shape[0], MAX_HELD_OUT, 4 * sample_rows(rows.shape[1])), 0)
    if not workers.checkpoints.sealed(target):
        create_rows(target, (sample.size, rows.shape[1]), rows.dtype.name)
        DaskEngine(workers, rows).on_selection(sample, partial(_write, target))
        workers.checkpoints.seal(target)
    return replace(ShardRows.of_dataset(target, rows.holes), stored_dtype=rows.stored_dtype)


def _write(target: str, rows: np.ndarray, threads: int) -> None:
    open_to_write(target)[:] = rows


def contrast_of(workers: Workers, rows: Rows, patches: Patches, seed: int) -> Contrast | None:
    if not patches.normalize_contrast:
        return Contrast(True, None) if patches.remove_mean else None
    if patches.contrast_epsilon is not None:
        return Contrast(patches.remove_mean, float(patches.contrast_epsilon))
    blocks = mixed_blocks(rows.shape, seed, 0)[:MIXED_BLOCKS]
    total, count = DaskEngine(workers, rows).reduce(partial(_energy, Contrast(patches.remove_mean, None)), blocks)
    return Contrast(patches.remove_mean, float(EPSILON_SHARE * total / max(count, 1)))


def _energy(contrast: Contrast, rows: np.ndarray, start: int) -> np.ndarray:
    return np.array([np.nansum(np.square(contrast.apply(rows), dtype=np.float64)), (~np.isnan(rows)).sum()])
