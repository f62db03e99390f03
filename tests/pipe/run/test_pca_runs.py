"""Runs whose PCA or whitening meets missing values, few rows or wide ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles

import featcore as fc
import featpipe

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")]


def low_rank(n_rows, width, rank=3, seed=0):
    random, basis = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(rank, width))
    rows = random.normal(size=(n_rows, rank)) @ basis + 0.1 * random.normal(size=(n_rows, width)) + 2
    return rows.astype(np.float32), basis, random.random(rows.shape) > 0.2


def pca(count):
    return {"learner": {"method": "pca", "n_components": count}, "coder": None}


@pytest.mark.parametrize("shape", [(60, 20_000), (4_200, 16_500)], ids=["few rows", "too wide for a covariance"])
def test_a_run_finds_the_components_that_a_fit_does(shape, run, tmp_path):
    rows = low_rank(*shape)[0]
    assert run(rows, **pca(3))["held_out"]["explained_variance"] > 0.99
    assert_array_equal(fc.load(tmp_path / "out").atoms, fc.PCA(3).fit(rows).components_)


@pytest.mark.parametrize("width", [12, 300])
def test_pca_with_missing_values_finds_the_subspace_and_codes_every_row(width, run, tmp_path):
    rows, basis, observed = low_rank(3_000, width)
    metrics = run(np.where(observed, rows, np.nan), mask_nan=True, **pca(3))
    model = fc.load(tmp_path / "out")
    assert np.degrees(subspace_angles(model.atoms.T, basis.T).max()) < 2 and not metrics["warnings"]
    codes = featpipe.read_codes(tmp_path / "out" / "codes.zarr")
    assert_allclose(codes.toarray(), model.encode(rows, mask=observed).toarray(), atol=1e-3)
    assert np.square(model.decode(codes) - rows)[~observed].mean() < 0.03


@pytest.mark.parametrize(
    "keys",
    [
        {"whitening": {"method": "zca"}},
        {"whitening": {"method": "scale"}},
        {"whitening": {"method": "pca", "n_components": 3}, "learner": {"method": "ica"}, "coder": None},
        {"whitening": {"n_components": 3}, "learner": {"method": "autoencoder", "max_iter": 50}, "coder": None},
    ],
    ids=["zca", "scale", "ica", "autoencoder"],
)
def test_whitening_with_missing_values_serves_any_learner_and_the_next_version(keys, run, client, tmp_path):
    for seed in (1, 2):
        rows, _, observed = low_rank(4_000, 12, seed=seed)
        metrics = run(np.where(observed, rows, np.nan), mask_nan=True, gate={}, **keys)
        assert np.isfinite(metrics["held_out"]["explained_variance"])
        assert not [text for text in metrics["warnings"] if "report lacks" in text or "compar" in text]
    assert metrics["comparison"]["error_growth"]["value"] < 2
    model, stored = fc.load(tmp_path / "out"), featpipe.read_codes(tmp_path / "out" / "codes.zarr").toarray()
    featpipe.encode(model, tmp_path / "rows.npy", tmp_path / "again.zarr", client, mask_nan=True)
    assert_array_equal(featpipe.read_codes(tmp_path / "again.zarr").toarray(), stored)
    assert np.isclose(model.encode(rows, mask=observed).toarray(), stored, atol=1e-3).all(axis=1).mean() > 0.99
