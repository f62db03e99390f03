"""A bounded choice of rows that is held in one place, and the ways to work on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from featcore._base import threaded_map
from featcore._engine.blocks import merge_tree

S = TypeVar("S")
T = TypeVar("T")

Part = slice | np.ndarray
"""Some of the rows, by their places."""


class Gathered(ABC):
    """Runs work on gathered rows. Results have the same bits wherever the rows are, and whoever helps."""

    @abstractmethod
    def run(self, job: Callable[[np.ndarray, int], T]) -> T:
        """Call ``job(rows, threads)`` where the rows are."""

    @abstractmethod
    def reduce(self, task: Callable[[np.ndarray], S], parts: Sequence[Part]) -> S:
        """Share out these parts of the rows, call ``task`` on each, and add the results as `Engine.reduce` does."""

    @abstractmethod
    def map(self, function: Callable[[S], T], items: Sequence[S]) -> list[T]:
        """Share out work that needs no rows among the same helpers."""


@dataclass(frozen=True)
class RowsAtHand(Gathered):
    """Holds rows in this process, and shares work among threads."""

    rows: np.ndarray
    threads: int

    def run(self, job: Callable[[np.ndarray, int], T]) -> T:
        return job(self.rows, self.threads)

    def reduce(self, task: Callable[[np.ndarray], S], parts: Sequence[Part]) -> S:
        return merge_tree(threaded_map(lambda part: task(self.rows[part]), parts, self.threads))

    def map(self, function: Callable[[S], T], items: Sequence[S]) -> list[T]:
        return list(threaded_map(function, items, self.threads))


def in_parts(places: range | np.ndarray, size: int) -> list[Part]:
    """Cut row numbers into parts of this size. There is always at least one."""
    parts = (places[start : start + size] for start in range(0, max(len(places), 1), size))
    return [slice(part.start, part.stop) if isinstance(part, range) else part for part in parts]
