"""A seeded choice without repeats, of which any part can be worked out by itself."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from featcore._engine import generator

MAX_DRAWS = 3_000_000_000
"""Its square must fit in 64 bits."""


@dataclass(frozen=True)
class StratifiedDraw:
    """Draws one number from each of ``count`` equal stretches of ``range(total)``, so they rise, and spread evenly."""

    total: int
    count: int
    key: int

    @classmethod
    def of(cls, total: int, count: int, seed: int, purpose: str) -> Self:
        return cls(total, count, int(generator(seed, purpose).integers(2**62)))

    def edge(self, draws: Any) -> Any:
        """Return where each one's stretch begins."""
        whole, part = divmod(self.total, self.count)
        return draws * whole + (draws * part + self.key % self.count) // self.count

    def at(self, draws: np.ndarray) -> np.ndarray:
        """Return the numbers that these draws gave."""
        low = self.edge(draws)
        return low + splitmix64(draws + self.key) % (self.edge(draws + 1) - low)

    def below(self, numbers: np.ndarray) -> np.ndarray:
        """Count how many draws gave less than each."""
        first = np.maximum((numbers * (self.count / self.total)).astype(np.int64) - 2, 0)
        near = first[:, None] + np.arange(4)  # the stretch that holds the number is among these
        return first + ((near < self.count) & (self.at(near) < numbers[:, None])).sum(axis=1)


def splitmix64(counters: np.ndarray) -> np.ndarray:
    """Hash by SplitMix64 (Steele, Lea and Flood, 2014), less one bit so that it is never negative."""
    bits = counters.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> 31)) >> 1).astype(np.int64)
