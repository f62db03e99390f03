"""Adam on a stream, whose end is never known.

Two things stand in for what a fit gets from knowing all of its rows. Earlier rows are replayed from a uniform sample of
the stream, in place of further passes. And the result is a running average of the parameters, in place of slowing to a
stop: polynomial-decay averaging (Shamir and Zhang 2013).
"""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from featcore._engine import RowsAtHand, generator
from featcore._learners.descent.mini_batch import AdamState, MiniBatchAdam
from featcore._learners.descent.problem import Problem, beside, over_rows

_NEVER = 2**62

_REPLAY, _MOST_PASSES = 256, 100
"""A stream of n batches takes ``_REPLAY·√n`` more steps on replayed rows, but makes no more passes than a fit."""

_RECENCY = 16
"""The average is of about the last one part in so many of the steps."""

_FITTED_STEPS = 2_000
"""In the average, parameters that were learned before count as if so many steps had led to them."""

_AVERAGED_STEPS = 4
"""The average is brought up to date after so many, since that touches every parameter."""


@dataclass
class Reservoir:
    """Keeps a uniform sample of at most ``capacity`` of the rows that it is given (Vitter's algorithm R)."""

    rows: np.ndarray
    capacity: int
    n_given: int = 0

    def add(self, rows: np.ndarray, random: np.random.Generator) -> None:
        if room := self.capacity - len(self.rows):
            self.rows = np.concatenate([self.rows, rows[:room]])
        places = random.integers(self.n_given + 1 + np.arange(len(rows))[room:])
        self.rows[places[places < self.capacity]] = rows[room:][places < self.capacity]
        self.n_given += len(rows)


@dataclass
class StreamingAdam:
    """Holds all that Adam carries from one part of a stream to the next. ``average`` is the result so far."""

    now: AdamState
    average: np.ndarray
    n_before: int  # the rows that the first parameters were learned from
    history: list[tuple[int, float]] = field(default_factory=list)  # rows so far, and the objective of the next ones

    @classmethod
    def starting_at(cls, problem: Problem, x: np.ndarray, n_before: int = 0) -> Self:
        return cls(AdamState(x, problem.first_moments(x), np.empty((0, 3)), _NEVER, _NEVER), x.copy(), n_before)

    def learn(
        self, adam: MiniBatchAdam, fresh: np.ndarray, earlier: Reservoir, passes: float | None, threads: int
    ) -> None:
        """Take steps on fresh rows, mixed with rows from a reservoir that has just been given them too.

        With ``passes``, so many rows are stepped on for each fresh one.
        """
        now, n_rows = self.now, self.n_before + earlier.n_given
        if not self.history or n_rows - len(fresh) >= 1.1 * self.history[-1][0]:
            unseen = over_rows(adam.problem, fresh[:2_048], threads)
            self.history.append((n_rows - len(fresh), adam.problem.value(self.average, unseen)))
        # Whatever was learned before would be lost by going over a few new rows again and again.
        may_replay = len(earlier.rows) >= min(self.n_before, adam.problem.enough_rows)
        planned = [_rows_to_step_on(count, adam.batch_size, passes) for count in (n_rows - len(fresh), n_rows)]
        left, used = planned[1] - planned[0], 0
        left = left if may_replay else min(left, len(fresh))
        random, total, averaged_at = generator(adam.sample.seed, "stream", n_rows), left, now.n_steps
        while left:
            usual = min(adam.step_rows(now), n_rows)
            size = left if left < 1.5 * usual else usual
            left -= size
            new = fresh[used : (used := min(len(fresh) * (total - left) // total, used + size))]
            rows = np.concatenate([new, earlier.rows[random.integers(len(earlier.rows), size=size - len(new))]])
            # Adam's steps are as long for one row as for many.
            paced = adam if size >= usual else replace(adam, learning_rate=adam.learning_rate * size / usual)
            paced.update(now, over_rows(adam.problem, rows, threads), size, threads)
            if len(earlier.rows) >= min(adam.problem.enough_rows, earlier.capacity):
                adam.revive_if_due(now, RowsAtHand(earlier.rows, threads), range(len(earlier.rows)))
            if now.n_steps - averaged_at == _AVERAGED_STEPS or not left:
                self._average(now.n_steps - averaged_at)
                averaged_at = now.n_steps
        now.kept.clear()

    def _average(self, n_steps: int) -> None:
        age = self.now.n_steps + (_FITTED_STEPS if self.n_before else 0)
        self.average = beside(self.now.x, self.average)
        self.average += min(n_steps * _RECENCY / age, 1) * (self.now.x - self.average)


def _rows_to_step_on(n_rows: int, batch_size: int, passes: float | None) -> int:
    """Return how many rows have been stepped on, counting repeats, by the time that a stream has given so many."""
    if passes:
        return math.ceil(passes * n_rows)
    return min(n_rows + math.ceil(_REPLAY * math.sqrt(n_rows * batch_size)), _MOST_PASSES * n_rows)
