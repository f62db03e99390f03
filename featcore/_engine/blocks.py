"""Blocks of rows, and summing statistics over them in a fixed order.

A block is a range of row numbers that depends only on the rows' width. Statistics merge with ``+``
over one fixed binary tree, so the result does not depend on who computed which part of it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np

from featcore._base import threaded_map
from featcore._engine.rows import Rows
from featcore._torch import batch_rows, current_device

S = TypeVar("S")

Task = Callable[[np.ndarray, int], S]
"""From a block's rows and the number of its first row, to statistics that merge with ``+``."""


def block_rows(n_features: int) -> int:
    """Return a block's rows, a power of two: about 2 MiB of float32, and 2,048 to 8,192 while those fit in 64 MiB."""
    rows = min(max(2**19 // n_features, 2_048), 8_192, max(2**24 // n_features, 1))
    return 1 << (rows.bit_length() - 1)


def all_blocks(shape: tuple[int, int]) -> range:
    return range(-(-shape[0] // block_rows(shape[1])))


class MergeTree(Generic[S]):
    """Adds neighbours, then neighbouring pairs, and so on, holding one partial sum for each level."""

    def __init__(self, stack: Iterable[tuple[int, S]] = ()) -> None:
        self.stack: list[tuple[int, Any]] = list(stack)

    def add(self, part: S, size: int = 1) -> None:
        """Add the next part, or the sum of an aligned run of ``size`` = 2ⁿ parts: the tree is the same."""
        while self.stack and self.stack[-1][0] == size:
            size, part = 2 * size, self.stack.pop()[1] + part
        self.stack.append((size, part))

    def total(self) -> S:
        total = self.stack[-1][1]
        for _, part in self.stack[-2::-1]:
            total = part + total
        return total


def merge_tree(parts: Iterable[S]) -> S:
    tree = MergeTree[S]()
    for part in parts:
        tree.add(part)
    return total.finished() if isinstance(total := tree.total(), _WaitingRows) else total


def in_batches(function: Callable[[np.ndarray], S], rows: np.ndarray) -> S:
    """Call a function whose results add up over rows, for `merge_tree` to add.

    A block is too little for a device. So there the rows wait until that has merged them into a batch, while other
    threads read on.
    """
    return cast(S, _WaitingRows(function, (rows,), ())) if current_device() else function(rows)


@dataclass(frozen=True)
class _WaitingRows:
    function: Callable[[np.ndarray], Any]
    waiting: tuple[np.ndarray, ...]
    sums: tuple[Any, ...]  # of the rows that have had their turn: one, or none

    def __add__(self, other: "_WaitingRows") -> "_WaitingRows":
        sums = self.sums + other.sums
        both = _WaitingRows(self.function, self.waiting + other.waiting, sums and (merge_tree(sums),))
        is_enough = both.waiting and 2 * sum(map(len, both.waiting)) > batch_rows(both.waiting[0].shape[1])
        return _WaitingRows(self.function, (), (both.finished(),)) if is_enough else both

    def finished(self) -> Any:
        return merge_tree([*self.sums, *([self.function(np.concatenate(self.waiting))] if self.waiting else [])])


def reduce_blocks(rows: Rows, task: Task[S], blocks: Sequence[int], threads: int = 1) -> S:
    size = block_rows(rows.shape[1])

    def one(block: int) -> S:
        start = block * size
        return task(rows.read(start, min(start + size, rows.shape[0])), start)

    return merge_tree(threaded_map(one, blocks, max(threads, 2) if current_device() else threads))
