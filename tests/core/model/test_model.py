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
from featcore._model.affine import Affine
from featcore._model.preprocessing import Preprocessing
from oracles import planted

X = (planted(0, 600, 8, 12, snr=20)[0] * 10 + 100).astype(np.float32)
FIXTURES = Path(__file__).parents[2] / "fixtures"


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


def test_format_4_still_opens_and_fills_values_in():
    model, stored = fc.load(FIXTURES / "v4" / "model.safetensors"), np.load(FIXTURES / "v4" / "expected.npz")
    assert_allclose(model.encode(stored["rows"], mask=stored["observed"]).toarray(), stored["codes"], atol=1e-4)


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


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"atoms": np.ones(3)}, "atoms must have the shape"),
        ({"atoms": np.ones((0, 3))}, "at least one"),
        ({"atoms": [[1, np.nan]]}, "atoms has NaN in row 0, column 1"),
        ({"atoms": np.eye(2) * 1j}, "real numbers"),
        ({"coder": "omp"}, "coder must be a coder"),
        ({"coder": fc.OMP}, "coder must be a coder"),
        ({"settings": None}, "settings must be a dict"),
        ({"extras": {"mean": np.ones(2)}}, "cannot be named 'mean'"),
        ({"preprocessing": None}, "preprocessing must be"),
        ({"preprocessing": Preprocessing(affine=Affine.shift(np.ones(3)))}, "gives 3 features, and the atoms have 2"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_model_checks_its_parts(parts, message):
    with pytest.raises(fc.InputError, match=message):
        fc.Model(**{"atoms": np.eye(2), "coder": fc.OMP(1)} | parts)


@pytest.mark.parametrize("atoms", [[[1, 0], [0, 2]], np.diag([1, 2]).astype("f2"), np.diag([1, 2]).astype(">f8")])
def test_atoms_of_any_real_type_serve(atoms):
    assert_allclose(fc.Model(atoms, fc.OMP(1)).encode([[1.0, 5.0]]).toarray(), [[0, 2.5]])


def test_a_default_is_settled_when_the_model_is_made_and_does_not_change_its_id(path):
    model = fc.Model(np.eye(40), fc.OMP())
    model.save(path)
    assert model.coder == fc.load(path).coder == fc.OMP(4)
    assert model.id == fc.load(path).id == "1eebc50ee3deb487"


@pytest.mark.parametrize("dtype", ["float16", "int8", "int64", "float32"])
def test_a_hand_built_model_is_stored_as_it_was_given(dtype, tmp_path):
    atoms = (3 * np.eye(8)).astype(dtype)
    for steps in ([], [fc.Whitening().fit(X)]):
        fc.save([*steps, fc.Model(atoms, fc.OMP())], tmp_path / "m.safetensors")
        with safetensors.safe_open(tmp_path / "m.safetensors", "numpy") as file:
            stored, description = file.get_tensor("atoms"), json.loads(file.metadata()["featcore"])
        assert_array_equal(stored, atoms, strict=True)
        assert (description["coder"]["n_nonzero"], description["id"]) == (None, fc.load(tmp_path / "m.safetensors").id)


def test_a_link_to_itself_is_no_model(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(fc.InputError, match="there is no model at"):
        fc.load(tmp_path / "loop")
