import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import featcore as fc
from oracles import planted

X = (planted(0, 600, 8, 12, snr=20)[0] * 10 + 100).astype(np.float32)
FIXTURES = Path(__file__).parents[1] / "fixtures"


def dictionary(coder):
    return fc.DictionaryLearning(12, coder=coder, max_epochs=2, random_state=0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    "steps",
    [
        [dictionary(fc.OMP(n_nonzero=np.int64(2), selection="residual"))],
        [fc.Whitening(), dictionary(None)],
        [fc.Whitening("pca", n_components=5), dictionary(fc.Lasso(alpha=0.3, l2=0.1, positive=True))],
        [fc.Whitening("scale"), dictionary(fc.Lp(p=0.7))],
        [fc.PCA(6), fc.Whitening(), dictionary(fc.MP(tol=1.0))],
        [fc.Whitening("scale"), fc.PCA(3)],
        [fc.PCA(3)],
        [fc.Whitening()],
        [fc.ICA(5)],
        [fc.ICA(), dictionary(None)],
        [fc.Whitening(), fc.RICA(12)],
        [fc.SparseAutoencoder(12, penalty="topk", k=2, tol=0.2)],
        [fc.Whitening(), fc.SparseAutoencoder((9, 4), penalty="kl", tol=0.01)],
        [fc.Whitening("scale"), fc.SparseAutoencoder(np.int64(9), penalty="l1", tied=True, tol=0.01)],
    ],
    ids=str,
)
def test_a_loaded_model_codes_and_decodes_as_the_fitted_one(steps, path):
    pipeline = make_pipeline(*steps).fit(X)
    fc.save(pipeline, path)
    model, expected = fc.load(path), pipeline.transform(X[:50])
    codes = model.encode(X[:50])
    assert_allclose(codes.toarray(), expected, atol=2e-4)
    assert_allclose(model.decode(codes), pipeline.inverse_transform(expected), atol=1e-2)
    saved = path.read_bytes()
    model.save(path)
    assert path.read_bytes() == saved


def test_the_file_is_read_without_this_package(path):
    whitening = fc.Whitening().fit(X)
    learner = dictionary(fc.Lasso(alpha=0.3)).fit(whitening.transform(X))
    fc.save([whitening, learner], path)
    tensors = safetensors.numpy.load_file(path)
    assert_array_equal(tensors["atoms"], learner.components_)
    assert_allclose((X - tensors["mean"]) @ tensors["whiten"], fc.load(path).preprocess(X), atol=1e-5)
    with safetensors.safe_open(path, "numpy") as file:
        description = json.loads(file.metadata()["featcore"])
    assert description["format_version"] == 1
    assert description["coder"] == {"method": "lasso", "alpha": 0.3, "l2": 0.0, "positive": False}


def test_format_1_still_opens():
    model = fc.load(FIXTURES / "v1" / "model.safetensors")
    rows, codes = np.load(FIXTURES / "v1" / "rows.npy"), np.load(FIXTURES / "v1" / "codes.npy")
    assert model.coder == fc.Lasso(alpha=0.3)
    assert_allclose(model.encode(rows).toarray(), codes, atol=1e-4)


def test_a_network_in_format_1_still_opens():
    model, rows = fc.load(FIXTURES / "v1" / "network.safetensors"), np.load(FIXTURES / "v1" / "rows.npy")
    expected = np.load(FIXTURES / "v1" / "network.npz")
    assert_allclose(model.encode(rows).toarray(), expected["codes"], atol=1e-4)
    assert_allclose(model.decode(expected["codes"]), expected["decoded"], atol=1e-4)


def test_damaged_foreign_and_newer_files_are_refused(path):
    with pytest.raises(fc.InputError, match="no model at"):
        fc.load(path)
    fc.PCA(2).fit(X).save(path)
    good = path.read_bytes()
    for content, message in [
        (good[:-10], "damaged"),
        (good[:-1] + bytes([good[-1] ^ 1]), "do not match its digest"),
        (good.replace(b'format_version\\": 1', b'format_version\\": 9'), "format version 9"),
        (b"hello", "not a safetensors file"),
        (safetensors.numpy.save({"weight": X}), "not a featcore model"),
    ]:
        path.write_bytes(content)
        with pytest.raises(fc.InputError, match=message):
            fc.load(path)


def test_what_a_model_cannot_do_is_refused(path):
    pipeline = make_pipeline(fc.Whitening(), dictionary(None)).fit(X)
    fc.save(pipeline, path)
    model = fc.load(path.parent)
    with pytest.raises(fc.InputError, match="8 features, and these have 7"):
        model.encode(X[:, :7])
    with pytest.raises(fc.InputError, match="missing values"):
        model.encode(X, mask=X > 100)
    with pytest.raises(fc.InputError, match=r"\(rows, 12\)"):
        model.decode(X)
    with pytest.raises(fc.InputError, match="not StandardScaler"):
        fc.save([StandardScaler().fit(X), pipeline[1]], path)
    assert fc.load(path).id == model.id
