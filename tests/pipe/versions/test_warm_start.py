"""Going on from the last model, so that each atom keeps its number."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
import featpipe
from files import results_in
from oracles import mixture, planted

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")]


def cosines(first, second):
    first, second = (atoms / np.linalg.norm(atoms, axis=1, keepdims=True) for atoms in (first, second))
    return first.astype(np.float64) @ second.T


@pytest.mark.parametrize(
    ("learner", "whitening"),
    [
        ({"n_components": 8, "max_epochs": 4}, {}),
        ({"method": "pca", "n_components": 5}, None),
        ({"method": "ica"}, None),
        ({"method": "rica", "n_components": 8}, {}),
        ({"method": "autoencoder", "n_components": 12, "penalty": "topk", "k": 3, "max_epochs": 15}, {}),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")
def test_atoms_keep_their_numbers_and_preprocessing_is_frozen(learner, whitening, run, tmp_path):
    X = mixture(0, 16_000, 8, 0)[0].astype(np.float32)
    X[8_000:] = 1.2 * X[8_000:] + 0.1
    changes = {"learner": learner, "whitening": whitening, "coder": None, "warm_start": {}}
    assert "drift" not in run(X[:8_000], **changes)
    old, drift, new = fc.load(tmp_path / "out"), run(X, seed=1, **changes)["drift"], fc.load(tmp_path / "out")
    assert_array_equal(new.preprocess(X), old.preprocess(X))
    assert_array_equal(cosines(new.atoms, old.atoms).argmax(axis=1), np.arange(len(old.atoms)))
    degrees = np.degrees(np.arccos(cosines(new.atoms, old.atoms).diagonal()))
    assert_allclose(drift["degrees"], degrees, atol=0.05)
    assert 0 < drift["median_degrees"] < 10 and drift["replaced"] == 0
    before, after = np.cov(X[:8_000].T), np.cov(X.T)
    assert drift["covariance"] == pytest.approx(np.linalg.norm(after - before) / np.linalg.norm(before), rel=1e-3)
    old_error, new_error = (np.square(X - model.decode(model.encode(X))).mean() for model in (old, new))
    assert new_error < 1.05 * old_error + 1e-9


@pytest.mark.filterwarnings("ignore:.*Set max_")
def test_atoms_are_replaced_only_on_request(run, tmp_path):
    first, later = np.zeros((2, 8_000, 12), np.float32)
    first[:, :6], first[::2, 6:] = planted(0, 8_000, 6, 8, 1)[0], planted(1, 4_000, 6, 8, 1)[0]
    first[::2, :6], later[:, :6] = 0, planted(2, 8_000, 6, 16, 1)[0]
    changes = {"coder": {"method": "omp", "n_nonzero": 1}, "learner": {"n_components": 16, "max_epochs": 8}}
    run(first, warm_start={}, **changes)
    old = fc.load(tmp_path / "out").atoms
    idle = np.abs(old[:, :6]).max(axis=1) < 1e-6
    assert run(later, warm_start={}, **changes)["drift"]["replaced"] == 0
    assert idle.sum() > 3
    assert_allclose(fc.load(tmp_path / "out").atoms[idle], old[idle], atol=1e-6)
    assert run(later, warm_start={"replace_atoms": True}, **changes)["drift"]["replaced"] >= idle.sum()


def test_another_sort_of_model_is_refused_until_a_fresh_run(run, photos, client, tmp_path):
    settings = {"patches": {"size": 4}, "whitening": {}, "warm_start": {}}
    run(photos, **settings)
    shutil.copy(photos / "a1.png", photos / "c.png")
    for changes, message in [
        ({"learner": {"n_components": 20}}, "it has 16 atoms, and n_components is 20"),
        ({"learner": {"method": "ica"}, "coder": None}, "its learner is dictionary, not ica"),
        ({"whitening": {"epsilon": 0.5}}, "frozen, and .whitening. has changed"),
        ({"patches": {"size": 4, "remove_mean": True}}, "frozen, and .patches."),
        ({"patches": {"size": [2, 8]}}, "patches of 4×4, and these are 2×8"),
        ({"patches": {"size": 5}}, "25"),
    ]:
        with pytest.raises(fc.InputError, match=f"cannot go on from version 1: .*{message}.*--fresh"):
            run(photos, **settings | changes)
    other = featpipe.Settings(source=photos, output=tmp_path / "out", learner={"method": "pca"}, **settings)
    assert "drift" not in featpipe.run(other, client, fresh=True)
    assert featpipe.run(other, client)["unchanged"]


def test_columns_keep_the_models_order(run, rows, tmp_path):
    names, changes = np.array(list("abcdefghijkl")), {"warm_start": {}, "gate": {}, "whitening": {}}
    np.savetxt(tmp_path / "b.csv", rows[:3_000], "%.4f", ",", header=",".join(names), comments="")
    run(tmp_path / "*.csv", **changes)
    np.savetxt(tmp_path / "a.csv", rows[3_000:6_000, ::-1], "%.4f", ",", header=",".join(names[::-1]), comments="")
    metrics = run(tmp_path / "*.csv", **changes)
    assert (metrics["source"]["columns"], metrics["gate"]["passed"]) == (names.tolist(), True)
    assert metrics["drift"]["covariance"] < 0.2
    with pytest.raises(fc.InputError, match="the columns are in another order"):
        run(tmp_path / "*.csv", rows={"columns": names[::-1].tolist()}, **changes)


def test_lost_codes_are_made_again_by_the_same_model(run, rows, tmp_path):
    changes = {"warm_start": {}, "keep_versions": 1}
    run(rows[:9_000], **changes)
    before, results = run(rows, **changes), results_in(tmp_path / "out")
    shutil.rmtree(tmp_path / "out" / "codes.zarr")
    after = run(tmp_path / "rows.npy", **changes)
    assert results_in(tmp_path / "out") == results
    assert after | {"seconds": 0} == before | {"seconds": 0, "version": 3}


def test_a_fresh_run_that_failed_the_gate_is_judged_again_under_other_limits(run, rows, client, tmp_path):
    run(rows, warm_start={}, gate={})
    other = {
        "source": tmp_path / "rows.npy",
        "output": tmp_path / "out",
        "warm_start": {},
        "learner": {"method": "pca"},
    }
    with pytest.warns(fc.FeatcoreWarning, match="failed the gate"):
        featpipe.run(featpipe.Settings(**other, gate={}), client, fresh=True)
    assert featpipe.run(featpipe.Settings(**other, gate={"max_nonzeros_ratio": 9.0}), client)["gate"]["passed"]
