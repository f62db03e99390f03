"""Adam on mini-batches: a steady pace until the held-out objective levels off, then slowing to a stop.

Steps that are too small to share out are chained on gathered rows: the whole dataset if it fits in
the sample, else a shuffled window of blocks from all over it. Larger steps are shared among the workers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from featcore._engine import (
    CHAIN_WORK,
    MIXED_BLOCKS,
    BlockWindow,
    Engine,
    Gathered,
    RowsAtHand,
    Sample,
    Selection,
    State,
    StateRecord,
    block_rows,
    generator,
    mixed_blocks,
)
from featcore._learners.descent.problem import FLOOR, AdamStep, Average, Problem, beside, over_blocks, over_gathered
from featcore._torch import is_on_device

_STEADY = 0.75
"""The share of training that is at full pace. Units are revived only in that part."""

_WARM_UP = 50
_LEAST_STEPS = 1_000
"""A network can lie still for a while before it starts to learn."""

_GROWTH = 4_096
"""An automatic step takes one row for every so many that have been seen."""

_WIDE_START, _WIDE_GROWTH = 2**19, 256
"""A wide problem's steps grow faster once so many rows have been seen. Until then, their number is what counts."""

_SHARED_ROWS = 8_192
"""A wide problem's step of so many rows outlasts the sending of its weights. Both grow with their number."""

_WIDE_CHAIN_ROWS = 2**15
_ROWS_A_SCORED_ROW = 4


@dataclass
class AdamState(StateRecord):
    x: np.ndarray
    moments: np.ndarray  # running means of the gradient and of its square
    history: np.ndarray  # at each check: rows seen, and the objective of held-out rows and of some training rows
    slowing_from: int  # in rows seen
    end: int
    n_steps: int = 0
    seen: int = 0
    epoch: int = 0
    used: int = 0  # of this epoch's rows, or of its blocks
    checked_at: int = 0  # in steps
    revived_at: int = 0
    revived: int = 0
    converged: bool = False

    def __post_init__(self) -> None:
        self.kept: dict[str, Any] = {}  # see `AdamStep`; it is never stored

    def state(self) -> State:
        return {name: value for name, value in super().state().items() if name != "kept"}


