"""Reviewing a convolutional model: some stretches with their reconstructions, and advice."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from featcore._convolution import ConvolutionalModel, TileMapper, Tiling, likeness, tile_mapper
from featcore._engine import Rows, Sample, generator
from featpipe._base import abbreviate
from featpipe._cluster import StageContext
from featpipe._report.places import Place, RowPlaces

_EXCERPTS, _EXCERPT_ATOMS = 6, 5

_CUT_OFF, _ALIKE, _DENSE, _LITTLE = 0.8, 0.99, 0.25, 0.1


class ShownTiles(NamedTuple):
    rows: Rows
    held_out: Sample | None  # of those, if only some are scored
    places: RowPlaces
    tiling: Tiling


class Excerpt(NamedTuple):
    values: np.ndarray  # (*extent, channels)
    decoded: np.ndarray
    offset: tuple[int, ...]  # from its tile's core
    error: float  # as a share of the energy, without the baseline


@dataclass(frozen=True)
class SignalReview:
    model: ConvolutionalModel
    uses: np.ndarray
    excerpts: list[tuple[Excerpt, Place]]
    advice: list[str]

    def metrics(self) -> dict[str, Any]:
        """Return its part of the metrics."""
        return {"advice": self.advice}


def review_signals(
    context: StageContext,
    model: ConvolutionalModel,
    shown: ShownTiles,
    uses: np.ndarray,
    scores: dict[str, Any],
    seed: int,
) -> SignalReview:
    rows, mapper = shown.rows, tile_mapper(model, shown.tiling)
    scored = shown.held_out.within(0, rows.shape[0], held=True) if shown.held_out else np.arange(rows.shape[0])
    numbers = np.sort(generator(seed, "excerpts").permutation(scored)[:_EXCERPTS]).tolist()
    excerpts = context.workers.each("excerpts", [partial(_excerpt, mapper, rows, number) for number in numbers])
    found = []
    for excerpt, place in zip(list(excerpts), shown.places.of(numbers, context.workers), strict=True):
        offset = (0,) * (len(place.position) - len(excerpt.offset)) + excerpt.offset
        found.append((excerpt, place._replace(position=tuple(np.add(place.position, offset).tolist()))))
    return SignalReview(model, uses, found, list(_advice(model, mapper.lasso.atoms, uses, scores)))


def _excerpt(mapper: TileMapper, rows: Rows, number: int) -> Excerpt:
    """Cut a stretch out of a tile's core, around its largest coefficient."""
    tile = mapper.solve(row := rows.read(number, number + 1)[0])
    raw, size = mapper.tiling.unpacked(row)[0], np.array(mapper.tiling.size)
    lows, highs = np.array([(part.start, part.stop) for part in tile.core]).T
    lengths = np.minimum(np.where(size > 1, size * _EXCERPT_ATOMS, 1), highs - lows)
    middle = tile.codes.positions[np.abs(tile.codes.values).argmax()] + size // 2 if len(tile.codes) else lows
    starts = np.clip(middle - lengths // 2, lows, highs - lengths)
    raw, values, residual = (
        each[:, *map(slice, starts, starts + lengths)] for each in (raw, tile.values, tile.residual)
    )
    error = float(np.square(residual, dtype=np.float64).sum() / (np.square(values, dtype=np.float64).sum() or 1))
    return Excerpt(np.moveaxis(raw, 0, -1), np.moveaxis(raw - residual, 0, -1), tuple((starts - lows).tolist()), error)


def _advice(model: ConvolutionalModel, atoms: np.ndarray, uses: np.ndarray, scores: dict[str, Any]) -> Iterator[str]:
    def named(numbers: np.ndarray) -> str:
        return f"Atom{'s' * (len(numbers) > 1)} {abbreviate(list(map(str, numbers)), 8)}"

    if not uses.any():
        return
    if len(idle := np.flatnonzero(uses == 0)):
        yield f"{named(idle)}: never used. Lower n_components, or lower alpha from {model.alpha:.3g}."
    if scores["mean_nonzeros"] > _DENSE * atoms[0].size:
        yield f"The codes are hardly sparse, so the atoms may be no waveforms. Raise alpha from {model.alpha:.3g}."
    if (explained := scores["explained_variance"]) is not None and explained < _LITTLE:
        yield (
            f"The atoms explain only {explained:.1%} of the variance. That suits rare events in noise; otherwise, "
            f"lower alpha from {model.alpha:.3g}, or raise n_components."
        )
    if len(copies := np.flatnonzero(np.tril(likeness(atoms, model.positive)).max(axis=1) > _ALIKE)):
        yield f"{named(copies)}: nearly the same as an earlier one, at some shift. Fewer may do."
    if len(model.size) == 1:  # an edge in an image runs on beyond any window
        energies, end = np.square(atoms).sum(axis=1), math.ceil(model.size[0] / 16)
        ends = np.maximum(energies[:, :end].mean(axis=1), energies[:, -end:].mean(axis=1))
        if len(cut := np.flatnonzero((ends > _CUT_OFF * energies.mean(axis=1)) & (uses > 0.05 * uses.sum()))):
            yield f"{named(cut)}: still strong at an end of the window. If a waveform is longer, raise size."
