"""Another program's atoms, and featcore's exports, as the model of each command."""

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
import featpipe
from featpipe._commands import inspect_path
from oracles import planted

pytestmark = pytest.mark.slow


def unit_atoms(n_atoms, n_features):
    atoms = np.random.default_rng(0).normal(size=(n_atoms, n_features))
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


def test_images_are_restored_with_atoms_that_are_stored_as_columns(tmp_path):
    atoms, image = unit_atoms(64, 16), np.random.default_rng(1).normal(size=(24, 24))
    scipy.io.savemat(model := tmp_path / "spams.mat", {"D": atoms.T})
    np.save(tmp_path / "in.npy", image)
    featpipe.denoise(tmp_path / "in.npy", tmp_path / "out.npy", 0.5, model)
    assert_allclose(np.load(tmp_path / "out.npy"), fc.denoise(image, 0.5, atoms))
    found = inspect_path(str(model))
    assert (found["kind"], found["atoms"], found["features"]) == ("model", 64, 16)


@pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")  # of the quality of random atoms
def test_rows_are_coded_reported_on_and_learned_from_such_atoms(run, client, tmp_path):
    atoms, rows = unit_atoms(16, 12), planted(0, 3_000, 12, 16, 2, snr=30)[0]
    np.save(source := tmp_path / "rows.npy", rows)
    np.savez(file := tmp_path / "atoms.npz", D=atoms)
    (model := fc.Model(atoms, fc.OMP())).save(tmp_path / "model.safetensors")

    featpipe.encode(file, source, tmp_path / "codes.zarr", client=client)
    assert_array_equal(featpipe.read_codes(tmp_path / "codes.zarr").toarray(), model.encode(rows).toarray())
    featpipe.report(file, source, tmp_path / "page.html", client=client)
    assert model.id in (tmp_path / "page.html").read_text()
    starts = {"a": file, "b": tmp_path / "model.safetensors"}
    first, second = (run(source, name, learner={"init": str(init), "max_epochs": 1}) for name, init in starts.items())
    assert first["model"] == second["model"]
