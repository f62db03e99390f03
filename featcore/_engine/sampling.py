"""Seeded choices of rows and of the order of blocks. They depend on the data's shape, never on its storage."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np

from featcore._base import check_count
from featcore._engine.blocks import all_blocks, block_rows
from featcore._engine.rows import Rows, RowsView

MAX_HELD_OUT = 16_384
"""Enough rows to score a model to about half a percent."""

SAMPLE_VALUES = 2**24
"""A learner's sample holds about this many values: 64 MiB in float32."""

MIXED_BLOCKS = 16
"""The fewest blocks that are drawn together: enough to mix sorted rows, and to outweigh a round trip."""

_GOLDEN = (5**0.5 - 1) / 2


def generator(seed: int, purpose: str, *counts: int) -> np.random.Generator:
    """Make a random stream for one purpose, so that no draw depends on how many came before it."""
    return np.random.default_rng([seed, int.from_bytes(purpose.encode()), *counts])


def seed_of(random_state: Any) -> int:
    """Turn scikit-learn's ``random_state`` into the one number that fixes every draw of a fit."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**31))
    check_count("random_state", random_state, least=0)
    return int(random_state)


def sample_rows(n_features: int) -> int:
    return min(SAMPLE_VALUES // n_features, 2**18)


def mixed_blocks(shape: tuple[int, int], seed: int, epoch: int) -> list[int]:
    """List every block, in an order in which any run of neighbours is spread evenly over the dataset.

    A plain shuffle would now and then fill a step from one source, when rows are sorted by source.
    """
    turn = generator(seed, "blocks", epoch).random()
    return np.argsort((np.array(all_blocks(shape)) * _GOLDEN + turn) % 1, kind="stable").tolist()


@dataclass(frozen=True)
class WithValidation(RowsView):
    """Gives training rows, followed by the first ``n_held`` rows of ``validation``, which a learner must hold out."""

    validation: Rows
    n_held: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape[0] + self.n_held, self.source.shape[1]

    def read(self, start: int, stop: int) -> np.ndarray:
        if stop <= (edge := self.source.shape[0]):
            return self.source.read(start, stop)
        held = self.validation.read(max(start - edge, 0), stop - edge)
        return np.concatenate([self.source.read(start, edge), held]) if start < edge else held


def given_held_out(rows: Rows) -> int:
    """Count the rows at the end that whoever made the dataset chose to hold out."""
    return rows.n_held if isinstance(rows, WithValidation) else 0


@dataclass(frozen=True)
class Sample:
    """Selects one row from each of ``size`` equal stretches of the dataset, shuffled. The first few are held out.

    With ``held_last``, those are the dataset's last rows instead, and the stretches cover the rest.
    """

    shape: tuple[int, int]
    seed: int
    size: int
    n_held: int
    held_last: bool = False

    @classmethod
    def for_learner(
        cls, shape: tuple[int, int], seed: int, n_units: int, held_share: float = 0.0, n_given: int = 0
    ) -> Self:
        """Select the held-out rows, and `sample_rows` more, or 32 for each unit that is learned if that is more."""
        n_held = n_given or min(int(shape[0] * held_share), MAX_HELD_OUT)
        return cls(shape, seed, min(n_held + max(sample_rows(shape[1]), 32 * n_units), shape[0]), n_held, n_given > 0)

    @classmethod
    def to_score(cls, shape: tuple[int, int], seed: int) -> Self:
        """Select rows to score a model on. All of them count as held out."""
        return cls(shape, seed, size := min(shape[0], MAX_HELD_OUT), size)

    @property
    def is_whole(self) -> bool:
        """Whether it holds every row of the dataset."""
        return self.size == self.shape[0]

    @property
    def n_train(self) -> int:
        """The number of training rows in the whole dataset."""
        return self.shape[0] - self.n_held

    def n_train_in(self, blocks: Sequence[int]) -> int:
        size = block_rows(self.shape[1])
        ranges = ((block * size, min((block + 1) * size, self.shape[0])) for block in blocks)
        return sum(stop - start - len(self.within(start, stop, held=True)) for start, stop in ranges)

    def blocks(self) -> Sequence[int]:
        return np.unique(_draw(self)[0] // block_rows(self.shape[1])).tolist()

    def within(self, start: int, stop: int, *, held: bool) -> np.ndarray:
        """Return the sample's rows in this range, or only its held-out ones, counted from ``start``."""
        numbers = _draw(self)[2 if held else 0]
        return numbers[np.searchsorted(numbers, start) : np.searchsorted(numbers, stop)] - start

    def number_at(self, place: int) -> int:
        """Return the number in the dataset of the row at this place in the shuffled sample."""
        numbers, places, _ = _draw(self)
        return int(numbers[places == place][0])

    def without(self, rows: np.ndarray, start: int, *, held: bool) -> np.ndarray:
        """Return a block, less the sample's rows, or less only the held-out ones."""
        return np.delete(rows, self.within(start, start + len(rows), held=held), axis=0)

    def pick(self, rows: np.ndarray, start: int) -> list[np.ndarray]:
        return [rows[self.within(start, start + len(rows), held=False)]]

    def arrange(self, picked: list[np.ndarray]) -> np.ndarray:
        return _scattered(picked, _draw(self)[1])


@lru_cache(maxsize=2)
def _draw(sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row numbers in order, each one's place in the shuffled sample, and the held-out numbers."""
    random, given = generator(sample.seed, "sample"), np.arange(sample.n_held if sample.held_last else 0)
    n_rows, size = sample.shape[0] - len(given), sample.size - len(given)
    whole, part = divmod(n_rows, size)
    stretch = np.arange(size + 1)
    edges = stretch * whole + stretch * part // size
    numbers = np.append(random.integers(edges[:-1], edges[1:]), n_rows + given)
    places = np.append(len(given) + random.permutation(size), given)
    return numbers, places, numbers[places < sample.n_held]


@dataclass(frozen=True)
class BlockWindow:
    """Selects the training rows of a few blocks, shuffled, for steps that are too small to share out."""

    sample: Sample
    numbers: tuple[int, ...]
    epoch: int
    reuse_sample: bool

    def blocks(self) -> Sequence[int]:
        return self.numbers

    def pick(self, rows: np.ndarray, start: int) -> list[np.ndarray]:
        return [self.sample.without(rows, start, held=self.reuse_sample)]

    def arrange(self, picked: list[np.ndarray]) -> np.ndarray:
        random = generator(self.sample.seed, "window", self.epoch, self.numbers[0])
        return _scattered(picked, random.permutation(sum(map(len, picked))))


def _scattered(picked: list[np.ndarray], places: np.ndarray) -> np.ndarray:
    out, at = np.empty((len(places), picked[0].shape[1]), picked[0].dtype), 0
    for rows in picked:
        out[places[at : at + len(rows)]] = rows
        at += len(rows)
    return out
