import itertools
import logging

import numpy as np
import pytest

import featpipe
from featpipe._cluster.provider import cluster
from featpipe._cluster.workers import Workers
from featpipe._config.settings import as_settings
from featpipe._data.inputs.base import load_in_stages
from featpipe._run.planning.inputs import RunInputs
from files import patches_in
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


@pytest.fixture
def cut(tmp_path, client):
    """The rows of a [patches] section with these keys. The dataset is ``tmp_path / "cut.zarr"``."""

    def cut(source, top=None, **patches):
        settings = featpipe.Settings(source=source, output=tmp_path / "out", patches=patches, **top or {})
        cut.found = featpipe.write_patches(settings, tmp_path / "cut.zarr", client)
        return patches_in(tmp_path / "cut.zarr")

    return cut


@pytest.fixture
def read(tmp_path, client):
    """The rows that a run with these keys would learn from, in float64."""
    targets = (str(tmp_path / f".rows{number}") for number in itertools.count())

    def read(source, **keys):
        settings = featpipe.Settings(source=source, output=tmp_path / "out", **{"dtype": "float64"} | keys)
        given = RunInputs.open(as_settings(settings)).main
        read.dataset = found = load_in_stages(given, Workers(client), next(targets))
        return found.rows.read(0, found.rows.shape[0])

    return read


@pytest.fixture
def caplog(client, caplog):
    """Dask silences every handler of its logger when a cluster starts, and pytest's are among them."""
    caplog.handler.setLevel(logging.NOTSET)
    return caplog
