"""A small job in a new process, with the kernels in their cache and without."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.common import Folders, table, timed

_JOB = """
import numpy as np, featcore as fc
X, atoms = np.split(np.random.default_rng(0).standard_normal((1_256, 64), np.float32), [1_000])
assert fc.encode(X, atoms, fc.{}).nnz > 1_000
"""


def run(folders: Folders) -> bool:
    row = table("A new process", "Coder", "First time, s", "After that, the slowest of five")
    for coder in ("OMP(10)", "Lasso(10.0)"):
        with tempfile.TemporaryDirectory() as cache:
            command, environment = [sys.executable, "-c", _JOB.format(coder)], os.environ | {"NUMBA_CACHE_DIR": cache}
            cold, *warm = (timed(partial(subprocess.run, command, env=environment, check=True))[0] for _ in range(6))
        row(f"`{coder}`", f"{cold:.1f}", f"{max(warm):.2f}")
    return True
