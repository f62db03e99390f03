import subprocess

import numpy as np
import pytest

from featflows.cli.application import main
from oracles import planted


@pytest.fixture
def run_file(tmp_path):
    def write(n_rows=3000, n_features=12, n_atoms=16, output="out", learner="max_epochs = 1", more=""):
        np.save(tmp_path / "rows.npy", planted(0, n_rows, n_features, 16)[0].astype(np.float32))
        (tmp_path / "run.toml").write_text(
            f'source = "rows.npy"\noutput = "{output}"\n[whitening]\n'
            f'[learner]\nn_components = {n_atoms}\n{learner}\n[coder]\nmethod = "omp"\nn_nonzero = 3\n{more}'
        )
        return tmp_path / "run.toml"

    return write


@pytest.fixture
def in_process(capsys, monkeypatch):
    """Run the command without a new process, and return what `servers.featcore` would."""

    monkeypatch.setenv("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")  # as the command would leave it

    def in_process(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return subprocess.CompletedProcess(arguments, stop.value.code, *capsys.readouterr())

    return in_process
