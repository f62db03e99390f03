"""The `Engine` interface, through which learners reach their rows, and the engine for an array in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from featcore._base import check_count
from featcore._engine.blocks import Task, all_blocks, reduce_blocks
from featcore._engine.gathered import Gathered, RowsAtHand
from featcore._engine.rows import Rows
from featcore._engine.sampling import Sample, seed_of

S = TypeVar("S")
T = TypeVar("T")


class Selection(Hashable, Protocol):
    """Describes a bounded choice of rows, which an engine gathers in one place."""

    def blocks(self) -> Sequence[int]: ...

    def pick(self, rows: np.ndarray, start: int) -> list[np.ndarray]: ...

    def arrange(self, picked: list[np.ndarray]) -> np.ndarray: ...


class Engine(ABC):
    """Runs a learner's work where the rows are: on threads over an array, or on Dask workers over files.

    Attributes
    ----------
    rows : Rows
        The dataset, preprocessed.
    """

    rows: Rows

    @property
    def blocks(self) -> range:
        """The indices of all blocks. A block is a few thousand consecutive rows."""
        return all_blocks(self.rows.shape)

    @abstractmethod
    def reduce(self, task: Task[S], blocks: Sequence[int] | None = None) -> S:
        """Map ``task(rows, first_row_index)`` over ``blocks``, by default all, and sum the results with ``+``.

        The order of the additions is fixed, so the sum is bit-identical on any number of workers.
        """

    def sample(self, n_rows: int, random_state: int | None = None) -> np.ndarray:
        """Return up to ``n_rows`` rows from across the dataset, shuffled. They must fit in this process's memory."""
        check_count("n_rows", n_rows)
        shape = self.rows.shape
        return self.on_selection(Sample(shape, seed_of(random_state), min(int(n_rows), shape[0]), 0), _copied)

    @abstractmethod
    def on_selection(self, selection: Selection, job: Callable[[np.ndarray, int], T]) -> T:
        """Call ``job(selected rows, threads)`` where the rows are. It serves the built-in learners, and may change."""

    def close(self) -> None:
        """Remove whatever it has stored. Whoever made the engine calls this, and never a learner."""
        return

    def _gathered(self, selection: Selection) -> Gathered:
        """Gather a selection, for work on it that is worth sharing out."""
        return self.on_selection(selection, RowsAtHand)


def _copied(rows: np.ndarray, threads: int) -> np.ndarray:
    return rows.copy()


class SelectionCache:
    """Keeps the latest selection of each kind, such as a learner's sample and its present window of rows."""

    def __init__(self) -> None:
        self._latest: dict[type, tuple[Selection, Any]] = {}

    def get(self, selection: Selection, gather: Callable[[], T]) -> T:
        kind = type(selection)
        if kind not in self._latest or self._latest[kind][0] != selection:
            self._latest.pop(kind, None)  # first, so that two are never held at once
            self._latest[kind] = selection, gather()
        return self._latest[kind][1]


class ThreadEngine(Engine):
    """Runs a learner's work on threads, over an array."""

    def __init__(self, rows: Rows, threads: int) -> None:
        self.rows, self._threads = rows, threads
        self._selections = SelectionCache()

    def reduce(self, task: Task[S], blocks: Sequence[int] | None = None) -> S:
        return reduce_blocks(self.rows, task, self.blocks if blocks is None else blocks, self._threads)

    def on_selection(self, selection: Selection, job: Callable[[np.ndarray, int], T]) -> T:
        def gather() -> np.ndarray:
            return selection.arrange(self.reduce(selection.pick, selection.blocks()))

        return job(self._selections.get(selection, gather), self._threads)
