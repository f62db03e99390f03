"""The few rows that the report looks at closely."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from featcore._coding import working_bytes
from featcore._engine import Rows, Sample, all_blocks, block_rows, generator, mixed_blocks, sample_rows
from featcore._model import Model
from featpipe._cluster import MemoryNeed

_ROWS, _FEWEST_ROWS, _WORK = 2_048, 128, 2**31
"""Rows that are coded again: fewer, where rows times the atoms' values would pass the work."""

MOST_VALUES = 2**22
"""In any set of rows that the report works on, since it makes several float64 copies of each."""

_FEWEST_BLOCKS, _MOST_BLOCKS = 128, 1_024


def n_scored(model: Model) -> int:
    return _n_scored(model.atoms.size, model.n_features)


def _n_scored(atoms_size: int, width: int) -> int:
    return min(max(_WORK // atoms_size, _FEWEST_ROWS), _ROWS, max(MOST_VALUES // width, 2))


def review_memory(rows: Rows, prepared: Rows, n_atoms: int) -> MemoryNeed:
    """Estimate the review of raw ``rows``, which a model's preprocessing turns into the ``prepared`` ones."""
    (n_rows, width), size, atoms_size = rows.shape, rows.dtype.itemsize, n_atoms * prepared.shape[1]
    count = min(_n_scored(atoms_size, width), n_rows)
    sample = min(2 * count + min(n_atoms, 2 * sample_rows(width)), n_rows) * width * size
    working = count * width * (6 * size + 3 * 8) + atoms_size * (4 * size + 8)
    working += sum(working_bytes(None, n_atoms, prepared, count))
    return MemoryNeed.of_pass(prepared, 3 * sample + working, 0, min(block_rows(width), n_rows))._replace(n_tasks=1)


@dataclass(frozen=True, eq=False)
class ReportSample:
    """Selects rows to score and training rows. They come from the same blocks, so they are alike."""

    numbers: np.ndarray  # rising
    is_scored: np.ndarray
    block: int  # its rows

    @classmethod
    def of(cls, model: Model, shape: tuple[int, int], held_out: Sample | None, scoring: bool, seed: int) -> Self:
        """Choose the rows. Without ``held_out`` rows, any may be scored. Without ``scoring``, none is."""
        count, size, random = n_scored(model), block_rows(shape[1]), generator(seed, "report")
        needed = math.ceil(len(all_blocks(shape)) * count / held_out.n_held) if held_out else 0
        blocks = mixed_blocks(shape, seed, 0)[: min(max(needed, _FEWEST_BLOCKS), _MOST_BLOCKS)]
        ranges = [(block * size, min((block + 1) * size, shape[0])) for block in blocks]
        n_others = count + min(len(model.atoms), 2 * sample_rows(shape[1]))  # the rest become untrained atoms
        each = math.ceil(2 * (count + n_others) / len(blocks))
        others = random.permutation(np.concatenate([a + random.permutation(b - a)[:each] for a, b in ranges]))
        if held_out:
            scored = random.permutation(np.concatenate([a + held_out.within(a, b, held=True) for a, b in ranges]))
            others = others[~np.isin(others, scored)]
        else:
            scored, others = np.split(others, [min(count, (len(others) + 1) // 2) * scoring])
        numbers = np.sort(np.concatenate([scored[:count], others[:n_others]]))
        return cls(numbers, np.isin(numbers, scored), size)

    def blocks(self) -> Sequence[int]:
        return np.unique(self.numbers // self.block).tolist()

    def pick(self, rows: np.ndarray, start: int) -> list[np.ndarray]:
        return [rows[self.numbers[(start <= self.numbers) & (self.numbers < start + len(rows))] - start]]

    def arrange(self, picked: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(picked)