def shares_wide_steps(budget: int, batch_size: int) -> bool:
    """Say whether a wide problem's steps may grow large enough to be shared, within a budget of so many rows."""
    return max(batch_size, (budget - _WIDE_START) // _WIDE_GROWTH) >= _SHARED_ROWS


_Work = Callable[[AdamState, Gathered], None]
"""Changes a state in place."""


@dataclass(frozen=True)
class MiniBatchAdam:
    problem: Problem
    sample: Sample
    dtype: np.dtype
    budget: int  # in rows
    batch_size: int
    growing: bool
    learning_rate: float
    tol: float

    def start(self, engine: Engine) -> State:
        return engine.on_selection(self.sample, self._begin)

    def progress(self, state: State) -> tuple[int, int]:
        return min(int(state["seen"]), int(state["end"])), int(state["end"])

    def latest_objective(self, state: State) -> float | None:
        return state["history"][-1, 1] if len(state["history"]) else None

    def step(self, engine: Engine, state: State) -> State:
        sample, now = self.sample, AdamState.of(state)
        if sample.is_whole:
            return self._on(engine, sample, self._steps_on_sample, state, self._is_shared(now))
        order = mixed_blocks(sample.shape, sample.seed, now.epoch)[now.used :]
        wanted = round(self.step_rows(now) / block_rows(sample.shape[1]))
        count = max(wanted, MIXED_BLOCKS)
        blocks = order if len(order) < 1.5 * count else order[:count]  # no stub at the end
        if wanted < MIXED_BLOCKS:
            window = BlockWindow(sample, tuple(blocks), now.epoch, True)
            steps = partial(self._steps_on_window, sample.n_train_in(blocks))
            now = AdamState.of(self._on(engine, window, steps, state, self._is_shared(now)))
        else:
            now = _own(state)
            self.update(now, over_blocks(self.problem, engine, blocks, sample), sample.n_train_in(blocks))
        now.epoch, now.used = (now.epoch + 1, 0) if len(blocks) == len(order) else (now.epoch, now.used + len(blocks))
        if self._check_is_due(now):
            return self._on(engine, sample, self._check_and_revive, now.state(), self.problem.is_wide)
        return now.state()

    def _on(self, engine: Engine, selection: Selection, work: _Work, state: State, shared: bool) -> State:
        """Do work on a selection: all where its rows are, or else from here, with the rows shared among the workers."""
        if shared:
            return _work_on(work, state, engine._gathered(selection))
        return engine.on_selection(selection, partial(_work_there, work, state))

    def step_rows(self, now: AdamState) -> int:
        if not self.growing:
            return self.batch_size
        later = (now.seen - _WIDE_START) // _WIDE_GROWTH if self.problem.is_wide else 0
        return max(self.batch_size, now.seen // _GROWTH, later)

    def _is_shared(self, now: AdamState) -> bool:
        return self.problem.is_wide and self.step_rows(now) >= _SHARED_ROWS

    def _begin(self, sample: np.ndarray, threads: int) -> State:
        rows = self.problem.prepare(sample[self.sample.n_held :][: self.problem.first_rows])
        x = self.problem.first(rows, generator(self.sample.seed, "start")).astype(self.dtype)
        moments = self.problem.first_moments(x)
        now = AdamState(x, moments, np.empty((0, 3)), math.ceil(_STEADY * self.budget), self.budget)
        self._check(now, RowsAtHand(sample, threads))
        return now.state()

    def _steps_on_sample(self, now: AdamState, sample: Gathered) -> None:
        training = range(self.sample.n_held, self.sample.size)
        n_rows = _WIDE_CHAIN_ROWS if self.problem.is_wide else max(CHAIN_WORK // len(now.x), 1)
        until, order = min(now.seen + n_rows, now.end), None
        while now.seen < min(until, now.end):
            if order is None or now.used == 0:
                order = training.start + generator(self.sample.seed, "epoch", now.epoch).permutation(len(training))
            batch = order[now.used :][: self._next_size(now, len(training) - now.used)]
            self._step_on(now, sample, batch, training)
            now.used += len(batch)
            if now.used == len(training):
                now.epoch, now.used = now.epoch + 1, 0
            if self._check_is_due(now):
                self._check(now, sample)

    def _steps_on_window(self, n_rows: int, now: AdamState, window: Gathered) -> None:
        used = 0
        while used < n_rows and now.seen < now.end:
            size = self._next_size(now, n_rows - used)
            self._step_on(now, window, range(used, used + size), range(n_rows))
            used += size

    def _next_size(self, now: AdamState, left: int) -> int:
        size = self.step_rows(now)
        return left if left < 1.5 * size else size

    def _step_on(self, now: AdamState, rows: Gathered, batch: range | np.ndarray, training: range) -> None:
        threads = rows.threads if isinstance(rows, RowsAtHand) else 1
        self.update(now, over_gathered(self.problem, rows, batch), len(batch), threads)
        if len(training) >= self.problem.enough_rows or not self.problem.is_wide or self.sample.is_whole:
            self.revive_if_due(now, rows, training)

    def update(self, now: AdamState, average: Average, n_rows: int, threads: int = 1) -> None:
        now.n_steps += 1
        if (x := self.problem.placed(now.x)) is not now.x:
            now.x = x
            now.kept.clear()
        now.moments = beside(now.x, now.moments)
        pace = min(1, now.n_steps / _WARM_UP, (now.end - now.seen) / max(now.end - now.slowing_from, 1))
        now.x = self.problem.descend(
            now.x, average, AdamStep(now.moments, self.learning_rate * pace, now.n_steps, threads, now.kept)
        )
        now.seen += n_rows

    def revive_if_due(self, now: AdamState, rows: Gathered, training: range) -> None:
        count = self.problem.enough_rows
        interval = max(100, now.n_steps // 10, 4 * count // self.step_rows(now))
        if now.seen < now.slowing_from and now.n_steps - now.revived_at >= interval:
            picks = (
                training.start + generator(self.sample.seed, "revive", now.n_steps).permutation(len(training))[:count]
            )
            units, x = rows.run(partial(_revived, self.problem, now.x, picks))
            if x is not None:
                now.x = x if is_on_device(x) else np.require(x, requirements="W")
                self.problem.forget(now.moments, units)
                now.kept.clear()
            now.revived, now.revived_at = now.revived + len(units), now.n_steps

    def _check_is_due(self, now: AdamState) -> bool:
        since = now.n_steps - now.checked_at
        enough = since >= min(100, self.budget // (20 * self.batch_size)) and since >= now.n_steps // 10
        if self.problem.is_wide:  # a check may cost only a small share of the steps between two
            enough &= now.seen - now.history[-1, 0] >= _ROWS_A_SCORED_ROW * sum(map(len, self._scored_rows))
        return enough or now.seen >= now.end

    @property
    def _scored_rows(self) -> tuple[range, range]:
        """The places in the sample of the held-out rows, and of some training rows, which must do if none is held."""
        everyone = range(self.sample.size)
        return everyone[: self.sample.n_held or 4_096], everyone[self.sample.n_held :][:2_048]

    def _check_and_revive(self, now: AdamState, sample: Gathered) -> None:
        self._check(now, sample)
        self.revive_if_due(now, sample, range(self.sample.n_held, self.sample.size))

    def _check(self, now: AdamState, sample: Gathered) -> None:
        found = [self.problem.value(now.x, over_gathered(self.problem, sample, rows)) for rows in self._scored_rows]
        now.history, now.checked_at = np.vstack([now.history, [now.seen, *found]]), now.n_steps
        if now.seen == 0 or now.converged or now.history[-2, 0] >= now.slowing_from:
            return
        seen, values, _ = now.history.T
        before = values[seen <= 2 * now.seen / 3].min()
        level = before - values.min() <= self.tol * (before + FLOOR)
        if level and now.seen >= now.slowing_from:
            now.converged = True
        elif level and now.n_steps >= _LEAST_STEPS and self.tol > 0:
            now.converged, now.end = True, min(max(math.ceil(now.seen / _STEADY), self.sample.n_train), now.end)
            now.slowing_from = max(now.seen, math.ceil(_STEADY * now.end))


def _work_on(work: _Work, state: State, rows: Gathered) -> State:
    work(now := _own(state), rows)
    return now.state()


def _work_there(work: _Work, state: State, rows: np.ndarray, threads: int) -> State:
    return _work_on(work, state, RowsAtHand(rows, threads))


def _revived(
    problem: Problem, x: np.ndarray, picks: np.ndarray, rows: np.ndarray, threads: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the units that start afresh and, if there are any, the new parameters."""
    units = problem.revive(x := problem.placed(x.copy()), problem.prepare(problem.placed(rows[picks])))
    return units, x if len(units) else None


def _own(state: State) -> AdamState:
    """Return a copy that may be changed in place."""
    return AdamState.of({**state, "x": state["x"].copy(), "moments": state["moments"].copy()})
