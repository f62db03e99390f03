"""The pass over whole signals: code them in tiles, and store a row for each position at which an atom begins."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from featcore import _files
from featcore._base import warn_of
from featcore._convolution import (
    UNFINISHED,
    Activations,
    CodedTile,
    ConvolutionalModel,
    SignalReader,
    TiledCoder,
    coder_for,
)
from featcore._kernels import CodeBatch
from featpipe._base import reporting_damage
from featpipe._cluster import StageContext, run_resumable
from featpipe._storage import ORIGINS, FileCounts, create_codes, open_to_read, read_back, write_piece

_TASK_VALUES = 2**22

_PIECE_ROWS = 2**18

_ARRAYS = ("data", "indices", "indptr", ORIGINS)


class SignalPart(NamedTuple):
    number: int  # of the signal
    signal: SignalReader
    tile: tuple[int, ...]
    n_values: int


class _Stretch(NamedTuple):
    """Says what one task stored."""

    counts: list[tuple[int, int]]  # each part's signal, and its rows
    uses: np.ndarray
    has_converged: bool


@dataclass(frozen=True)
class SignalTotals:
    uses: np.ndarray  # for each atom, its non-zeros
    n_coded: int  # positions


def signal_tasks(model: ConvolutionalModel, signals: Sequence[SignalReader], n_tasks: int) -> list[list[SignalPart]]:
    """Share out the tiles of all signals, in order. Small work still makes about ``n_tasks``."""
    total = sum(signal.channels * math.prod(signal.extent) for signal in signals)
    tasks, room = list[list[SignalPart]](), 0
    for number, signal in enumerate(signals):
        for tile in (coder := coder_for(model, signal)).tiles():
            if room <= 0:
                tasks.append([])
                room = min(_TASK_VALUES, total // n_tasks)
            tasks[-1].append(SignalPart(number, signal, tile, coder.n_values(tile)))
            room -= signal.channels * coder.n_values(tile)
    return tasks


def coded_parts(model: ConvolutionalModel, parts: list[SignalPart]) -> Iterator[tuple[int, TiledCoder, CodedTile]]:
    """Code a task's tiles, and yield each with the number and the coder of its signal."""
    for number, group in groupby(parts, lambda part: part.number):
        own = list(group)
        coder = coder_for(model, own[0].signal.held())
        yield from ((number, coder, coder.code(part.tile)) for part in own)


def code_signals(
    context: StageContext,
    model: ConvolutionalModel,
    signals: Sequence[SignalReader],
    target: str,
    is_its_source: bool = False,
) -> SignalTotals:
    """Store the codes of all signals at ``target``. Those that it was learned from need no check of their units.

    A piece has a fixed number of rows, and how many a tile gives is known only once it is coded. So tasks write
    stretches of any length, which are then packed.
    """
    if sealed := context.checkpoints.sealed(target):
        return sealed[1]
    scratch, depth = f"{target}-scratch", max(len(signal.extent) for signal in signals)
    tasks = signal_tasks(model, signals, n_tasks := context.planned_tasks())
    amounts = [sum(part.n_values for part in parts) for parts in tasks]
    context.progress.begin(sum(amounts), "samples")
    calls = [partial(_store_stretch, scratch, number, parts, depth) for number, parts in enumerate(tasks)]
    reading, coding = partial(read_back, scratch, _ARRAYS), replace(model, level=None) if is_its_source else model
    stretches = list(run_resumable(context, f"codes-{model.id}-{n_tasks}", calls, amounts, reading, common=[coding]))
    warn_of([None if all(each.has_converged for each in stretches) else UNFINISHED])

    edges, counts = np.cumsum([0, *(sum(n for _, n in each.counts) for each in stretches)]), [0] * len(signals)
    for number, count in (pair for each in stretches for pair in each.counts):
        counts[number] += count
    n_rows = int(edges[-1])
    create_codes(target, (n_rows, len(model.atoms)), _PIECE_ROWS, signals[0].dtype, model.id, (), depth)
    packing = [partial(_pack, scratch, edges, target, number) for number in range(-(-n_rows // _PIECE_ROWS))]
    list(context.workers.each("packing", packing))
    FileCounts([signal.image.name for signal in signals], counts).save(target)
    context.checkpoints.seal(target, totals := SignalTotals(np.sum([each.uses for each in stretches], axis=0), n_rows))
    _files.remove(scratch)
    return totals


def _store_stretch(
    scratch: str, number: int, parts: list[SignalPart], depth: int, model: ConvolutionalModel
) -> _Stretch:
    found, firsts, counts, has_converged = [], [], [], True
    for signal, _, tile in coded_parts(model, parts):
        own = tile.own
        positions = np.pad(own.positions, [(0, 0), (depth - own.positions.shape[1], 0)])
        found.append(Activations(positions, own.atoms, own.values))
        firsts.append(np.diff(positions, axis=0, prepend=-1).any(axis=1))
        counts.append((signal, int(firsts[-1].sum())))
        has_converged &= tile.has_converged
    codes, starts = Activations.joined(found), np.flatnonzero(np.concatenate(firsts))
    _write(scratch, number, codes.values, codes.atoms, np.append(starts, len(codes)), codes.positions[starts])
    return _Stretch(counts, np.bincount(codes.atoms, minlength=len(model.atoms)), has_converged)


def _pack(scratch: str, edges: np.ndarray, target: str, number: int) -> None:
    start, stop, parts = number * _PIECE_ROWS, min((number + 1) * _PIECE_ROWS, edges[-1]), []
    for at in range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop)):
        with reporting_damage(scratch):
            stored = [np.asarray(open_to_read(_files.join(scratch, at, name))[:]) for name in _ARRAYS]
        data, indices, indptr, origins = stored
        first, last = max(start - edges[at], 0), min(stop, edges[at + 1]) - edges[at]
        kept = slice(indptr[first], indptr[last])
        parts.append((data[kept], indices[kept], np.diff(indptr[first : last + 1]), origins[first:last]))
    data, indices, lengths, origins = map(np.concatenate, zip(*parts, strict=True))
    _write(target, number, data, indices, np.append(0, np.cumsum(lengths)), origins)


def _write(
    store: str, number: int, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, origins: np.ndarray
) -> None:
    write_piece(store, number, CodeBatch(indptr, indices, data, np.zeros(len(origins), np.uint8)), origins)
