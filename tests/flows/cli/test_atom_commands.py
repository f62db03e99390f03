"""The commands that show atoms and choose among models."""

import json

import numpy as np
import pytest

import featpipe
from servers import featcore


@pytest.mark.slow
def test_from_a_run_to_its_atoms(run_file, in_process, tmp_path):
    featpipe.run(path := run_file())
    assert "explorer/index.html" in in_process("explore", path).stdout
    strongest = np.abs(featpipe.read_codes(tmp_path / "out" / "codes.zarr").toarray()[:, 3]).argmax()
    lines = (done := in_process("top", path, "--atom", 3, "--count", 2)).stdout.splitlines()
    assert done.stderr == ""
    assert len(lines) == 3 and lines[1].endswith(f"rows.npy  row {strongest:,}")
    assert json.loads(in_process("top", path, "--atom", 3, "--json").stdout)[0]["row"] == strongest
    assert json.loads(in_process("compare", path, tmp_path / "out", "--json").stdout)["gone"] == []
    assert "16 atoms" in in_process("compare", path, path, "-o", tmp_path / "same.html").stdout
    done = in_process(
        "map", tmp_path / "out", tmp_path / "rows.npy", "--atoms", 3, "--shape", "50x60", "-o", tmp_path / "m.npy"
    )
    assert done.stdout.endswith("codes, 50×60×1\n") and np.abs(np.load(tmp_path / "m.npy")).argmax() == strongest


@pytest.mark.slow
def test_a_sweep_is_one_flow(run_file, tmp_path):
    done = featcore(
        "sweep", run_file(), "--set", "learner.n_components=4,16", "--set", "coder.n_nonzero=1,3", "--workers", 1
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("starting a Prefect server") == done.stderr.count("whitening: started") == 1
    assert "Recommended: learner.n_components = 16" in done.stdout and not (tmp_path / "out").exists()
