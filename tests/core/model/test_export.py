"""Exported models, read back by the programs that they are for."""

import dataclasses
import json

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
from featcore._model.contrast import ContrastNormalization
from featcore._model.loading import as_model
from featcore._model.preprocessing import Preprocessing
from oracles import planted

pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")

ROWS = planted(0, 1500, 12, 16, 2, snr=30)[0]

LEARNERS = {
    "pca": fc.PCA(5),
    "whitening": fc.Whitening("pca"),
    "ica": fc.ICA(max_iter=10),
    "rica": fc.RICA(20, max_iter=10),
    "threshold": fc.DictionaryLearning(16, coder=fc.SoftThreshold(0.5), max_epochs=1),
    "kl": fc.SparseAutoencoder(16, penalty="kl", max_iter=40),
    "l1": fc.SparseAutoencoder(16, penalty="l1", max_iter=40),
    "topk": fc.SparseAutoencoder(24, penalty="topk", k=3, max_epochs=40),
    "stack": fc.SparseAutoencoder((10, 6), max_iter=40),
}


def onnx_codes(model, rows, path, **options):
    fc.export(model, path, **options)
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(["codes"], {"rows": rows})[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", LEARNERS)
def test_onnx_runtime_gives_the_models_own_codes(name, dtype, tmp_path):
    rows = (ROWS + 30_000).astype(dtype)
    whitening = fc.Whitening("scale" if name == "topk" else "zca").fit(rows)
    model = as_model([whitening, LEARNERS[name].fit(whitening.transform(rows))])
    found, own = onnx_codes(model, rows, tmp_path / "m.onnx"), model.encode(rows).toarray()
    assert found.dtype == dtype and np.abs(own).max() > 0.1
    assert_allclose(found, own, atol=1e-4 if dtype == np.float32 else 1e-7)


@pytest.mark.parametrize(
    "contrast", [ContrastNormalization(True, None), ContrastNormalization(True, 0.0), ContrastNormalization(False, 0.1)]
)
def test_onnx_levels_patches_and_takes_another_coder(contrast, tmp_path):
    rows = (ROWS + 100).astype(np.float32)
    rows[0] = 4
    model = dataclasses.replace(fc.Model(ROWS[:9].astype(np.float32), fc.OMP(2)), preprocessing=Preprocessing(contrast))
    expected = fc.encode(model.preprocess(rows), model.atoms, fc.SoftThreshold(0.2)).toarray()
    assert_allclose(onnx_codes(model, rows, tmp_path / "m.onnx", coder=fc.SoftThreshold(0.2)), expected, atol=1e-5)


@pytest.mark.parametrize(("suffix", "read"), [(".npz", np.load), (".MAT", scipy.io.loadmat)])
def test_arrays_are_enough_to_code_and_decode(suffix, read, tmp_path):
    whitening = fc.Whitening().fit(ROWS)
    model = as_model([whitening, fc.RICA(20, max_iter=5).fit(whitening.transform(ROWS))])
    fc.export(model, path := tmp_path / "new" / f"m{suffix}")
    found = read(path)
    codes = (ROWS - found["mean"]) @ found["whiten"] @ found["encoder_0_weight"]
    assert_allclose(codes, model.encode(ROWS).toarray(), atol=1e-10)
    assert_allclose(codes @ found["raw_atoms"] + found["mean"], model.decode(codes), atol=1e-10)
    assert_array_equal(found["atoms"], model.atoms)
    assert json.loads(found["description"].item())["id"] == model.id


@pytest.mark.parametrize(
    ("name", "coder", "message"),
    [
        ("m.onnx", None, "searches for each code"),
        ("m.onnx", fc.SoftThreshold(), "needs its alpha"),
        ("m.pt", None, "must end in one of"),
    ],
)
def test_a_refusal_writes_nothing(name, coder, message, tmp_path):
    with pytest.raises(fc.InputError, match=message):
        fc.export(fc.Model(ROWS[:9], fc.OMP(2)), tmp_path / name, coder=coder)
    assert not list(tmp_path.iterdir())
