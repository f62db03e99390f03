"""A model of one learning step on many workers of one thread each. It only adds up costs that were measured."""

import math
from dataclasses import dataclass

from featpipe._cluster import FAN_IN, FAN_OUT, HEAVY_BYTES, MAX_TASK_BLOCKS

NETWORK = 1.25e9
"""Bytes a second, at most: 10 Gbit/s."""

_STEPS_A_CHECK = 13
"""Steps grow with the rows seen, and atoms are reviewed each time those have grown by half."""


@dataclass(frozen=True)
class Costs:
    """In seconds, or bytes."""

    block: float  # reading, coding and summing it
    gram: float
    add: float  # two statistics
    update: float
    check: float  # scoring the held-out rows and reviewing the atoms, on one worker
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
            "each worker's Gram matrix": self.gram,
            "merging the statistics": (merged + tasks) * (self.statistics_bytes / rate + self.add),
            "the update": self.update,
            "reviews": self.check / _STEPS_A_CHECK,
        }

    def efficiency(self, workers: int, blocks: int, tree: bool = True) -> float:
        return blocks * self.block / (blocks * self.block + sum(self.overheads(workers, blocks, tree).values()))

    def fewest_blocks(self, workers: int, tree: bool = True) -> int | None:
        """For each worker, to keep 80%."""
        return next((blocks for blocks in range(1, 2**12) if self.efficiency(workers, blocks, tree) >= 0.8), None)
