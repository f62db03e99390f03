"""One pass over stored codes, which notes for each atom how it is used, and by which rows.

A tally's size depends on the atoms alone, and tallies add up. So memory does not grow with the rows.
"""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Self

import numpy as np
from scipy import sparse

from featcore._coding import from_csr
from featcore._kernels import largest_coefficients
from featpipe._cluster import StageContext
from featpipe._commands.explore.coded_model import StoredCodes
from featpipe._data import splitmix64
from featpipe._storage import read_codes

BINS = 64

_LEAST_TASKS = 16

_NO_EXPONENT = -2_000
"""Below that of any float, for an atom that has not been used."""


@dataclass(frozen=True)
class ChosenRows:
    """Holds, for each atom, the rows of its largest keys, largest first. Of equal keys, the earlier row comes first."""

    keys: np.ndarray  # (atoms, count); zero where there are too few
    rows: np.ndarray
    values: np.ndarray  # their coefficients

    @classmethod
    def of(cls, codes: sparse.csr_array, keys: np.ndarray, first_row: int, count: int) -> Self:
        """Choose by the size of ``keys``, which has one for each stored coefficient."""
        found, rows = np.zeros((codes.shape[1], count)), np.zeros((codes.shape[1], count), np.int64)
        values = np.zeros(found.shape, codes.dtype)
        if count:
            largest_coefficients(from_csr(codes)._replace(data=keys), found, rows)
        if len(atoms := np.nonzero(found)[0]):
            values[found != 0] = codes[rows[found != 0], atoms]
        return cls(np.abs(found), rows + first_row, values)

    def __add__(self, later: "ChosenRows") -> "ChosenRows":
        both = [np.hstack(pair) for pair in zip(vars(self).values(), vars(later).values(), strict=True)]
        order = np.argsort(-both[0], axis=1, kind="stable")[:, : self.keys.shape[1]]
        return ChosenRows(*(np.take_along_axis(each, order, 1) for each in both))


@dataclass(frozen=True)
class Histograms:
    """Counts each atom's coefficients in equal bins from −2ᵉ to 2ᵉ, for the least e that holds them all.

    The bins of a larger e are unions of those of a smaller one. So no range is needed beforehand, and sums are exact.
    """

    exponents: np.ndarray
    counts: np.ndarray  # (atoms, BINS)

    @classmethod
    def of(cls, codes: sparse.csr_array, largest: np.ndarray) -> Self:
        exponents = np.where(largest > 0, np.frexp(largest)[1], _NO_EXPONENT).astype(np.int32)
        scaled = np.ldexp(codes.data.astype(np.float64), -exponents[codes.indices]) * (BINS // 2)
        bins = np.minimum(np.floor(scaled), np.where(codes.data < 0, -1, BINS)).astype(np.int64) + BINS // 2
        counts = np.bincount(codes.indices.astype(np.int64) * BINS + bins, minlength=len(largest) * BINS)
        return cls(exponents, counts.reshape(-1, BINS))

    def __add__(self, other: "Histograms") -> "Histograms":
        exponents = np.maximum(self.exponents, other.exponents)
        return Histograms(exponents, self._widened(exponents) + other._widened(exponents))

    def edges(self) -> np.ndarray:
        return np.ldexp(np.linspace(-1, 1, BINS + 1), np.where(self.counts.any(axis=1), self.exponents, 0)[:, None])

    def _widened(self, exponents: np.ndarray) -> np.ndarray:
        counts, halvings = self.counts.copy(), np.minimum(exponents - self.exponents, BINS.bit_length())
        for step in range(halvings.max(initial=0)):
            halved = counts[wider := halvings > step].reshape(-1, BINS // 2, 2).sum(axis=2)
            counts[wider] = np.pad(halved, [(0, 0), (BINS // 4, BINS // 4)])
        return counts


@dataclass(frozen=True)
class AtomTally:
    size_sums: np.ndarray  # of each atom's coefficients, without their signs
    histograms: Histograms
    strongest: ChosenRows
    typical: ChosenRows  # a uniform sample of each atom's uses

    @classmethod
    def of(cls, codes: sparse.csr_array, first_row: int, atoms: np.ndarray, n_strongest: int, n_typical: int) -> Self:
        """Tally the codes of neighbouring rows, whose columns are these atoms."""
        codes.eliminate_zeros()
        strongest = ChosenRows.of(codes, codes.data, first_row, n_strongest)
        rows = np.repeat(np.arange(first_row, first_row + codes.shape[0]), np.diff(codes.indptr))
        lots = (splitmix64(splitmix64(rows) ^ atoms[codes.indices]) >> 11) + 1.0
        return cls(
            np.bincount(codes.indices, np.abs(codes.data), len(atoms)),
            Histograms.of(codes, strongest.keys[:, 0]),
            strongest,
            ChosenRows.of(codes, lots, first_row, n_typical),
        )

    def __add__(self, later: "AtomTally") -> "AtomTally":
        return AtomTally(*map(add, vars(self).values(), vars(later).values()))

    @property
    def counts(self) -> np.ndarray:
        return self.histograms.counts.sum(axis=1)

    @property
    def negative_shares(self) -> np.ndarray:
        return self.histograms.counts[:, : BINS // 2].sum(axis=1) / np.maximum(self.counts, 1)

    @property
    def mean_sizes(self) -> np.ndarray:
        return self.size_sums / np.maximum(self.counts, 1)


def tally_atoms(
    context: StageContext, codes: StoredCodes, atoms: np.ndarray | None, n_strongest: int, n_typical: int
) -> AtomTally:
    """Tally these atoms, or all. The tasks are few, since finished ones wait in the workers' memory."""
    pieces = codes.pieces()
    size = -(-len(pieces) // max(context.workers.n_tasks, _LEAST_TASKS))
    groups = [pieces[at : at + size] for at in range(0, len(pieces), size)]
    calls = [partial(_tally_pieces, codes, group, atoms, n_strongest, n_typical) for group in groups]
    context.progress.begin(codes.shape[0], "rows")
    return reduce(add, context.each("tally", calls, [group[-1][1] - group[0][0] for group in groups]))


def _tally_pieces(
    codes: StoredCodes, pieces: list[tuple[int, int]], atoms: np.ndarray | None, n_strongest: int, n_typical: int
) -> AtomTally:
    def one(piece: tuple[int, int]) -> AtomTally:
        found = read_codes(codes.store, *piece, model=codes.model_id)
        numbers = np.arange(codes.shape[1]) if atoms is None else atoms
        return AtomTally.of(found if atoms is None else found[:, atoms], piece[0], numbers, n_strongest, n_typical)

    return reduce(add, map(one, pieces))
