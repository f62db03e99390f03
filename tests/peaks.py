"""A run's estimate of its memory beside what it really takes, for the tests and the benchmark. Linux only."""

from pathlib import Path
from unittest.mock import patch

import numpy as np

import featpipe
from featpipe._cluster import Workers, local_cluster


def peak_and_estimate(shape, dtype, sections, folder):
    """Run on random rows with one worker of one thread. Returns its peak and the largest estimate, in bytes."""
    np.save(folder / "rows.npy", np.random.default_rng(0).standard_normal(shape, dtype))
    needs = []
    with patch.object(Workers, "check_memory", lambda self, need, what: needs.append(need)), local_cluster(1) as client:
        featpipe.run(featpipe.Settings(source=folder / "rows.npy", output=folder / "out", **sections), client)
        [status] = client.run(lambda: Path("/proc/self/status").read_text()).values()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0]), max(need.on(1) for need in needs)
