"""Reports that fit their data: axes with units, rows named by their place, shifted copies, and each channel's mean."""

import re
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import featcore as fc
import featpipe
from featpipe._report import RowForm, ShiftedCopies, position_text, review
from samples import heartbeats

pytestmark = pytest.mark.slow

WINDOWS = {"size": [40], "channel_axis": -1, "remove_mean": "channels"}
UNITS = {"sample_rate": 100, "channels": ["I (mV)", "$<b>II (mV)"]}
ROOT = Path(__file__).parents[3]


def test_a_recording(run, tmp_path):
    keys = {"patches": WINDOWS, "coder": {"method": "omp", "n_nonzero": 1}}
    plain = run(heartbeats(), **keys)
    metrics = run(tmp_path / "rows.npy", units=UNITS, **keys)
    assert metrics["version"] == 2 and metrics["held_out"] == plain["held_out"]
    assert featpipe.verify(tmp_path / "out") == []
    assert len(metrics["shifted_copies"][0]) > 8 and any(
        "shifted copies of 1 shape" in each for each in metrics["advice"]
    )
    page = (tmp_path / "out" / "report.html").read_text()
    example = page.partition("<h2>Reconstructions")[2].partition("</figure>")[0]
    assert example.count("<polyline") == 4 and all(
        text in example for text in ("I (mV)", "&lt;b&gt;II (mV)", "time (ms)")
    )
    assert re.search(r"rows.npy</bdi>, at [\d:.]+( s)? \(sample [\d,]+\)", example) and "Shifted copies" in page


@pytest.mark.parametrize(
    "keys", [{}, {"validation": {"files": 0.3}}, {"gate": {}, "rows": {"norm_ratio": 1.1}}], ids=str
)
def test_examples_are_named_by_their_true_place(keys, run, rows, tmp_path, monkeypatch):
    (tmp_path / "shards").mkdir()
    for number, shard in enumerate(np.split(rows, 4)):
        np.save(tmp_path / "shards" / f"{number}.npy", shard)
    reviews, real = [], review.Review
    monkeypatch.setattr(review, "Review", lambda *fields: reviews.append(real(*fields)) or reviews[-1])
    run(tmp_path / "shards", **keys)
    assert len(reviews[0].places) == 12
    for example, place in zip(reviews[0].diagnostics.examples, reviews[0].places, strict=True):
        assert np.array_equal(np.load(place.file)[place.position], example.raw)


def test_positions_in_words():
    assert position_text((1_234,), False, None) == "row 1,234"
    assert position_text((3, 17), False, None) == "at [3, 17]"
    assert position_text((359,), True, 360) == "at 0.997 s (sample 359)"
    assert position_text((2, 3_599_999_6), True, 10_000) == "at [2], 1:00:00.000 (sample 35,999,996)"


def test_spectra_get_their_bands():
    def form(**settings):
        return RowForm.of(fc.Model(np.eye(16), fc.OMP(1), settings=settings))

    assert form().kind == "image"
    assert_allclose(form(units={"bands": [400, 700]}).x, np.arange(400, 701, 20))
    assert_allclose(form(rows={"columns": [str(900 - at) for at in range(16)]}).x, np.arange(900, 884, -1))
    assert form(patches={"shape": [1, 16], "channels": 16}).kind == "spectrum"


def test_shifted_copies_are_found_with_their_offsets():
    atoms, shape = np.zeros((5, 12, 12)), np.random.default_rng(0).normal(size=(4, 4))
    atoms[0, 2:6, 5:9], atoms[2, 5:9, 3:7], atoms[1] = shape, -shape, np.random.default_rng(1).normal(size=(12, 12))
    atoms[3] = atoms[4] = 1
    model = fc.Model(atoms.reshape(5, -1), fc.OMP(1), settings={"patches": {"shape": [12, 12]}})
    found = ShiftedCopies.of(model, signed=True)
    assert found.groups == [[0, 2]] and found.shifts[[0, 2]].tolist() == [[3, -2], [-3, 2]]
    assert ShiftedCopies.of(model, signed=False).groups == []


def test_each_channels_mean_on_every_path(run, client, tmp_path):
    run(signal := heartbeats(3_000), patches=WINDOWS | {"normalize_contrast": True}, coder={"method": "soft_threshold"})
    model, rows = fc.load(tmp_path / "out"), fc.extract_patches(signal, 40, 50)
    centred = (rows.reshape(-1, 40, 2) - rows.reshape(-1, 40, 2).mean(axis=1, keepdims=True, dtype="f8")).reshape(
        rows.shape
    )
    spread = np.sqrt(np.square(centred).mean(axis=1, keepdims=True) + model.preprocessing.contrast.epsilon)
    assert_allclose(model.preprocess(rows), centred / spread, atol=1e-4)
    codes = model.encode(rows).toarray()
    assert_allclose(model.decode(0 * codes, like=rows), rows - centred, atol=1e-5)
    fc.export(model, tmp_path / "model.onnx")
    assert_allclose(
        onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"rows": rows})[0], codes, atol=1e-2
    )
    encode = runpy.run_path(str(ROOT / "examples" / "read_model.py"))["encode"]
    assert_allclose(encode(str(tmp_path / "out" / "model.safetensors"), rows), codes, atol=1e-3)
    other = featpipe.Settings(
        source=tmp_path / "rows.npy", output=tmp_path / "out", patches=WINDOWS | {"remove_mean": True}
    )
    with pytest.raises(fc.InputError, match="treats their mean or contrast in another way"):
        featpipe.encode(model, tmp_path / "rows.npy", tmp_path / "codes.zarr", client, settings=other)


def test_the_sixth_format_opens():
    model = fc.load(ROOT / "tests" / "fixtures" / "v6" / "channel_means.safetensors")
    assert_allclose(model.encode([[11.0, 5, 9, 5]]).toarray(), [[1, 0, -1, 0]])


def test_each_channels_mean_in_pytorch():
    torch = pytest.importorskip("torch")
    module = fc.load(ROOT / "tests" / "fixtures" / "v6" / "channel_means.safetensors").to_torch()
    assert_allclose(module.encode(row := torch.tensor([11.0, 5, 9, 5])), [1, 0, -1, 0])
    assert_allclose(module(row), row)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"patches": WINDOWS, "units": {"channels": ["I"]}}, r"\[units\] channels has 1 names, and a row has 2"),
        ({"patches": WINDOWS, "units": {"bands": [1, 2]}}, "one spectrum"),
        ({"patches": WINDOWS, "units": {"sample_rate": 0}}, "sample_rate should be a number above 0"),
        ({"patches": WINDOWS | {"size": [1]}}, "would leave nothing"),
        ({"patches": WINDOWS | {"remove_mean": "each"}}, 'true, false or "channels"'),
        ({"units": {"bands": [1, 2, 3]}}, "the first and the last, or all 2"),
    ],
)
def test_refusals(keys, words, run):
    with pytest.raises(fc.InputError, match=words):
        run(heartbeats(500), **keys)


@pytest.mark.parametrize(("width", "compared_at"), [(40, 3), (4, None)])
def test_codes_that_use_every_atom_are_compared_as_they_are(width, compared_at, run):
    r = np.random.default_rng(0)
    rows = r.random((3_000, 3)) @ r.random((3, width)) + r.normal(size=(3_000, width)) * 0.02
    metrics = run(rows, learner={"n_components": 3}, coder={"method": "omp", "n_nonzero": 3})
    assert metrics.get("untrained", {}).get("nonzeros") == compared_at
    assert metrics.get("untrained", {}).get("error_share", 0) < 0.9
    assert not any("picked at random" in text for text in metrics["advice"])
