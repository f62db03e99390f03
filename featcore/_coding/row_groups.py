"""Groups of rows that share their atoms."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from featcore._base import InputError


@dataclass(frozen=True, eq=False)
class RowGroups:
    order: np.ndarray | None  # the rows' numbers, group by group; None if each group's rows are already together
    starts: np.ndarray  # where each group begins in that order, and the last ends

    @classmethod
    def of(cls, labels: Any, n_rows: int) -> Self:
        try:
            labels = np.asarray(labels)
            if labels.shape != (n_rows,):
                raise InputError(
                    f"row_groups must have a label for each row, ({n_rows},), not the shape {labels.shape}"
                )
            if (labels != labels).any():
                raise InputError("row_groups has NaN for a label; give a row that is in no group a label of its own")
            starts = _runs(labels)
            if len(np.unique(labels[starts[:-1]])) == len(starts) - 1:
                return cls(None, starts)
            order = np.argsort(labels, kind="stable")
        except InputError:
            raise
        except (TypeError, ValueError):
            raise InputError("the labels in row_groups must all be numbers, or all be text") from None
        return cls(order, _runs(labels[order]))

    @classmethod
    def runs(cls, labels: np.ndarray) -> Self:
        """Take each run of equal labels as a group."""
        return cls(None, _runs(labels))

    @property
    def places(self) -> np.ndarray:
        """The rows' numbers, group by group."""
        return np.arange(self.starts[-1]) if self.order is None else self.order

    def rows_of(self, groups: np.ndarray) -> Self:
        """Return these groups alone, in this order."""
        sizes = np.diff(self.starts)[groups]
        starts = np.concatenate([[0], np.cumsum(sizes)])
        places = np.repeat(self.starts[groups] - starts[:-1], sizes) + np.arange(starts[-1])
        return type(self)(places if self.order is None else self.order[places], starts)


def _runs(labels: np.ndarray) -> np.ndarray:
    changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
    return np.concatenate([[0], changes, [len(labels)]]) if len(labels) else np.zeros(1, np.int64)


def in_whole_groups(starts: np.ndarray, height: int) -> list[tuple[slice, np.ndarray]]:
    """Cut rows into parts of about this height, each with its own starts. There is always at least one."""
    edges = np.unique([*np.searchsorted(starts, np.arange(0, starts[-1], height)), len(starts) - 1]).tolist()
    pairs = zip(edges, edges[1:] or edges, strict=False)
    return [(slice(int(starts[a]), int(starts[b])), starts[a : b + 1] - starts[a]) for a, b in pairs]
