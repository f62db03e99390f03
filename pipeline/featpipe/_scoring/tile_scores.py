"""Scoring a convolutional model on a sample of tiles. In the scores, a row is a window of an atom's size."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from featcore._convolution import ConvolutionalModel, SignalScore, TileMapper, Tiling, tile_mapper
from featcore._engine import Rows, Sample, sample_rows
from featpipe._cluster import DaskEngine, StageContext


@dataclass(frozen=True)
class TileTotals:
    score: SignalScore
    tiling: Tiling

    @property
    def windows(self) -> float:
        return max(self.score.n_values, 1) / math.prod(self.tiling.size)

    @property
    def energy(self) -> float:
        """Of a window, without the baseline."""
        return self.score.energy / self.windows

    def scores(self) -> dict[str, Any]:
        score = self.score
        return {
            "rows": max(round(self.windows), 1),
            "squared_error": score.error / self.windows,
            "explained_variance": 1 - score.error / score.energy if score.energy else None,
            "objective": (score.error / 2 + score.penalty) / self.windows,
            "mean_nonzeros": int(score.uses.sum()) / self.windows,
        }


def tile_sample(rows: Rows, seed: int) -> Sample:
    """Select tiles from all over the rows, to be scored."""
    return Sample(rows.shape, seed, size := min(rows.shape[0], max(sample_rows(rows.shape[1]) // 8, 2)), size)


def score_tiles(
    context: StageContext, model: ConvolutionalModel, tiling: Tiling, rows: Rows, sample: Sample
) -> TileTotals:
    """Score the held-out tiles of a sample."""
    task = partial(_score_block, tile_mapper(model, tiling), sample)
    return TileTotals(DaskEngine(context, rows).reduce(task, sample.blocks()), tiling)


def _score_block(mapper: TileMapper, sample: Sample, rows: np.ndarray, start: int) -> SignalScore:
    return mapper.score(rows[sample.within(start, start + len(rows), held=True)])
