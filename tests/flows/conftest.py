import numpy as np
import pytest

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
