"""Adam on mini-batches: a steady pace until the held-out objective levels off, then slowing to a stop.

Steps that are too small to share out are chained on gathered rows: the whole dataset if it fits in
the sample, else a shuffled window of blocks from all over it. Larger steps are map-reduces.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from featcore._engine import (
    CHAIN_WORK,
    MIXED_BLOCKS,
    BlockWindow,
    Engine,
    Sample,
    State,
    StateRecord,
    block_rows,
    generator,
    mixed_blocks,
)
from featcore._kernels import adam
from featcore._learners.descent.problem import FLOOR, Average, Problem, over_blocks, over_rows

_STEADY = 0.75
"""The share of training that is at full pace. Units are revived only in that part."""

_WARM_UP = 50
_LEAST_STEPS = 1_000
"""A network can lie still for a while before it starts to learn."""

_GROWTH = 4_096
"""An automatic step takes one row for every so many that have been seen."""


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

    def step(self, engine: Engine, state: State) -> State:
        sample = self.sample
        if sample.is_whole:
            return engine.on_selection(sample, partial(self._chain_on_sample, state))
        now = _own(state)
        order = mixed_blocks(sample.shape, sample.seed, now.epoch)[now.used :]
        wanted = round(self._step_rows(now) / block_rows(sample.shape[1]))
        count = max(wanted, MIXED_BLOCKS)
        blocks = order if len(order) < 1.5 * count else order[:count]  # no stub at the end
        if wanted < MIXED_BLOCKS:
            window = BlockWindow(sample, tuple(blocks), now.epoch, True)
            now = AdamState.of(engine.on_selection(window, partial(self._chain_on_window, state)))
        else:
            self._update(now, over_blocks(self.problem, engine, blocks, sample), sample.n_train_in(blocks))
        now.epoch, now.used = (now.epoch + 1, 0) if len(blocks) == len(order) else (now.epoch, now.used + len(blocks))
        if self._check_is_due(now):
            return engine.on_selection(sample, partial(self._checked, now.state()))
        return now.state()

    def _step_rows(self, now: AdamState) -> int:
        return max(self.batch_size, now.seen // _GROWTH if self.growing else 0)

    def _begin(self, sample: np.ndarray, threads: int) -> State:
        rows = self.problem.prepare(sample[self.sample.n_held :][: self.problem.enough_rows])
        x = self.problem.first(rows, generator(self.sample.seed, "start")).astype(self.dtype)
        moments = np.zeros((2, len(x)), self.dtype)
        now = AdamState(x, moments, np.empty((0, 3)), math.ceil(_STEADY * self.budget), self.budget)
        self._check(now, sample, threads)
        return now.state()

    def _chain_on_sample(self, state: State, sample: np.ndarray, threads: int) -> State:
        now, rows = _own(state), sample[self.sample.n_held :]
        until, order = min(now.seen + max(CHAIN_WORK // len(now.x), 1), now.end), None
        while now.seen < min(until, now.end):
            if order is None or now.used == 0:
                order = generator(self.sample.seed, "epoch", now.epoch).permutation(len(rows))
            batch = order[now.used :][: self._next_size(now, len(rows) - now.used)]
            self._step_on(now, rows[batch], rows, threads)
            now.used += len(batch)
            if now.used == len(rows):
                now.epoch, now.used = now.epoch + 1, 0
            if self._check_is_due(now):
                self._check(now, sample, threads)
        return now.state()

    def _chain_on_window(self, state: State, rows: np.ndarray, threads: int) -> State:
        now, used = _own(state), 0
        while used < len(rows) and now.seen < now.end:
            size = self._next_size(now, len(rows) - used)
            self._step_on(now, rows[used : used + size], rows, threads)
            used += size
        return now.state()

    def _next_size(self, now: AdamState, left: int) -> int:
        size = self._step_rows(now)
        return left if left < 1.5 * size else size

    def _step_on(self, now: AdamState, batch: np.ndarray, rows: np.ndarray, threads: int) -> None:
        self._update(now, over_rows(self.problem, batch, threads), len(batch))
        self._revive_if_due(now, rows)

    def _update(self, now: AdamState, average: Average, n_rows: int) -> None:
        now.n_steps += 1
        pace = min(1, now.n_steps / _WARM_UP, (now.end - now.seen) / max(now.end - now.slowing_from, 1))
        step = self.problem.evaluate(now.x, average).gradient
        adam(step, now.moments[0], now.moments[1], self.learning_rate * pace, now.n_steps)
        now.x, now.seen = self.problem.moved(now.x, step), now.seen + n_rows

    def _revive_if_due(self, now: AdamState, rows: np.ndarray) -> None:
        count = self.problem.enough_rows
        interval = max(100, now.n_steps // 10, 4 * count // self._step_rows(now))
        if now.seen < now.slowing_from and now.n_steps - now.revived_at >= interval:
            picks = generator(self.sample.seed, "revive", now.n_steps).permutation(len(rows))[:count]
            n_units, places = self.problem.revive(now.x, self.problem.prepare(rows[picks]))
            now.moments[:, places] = 0
            now.revived, now.revived_at = now.revived + n_units, now.n_steps

    def _check_is_due(self, now: AdamState) -> bool:
        since = now.n_steps - now.checked_at
        enough = since >= min(100, self.budget // (20 * self.batch_size)) and since >= now.n_steps // 10
        return enough or now.seen >= now.end

    def _checked(self, state: State, sample: np.ndarray, threads: int) -> State:
        now = _own(state)
        self._check(now, sample, threads)
        self._revive_if_due(now, sample[self.sample.n_held :])
        return now.state()

    def _check(self, now: AdamState, sample: np.ndarray, threads: int) -> None:
        held = sample[: self.sample.n_held or 4_096]  # with none held out, training rows must do
        sets = held, sample[self.sample.n_held :][:2_048]
        found = [self.problem.evaluate(now.x, over_rows(self.problem, rows, threads)).value for rows in sets]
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


def _own(state: State) -> AdamState:
    """Return a copy that may be changed in place."""
    return AdamState.of({**state, "x": state["x"].copy(), "moments": state["moments"].copy()})
