"""A whole run at 768×24,576 from Zarr on two workers, killed once; and from its costs, one of 100 million rows."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import Folders, stored, table, timed
from benchmarks.gpt2 import activations
from benchmarks.projection import whole_run
from benchmarks.steps import measure
from benchmarks.wide import IN_ROUNDS, NONZEROS, ROUNDS, USUAL_ATOMS
from featpipe._cluster import cluster
from featpipe._data import ShardRows

_RUN_FILE = f"""
source = "rows.zarr"
output = "out"
[validation]
source = "held-out.npy"
[learner]
n_components = {USUAL_ATOMS}
max_epochs = 1
[coder]
method = "omp"
n_nonzero = {NONZEROS}
rounds = {ROUNDS}
"""
_KILLED_AFTER = 45
_MANY_ROWS = 100_000_000


@dataclass
class _Usage:
    seconds: float = 0.0
    cpu: dict[int, float] = field(default_factory=dict)
    driver: int = 0
    worker: int = 0

    def watch(self, run_file: Path, limit: float) -> int:
        """Run the command, and kill it after so many seconds. Returns its exit status."""
        began, command = (
            time.monotonic(),
            [sys.executable, "-m", "featflows", "run", str(run_file), "--direct", "--workers=2"],
        )
        with subprocess.Popen(command, start_new_session=True, stdout=sys.stderr) as process:
            while process.poll() is None:
                if time.monotonic() - began > limit:
                    os.killpg(process.pid, signal.SIGKILL)
                with suppress(psutil.Error, OSError, IndexError):
                    self._note(psutil.Process(process.pid))
                time.sleep(0.25)
        self.seconds += time.monotonic() - began
        return process.returncode

    def _note(self, driver: psutil.Process) -> None:
        for each in (driver, *driver.children(recursive=True)):
            self.cpu[each.pid] = sum(each.cpu_times()[:2])
            peak = int(Path(f"/proc/{each.pid}/status").read_text().split("VmHWM:")[1].split()[0]) // 1024
            self.driver, self.worker = (
                max(self.driver, peak * (each is driver)),
                max(self.worker, peak * (each is not driver)),
            )


def _killed_and_resumed(source: Path, held_out: np.ndarray) -> tuple[bool, float]:
    """And the seconds that follow the coding."""
    np.save(source.with_name("held-out.npy"), held_out)
    (run_file := source.with_name("run.toml")).write_text(_RUN_FILE)
    usage = _Usage()
    statuses = usage.watch(run_file, _KILLED_AFTER), usage.watch(run_file, np.inf)
    metrics = json.loads((source.with_name("out") / "metrics.json").read_text())
    columns = "Rows", "Seconds", "Of two cores", "Driver, MiB", "Largest worker, MiB", "Variance explained"
    share, explained = sum(usage.cpu.values()) / 2 / usage.seconds, metrics["held_out"]["explained_variance"]
    cells = f"{metrics['source']['rows']:,}", f"{usage.seconds:.0f}", f"{share:.0%}", usage.driver, usage.worker
    table("A whole run, killed once", *columns)(*cells, f"{explained:.3f}")
    return statuses == (-signal.SIGKILL, 0) and share >= 0.8, metrics["seconds"]["report"]


def run(folders: Folders) -> bool:
    X, held_out = activations(folders.texts)
    with stored(X) as source:
        right, report = _killed_and_resumed(source, held_out)
        rows = ShardRows.of_dataset(str(source), False)
        with cluster(workers=2) as workers:
            costs = measure(workers, rows, USUAL_ATOMS, IN_ROUNDS)[0]
        read = timed(partial(rows.read, 0, 16 * 2_048))[0] / 16
    print(f"\n{costs}; reading a block {read:.3g} s; the report {report:.3g} s")
    row = table(f"A projection for {_MANY_ROWS:,} rows", "Workers", "Hours", "Efficiency", "Largest loss")
    for count in (8, 64, 512):
        work, losses = whole_run(costs, read, report, (_MANY_ROWS, X.shape[1]), USUAL_ATOMS, IN_ROUNDS, count)
        total, (name, lost) = work + sum(losses.values()), max(losses.items(), key=lambda pair: pair[1])
        row(count, f"{total / 3_600:.2f}", f"{work / total:.0%}", f"{name}, {lost / total:.0%}")
    return right
