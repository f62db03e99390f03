"""A small job in a new process, with the kernels in their cache and without; and a small run, by the command."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import Folders, table, timed
from featflows._demo import sample_photos

_JOB = """
import numpy as np, featcore as fc
X, atoms = np.split(np.random.default_rng(0).standard_normal((1_256, 64), np.float32), [1_000])
assert fc.encode(X, atoms, fc.{}).nnz > 1_000
"""

_RUN_FILE = """
output = "out"
patches = { size = 8, count = 100_000, remove_mean = true }
whitening = { method = "zca" }
learner = { n_components = 256, max_epochs = 5 }
coder = { method = "omp", n_nonzero = 10 }
"""


def run(folders: Folders) -> bool:
    row = table("A new process", "Coder", "First time, s", "After that, the slowest of five")
    for coder in ("OMP(10)", "Lasso(10.0)"):
        with tempfile.TemporaryDirectory() as cache:
            command, environment = [sys.executable, "-c", _JOB.format(coder)], os.environ | {"NUMBA_CACHE_DIR": cache}
            cold, *warm = (timed(partial(subprocess.run, command, env=environment, check=True))[0] for _ in range(6))
        row(f"`{coder}`", f"{cold:.1f}", f"{max(warm):.2f}")
    row = table("A small run", "How", "Wall time, s", "Its stages, s", "Ratio")
    for flags in (["--direct"], []):
        wall, stages = np.median([_run(folders.photos or sample_photos(), flags) for _ in range(5)], axis=0)
        row(" ".join(flags) or "with Prefect", f"{wall:.1f}", f"{stages:.1f}", f"{wall / stages:.1f}")
    return True


def _run(photos: Path | list[str], flags: list[str]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "run.toml")).write_text(
            f"source = {json.dumps(photos, default=os.path.abspath)}{_RUN_FILE}"
        )
        command = [sys.executable, "-m", "featflows", "run", str(file), *flags]
        wall = timed(partial(subprocess.run, command, check=True, capture_output=True))[0]
        return wall, json.loads(Path(folder, "out", "metrics.json").read_text())["seconds"]["total"]
