"""The dictionary learner, written once for every engine: which step comes next, and when to stop."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from featcore._base import InputError, warn_of
from featcore._coding import PreparedCoder, empty_message, unfinished_message
from featcore._engine import (
    CHAIN_WORK,
    BlockWindow,
    Engine,
    Gathered,
    Rows,
    RowsAtHand,
    Sample,
    State,
    generator,
    mixed_blocks,
)
from featcore._learners.dictionary.rules import DictionaryState, UpdateRules
from featcore._learners.dictionary.schedule import Schedule
from featcore._learners.dictionary.statistics import BlockTask, StatisticsMapper, StepStatistics
from featcore._torch import to_host

CHAIN_ROWS = 2**17
"""Steps on gathered rows are chained in one job until they have coded this many, or done `CHAIN_WORK`."""

_SHARED_VALUES = 2**19

_PATIENCE = 400
"""Rows for each atom that must pass without progress before training stops, however small an epoch is."""


@dataclass(frozen=True)
class DictionaryLearner:
    rules: UpdateRules
    schedule: Schedule
    tol: float | None
    in_run: bool = False  # whether held-out rows are also scored each time the rows seen have doubled
    attempt: int = 0  # among several, each takes other rows as its first atoms

    @property
    def sample(self) -> Sample:
        return self.schedule.sample

    def start(self, engine: Engine) -> State:
        state = engine.on_selection(self.sample, self._begin)
        if self._shares_checks:
            self._judge(now := DictionaryState.of(state), engine._gathered(self.sample))
            return now.state()
        return state

    def progress(self, state: State) -> tuple[int, int]:
        now = DictionaryState.of(state)
        return now.seen, now.seen if self._finished(now) else self.schedule.planned

    def latest_objective(self, state: State) -> float:
        """Return that of the held-out rows, or of the last step's rows if that step came after their scoring."""
        steps, scores = state["steps"], state["scores"]
        return steps[-1, 1] if len(steps) and steps[-1, 0] > scores[-1, 0] else scores[-1, 1]

    def step(self, engine: Engine, state: State) -> State:
        now, plan = DictionaryState.of(state), self.schedule
        if self._in_sample(now):
            return engine.on_selection(plan.sample, partial(self._chain_on_sample, state))
        order = mixed_blocks(plan.shape, plan.seed, now.epoch)
        blocks = order[now.blocks_used :][: plan.step_blocks(now.seen, now.blocks_used)]
        reuse_sample = not plan.uses_sample(now.epoch)
        if plan.windowed:
            window = BlockWindow(plan.sample, tuple(blocks), now.epoch, reuse_sample)
            now = DictionaryState.of(engine.on_selection(window, partial(self._chain_on_window, state)))
        else:
            found = engine.reduce(BlockTask(self.rules.mapper(now), plan.sample, reuse_sample), blocks)
            now = self._absorb(now, found)
        now.blocks_used += len(blocks)
        if now.blocks_used == len(order):
            now.next_epoch()
        if not self._check_is_due(now):
            return now.state()
        if self._shares_checks:
            proposal = self._check(now, engine._gathered(plan.sample))
        else:
            checked, proposal = engine.on_selection(plan.sample, partial(self._check_there, now.state()))
            now = DictionaryState.of(checked)

        def sum_all(at: DictionaryState) -> StepStatistics:
            return engine.reduce(BlockTask(self.rules.mapper(at), plan.sample, True))

        return self._replace(now, proposal, sum_all).state()

    def advice(self, engine: Engine, state: State) -> list[str | None]:
        """Return warnings about a finished run."""
        now = DictionaryState.of(state)
        if self.schedule.is_wide and now.steps[-1, 2] >= 1:  # codes are not empty, and preparing the coder is costly
            return [unfinished_message(self.rules.settled_coder(now), now.unfinished)]
        return engine.on_selection(self.schedule.sample, partial(_advise, self.rules.mapper(now), now.unfinished))

    def stream(self, state: State | None, source: Rows, threads: int, new_coder: bool) -> State:
        """Go on with rows that are seen once. They hold nothing out, and the dataset is all rows so far."""
        now, plan, rows = state and DictionaryState.of(state), self.schedule, source.read(0, source.shape[0])
        rows = rows[generator(plan.seed, "stream", now.seen if now else 0).permutation(len(rows))]
        if not now:
            refuse_blank(rows, "first")
            now = self.rules.begin(rows, plan.seed)
        elif new_coder:
            now.coder_arguments = self.rules.choose_coder_arguments(rows)
        used, unfinished = 0, now.unfinished
        while used < len(rows):
            part = rows[used : used + (len(rows) if plan.batch_size == "full" else plan.step_rows(now.seen))]
            found = self.rules.mapper(now).threaded(part, threads)
            now = self.rules.absorb(now, found, plan.kept(now.seen, len(part), math.inf), now.seen + len(part), part)
            used += len(part)
            if self.rules.review_is_due(now):
                proposal = self.rules.review(now, RowsAtHand(rows, threads), range(len(rows)), now.seen, False)
                now = self.rules.replace(now, proposal) if proposal else now
        if now.steps[-1, 2] < 1 or now.unfinished > unfinished:
            warn_of(_advise(self.rules.mapper(now), now.unfinished - unfinished, rows, threads))
        return now.state()

    @property
    def _shares_checks(self) -> bool:
        """Whether scores and reviews take long enough to be worth sharing among the workers."""
        return self.schedule.n_atoms * self.schedule.shape[1] >= _SHARED_VALUES

    def _finished(self, now: DictionaryState) -> bool:
        return now.stopped or now.seen >= self.schedule.planned

    def _in_sample(self, now: DictionaryState) -> bool:
        sample = self.schedule.sample
        return self.schedule.uses_sample(now.epoch) and now.sample_used < sample.size - sample.n_held

    def _absorb(self, now: DictionaryState, found: StepStatistics, rows: np.ndarray | None = None) -> DictionaryState:
        plan = self.schedule
        kept = plan.kept(now.seen, found.n_rows, plan.n_train)
        return self.rules.absorb(now, found, kept, plan.n_train, rows, plan.is_ample(found.n_rows))

    def _begin(self, sample: np.ndarray, threads: int) -> State:
        rows = sample[self.schedule.sample.n_held :]
        refuse_blank(rows, "training" if self.schedule.sample.is_whole else "sampled")
        now = self.rules.begin(rows, self.schedule.seed, self.attempt)
        if not self._shares_checks:
            self._judge(now, RowsAtHand(sample, threads))
        return now.state()

    def _step_on(self, now: DictionaryState, rows: np.ndarray, threads: int) -> DictionaryState:
        return self._absorb(now, self.rules.mapper(now).threaded(rows, threads), rows)

    def _next_size(self, now: DictionaryState, left: int) -> int:
        plan = self.schedule
        size = plan.step_rows(now.seen)
        size = left if plan.batch_size == "auto" and left < 1.5 * size else min(size, left)
        return size if plan.full else min(size, plan.planned - now.seen)

    def _chain_on_sample(self, state: State, sample: np.ndarray, threads: int) -> State:
        now, plan = DictionaryState.of(state), self.schedule
        rows, until = sample[plan.sample.n_held :], now.seen + CHAIN_ROWS
        rows_left = max(CHAIN_WORK // now.atoms.size, 1)
        epoch, order = 0, None  # the sample comes shuffled, which serves for the first epoch

        def sum_all(at: DictionaryState) -> StepStatistics:
            return self.rules.mapper(at).threaded(rows, threads)

        while now.seen < until and rows_left > 0 and self._in_sample(now) and not self._finished(now):
            if epoch != now.epoch and not plan.full:
                epoch, order = now.epoch, generator(plan.seed, "epoch", now.epoch).permutation(len(rows))
            part = slice(now.sample_used, now.sample_used + self._next_size(now, len(rows) - now.sample_used))
            now = self._step_on(now, rows[part] if order is None else rows[order[part]], threads)
            now.sample_used = part.stop
            rows_left -= part.stop - part.start + plan.n_atoms  # an update costs as much as a row for each atom
            if plan.sample.is_whole and part.stop == len(rows):
                now.next_epoch()
            if self._check_is_due(now):
                now = self._replace(now, self._check(now, RowsAtHand(sample, threads)), sum_all)
        return now.state()

    def _chain_on_window(self, state: State, rows: np.ndarray, threads: int) -> State:
        now, used = DictionaryState.of(state), 0
        while used < len(rows) and not self._finished(now):
            size = self._next_size(now, len(rows) - used)
            now = self._step_on(now, rows[used : used + size], threads)
            used += size
        return now.state()

    def _epoch_just_ended(self, now: DictionaryState) -> bool:
        return now.sample_used == 0 and now.blocks_used == 0

    def _check_is_due(self, now: DictionaryState) -> bool:
        return (
            self._epoch_just_ended(now)
            or self._finished(now)
            or self.rules.review_is_due(now)
            or self._trace_is_due(now)
        )

    def _trace_is_due(self, now: DictionaryState) -> bool:
        return self.in_run and now.seen >= max(2 * now.scores[-1, 0], self.schedule.sample.n_held // 4, 1)

    def _check_there(self, state: State, sample: np.ndarray, threads: int) -> tuple[State, dict[int, np.ndarray]]:
        proposal = self._check(now := DictionaryState.of(state), RowsAtHand(sample, threads))
        return now.state(), proposal

    def _check(self, now: DictionaryState, sample: Gathered) -> dict[int, np.ndarray]:
        """Score the atoms and decide whether to stop, both in ``now``. Then propose replacements, if they are due."""
        plan = self.schedule
        if judged := self._epoch_just_ended(now) or self._finished(now):
            self._judge(now, sample)
        elif self._trace_is_due(now):
            self._score(now, sample)
        if not (self.rules.review_is_due(now) or (self._finished(now) and len(now.fallback))):
            return {}
        scored, final = now.atoms, self._finished(now) or now.seen > 0.8 * plan.planned  # new atoms need time
        proposal = self.rules.review(now, sample, plan.reviewed_rows, plan.n_train, final)
        if now.atoms is not scored and judged:
            now.scores = now.scores[:-1]
            self._judge(now, sample)
        return proposal

    def _score(self, now: DictionaryState, sample: Gathered) -> float:
        plan = self.schedule
        held = range(plan.sample.n_held or min(4_096, plan.sample.size))  # with none held out, training rows must do
        objective = self.rules.objective(now, self.rules.mapper(now).score_some(sample, held), plan.n_train)
        now.scores = np.vstack([now.scores, [now.seen, objective]])
        return objective

    def _judge(self, now: DictionaryState, sample: Gathered) -> None:
        objective, plan = self._score(now, sample), self.schedule
        if self.tol is None:
            return
        if objective < now.best * (1 - self.tol):
            now.best, now.best_at = objective, now.seen
        patience = max(plan.n_train, now.seen // 3, _PATIENCE * plan.n_atoms)
        now.stopped = now.seen - now.best_at >= patience

    def _replace(
        self,
        now: DictionaryState,
        proposal: dict[int, np.ndarray],
        sum_all: Callable[[DictionaryState], StepStatistics],
    ) -> DictionaryState:
        if not proposal:
            return now
        changed = self.rules.replace(now, proposal)
        if self.schedule.full:  # the full-batch objective must never rise, so try the change on every row
            before, after = (self.rules.objective(at, sum_all(at), self.schedule.n_train) for at in (now, changed))
            return dataclasses.replace(changed, fallback=np.empty(0)) if after <= before else now
        return changed


def refuse_blank(rows: np.ndarray, which: str) -> None:
    if not any(np.nan_to_num(rows[at : at + 1_024]).any() for at in range(0, len(rows), 1_024)):
        raise InputError(f"there is nothing to learn from: the {len(rows):,} {which} rows are all blank")


def _advise(mapper: StatisticsMapper, n_unfinished: int, rows: np.ndarray, threads: int) -> list[str | None]:
    prepared = PreparedCoder(to_host(mapper.prepared.atoms), mapper.prepared.coder)
    return [empty_message(prepared, rows[:4_096], mapper.has_missing), unfinished_message(prepared.coder, n_unfinished)]
