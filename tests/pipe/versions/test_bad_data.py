"""Data that is unlike the current version's gives a warning, or fails the gate's limits."""

import json

import numpy as np
import pytest

import featcore as fc
import featpipe
from featpipe._report.summary import finite_or_none
from files import results_in
from oracles import planted
from warned import own_warnings

pytestmark = pytest.mark.slow

LEARNER = {"learner": {"n_components": 16, "max_epochs": 4}}

X = planted(0, 24_000, 12, 16, 2, snr=20)[0].astype(np.float32)


@pytest.fixture
def shards(tmp_path):
    (folder := tmp_path / "shards").mkdir()
    for number, part in enumerate(np.split(X[:20_000], 10)):
        np.save(folder / f"{number}.npy", part)
    return folder


@pytest.mark.parametrize(
    ("bad", "measure"),
    [
        (X[-600:, np.random.default_rng(0).permutation(12)], "error_growth"),
        (np.random.default_rng(0).normal(0, X.std(), (600, 12)).astype(np.float32), "error_growth"),
        (0 * X[-600:], "data_shift"),
        (3 * X[-600:], "data_shift"),
    ],
    ids=["permuted", "noise", "zeros", "other units"],
)
def test_one_bad_shard_among_many_is_named_by_default(bad, measure, run, shards):
    run(shards, **LEARNER)
    np.save(shards / "good.npy", X[20_000:20_100])
    assert run(shards, **LEARNER)["comparison"][measure]["value"] < {"error_growth": 1.2, "data_shift": 0.2}[measure]
    np.save(shards / "bad.npy", bad)
    with own_warnings() as caught:
        metrics = run(shards, **LEARNER)
    assert metrics["comparison"][measure]["in"] == str(shards / "bad.npy")
    assert any("bad.npy" in text and f"max_{measure}" in text for text in metrics["warnings"])
    assert [str(each.message) for each in caught] == metrics["warnings"]


def test_the_measures_are_what_the_manual_says(run, tmp_path):
    changes = {"learner": {"method": "pca", "n_components": 6}, "coder": None, "warm_start": {}}
    usual = 1 - run(X, **changes)["held_out"]["explained_variance"]
    model, new = fc.load(tmp_path / "out"), 1.5 * X[:, ::-1]
    with pytest.warns(fc.FeatcoreWarning):
        found = run(new, **changes)["comparison"]
    share = np.square(new - model.decode(model.encode(new))).sum(axis=1).mean() / new.var(axis=0).sum()
    shift = np.linalg.norm(np.cov(new.T) - np.cov(X.T)) / np.linalg.norm(np.cov(X.T))
    assert 0.9 < found["error_growth"]["value"] / (share / usual) < 1.02
    assert found["data_shift"]["value"] == pytest.approx(shift, rel=0.1)


def test_a_validation_source_of_another_kind_is_not_the_measure(run, tmp_path):
    np.save(easy := tmp_path / "easy.npy", X[:2_000] * 3)
    keys = {"validation": {"source": easy}, **LEARNER}
    assert run(X[:12_000], **keys)["training"]["rows"] == 12_000
    found = run(X[12_000:], **keys)["comparison"]
    assert found["error_growth"]["value"] < 1.2 and found["data_shift"]["value"] < 0.2


def test_rows_that_a_file_has_gained_are_compared_by_themselves(run):
    run(X[:20_000], **LEARNER)
    with pytest.warns(fc.FeatcoreWarning, match="rows.npy from row 20,000 on"):
        run(np.vstack([X[:20_000], X[-500:, ::-1]]), **LEARNER)


def test_a_bad_night_does_not_become_the_measure_of_the_next(run):
    noise = np.random.default_rng(0).normal(0, X.std(), (2, 6_000, 12)).astype(np.float32)
    run(X[:6_000], **LEARNER), run(X[6_000:12_000], **LEARNER)
    for night in noise:
        with own_warnings() as caught:
            run(night, **LEARNER)
        assert any("fits the data as a whole badly" in str(each.message) for each in caught)


def test_limits_keep_the_model_out_or_silence_the_warning(run, tmp_path):
    loose = {"max_error_ratio": 99.0, "max_error_growth": 99.0, "max_data_shift": 99.0}
    run(X, gate={}, **LEARNER)
    good = results_in(tmp_path / "out")
    np.save(source := tmp_path / "rows.npy", X[:, ::-1])
    for key, limit in {"max_error_growth": 2.0, "max_data_shift": 0.1}.items():
        with pytest.warns(fc.FeatcoreWarning, match=f"failed the gate.*{key} = {limit:g} is exceeded"):
            assert run(source, gate=loose | {key: limit}, **LEARNER)["warnings"] == []
    assert results_in(tmp_path / "out") == good
    assert run(source, gate=loose, **LEARNER)["gate"]["passed"]


def test_heavy_tails_outliers_and_missing_values_raise_no_alarm(run, tmp_path):
    r, changes = np.random.default_rng(0), {"mask_nan": True, "rows": {"norm_ratio": 30.0}}
    rows = X * r.lognormal(0, 0.7, (len(X), 1)).astype(np.float32)
    rows[::500] *= 1e4
    rows[r.random(rows.shape) < 0.05] = np.nan
    (folder := tmp_path / "shards").mkdir()
    np.save(folder / "first.npy", rows[:12_000])
    run(folder, **changes)
    for number, part in enumerate(np.split(rows[12_000:], 40)):
        np.save(folder / f"{number}.npy", part)
    assert run(folder, **changes)["warnings"] == []


