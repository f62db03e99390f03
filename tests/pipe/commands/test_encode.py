"""A model that was built by hand codes the same on every path."""

import numpy as np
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
