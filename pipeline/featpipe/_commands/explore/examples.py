"""Looking up the rows that a tally chose: each one's file, position and label, and the labels beside it."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from featcore._base import InputError
from featpipe._base import abbreviate
from featpipe._cluster import StageContext
from featpipe._commands.explore.coded_model import StoredCodes
from featpipe._storage import read_labels

_LABEL_LENGTH = 256
"""A label may be a whole document."""


class RowInContext(NamedTuple):
    file: str
    position: tuple[int, ...]
    label: str | None
    before: tuple[str, ...]  # the labels of the rows before it, in its file and its sequence
    after: tuple[str, ...]
    lacks_start: bool = False  # whether `before` is short because the run left out its sequence's first positions


@dataclass(frozen=True)
class LabelChoice:
    column: int | None  # None if the codes have no labels
    reach: int  # the neighbours on each side

    @classmethod
    def of(cls, codes: StoredCodes, column: str | int | None, context: int | None, wants_ids: bool) -> "LabelChoice":
        """Settle the column: by default the first, or for a tokenizer the first of whole numbers."""
        names = codes.label_names
        if not names and column is None and not wants_ids:
            return cls(None, 0)
        read = partial(read_labels, codes.store, 0, 64, model=codes.model_id)
        read(column=0 if column is None else column)  # which refuses a column that is not there
        places = range(len(names)) if column is None else [names.index(column) if isinstance(column, str) else column]
        if wants_ids and not (places := [at for at in places if all(map(str.isdecimal, read(column=at)))]):
            asked = abbreviate(list(map(repr, names if column is None else [column])))
            raise InputError(f"a tokenizer needs token ids, and the labels {asked} are not whole numbers")
        return cls(places[0], (8 if codes.has_sequences or wants_ids else 0) if context is None else context)


def look_up(
    context: StageContext, codes: StoredCodes, rows: np.ndarray, labels: LabelChoice
) -> dict[int, RowInContext]:
    """Describe these rows, which are rising. Only the pieces that hold any are read, and not their codes."""
    groups = np.split(rows, np.flatnonzero(np.diff(rows // codes.piece_rows)) + 1) if len(rows) else []
    size = max(len(groups) // (4 * context.workers.n_tasks), 1)
    tasks = [groups[at : at + size] for at in range(0, len(groups), size)]
    context.progress.begin(len(rows), "examples")
    calls = [partial(_look_up, codes, task, labels) for task in tasks]
    found = context.each("examples", calls, [sum(map(len, task)) for task in tasks])
    return dict(zip(rows.tolist(), (each for part in found for each in part), strict=True))


def _look_up(codes: StoredCodes, groups: list[np.ndarray], choice: LabelChoice) -> list[RowInContext]:
    return [each for rows in groups for each in _look_up_neighbours(codes, rows, choice)]


def _look_up_neighbours(codes: StoredCodes, rows: np.ndarray, choice: LabelChoice) -> list[RowInContext]:
    reach = choice.reach
    start, stop = max(int(rows[0]) - reach, 0), min(int(rows[-1]) + reach + 1, codes.shape[0])
    files, positions = codes.origins(start, stop)
    places = (rows - start).tolist()
    if choice.column is None:
        return [RowInContext(files[at], tuple(positions[at].tolist()), None, (), ()) for at in places]
    stored = read_labels(codes.store, start, stop, model=codes.model_id, column=choice.column)
    labels, sequences = [label[:_LABEL_LENGTH] for label in stored.tolist()], np.array(positions)[:, :-1]
    is_new = (files[1:] != files[:-1]) | (sequences[1:] != sequences[:-1]).any(axis=1)
    edges = np.concatenate([[0], np.flatnonzero(is_new) + 1, [stop - start]])
    owners = np.searchsorted(edges, places, "right")
    return [
        RowInContext(
            files[at],
            tuple(positions[at].tolist()),
            labels[at],
            tuple(labels[max(at - reach, first) : at]),
            tuple(labels[at + 1 : min(at + 1 + reach, end)]),
            at - first < reach and bool(positions[first][-1] > 0),
        )
        for at, first, end in zip(places, edges[owners - 1].tolist(), edges[owners].tolist(), strict=True)
    ]
