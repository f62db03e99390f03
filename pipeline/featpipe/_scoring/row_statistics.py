"""What the report needs from every row. It is noted as the rows are coded, so it costs no pass of its own."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from featcore._coding import norms_of
from featcore._kernels import CodeBatch, largest_coefficients
from featcore._model import Model

MOST_LABELLED = 2_048
"""Atoms."""

LABEL_LENGTH = 256
"""The characters of a label that are kept for the report, which shows fewer."""

_STEPS, _OCTAVES = 8, 64
EDGES = 2.0 ** (np.arange(-_OCTAVES * _STEPS, _OCTAVES * _STEPS + 1) / _STEPS)
"""Of the bins for row norms. Smaller and larger norms count in the outermost."""

_LARGEST, _TOP = 5, 8


@dataclass(frozen=True)
class NormHistogram:
    """Counts the rows' norms in bins, after the model's contrast normalisation and centring, before any whitening."""

    n_blank: int
    counts: np.ndarray  # for each bin
    energies: np.ndarray
    largest: list[tuple[float, int]]  # with their rows' numbers

    @classmethod
    def of(cls, model: Model, raw: np.ndarray, start: int) -> Self:
        rows = model.preprocessing.centre(raw)
        if np.isnan(norms := norms_of(rows)).any():
            norms = norms_of(np.nan_to_num(rows))
        some = norms[norms > 0]
        bins = np.clip((np.log2(some) + _OCTAVES) * _STEPS, 0, len(EDGES) - 2).astype(int)
        sums = (np.bincount(bins, weights, len(EDGES) - 1) for weights in (None, np.square(some)))
        top = np.argpartition(norms, -min(_LARGEST, len(norms)))[-_LARGEST:]
        return cls(len(norms) - len(some), next(sums), next(sums), _top([(norms[at], start + at) for at in top]))

    def __add__(self, other: "NormHistogram") -> "NormHistogram":
        sums = self.n_blank + other.n_blank, self.counts + other.counts, self.energies + other.energies
        return NormHistogram(*sums, _top(self.largest + other.largest))

    def fewest_holding(self, share: float) -> tuple[int, float]:
        """Estimate how many of the largest rows hold this share of the energy, and the share that those do hold."""
        if not (total := self.energies.sum()):
            return 0, 0.0
        rows, held = (np.append(0, np.cumsum(each[self.counts > 0][::-1])) for each in (self.counts, self.energies))
        count = math.ceil(np.interp(share, held / total, rows))
        return count, float(np.interp(count, rows, held / total))


def _top(pairs: list[tuple[float, int]]) -> list[tuple[float, int]]:
    return sorted(((float(norm), int(row)) for norm, row in pairs), reverse=True)[:_LARGEST]


@dataclass(frozen=True)
class TopActivations:
    """Holds each of the first atoms' largest coefficients, and the labels of the rows that have them."""

    values: np.ndarray  # (atoms, rows); zero where there are too few
    labels: np.ndarray

    @classmethod
    def of(cls, codes: CodeBatch, labels: list[str], n_atoms: int) -> Self:
        values = np.zeros((min(n_atoms, MOST_LABELLED), _TOP))
        largest_coefficients(codes, values, rows := np.zeros(values.shape, np.int64))
        return cls(values, np.array([*labels, ""], object)[rows])

    def __add__(self, other: "TopActivations") -> "TopActivations":
        values, labels = np.hstack([self.values, other.values]), np.hstack([self.labels, other.labels])
        order = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :_TOP]
        return TopActivations(*(np.take_along_axis(each, order, 1) for each in (values, labels)))
