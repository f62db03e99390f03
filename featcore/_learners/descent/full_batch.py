"""L-BFGS over all rows, reached by way of ever larger samples, so that few iterations need a whole pass."""

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from featcore._base import cached_property
from featcore._engine import (
    CHAIN_WORK,
    Engine,
    Sample,
    State,
    StateRecord,
    block_rows,
    generator,
    mixed_blocks,
    sample_rows,
)
from featcore._learners.descent import lbfgs
from featcore._learners.descent.problem import WINDOW, Average, Evaluation, Problem, over_blocks, over_rows

_GROWTH = 8

_REVIVALS = (20, 40, 80, 160)
"""The iterations after which unused parts start afresh."""


def _nothing() -> np.ndarray:
    return np.empty(0)


@dataclass
class LbfgsState(StateRecord):
    x: np.ndarray
    steps: np.ndarray  # the latest few, and how each changed the gradient
    changes: np.ndarray
    history: np.ndarray  # rows visited and the objective, after each iteration
    terms: np.ndarray = field(default_factory=_nothing)  # these four are the `Evaluation` at x
    signs: np.ndarray = field(default_factory=_nothing)
    gradient: np.ndarray = field(default_factory=_nothing)
    curvature: np.ndarray = field(default_factory=_nothing)
    recent: np.ndarray = field(default_factory=_nothing)  # the objective, on this stage's rows
    pace: float = 1.0
    stage: int = 0
    stage_began: int = 0
    seen: int = 0
    revived: int = 0
    converged: bool = False

    def forget(self) -> None:
        self.steps, self.changes = self.steps[:0], self.changes[:0]


@dataclass(frozen=True)
class FullBatchLbfgs:
    """Minimises a `Problem` by L-BFGS. With no ``memory``, it is gradient descent with a line search."""

    problem: Problem
    sample: Sample
    dtype: np.dtype
    max_iter: int
    tol: float
    memory: int = 10

    @cached_property
    def _stages(self) -> list[int]:
        """The number of rows that each stage uses."""
        n_train, gathered = self.sample.n_train, self.sample.size - self.sample.n_held
        first = max(sample_rows(self.sample.shape[1]) // 16, 8 * self.problem.width)
        larger = (gathered * _GROWTH**power for power in range(math.ceil(math.log(n_train, _GROWTH))))
        return [size for size in sorted({first, *larger}) if 2 * size <= n_train] + [n_train]

    def start(self, engine: Engine) -> State:
        return engine.on_selection(self.sample, self._begin)

    def progress(self, state: State) -> tuple[int, int]:
        now = LbfgsState.of(state)
        left = sum(self._stages[now.stage :]) * max(min(self.max_iter - len(now.history), 20), 1)
        return now.seen, now.seen + left  # a guess: nobody knows how many iterations it will take

    def latest_objective(self, state: State) -> float | None:
        return state["history"][-1, 1] if len(state["history"]) else None

    def step(self, engine: Engine, state: State) -> State:
        now, sample = LbfgsState.of(state), self.sample
        size = self._stages[now.stage]
        if size <= sample.size - sample.n_held:
            return engine.on_selection(sample, partial(self._chain, state))
        blocks = mixed_blocks(sample.shape, sample.seed, 0)
        if size < sample.n_train:
            blocks = blocks[: -(-size // block_rows(sample.shape[1]))]
        self._iterate(now, over_blocks(self.problem, engine, blocks, sample))
        return now.state()

    def _training_rows(self, sample: np.ndarray, stage: int) -> np.ndarray:
        return sample[self.sample.n_held :][: self._stages[stage]]

    def _some_rows(self, sample: np.ndarray) -> np.ndarray:
        return self.problem.prepare(sample[self.sample.n_held :][: self.problem.enough_rows])

    def _begin(self, sample: np.ndarray, threads: int) -> State:
        x = self.problem.first(self._some_rows(sample), generator(self.sample.seed, "start"))
        return LbfgsState(x, np.empty((0, len(x))), np.empty((0, len(x))), np.empty((0, 2))).state()

    def _chain(self, state: State, sample: np.ndarray, threads: int) -> State:
        now = LbfgsState.of(state)
        stage, rows = now.stage, self._training_rows(sample, now.stage)
        average = over_rows(self.problem, rows, threads)
        for _ in range(min(max(CHAIN_WORK // (len(rows) * len(now.x)), 1), 200)):
            self._iterate(now, average)
            if now.stage != stage:
                break
            if len(now.history) in _REVIVALS and 2 * len(now.history) <= self.max_iter:
                self._revive(now, sample)
        return now.state()

    def _revive(self, now: LbfgsState, sample: np.ndarray) -> None:
        now.x = now.x.copy()
        if count := len(self.problem.revive(now.x, self._some_rows(sample))):
            now.revived, now.recent = now.revived + count, _nothing()
            now.forget()

    def _iterate(self, now: LbfgsState, average: Average) -> None:
        size, last = self._stages[now.stage], now.stage == len(self._stages) - 1
        if len(now.recent):
            here = Evaluation(now.terms, now.signs, now.gradient, now.curvature)
        else:
            here = self.problem.evaluate(now.x, average)
            now.recent = np.array([here.value])
        way = lbfgs.direction(here, now.steps, now.changes, now.pace)
        found = lbfgs.search(self.problem, average, now.x, here, way, float(np.finfo(self.dtype).eps))
        stuck = found is None and len(now.steps) == 0  # not even straight downhill: as good as rounding allows
        if found is None:
            now.forget()
        else:
            self._take(now, here, *found)
            here = found[1]
        now.terms, now.signs, now.gradient, now.curvature = here
        now.recent, now.seen = np.append(now.recent[-WINDOW:], here.value), now.seen + size
        now.history = np.vstack([now.history, [now.seen, here.value]])
        tol = self.tol if last else self.problem.rough_tol(self.tol, size)
        now.converged = stuck or self.problem.unsettled(here, now.recent) <= tol
        # A sample's stage leaves a quarter of its iterations to those after it.
        allowed = (self.max_iter - now.stage_began) * (1 if last else 0.75)
        if now.converged or len(now.history) - now.stage_began >= allowed:
            now.stage, now.stage_began, now.recent = now.stage + 1, len(now.history), _nothing()
            if not last:
                now.converged = False
            if len(now.history) >= self.max_iter:
                now.stage = len(self._stages)

    def _take(self, now: LbfgsState, here: Evaluation, step: np.ndarray, there: Evaluation) -> None:
        now.x, change = self.problem.moved(now.x, step), there.gradient - here.gradient
        if not np.array_equal(here.signs, there.signs):
            now.forget()  # it is another objective now
        elif (product := float(step @ change)) > 1e-10 * np.linalg.norm(step) * np.linalg.norm(change):
            now.pace = product / float(change @ change)
            if self.memory:
                now.steps = np.vstack([now.steps[1 - self.memory :], step])
                now.changes = np.vstack([now.changes[1 - self.memory :], change])
