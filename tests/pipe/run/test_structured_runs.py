"""Runs with groups of atoms, weights and a sum of one, and the advice about a lost material."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
import featpipe
from featcore._engine import sampling
from featpipe._report.unmixing import LostMaterial
from oracles import angles_to, planted_subspaces, scene

UNMIXING = fc.Lasso(0.1, positive=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("section", "coder"),
    [
        ('method = "group_lasso"\ngroups = 3', fc.GroupLasso(groups=3)),
        (
            'method = "group_lasso"\ngroups = [[0, [1, 2]], [3, 4, 5]]\nl1 = 0.1',
            fc.GroupLasso(groups=[[0, [1, 2]], [3, 4, 5]], l1=0.1),
        ),
        ('method = "group_lasso"\ngroups = [7, 1, 7, 1, 2, 2]', fc.GroupLasso(groups=[7, 1, 7, 1, 2, 2])),
        ('method = "lasso"\nweights = [0, 1, 1, 2, 2, 2.5]', fc.Lasso(weights=[0, 1, 1, 2, 2, 2.5])),
        ('method = "lasso"\npositive = true\nsum_to_one = true', fc.Lasso(positive=True, sum_to_one=True)),
    ],
    ids=["size", "tree", "labels", "weights", "sum_to_one"],
)
def test_a_run_file_learns_the_same_bits_as_memory(section, coder, client, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)
    np.save(tmp_path / "x.npy", X := planted_subspaces(0, 30_000, 12, 2, n_used=1)[0].astype(np.float32))
    learner = '[learner]\nn_components = 6\nmax_epochs = 1\ninit = "extremes"'
    (file := tmp_path / "run.toml").write_text(
        f'source = "x.npy"\noutput = "out"\nseed = 5\n{learner}\n[coder]\n{section}'
    )
    metrics, model = featpipe.run(file, client), fc.load(tmp_path / "out")
    expected = fc.DictionaryLearning(6, coder=coder, max_epochs=1, init="extremes", random_state=5).fit(X)
    assert_array_equal(model.atoms, expected.components_)
    assert model.coder == expected.coder_ and not metrics["warnings"] and (tmp_path / "out" / "report.html").exists()
    assert_allclose(featpipe.read_codes(tmp_path / "out" / "codes.zarr").toarray(), expected.transform(X), atol=1e-3)
    featpipe.explore(tmp_path / "out", tmp_path / "pages", client=client)
    assert (tmp_path / "pages" / "index.html").exists()


def test_a_run_refuses_groups_for_another_number_of_atoms(run, rows):
    with pytest.raises(fc.InputError, match="is for 4 atoms, and there are 16"):
        run(rows, coder={"method": "group_lasso", "groups": [0, 0, 1, 1]})


def test_a_lost_material_is_told_from_noise():
    X, spectra = scene(0, 1_000)
    lost = LostMaterial.of(fc.Model(spectra[:2], UNMIXING), X, False)
    assert 0.15 < lost.share < 0.4 and lost.angle > 45 and lost.usual_angle < 2
    assert LostMaterial.of(fc.Model(spectra, UNMIXING), X, False) is None
    assert LostMaterial.of(fc.Model(spectra, UNMIXING), scene(0, 1_000, noise=0.03)[0], False) is None
    assert LostMaterial.of(fc.Model(spectra[:2], fc.Lasso(0.1)), X, False) is None


@pytest.mark.slow
def test_following_the_advice_finds_the_lost_material(run, tmp_path):
    X, spectra = scene(0)
    fc.Model(np.vstack([spectra[:2], spectra[0] + spectra[1]]), UNMIXING).save(start := tmp_path / "start.safetensors")
    learner, coder = {"n_components": 3, "positive_atoms": True}, {"method": "lasso", "alpha": 0.1, "positive": True}
    said = run(X, learner=learner | {"init": str(start), "replace_atoms": False}, coder=coder)["advice"]
    assert [each for each in said if each.startswith("A material may be lost") and 'init = "extremes"' in each]
    assert not [
        each for each in run(X, learner=learner | {"init": "extremes"}, coder=coder)["advice"] if "lost" in each
    ]
    assert angles_to(spectra, fc.load(tmp_path / "out").atoms).max() < 15


def test_an_unmixing_of_centred_rows_is_refused(run):
    with pytest.raises(fc.InputError, match="centres the rows"):
        run(np.ones((9, 4)), whitening={"method": "scale"}, learner={"positive_atoms": True, "init": "extremes"})
