"""Whole runs on a real Dask cluster."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.pipeline import make_pipeline

import featcore as fc
import featpipe
from featcore._engine import sampling
from featcore._engine.sampling import Sample
from featcore._learners.base.registry import LEARNERS
from featcore._model.model import to_file
from files import snapshot, write_zarr
from oracles import mixture, n_found, planted

V1 = Path(__file__).parents[2] / "fixtures" / "v1"


@pytest.mark.parametrize("coder", [{"method": "omp", "n_nonzero": 3}, {"method": "lasso"}], ids=str)
def test_from_photos_to_a_model_its_codes_metrics_and_picture(coder, photos, run, tmp_path):
    returned = run(photos, patches={"size": 6, "count": 12_000}, whitening={"epsilon": 0}, coder=coder)
    out = tmp_path / "out"
    assert sorted(os.listdir(out)) == [
        ".featcore", "atoms.png", "codes.zarr", "metrics.json", "model.safetensors", "patches.zarr", "report.html",
        "versions",
    ]  # fmt: skip
    model, raw = fc.load(out / "model.safetensors"), zarr.open_array(out / "patches.zarr", mode="r")[:]
    codes = featpipe.read_codes(out / "codes.zarr")
    assert_allclose(model.encode(raw).toarray(), codes.toarray(), atol=1e-5)
    assert_allclose(np.cov(model.preprocess(raw).T), np.eye(36), atol=1e-4)

    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics == returned
    assert list(metrics["seconds"]) == ["patches", "whitening", "learning", "coding", "report", "total"]
    assert metrics["unused_atoms"] == 16 - len(set(codes.indices))
    held = Sample(raw.shape, 0, 12_000, 1_200).within(0, 12_000, held=True)
    error = np.sum((raw[held] - model.decode(codes[held])) ** 2)
    assert metrics["held_out"] == pytest.approx(
        {
            "rows": 1_200,
            "kept_out_of_training": True,
            "squared_error": error / 1_200,
            "explained_variance": 1 - error / (1_200 * raw[held].var(axis=0).sum()),
            "mean_nonzeros": codes[held].nnz / 1_200,
            "objective": metrics["history"]["held_out_objective"][-1],
        },
        rel=1e-4,
    )

    with Image.open(out / "atoms.png") as picture:
        first_tile = np.asarray(picture)[2:182:30, 2:182:30, 0]
    atom = (model.decode(np.eye(16)[:1]) - model.decode(np.zeros((1, 16)))).reshape(6, 6)
    assert_allclose(first_tile, 127.5 * (1 + atom / np.abs(atom).max()), atol=1)


@pytest.mark.parametrize(
    ("learner", "coder"),
    [
        ({}, fc.OMP(n_nonzero=2, selection="residual")),
        ({"batch_size": "full", "max_epochs": 2}, fc.Lasso(l2=0.1)),
        ({"batch_size": 3000, "init": "dct"}, fc.MP(n_nonzero=3)),
        ({"update": "ridge", "ridge": 100.0}, fc.Lp(p=0.7)),
        ({"positive_atoms": True, "max_norm": [1.0, 2.0] * 8}, fc.OMP(penalty=0.2, positive=True)),
        ({}, fc.SoftThreshold(alpha=2.0)),
    ],
    ids=str,
)
def test_dask_and_memory_learn_the_same_bits(learner, coder, run, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)
    X, learner = planted(0, 250_000, 12, 16, 2)[0].astype(np.float32), {"n_components": 16, "max_epochs": 1, **learner}
    section = to_file(fc.Model(np.eye(2), coder)).description["coder"]
    run(write_zarr(tmp_path / "x.zarr", X, chunks=(7000, 12)), seed=5, whitening={}, learner=learner, coder=section)
    white = fc.Whitening().fit_transform(X)
    expected = fc.DictionaryLearning(**learner, coder=coder, random_state=5).fit(white)
    assert_array_equal(fc.load(tmp_path / "out").atoms, expected.components_)


@pytest.mark.slow
def test_storage_does_not_change_a_bit_of_the_model(run, tmp_path):
    X = np.round(planted(0, 70_000, 12, 16, 2)[0] * 50 + 128).astype(np.float32)
    sources = [
        X,
        np.asfortranarray(X.astype(">f8")),
        write_zarr(tmp_path / "v2.zarr", X.astype(np.uint8), zarr_format=2, order="F", chunks=(999, 5)),
        write_zarr(tmp_path / "sharded.zarr", X, chunks=(500, 12), shards=(10_000, 12)),
        write_zarr(tmp_path / "tall [1].zarr", X, chunks=(70_000, 1)),
    ]
    stages = [run(source, f"out{number}", whitening={})["seconds"] for number, source in enumerate(sources)]
    assert len({(tmp_path / f"out{number}" / "model.safetensors").read_bytes() for number in range(5)}) == 1
    assert ["copying" in seconds for seconds in stages] == [False] * 4 + [True]


@pytest.mark.slow
def test_sorted_rows_in_zarr_end_as_shuffled_ones_do(run, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)
    halves = [planted(seed, 200_000, 16, 12, 2, snr=20) for seed in (0, 1)]
    X, atoms = (np.vstack(parts).astype(np.float32) for parts in zip(*halves, strict=True))
    shuffled, errors = np.random.default_rng(0).permutation(X), []
    for name, order in [("shuffled", shuffled), ("sorted", X)]:
        source = write_zarr(tmp_path / f"{name}.zarr", order, chunks=(20_000, 16))
        run(source, learner={"n_components": 24, "max_epochs": 1}, codes=False)
        model = fc.load(tmp_path / "out")
        errors.append(np.sum((shuffled[:20_000] - model.decode(model.encode(shuffled[:20_000]))) ** 2))
    assert n_found(atoms, model.atoms) == 24
    assert errors[1] == pytest.approx(errors[0], rel=0.02)


def test_pca_is_a_learner_too(rows, run, tmp_path):
    metrics = run(rows.astype(np.float64), dtype="float64", learner={"method": "pca", "n_components": 4}, coder=None)
    pca, codes = fc.PCA(4).fit(rows.astype(np.float64)), featpipe.read_codes(tmp_path / "out" / "codes.zarr")
    assert_allclose(codes.toarray(), pca.transform(rows.astype(np.float64)), atol=1e-12)
    assert metrics["held_out"]["explained_variance"] == pytest.approx(pca.explained_variance_ratio_.sum(), rel=0.01)
    assert not metrics["held_out"]["kept_out_of_training"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "learner",
    [
        {"method": "ica", "n_components": 6},
        {"method": "rica", "n_components": 14, "max_iter": 12},
        {"method": "autoencoder", "n_components": 16, "penalty": "topk", "k": 2, "max_epochs": 1},
        {"method": "autoencoder", "n_components": [10, 8], "penalty": "kl", "max_iter": 20},
    ],
    ids=str,
)
def test_other_learners_run_as_they_do_in_memory(learner, run, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)
    X, out = mixture(0, 40_000, 8, 4)[0].astype(np.float32), tmp_path / "out"
    metrics = run(write_zarr(tmp_path / "x.zarr", X, chunks=(7000, 12)), whitening={}, learner=learner, coder=None)
    arguments = {name: value for name, value in learner.items() if name != "method"}
    steps = fc.Whitening(random_state=0), LEARNERS.load(learner["method"])(**arguments, random_state=0)
    pipeline = make_pipeline(*steps).fit(X)
    fc.save(pipeline, tmp_path / "memory.safetensors")
    assert (out / "model.safetensors").read_bytes() == (tmp_path / "memory.safetensors").read_bytes()
    codes = featpipe.read_codes(out / "codes.zarr").toarray()
    assert_allclose(codes, pipeline.transform(X), atol=1e-4)
    explained = 1 - np.mean((pipeline.inverse_transform(codes) - X) ** 2) / X.var(axis=0).mean()
    assert metrics["held_out"]["explained_variance"] == pytest.approx(explained, abs=0.02)
    assert metrics["history"]["objective"] == pipeline[1].history_["objective"].tolist()
    assert (out / "atoms.png").is_file()


def test_nan_can_stand_for_a_missing_value(run, tmp_path):
    X, atoms = planted(0, 6_000, 24, 16, 2)
    missing = np.random.default_rng(0).random(X.shape) < 0.2
    metrics = run(np.where(missing, np.nan, X), mask_nan=True, learner={"n_components": 16, "max_epochs": 8})
    model = fc.load(tmp_path / "out")
    assert n_found(atoms, model.atoms) == 16
    assert metrics["held_out"]["explained_variance"] > 0.99
    assert np.median(np.abs(model.decode(featpipe.read_codes(tmp_path / "out" / "codes.zarr")) - X)[missing]) < 0.01


def test_a_cast_that_erases_a_feature_is_reported(rows, run, tmp_path):
    X = rows.astype(np.float64)
    X[:, 5] += 1e9
    with pytest.warns(fc.FeatcoreWarning, match='column 5 .* dtype = "float64"'):
        assert "column 5" in run(X, whitening={})["warnings"][0]
    assert run(tmp_path / "rows.npy", whitening={}, dtype="float64")["warnings"] == []


def test_a_second_run_replaces_the_first_and_leaves_other_files_alone(rows, run, tmp_path):
    out = tmp_path / "out"
    run(rows)
    (out / "notes.txt").write_text("mine")
    backup = shutil.copytree(out / "codes.zarr", out / "backup.zarr")
    metrics = run(rows, seed=1)
    assert featpipe.read_codes(backup).shape == (20_000, 16)
    assert metrics["model"] == fc.load(out).id
    assert_allclose(featpipe.read_codes(out / "codes.zarr").toarray(), fc.load(out).encode(rows).toarray(), atol=1e-4)
    assert run(rows, seed=1, codes=False)["held_out"] == pytest.approx(metrics["held_out"], rel=1e-4)
    assert not (out / "codes.zarr").exists()
    assert (out / "notes.txt").read_text() == "mine"


def test_one_runs_patches_are_anothers_source_and_its_picture_is_not(photos, run, tmp_path):
    first = run(photos, photos / "out", patches={"size": 6})
    assert run(photos / "**" / "*.*g", photos / "out", patches={"size": 6})["source"]["photos"] == 3
    with pytest.warns(fc.FeatcoreWarning, match="Version 2 fits the data as a whole badly"):  # it lacks one photo
        assert run(photos, photos / "out", patches={"size": 6})["model"] == first["model"]
    assert run(photos / "out" / "patches.zarr", photos / "out")["model"] == first["model"]
    assert zarr.open_array(photos / "out" / "patches.zarr", mode="r").shape == (4 * 55 * 75, 36)


def test_encode_stores_the_models_codes_and_any_range_reads_back(run, rows, client, tmp_path):
    run(rows, whitening={})
    X, store = np.tile(rows, (8, 1)), tmp_path / "new" / "codes.zarr"
    for source in (tmp_path / "rows.npy", write_zarr(tmp_path / "x.zarr", X, chunks=(80_000, 12))):
        featpipe.encode(tmp_path / "out", source, store, client)
    expected = fc.load(tmp_path / "out").encode(X).toarray()
    for start, stop in [(None, None), (5, 9), (131_000, 131_100), (-3, None), (7, 7), (150_000, 10**9)]:
        assert_allclose(featpipe.read_codes(store, start, stop).toarray(), expected[start:stop], atol=1e-5)
    assert os.listdir(store.parent) == ["codes.zarr"]


def test_format_1_of_patches_and_codes_still_opens(run, client, tmp_path):
    old = shutil.copytree(V1, tmp_path / "v1")
    before, expected = snapshot(old), np.load(V1 / "codes.npy")
    assert_allclose(featpipe.read_codes(old / "codes.zarr").toarray(), expected, atol=1e-6)
    featpipe.encode(old, old / "patches.zarr", tmp_path / "again.zarr", client)
    assert_allclose(featpipe.read_codes(tmp_path / "again.zarr").toarray(), expected, atol=1e-4)
    assert snapshot(old) == before


def test_format_2_of_models_and_patches_still_opens(run, client, tmp_path):
    old, expected = V1.with_name("v2"), np.load(V1.with_name("v2") / "expected.npz")
    featpipe.encode(old, old / "patches.zarr", tmp_path / "again.zarr", client)
    assert_allclose(featpipe.read_codes(tmp_path / "again.zarr").toarray(), expected["codes"], atol=1e-4)
    files, positions = featpipe.read_origins(old / "patches.zarr")
    assert_array_equal(positions, expected["positions"])
    assert files.tolist() == ["memory://scans/a.npy"] * 30 + ["memory://scans/b.npy"] * 30
    assert featpipe.read_labels(old / "labelled.zarr").tolist() == ["one", "zwei", "3"]
    run(old / "patches.zarr", learner={"method": "pca"}, coder=None)
    assert fc.load(tmp_path / "out").preprocessing.contrast == fc.load(old).preprocessing.contrast


def test_run_needs_no_client(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", rows)
    environment = dict(os.environ)
    metrics = featpipe.run(featpipe.Settings(source="rows.npy", output="out", learner={"max_epochs": 1}))
    assert (metrics["atoms"], fc.load("out").id) == (12, metrics["model"])
    assert dict(os.environ) == environment
