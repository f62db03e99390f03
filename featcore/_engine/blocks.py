"""Blocks of rows, and summing statistics over them in a fixed order.

A block is a range of row numbers that depends only on the rows' width. Statistics merge with ``+``
over one fixed binary tree, so the result does not depend on who computed which part of it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from featcore._base import threaded_map
from featcore._engine.rows import Rows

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
    return tree.total()


def reduce_blocks(rows: Rows, task: Task[S], blocks: Sequence[int], threads: int = 1) -> S:
    size = block_rows(rows.shape[1])

    def one(block: int) -> S:
        start = block * size
        return task(rows.read(start, min(start + size, rows.shape[0])), start)

    return merge_tree(threaded_map(one, blocks, threads))
