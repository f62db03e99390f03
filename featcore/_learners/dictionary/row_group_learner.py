"""Learning a dictionary from groups of rows that share their atoms.

Blocks and samples would cut through the groups, so the rows are held in memory, and whole groups are held out,
shuffled and coded. The updates, the reviews and the stopping rule are those of `DictionaryLearner`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np

from featcore._base import threaded_map
from featcore._coding import RowGroups, in_whole_groups
from featcore._engine import MAX_HELD_OUT, Engine, Rows, RowsAtHand, State, generator, merge_tree
from featcore._learners.dictionary.learner import CHAIN_ROWS, DictionaryLearner, refuse_blank
from featcore._learners.dictionary.rules import DictionaryState
from featcore._learners.dictionary.statistics import StepStatistics

S = TypeVar("S")

_PART_ROWS = 1_024


@dataclass(frozen=True)
class GroupedRows(RowsAtHand):
    """Holds rows that are sorted by group. It hands a task whole groups, and their ``starts``."""

    labels: np.ndarray

    def reduce(self, task: Callable[..., S], parts: Sequence[Any]) -> S:
        places = np.concatenate(
            [np.arange(each.start, each.stop) if isinstance(each, slice) else each for each in parts]
        )
        pieces = in_whole_groups(RowGroups.runs(self.labels[places]).starts, _PART_ROWS)
        return merge_tree(
            threaded_map(lambda each: task(self.rows[places[each[0]]], starts=each[1]), pieces, self.threads)
        )


@dataclass(frozen=True)
class RowGroupLearner(DictionaryLearner):
    data: GroupedRows = field(kw_only=True)  # the held-out groups come first

    @classmethod
    def of(cls, plain: DictionaryLearner, rows: Rows, labels: Any, threads: int) -> Self:
        """Read the rows, shuffle their groups, and hold out as many whole ones as fit in the share."""
        plan, groups = plain.schedule, RowGroups.of(labels, rows.shape[0])
        groups = groups.rows_of(generator(plan.seed, "row groups").permutation(len(groups.starts) - 1))
        wanted = min(rows.shape[0] * plan.validation_fraction, MAX_HELD_OUT)
        n_held = int(groups.starts[groups.starts <= wanted][-1])
        numbers = np.repeat(np.arange(len(groups.starts) - 1), np.diff(groups.starts))
        data = GroupedRows(rows.read(0, rows.shape[0])[groups.places], threads, numbers)
        plan = replace(plan, validation_fraction=0.0, gather_all=True, n_given=n_held)
        return cls(plain.rules, plan, plain.tol, data=data)

    def start(self, engine: Engine) -> State:
        rows, seed = self.data.rows[self.sample.n_held :], self.schedule.seed
        refuse_blank(rows, "training")
        now = self.rules.begin(rows[generator(seed, "first rows").permutation(len(rows))], seed, self.attempt)
        self._judge(now, self.data)
        return now.state()

    def step(self, engine: Engine, state: State) -> State:
        now, n_held = DictionaryState.of(state), self.sample.n_held
        epoch, until, groups = now.epoch, now.seen + CHAIN_ROWS, RowGroups.runs(self.data.labels[n_held:])
        groups = groups.rows_of(generator(self.schedule.seed, "epoch", epoch).permutation(len(groups.starts) - 1))
        places = n_held + groups.places

        def sum_all(at: DictionaryState) -> StepStatistics:
            return self.data.reduce(self.rules.mapper(at), [places])

        while now.epoch == epoch and now.seen < until and not self._finished(now):
            wanted = now.sample_used + self._next_size(now, len(places) - now.sample_used)
            stop = int(groups.starts[np.searchsorted(groups.starts, wanted)])
            now = self._absorb(now, self.data.reduce(self.rules.mapper(now), [places[now.sample_used : stop]]))
            now.sample_used = stop
            if stop == len(places):
                now.next_epoch()
            if self._check_is_due(now):
                now = self._replace(now, self._check(now, self.data), sum_all)
        return now.state()
