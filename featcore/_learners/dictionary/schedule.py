"""Which rows each step codes, and how much of the earlier steps it remembers.

One update for each pass converges slowly, so steps start small and grow with the rows seen. The
first ones draw on a shuffled sample of the whole dataset, and run where that sample is held. Later
ones are map-reduces over blocks from all over the dataset. An epoch codes each training row once.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Literal

from featcore._base import cached_property
from featcore._engine import CHAIN_WORK, MIXED_BLOCKS, Sample, all_blocks, block_rows

_GROWTH = 32
"""A step codes one row for every so many that have been seen..."""

_MEMORY = 16
"""...and the statistics remember one for every so many, since older codes came from worse atoms."""

_FASTEST_GROWTH = 8
"""In place of `_GROWTH`, while a step over blocks is so quick that a cluster's round trip would show."""

_WIDE_GROWTH = 12
"""In place of `_GROWTH` for a wide dictionary, whose every step moves its atoms between all workers and the driver."""

_SAMPLED_ATOMS = 1_024
"""Beyond so many, the sample grows only by a few rows for each."""

_AMPLE_ROWS = 1_000
"""For each atom."""

_WARM_ROWS = 64
"""For each atom, in the first step from a trained dictionary."""


@dataclass(frozen=True)
class Schedule:
    shape: tuple[int, int]
    n_atoms: int
    seed: int
    batch_size: int | Literal["auto", "full"]
    max_epochs: float
    validation_fraction: float
    gather_all: bool = False
    n_given: int = 0  # held-out rows at the dataset's end, in place of a share
    warm: bool = False  # whether the first atoms are trained ones

    @property
    def is_wide(self) -> bool:
        """Whether even the first steps are large enough to share out, so that none is taken on the sample."""
        return self.batch_size == "auto" and 2 * self.n_atoms >= MIXED_BLOCKS * block_rows(self.shape[1])

    @cached_property
    def sample(self) -> Sample:
        # One worker holds it, and the steps of a large dictionary are soon large enough to share out.
        n_units = self.n_atoms // 16 if self.is_wide else min(self.n_atoms, max(self.n_atoms // 8, _SAMPLED_ATOMS))
        sample = Sample.for_learner(self.shape, self.seed, n_units, self.validation_fraction, self.n_given)
        return dataclasses.replace(sample, size=self.shape[0]) if self.gather_all else sample

    @property
    def n_train(self) -> int:
        return self.sample.n_train

    @property
    def reviewed_rows(self) -> range:
        """The places in the sample of the rows that reviews draw on. In a wide one, not the first atoms."""
        first, size = self.sample.n_held, self.sample.size
        return range(first + self.n_atoms * (self.is_wide and size - first >= 2 * self.n_atoms), size)

    @property
    def planned(self) -> int:
        return math.ceil(self.max_epochs * self.n_train)

    @property
    def full(self) -> bool:
        return self.batch_size == "full" or (isinstance(self.batch_size, int) and self.batch_size >= self.n_train)

    @property
    def windowed(self) -> bool:
        """Whether steps stay too small for a map-reduce, and so go on in windows of gathered blocks."""
        return isinstance(self.batch_size, int) and self.batch_size < MIXED_BLOCKS * block_rows(self.shape[1])

    @property
    def _head_start(self) -> int:
        """The rows that count as seen already. Small, noisy steps would shake trained atoms out of their places."""
        return max(self.n_train, _GROWTH * _WARM_ROWS * self.n_atoms) if self.warm else 0

    def uses_sample(self, epoch: int) -> bool:
        """Say whether this epoch begins with the sample, whose rows its blocks then leave out."""
        if self.is_wide:
            return False
        return self.sample.is_whole or (epoch == 0 and not self.full and (self.batch_size == "auto" or self.windowed))

    def step_rows(self, seen: int) -> int:
        if self.batch_size == "auto":
            return max((seen + self._head_start) // (_WIDE_GROWTH if self.is_wide else _GROWTH), 2 * self.n_atoms, 256)
        return self.n_train if self.batch_size == "full" else self.batch_size

    def step_blocks(self, seen: int, used: int) -> int:
        """Choose how many blocks the next step takes, when ``used`` of this epoch's are done."""
        left = len(all_blocks(self.shape)) - used
        if self.full:
            return left
        count = max(MIXED_BLOCKS, round(self.step_rows(seen) / block_rows(self.shape[1])))
        if self.batch_size == "auto":
            worth_a_trip = min(CHAIN_WORK // (self.n_atoms * self.shape[1]), seen // _FASTEST_GROWTH)
            count = max(count, worth_a_trip // block_rows(self.shape[1]))
            count = 1 << (count.bit_length() - 1)  # a power of two divides evenly among tasks
        return left if left < 1.5 * count else count  # no stub of a step at the end

    def is_ample(self, n_rows: int) -> bool:
        """Say whether a step of so many rows has so little noise that it may be lengthened."""
        return self.batch_size == "auto" and not self.warm and n_rows >= _AMPLE_ROWS * self.n_atoms

    def kept(self, seen: int, n_rows: int, n_train: float) -> float:
        """Return the weight that earlier statistics keep when a step of ``n_rows`` joins them."""
        if n_rows >= n_train:
            return 0.0
        memory = min(max((seen + self._head_start) / _MEMORY, 4 * self.n_atoms), n_train / 2)
        return math.exp(-n_rows / memory)
