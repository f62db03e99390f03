"""A model of learning on many workers of one thread each. It only adds up costs that were measured."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

import featcore as fc
from featcore._engine import ArrayRows, all_blocks
from featpipe._cluster import FAN_IN, FAN_OUT, HEAVY_BYTES, MAX_TASK_BLOCKS
from featpipe._scoring import piece_blocks

NETWORK = 1.25e9
"""Bytes a second, at most: 10 Gbit/s."""

_SCORED_ROWS, _BLOCK_ROWS = 1_024, 2_048
_EPOCHS = 2
"""The fewest with which the default ``tol`` ends a run. More would be more efficient."""

_STEPS_A_CHECK = 13
"""Steps grow with the rows seen, and atoms are reviewed each time those have grown by half."""


@dataclass(frozen=True)
class Costs:
    """In seconds, or bytes."""

    block: float  # reading, coding and summing it
    gram: float
    add: float  # two statistics
    update: float
    start: float  # choosing the first atoms, and scoring them
    check: float  # scoring the held-out rows and reviewing the atoms, on two workers
    shared_rows: int  # those that a check codes, if the workers share them
    round_trip: float
    task: float  # to the driver and the scheduler
    placed_task: float  # the same, for one that is sent to a chosen worker
    task_bytes: int
    statistics_bytes: int
    scheduler_rate: float  # of tasks' bytes
    worker_rate: float

    def overheads(self, workers: int, blocks: int, tree: bool = True) -> dict[str, float]:
        """What a step of so many blocks for each worker takes, beyond those blocks."""
        tasks, rate = workers * math.ceil(blocks / MAX_TASK_BLOCKS), min(self.worker_rate, NETWORK)
        apply_layers = self.task_bytes / min(self.scheduler_rate, NETWORK)
        if tree and self.task_bytes >= HEAVY_BYTES:
            fetches, reached = 0, 1
            while reached < workers:
                fetches, reached = fetches + min(FAN_OUT, workers - reached), 1 + FAN_OUT * reached
            scheduling, sending = (tasks + workers) * self.placed_task, apply_layers + fetches * self.task_bytes / rate
        else:  # a worker's later tasks are sent while it works, as long as the scheduler keeps up
            late = max((tasks - workers) * apply_layers - blocks * self.block, 0)
            scheduling, sending = tasks * self.task, workers * apply_layers + late
        merged = 0
        while tasks > FAN_IN:
            merged, tasks = merged + FAN_IN - 1, math.ceil(tasks / FAN_IN)
        return {
            "the scheduler's tasks": self.round_trip + scheduling,
            "sending the atoms": sending,
            "preparing the coder": self.gram,
            "merging the statistics": (merged + tasks) * (self.statistics_bytes / rate + self.add),
            "the update": self.update,
            "reviews": self.checking(workers, sending) / _STEPS_A_CHECK,
        }

    def checking(self, workers: int, sending: float) -> float:
        """A check's seconds. Its rows are shared out in three rounds, and the rest of it gains nothing from workers."""
        parts = self.shared_rows / _SCORED_ROWS / 3
        saved = math.ceil(parts / 2) - math.ceil(parts / workers)
        return self.check + 3 * (sending * (parts > 0) - saved * self.block * _SCORED_ROWS / _BLOCK_ROWS)

    def efficiency(self, workers: int, blocks: int, tree: bool = True) -> float:
        return blocks * self.block / (blocks * self.block + sum(self.overheads(workers, blocks, tree).values()))

    def fewest_blocks(self, workers: int, tree: bool = True) -> int | None:
        """For each worker, to keep 80%."""
        return next((blocks for blocks in range(1, 2**12) if self.efficiency(workers, blocks, tree) >= 0.8), None)


def whole_run(
    costs: Costs, read: float, report: float, shape: tuple[int, int], n_atoms: int, coder: fc.OMP, workers: int
) -> tuple[float, dict[str, float]]:
    """Each worker's seconds of coding, and the seconds that are lost beside them, along the learner's own schedule."""
    rows = ArrayRows.of(np.broadcast_to(np.float32(0), shape))
    plan = fc.DictionaryLearning(n_atoms, coder=coder, random_state=0)._one_start(rows).schedule
    n_blocks, seen, reviewed, traced = len(all_blocks(shape)), 0, 0, 0
    losses: Counter[str] = Counter()

    def lose(found: dict[str, float]) -> None:
        losses.update(found)

    lose({"the sample and the first atoms": math.ceil(n_blocks / workers) * read + costs.start, "the report": report})
    for _ in range(_EPOCHS):
        used = 0
        while used < n_blocks:
            count = plan.step_blocks(seen, used)
            each, used, seen = math.ceil(count / workers), used + count, seen + count * _BLOCK_ROWS
            parts = costs.overheads(min(workers, count), each)
            is_reviewed = seen - reviewed >= max(32 * n_atoms, reviewed // 2)
            is_scored = used == n_blocks or seen >= 2 * traced
            reviewed, traced = seen if is_reviewed else reviewed, seen if is_scored else traced
            parts["reviews"] *= _STEPS_A_CHECK * (1 if is_reviewed else is_scored / 3)
            lose(parts | {"idle workers": (each - count / workers) * costs.block})
    size = piece_blocks(shape[1], n_atoms, coder.n_nonzero or 1)
    idle = math.ceil(n_blocks / size / workers) * size - n_blocks / workers
    lose({"idle workers": idle * costs.block, "sending the atoms": costs.overheads(workers, 1)["sending the atoms"]})
    return (_EPOCHS + 1) * n_blocks * costs.block / workers, dict(losses)
