"""A run keeps features in any unit, and rows at the ends of float32 give a right model or a refusal."""

import json

import h5py
import numpy as np
import pytest

import featcore as fc

SOURCES = np.random.default_rng(0).laplace(size=(3_000, 4))
MIXED = SOURCES @ np.linalg.qr(np.random.default_rng(1).normal(size=(4, 4)))[0]


@pytest.mark.parametrize(
    ("dtype", "units", "whitening"),
    [
        ("f4", [1e-5, 1e-13], None),
        pytest.param("f2", [1e3, 1e-3], {"epsilon": 0}, marks=pytest.mark.slow),
        pytest.param("i4", [1e8, 100], {"method": "scale"}, marks=pytest.mark.slow),
    ],
)
def test_ica_finds_every_source_in_mixed_units(dtype, units, whitening, run, tmp_path):
    X = (np.column_stack([MIXED, -MIXED[:, 0] - MIXED[:, 2]]) * np.tile(units, 3)[:5]).astype(dtype)
    run(X, learner={"method": "ica"}, coder=None, whitening=whitening, codes=False)
    found = fc.load(tmp_path / "out").encode(X).toarray()
    assert found.shape == SOURCES.shape
    assert np.abs(np.corrcoef(SOURCES.T, found.T)[:4, 4:]).max(axis=1).min() > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_whitening_takes_the_scale_away(scale, run, rows, tmp_path):
    keys = {"whitening": {}, "gate": {}, "warm_start": {}}
    expected = run(rows[:2_000], "plain", **keys)["held_out"]["explained_variance"]
    for count in (2_000, 2_100):
        metrics = run(rows[:count] * np.float32(scale), **keys)
        assert json.dumps(metrics, allow_nan=False) and not metrics["warnings"]
        assert metrics["held_out"]["explained_variance"] == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("name", ["bfloat16.safetensors", "packed.h5"])
def test_rounding_counts_as_the_file_did_it(name, run, tmp_path):
    X, file = SOURCES[:, :3] @ np.random.default_rng(0).normal(size=(3, 8)), tmp_path / name
    if name == "packed.h5":
        with h5py.File(file, "w") as stored:
            stored.create_dataset("X", data=np.rint(X * 1_000).astype("i2")).attrs["scale_factor"] = 1e-3
    else:
        halves = ((X.astype("f4").view("u4") + 0x8000) >> 16).astype("u2")
        header = json.dumps({"X": {"dtype": "BF16", "shape": X.shape, "data_offsets": [0, halves.nbytes]}}).encode()
        file.write_bytes(len(header).to_bytes(8, "little") + header + halves.tobytes())
    assert run(file, learner={"method": "ica"}, coder=None, codes=False)["atoms"] == 3