@pytest.mark.parametrize("fault", ["constant", "copied"])
def test_what_a_frozen_whitening_cannot_see_is_named_every_night(fault, run, client, tmp_path):
    changes, first = {"whitening": {}, "warm_start": {}, "keep_versions": 1}, X[:4_000].copy()
    first[:, :3] = 7 if fault == "constant" else first[:, 3:6]
    run(first, **changes)
    for night in (1, 2):
        with pytest.warns(fc.FeatcoreWarning):
            metrics = run(X[4_000 * night :][:4_000], **changes)
        [text] = [text for text in metrics["warnings"] if "frozen whitening" in text]
        assert ("the columns 0, 1, 2," in text) == (fault == "constant")
    model = fc.load(tmp_path / "out")
    lost = (X - model.preprocess(X) @ model.preprocessing.affine.backward).var(axis=0).sum() / X.var(axis=0).sum()
    assert metrics["comparison"]["whitening"]["share"] == pytest.approx(lost, rel=0.1)
    with pytest.warns(fc.FeatcoreWarning, match="failed the gate.*max_lost_variance"):
        run(tmp_path / "rows.npy", gate={"max_lost_variance": 0.01}, **changes)
    settings = featpipe.Settings(
        source=tmp_path / "rows.npy", output=tmp_path / "out", learner={"method": "pca"}, **changes
    )
    featpipe.run(settings, client, fresh=True)
    assert run(X, learner={"method": "pca"}, coder=None, **changes)["warnings"] == []


@pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")
def test_a_model_whose_codes_are_all_zero_fails(run, tmp_path):
    empty = {"coder": {"method": "lasso", "alpha": 1e6}}
    assert run(X, gate={}, **empty)["gate"]["reasons"] == ["all of its codes are zero"]
    assert not (tmp_path / "out/model.safetensors").exists()
    good = run(X)["model"]
    for _ in range(2):
        assert run(tmp_path / "rows.npy", **empty)["gate"]["reasons"] == ["all of its codes are zero"]
    assert [each["version"] for each in featpipe.versions(tmp_path / "out")] == [1, 2, 3]
    assert fc.load(tmp_path / "out").id == good


@pytest.mark.parametrize("scale", [1e-42, 1e-25, 1e19, 1e30])
@pytest.mark.parametrize("whitening", [None, {}])
@pytest.mark.filterwarnings("ignore")
def test_no_metric_is_nan_or_infinite(scale, whitening, run, tmp_path):
    try:
        for rows in (X[:600], (X[:600].astype(np.float64) * scale).astype(np.float32)):
            run(rows, whitening=whitening, gate={})
    except fc.InputError:
        assert len(featpipe.versions(tmp_path / "out")) == 1
    for file in (tmp_path / "out").rglob("*.json"):
        json.loads(file.read_text(), parse_constant=pytest.fail)


def test_what_is_not_finite_becomes_none():
    assert finite_or_none({"a": [1.5, np.nan, {"b": -np.inf}], "c": "NaN"}) == {
        "a": [1.5, None, {"b": None}],
        "c": "NaN",
    }


def test_a_model_that_fits_any_rows_still_shows_a_permuted_shard(run, shards):
    keys = {"learner": {"method": "pca"}, "coder": None}
    for file in shards.iterdir():
        np.save(file, np.load(file) / X.std(axis=0))
    run(shards, **keys)
    np.save(shards / "bad.npy", (X[-2_000:] / X.std(axis=0))[:, ::-1])
    with pytest.warns(fc.FeatcoreWarning, match="mean and covariance of .*bad.npy"):
        run(shards, **keys)


def test_a_file_of_nothing_but_outliers_is_named(run, shards):
    keys = {"rows": {"norm_ratio": 5}, **LEARNER}
    run(shards, **keys)
    np.save(shards / "bad.npy", 1_000 * X[-600:])
    with own_warnings() as caught:
        run(shards, **keys)
    assert all("bad.npy" in str(each.message) for each in caught)


@pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")
def test_the_gate_lets_good_data_back_in_and_a_real_change_become_the_usual(run, tmp_path):
    noise = np.random.default_rng(0).normal(0, X.std(), (3, 6_000, 12)).astype(np.float32)
    keys = {"gate": {"max_error_growth": 1.5, "max_error_ratio": 9.0}, **LEARNER}
    run(X[:6_000], **LEARNER), run(X[6_000:12_000], **LEARNER), run(noise[0], **LEARNER)
    assert run(X[12_000:], **keys)["gate"]["passed"]
    assert not run(noise[0], **keys)["gate"]["passed"]
    featpipe.rollback(tmp_path / "out", 5)
    assert [run(night, **keys)["gate"]["passed"] for night in noise[1:]] == [True, True]


@pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")
def test_a_first_model_whose_codes_are_all_zero_fails_without_a_gate(run, tmp_path):
    assert not run(X, coder={"method": "lasso", "alpha": 1e6})["gate"]["passed"]
    assert not (tmp_path / "out/model.safetensors").exists()
