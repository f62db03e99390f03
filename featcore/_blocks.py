"""The block protocol: every learner is a sum over blocks of rows, whichever engine does the summing.

A block is a range of row numbers that depends only on the rows' width. Statistics merge with ``+``
over one fixed binary tree, so the result does not depend on who computed which part of it.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from featcore._rows import Rows
from featcore._threads import serial_blas, threaded_map

S = TypeVar("S")
T = TypeVar("T")

Task = Callable[[np.ndarray, int], S]
"""From a block's rows and the number of its first row, to statistics that merge with ``+``."""

State = dict[str, np.ndarray]
"""All that a learner carries from one step to the next."""

CHAIN_WORK = 2**34
"""Steps on gathered rows are chained in one job, until rows times parameters come to this: a second or two."""


class Record:
    """A dataclass of arrays and numbers that is a learner's `State`."""

    @classmethod
    def of(cls, state: State) -> Self:
        return cls(**{name: value if value.ndim else value.item() for name, value in state.items()})

    def state(self) -> State:
        return {name: np.asarray(value) for name, value in vars(self).items()}


def block_rows(n_features: int) -> int:
    """A power of two: about 2 MiB of float32, and from 2,048 to 8,192 rows while those fit in 64 MiB."""
    rows = min(max(2**19 // n_features, 2_048), 8_192, max(2**24 // n_features, 1))
    return 1 << (rows.bit_length() - 1)


def all_blocks(shape: tuple[int, int]) -> range:
    return range(-(-shape[0] // block_rows(shape[1])))


class Tree(Generic[S]):
    """Adds neighbours, then neighbouring pairs, and so on, holding one partial sum for each level."""

    def __init__(self, stack: Iterable[tuple[int, S]] = ()) -> None:
        self.stack: list[tuple[int, Any]] = list(stack)

    def add(self, part: S, size: int = 1) -> None:
        """The next part, or the sum of an aligned run of ``size`` = 2ⁿ parts: the tree is the same."""
        while self.stack and self.stack[-1][0] == size:
            size, part = 2 * size, self.stack.pop()[1] + part
        self.stack.append((size, part))

    def total(self) -> S:
        total = self.stack[-1][1]
        for _, part in self.stack[-2::-1]:
            total = part + total
        return total


def merge_tree(parts: Iterable[S]) -> S:
    tree = Tree[S]()
    for part in parts:
        tree.add(part)
    return tree.total()


def reduce_blocks(rows: Rows, task: Task[S], blocks: Sequence[int], threads: int = 1) -> S:
    size = block_rows(rows.shape[1])

    def one(block: int) -> S:
        start = block * size
        return task(rows.read(start, min(start + size, rows.shape[0])), start)

    return merge_tree(threaded_map(one, blocks, threads))


class Selection(Hashable, Protocol):
    """A bounded choice of rows, which an engine gathers in one place."""

    def blocks(self) -> Sequence[int]: ...

    def pick(self, rows: np.ndarray, start: int) -> list[np.ndarray]: ...

    def arrange(self, picked: list[np.ndarray]) -> np.ndarray: ...


class Engine(Protocol):
    """What a learner may ask of a dataset."""

    @property
    def rows(self) -> Rows: ...

    def reduce(self, task: Task[S], blocks: Sequence[int]) -> S:
        """Map the task over these blocks, and merge in this order."""

    def on_selection(self, selection: Selection, job: Callable[[np.ndarray, int], T]) -> T:
        """Call ``job(selected rows, threads)`` where the rows are. Recent selections are kept gathered."""


class Learner(Protocol):
    def start(self, engine: Engine) -> State: ...

    def step(self, engine: Engine, state: State) -> State: ...

    def progress(self, state: State) -> tuple[int, int]:
        """Rows done, and rows planned. The learner has finished when they are equal."""


class Keeper(Protocol):
    """Where a learner's state outlives its process."""

    def last_state(self) -> State | None: ...

    def keep_state(self, state: State) -> None:
        """It may be stored later, so no step changes a state's arrays in place."""


def train(
    learner: Learner, engine: Engine, watch: Callable[[int, int], None] | None = None, keeper: Keeper | None = None
) -> State:
    with serial_blas():
        state = keeper.last_state() if keeper else None
        while True:
            if state is not None:
                done, planned = learner.progress(state)
                if watch:
                    watch(done, planned)
                if done >= planned:
                    return state
            state = learner.start(engine) if state is None else learner.step(engine, state)
            if keeper:
                keeper.keep_state(state)


class Gathered:
    """The latest selection of each kind, such as a learner's sample and its present window of rows."""

    def __init__(self) -> None:
        self._latest: dict[type, tuple[Selection, Any]] = {}

    def get(self, selection: Selection, gather: Callable[[], T]) -> T:
        kind = type(selection)
        if kind not in self._latest or self._latest[kind][0] != selection:
            self._latest.pop(kind, None)  # first, so that two are never held at once
            self._latest[kind] = selection, gather()
        return self._latest[kind][1]


class ThreadEngine:
    """Threads over an array."""

    def __init__(self, rows: Rows, threads: int) -> None:
        self.rows, self._threads = rows, threads
        self._gathered = Gathered()

    def reduce(self, task: Task[S], blocks: Sequence[int]) -> S:
        return reduce_blocks(self.rows, task, blocks, self._threads)

    def on_selection(self, selection: Selection, job: Callable[[np.ndarray, int], T]) -> T:
        def gather() -> np.ndarray:
            return selection.arrange(self.reduce(selection.pick, selection.blocks()))

        return job(self._gathered.get(selection, gather), self._threads)
