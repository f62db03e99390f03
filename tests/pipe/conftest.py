import numpy as np
import pytest

import featpipe
from featpipe._cluster import cluster
from oracles import planted


@pytest.fixture(scope="session")
def client():
    with cluster() as workers:
        yield workers.client


@pytest.fixture
def rows():
    return (planted(0, 20_000, 12, 16, 2, snr=30)[0] + 3).astype(np.float32)


@pytest.fixture
def run(tmp_path, client):
    """Run small default settings with some changed. The output is ``tmp_path / "out"`` unless it is named."""

    def run(source, output="out", **changes):
        sections = {"learner": {"n_components": 16, "max_epochs": 1}, "coder": {"method": "omp", "n_nonzero": 2}}
        if isinstance(source, np.ndarray):
            np.save(tmp_path / "rows.npy", source)
            source = tmp_path / "rows.npy"
        return featpipe.run(featpipe.Settings(source=source, output=tmp_path / output, **sections | changes), client)

    return run
