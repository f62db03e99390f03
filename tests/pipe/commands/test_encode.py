"""`encode` and `report` read a source as the model and the run file say."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import featcore as fc
import featpipe


@pytest.mark.parametrize("coder", [fc.OMP(), fc.MP(), fc.Lasso(), fc.Lp(), fc.SoftThreshold()], ids=str)
def test_open_defaults_are_settled_alike_in_memory_and_from_files(coder, photos, client, tmp_path):
    r = np.random.default_rng(0)
    X, model = r.normal(size=(2_001, 36)).astype("f4") * 50, fc.Model(r.normal(size=(40, 36)).astype("f4"), coder)
    np.save(source := tmp_path / "x.npy", X)
    featpipe.encode(model, source, tmp_path / "codes.zarr", client)
    expected = model.encode(X)
    assert_array_equal(featpipe.read_codes(tmp_path / "codes.zarr", model=model).toarray(), expected.toarray())

    metrics = featpipe.report(model, source, tmp_path / "report.html", client)
    assert metrics["held_out"]["mean_nonzeros"] == expected.nnz / len(X) and "untrained" in metrics

    featpipe.features(model, photos / "a1.png", tmp_path / "features.npz")
    with Image.open(photos / "a1.png") as photo:
        pooled = fc.features([np.asarray(photo)], model)
    assert pooled.any()
    assert_allclose(np.load(tmp_path / "features.npz")["features"], pooled)


def test_columns_go_by_the_names_in_the_model_file_alone(run, rows, client, tmp_path):
    table = pd.DataFrame(rows[:500], columns=list("abcdefghijkl"))
    table.to_parquet(tmp_path / "a.parquet")
    table[table.columns[::-1]].to_parquet(tmp_path / "b.parquet")
    table.rename(columns={"a": "z"}).to_parquet(tmp_path / "c.parquet")
    run(tmp_path / "a.parquet", learner={"method": "pca"}, coder=None, codes=False)
    model = fc.load(tmp_path / "out")
    assert model.columns == tuple(table.columns)
    featpipe.encode(model, tmp_path / "b.parquet", tmp_path / "codes.zarr", client)
    assert_allclose(featpipe.read_codes(tmp_path / "codes.zarr").toarray(), model.encode(table).toarray(), atol=1e-5)
    with pytest.raises(fc.InputError, match="name their columns differently: a, z"):
        featpipe.report(model, tmp_path / "c.parquet", tmp_path / "report.html", client)


@pytest.mark.slow
def test_a_model_keeps_its_range_of_norms(run, rows, client, tmp_path):
    X = rows[:2_000].copy()
    X[::100] *= 50
    X[1::100] = 0
    keys = {"learner": {"method": "pca", "n_components": 4}, "coder": None, "rows": {"norm_ratio": 5}}
    metrics, source = run(X, warm_start={}, **keys), tmp_path / "rows.npy"
    model = fc.load(tmp_path / "out")
    assert list(model.norm_range) == metrics["source"]["norms"]
    settings = featpipe.Settings(source=source, output=tmp_path / "out", **keys)
    with pytest.warns(fc.FeatcoreWarning, match="20 of 2,000 rows have a norm outside"):
        featpipe.encode(model, source, tmp_path / "codes.zarr", client)
    with pytest.warns(fc.FeatcoreWarning, match="20 of 2,000 rows have a norm outside"):
        again = featpipe.report(model, source, tmp_path / "report.html", client, settings=settings)
    assert again["source"] == metrics["source"] and len(again["warnings"]) == 1
    assert again["held_out"] == pytest.approx(metrics["held_out"])
    run(rows[:2_000], warm_start={}, **keys | {"rows": {}})
    assert fc.load(tmp_path / "out").norm_range is None


@pytest.mark.slow
def test_a_source_is_cut_as_the_run_file_says(run, photos, client, tmp_path):
    patches, out, codes = {"size": 4, "count": 5_000, "remove_mean": True}, tmp_path / "out", tmp_path / "codes.zarr"
    run(photos, patches=patches, seed=3)
    settings = featpipe.Settings(source=photos, output=out, patches=patches, seed=3)
    featpipe.encode(out, photos, codes, client, settings=settings)
    assert_array_equal(featpipe.read_codes(codes).toarray(), featpipe.read_codes(out / "codes.zarr").toarray())
    for mine, theirs in zip(
        *(featpipe.read_origins(at, 7, 4_000) for at in (codes, out / "patches.zarr")), strict=True
    ):
        assert_array_equal(mine, theirs)
    small = featpipe.report(out, photos / "a1.png", tmp_path / "report.html", client, settings=settings)
    assert small["source"]["rows"] == 57 * 77
    featpipe.encode(out, out / "patches.zarr", codes, client, settings=settings)
    assert featpipe.read_codes(codes).shape == (5_000, 16)


def test_an_array_as_wide_as_a_row_is_cut_if_it_is_the_runs_source_and_other_patches_are_refused(client, tmp_path):
    np.save(source := tmp_path / "x.npy", image := np.random.default_rng(0).normal(size=(8, 16)))
    model = fc.Model(np.eye(16), fc.SoftThreshold(0), settings={"patches": {"shape": [4, 4], "channels": 1}})

    def encode(**patches):
        settings = featpipe.Settings(source=source, output=tmp_path / "out", patches=patches)
        featpipe.encode(model, source, tmp_path / "codes.zarr", client, settings=settings)

    encode(size=4, stride=4)
    positions = featpipe.read_origins(tmp_path / "codes.zarr").positions
    expected = [image[y : y + 4, x : x + 4].ravel() for y, x in positions]
    assert len(expected) == 8
    assert_allclose(featpipe.read_codes(tmp_path / "codes.zarr").toarray(), expected)
    elsewhere = featpipe.Settings(source=tmp_path / "photos", output=tmp_path / "out", patches={"size": 4})
    featpipe.encode(model, source, tmp_path / "codes.zarr", client, settings=elsewhere)
    assert_allclose(featpipe.read_codes(tmp_path / "codes.zarr").toarray(), image)
    with pytest.raises(fc.InputError, match="takes patches of 4×4, and these are 2×8"):
        encode(size=[2, 8])
    with pytest.raises(fc.InputError, match="in another way than the model does; take remove_mean out"):
        encode(size=4, remove_mean=True)
