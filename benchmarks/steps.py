"""What a step of a large dictionary is made of, on two workers, and projections from that to many."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import featcore as fc
from benchmarks.common import Folders, patches, stored, table, timed
from benchmarks.projection import Costs
from featcore._engine import MIXED_BLOCKS, block_rows, reduce_blocks
from featcore._learners import BlockTask, DictionaryState, review_rows
from featpipe._cluster import HEAVY_BYTES, DaskEngine, OpaqueResult, StageContext, Workers, cluster, pickled_size
from featpipe._data import ShardRows

_SIZES = [((16, 16), 1_024, 16), ((24, 32), 8_192, 32)]
_TASKS = 512


def _median(work: Callable[[], Any], turns: int = 5) -> float:
    return float(np.median([timed(work)[0] for _ in range(turns)]))


def _on_a_worker(rows: ShardRows, task: BlockTask) -> tuple[float, float, float]:
    """Seconds to prepare the coder, for a block, and to add two statistics."""
    gram = timed(partial(task.mapper.prepared.code, rows.read(0, 1)))[0]
    seconds, found = timed(partial(reduce_blocks, rows, task, range(MIXED_BLOCKS)))
    return gram, seconds / MIXED_BLOCKS, _median(lambda: found + found)


def _nothing(*ignored: object) -> int:
    return 0


def _cpu_a_task(workers: Workers, load: object) -> float:
    """The scheduler is in this process."""
    began = time.process_time()
    for future in workers.map("nothing", partial(_nothing, load), range(_TASKS)):
        workers.wait_for(future)
    return (time.process_time() - began) / _TASKS


def _round_trip(workers: Workers, load: object) -> None:
    workers.wait_for(workers.submit_on(partial(_nothing, load)))


def _fetching(workers: Workers, statistics: Any) -> float:
    """Seconds for one worker to get the other's."""
    first, second = workers.client.nthreads()
    workers.wait_for(held := workers.submit_on(partial(OpaqueResult, lambda: statistics), workers=[first]))
    return timed(lambda: workers.wait_for(workers.submit_on(_nothing, held, workers=[second])))[0]


def measure(workers: Workers, rows: ShardRows, n_atoms: int, coder: Any) -> tuple[Costs, float]:
    """And the seconds of a real step of the fewest blocks, without a review."""
    engine = DaskEngine(StageContext(workers), rows)
    estimator = fc.DictionaryLearning(n_atoms, coder=coder, max_epochs=0.3, random_state=0)._fit_on(engine)
    learner, now = estimator._one_start(rows, 0), DictionaryState.of(estimator._state)
    learner = replace(learner, schedule=replace(learner.schedule, max_epochs=100))

    def new_task() -> BlockTask:
        return BlockTask(learner.rules.mapper(now), learner.sample, True)

    task, blocks = new_task(), range(MIXED_BLOCKS)
    found = engine.reduce(task, blocks)
    step = _median(lambda: learner._absorb(now, engine.reduce(new_task(), blocks)), 3 if n_atoms < 10_000 else 1)
    gram, block, add = workers.result(workers.submit_on(partial(_on_a_worker, rows, task)))
    # The costliest check: the epoch ends, and the last review's changes are to be judged.
    due = now.state() | {
        "reviewed_at": np.array(-(10**9)),
        "fallback": now.atoms,
        "seen": np.array(1),
        "stopped": np.array(False),
        "blocks_used": np.array(0),
        "sample_used": np.array(0),
    }
    check: Callable[[], Any] = partial(engine.on_selection, learner.sample, partial(learner._check_there, due))
    if learner._shares_checks:
        check = partial(learner._check, DictionaryState.of(due), engine._gathered(learner.sample))
    round_trip = _median(lambda: workers.client.gather(workers.map("nothing", _nothing, range(2))), 15)
    sent, unsent = (_median(partial(_round_trip, workers, load), 15) for load in (task, None))
    costs = Costs(
        block=block,
        gram=gram,
        add=add,
        update=_median(partial(learner._absorb, now, found)),
        start=timed(partial(learner.start, engine))[0],
        check=timed(check)[0],
        shared_rows=(learner.sample.n_held + 2 * review_rows(n_atoms)) * learner._shares_checks,
        round_trip=round_trip,
        task=_cpu_a_task(workers, rows),
        placed_task=_cpu_a_task(workers, np.zeros(HEAVY_BYTES, np.uint8)),
        task_bytes=pickled_size(task),
        statistics_bytes=pickled_size(found),
        scheduler_rate=pickled_size(task) / (sent - unsent),
        worker_rate=pickled_size(found) / float(np.median([_fetching(workers, found) for _ in range(5)])),
    )
    return costs, step


def run(folders: Folders) -> bool:
    found = {}
    for size, n_atoms, count in _SIZES:
        X = patches(folders.photos, size)[0]
        with stored(X) as source, cluster(workers=2) as workers:
            rows = ShardRows.of_dataset(str(source), False)
            found[X.shape[1], n_atoms] = measure(workers, rows, n_atoms, fc.OMP(count))
    row = table("Measured costs, in seconds and bytes", "Cost", *(f"{d}×{k}" for d, k in found))
    for name in Costs.__annotations__:
        row(name, *(f"{getattr(costs, name):.3g}" for costs, _ in found.values()))
    row = table("A step of 16 blocks on two workers", "Size", "Seconds", "By the model", "Statistics", "Update")
    for (width, n_atoms), (costs, step) in found.items():
        parts = costs.overheads(2, MIXED_BLOCKS // 2)
        modelled = MIXED_BLOCKS // 2 * costs.block + sum(parts.values()) - parts["reviews"]
        shares = (f"{parts[name] / step:.1%}" for name in ("merging the statistics", "the update"))
        row(f"{width}×{n_atoms}", f"{step:.2f}", f"{modelled:.2f}", *shares)
    columns = "Size", "Workers", "At 32,768 rows a worker", "Rows a step for 80%", "Largest overhead there"
    row = table("Projections", *columns, "With all atoms through the scheduler")
    for (width, n_atoms), (costs, _) in found.items():
        for count in (8, 64, 512):
            least = [costs.fewest_blocks(count, tree) for tree in (True, False)]
            steps = [f"{blocks * count * block_rows(width):,}" if blocks else "never" for blocks in least]
            name, seconds = max(costs.overheads(count, least[0] or 2**12).items(), key=lambda pair: pair[1])
            efficiency = costs.efficiency(count, 32_768 // block_rows(width))
            row(f"{width}×{n_atoms}", count, f"{efficiency:.0%}", steps[0], f"{name}, {seconds:.2f} s", steps[1])
    return True
