import json
import tomllib

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
import featpipe
from featpipe._cluster.provider import cluster
from featpipe._commands import inspect_path, suggest
from featpipe._data.inputs import signals
from featpipe._scoring import signal_pass
from oracles import best_shifts, planted_waveforms

pytestmark = pytest.mark.slow

LEARNER = {"method": "convolutional", "n_components": 2, "size": 24, "max_epochs": 4}


def recording(draw=0, length=10_000):
    """Two leads, with a drifting baseline."""
    x = planted_waveforms(0, length, count=2, size=24, rate=0.004, snr=20, draw=draw)[0]
    return (np.column_stack([x, -0.5 * x]) + np.sin(np.arange(length) / 900)[:, None]).astype(np.float32)


@pytest.fixture
def learn(tmp_path, client):
    (tmp_path / "data").mkdir()
    for draw in range(2):
        np.save(tmp_path / "data" / f"{draw}.npy", recording(draw))

    def learn(output="out", on=client, learner=None, **keys):
        keys = {"source": tmp_path / "data", "learner": LEARNER | (learner or {})} | keys
        return featpipe.run(featpipe.Settings(output=tmp_path / output, **keys), on)

    return learn


def test_a_run_and_all_that_takes_its_model(learn, tmp_path, client, monkeypatch):
    monkeypatch.setattr(signal_pass, "_PIECE_ROWS", 50)
    metrics, out = learn(units={"sample_rate": 100}), tmp_path / "out"
    model, x = fc.load(out), recording(1)
    assert best_shifts(planted_waveforms(0, 99, 2, 24)[1], model.atoms[..., 0]).min() > 0.98
    assert metrics["source"]["samples"] == 20_000
    assert metrics["held_out"]["explained_variance"] > 0.8
    assert learn(units={"sample_rate": 100})["unchanged"]
    assert not featpipe.verify(out)
    assert "2 convolutional atoms of 24 samples in 2 channels" in (out / "report.html").read_text("utf-8")
    assert inspect_path(str(out))["baseline"] == [48]

    codes, (files, positions) = featpipe.read_codes(out / "codes.zarr"), featpipe.read_origins(out / "codes.zarr")
    laid_out, is_second = np.zeros((len(x) - 23, 2), np.float32), files == str(tmp_path / "data" / "1.npy")
    laid_out[positions[is_second, 0]] = codes.toarray()[is_second]
    assert_array_equal(laid_out.T, model.encode(x).toarray())
    featpipe.encode(out, tmp_path / "data", tmp_path / "again.zarr", client)
    assert_array_equal(featpipe.read_codes(tmp_path / "again.zarr").toarray(), codes.toarray())

    count, found = featpipe.events(out, tmp_path / "data", tmp_path / "e.parquet", client=client), model.events(x)
    table = pyarrow.parquet.read_table(tmp_path / "e.parquet")
    assert (len(table), table.column_names) == (count, ["file", "position", "time", "atom", "amplitude"])
    last = table[-len(found.atoms) :]
    assert set(last["file"].to_pylist()) == {str(tmp_path / "data" / "1.npy")}
    assert_array_equal(last["time"], found.positions[:, 0] / 100)
    assert_array_equal(last["amplitude"], found.amplitudes)

    featpipe.maps(out, tmp_path / "data" / "1.npy", tmp_path / "map.npy", "reconstruction")
    assert_allclose(np.load(tmp_path / "map.npy"), model.decode(model.encode(x), like=x), atol=1e-5)
    [best] = featpipe.top_examples(out, 0, 1, client=client)
    assert best["position"] == positions[np.abs(codes[:, [0]].toarray()).argmax()].tolist()
    featpipe.explore(out, client=client)
    assert '"window"' in (out / "explorer" / "atoms-0.js").read_text("utf-8")


def test_a_model_file_alone_reads_files(tmp_path, client):
    x = np.round(1000 * recording()).astype(np.int16)
    np.save(tmp_path / "x.npy", x)
    model = fc.ConvolutionalDictionary(2, 24, max_epochs=2, random_state=0).fit(x).to_model()
    featpipe.events(model, tmp_path / "x.npy", tmp_path / "e.csv", client=client)
    table = pyarrow.csv.read_csv(tmp_path / "e.csv")
    assert_allclose(table["amplitude"], model.events(x).amplitudes, rtol=1e-2)
    assert table["time"].null_count == len(table) > 50
    np.save(tmp_path / "three.npy", x[:, [0, 1, 1]])
    with pytest.raises(fc.InputError, match="does not suit"):
        featpipe.events(model, tmp_path / "three.npy", tmp_path / "f.csv", client=client)
    with pytest.raises(fc.InputError, match="events need a convolutional one"):
        featpipe.events(fc.Model(np.eye(3), fc.OMP(1)), tmp_path / "x.npy", tmp_path / "f.csv", client=client)
    assert not (tmp_path / "f.csv").exists()


def test_photos_give_a_column_for_each_axis(learn, photos, tmp_path, client):
    learn(source=photos, learner={"size": 6, "max_epochs": 1}, patches={"color": True}, validation={"files": 0.25})
    assert fc.load(tmp_path / "out").atoms.shape == (2, 6, 6, 3)
    assert featpipe.events(tmp_path / "out", photos, tmp_path / "e.csv", client=client) > 0
    assert pyarrow.csv.read_csv(tmp_path / "e.csv").column_names[1:3] == ["position_0", "position_1"]


def test_a_file_that_decodes_whole_is_copied_and_a_damaged_one_is_skipped(learn, tmp_path, monkeypatch):
    learn("in-place", codes=False)
    for draw in range(2):
        np.savez_compressed(tmp_path / "data" / f"{draw}.npz", recording(draw))
        (tmp_path / "data" / f"{draw}.npy").unlink()
    content = bytearray((tmp_path / "data" / "1.npz").read_bytes())
    content[40_000:40_100] = bytes(100)
    (tmp_path / "data" / "2.npz").write_bytes(content)
    monkeypatch.setattr(signals, "_MOST_CHUNK_BYTES", 1_000)
    with pytest.warns(fc.FeatcoreWarning, match="2.npz"):
        assert "checking" in learn(skip_unreadable=True)["seconds"]
    assert_array_equal(fc.load(tmp_path / "out").atoms, fc.load(tmp_path / "in-place").atoms)


def test_the_gate_and_a_warm_start(learn, tmp_path):
    np.save(tmp_path / "held.npy", recording(9, 3_000))
    keys = {"validation": {"source": tmp_path / "held.npy"}, "gate": {"max_data_shift": 0.5}, "warm_start": {}}
    learn(**keys)
    np.save(tmp_path / "data" / "2.npy", recording(2))
    metrics = learn(**keys)
    assert metrics["gate"]["passed"]
    assert metrics["gate"]["new"]["squared_error"] == pytest.approx(metrics["gate"]["old"]["squared_error"], rel=0.05)
    assert metrics["drift"]["largest_degrees"] < 5
    assert metrics["comparison"]["error_growth"]["value"] == pytest.approx(1, abs=0.2)

    current = fc.load(tmp_path / "out").id
    for draw in range(3):
        np.save(tmp_path / "data" / f"{draw}.npy", 1e3 * recording(draw))
    for change in ({}, {"warm_start": None}):
        with (
            pytest.warns(fc.FeatcoreWarning, match="failed the gate.*max_data_shift")
            if change
            else pytest.raises(fc.InputError, match="check their units")
        ):
            learn(**keys | change)
    assert fc.load(tmp_path / "out").id == current


def test_the_same_bits_on_one_and_three_workers(learn, tmp_path):
    np.save(tmp_path / "data" / "long.npy", recording(5, 1_300_000))
    for count in (1, 3):
        with cluster(None, count) as workers:
            learn(f"on-{count}", workers.client, {"max_epochs": 0.2})
    assert (tmp_path / "on-1" / "model.safetensors").read_bytes() == (
        tmp_path / "on-3" / "model.safetensors"
    ).read_bytes()
    first, second = (featpipe.read_codes(tmp_path / name / "codes.zarr") for name in ("on-1", "on-3"))
    assert first.nnz > 5_000
    assert not (first != second).nnz


def test_a_stopped_run_goes_on_to_the_same_model(learn, tmp_path, monkeypatch):
    from featcore._convolution.learner import ConvolutionalLearner

    whole, step, taken = learn("whole"), ConvolutionalLearner.step, []

    def stopping(self, engine, state):
        taken.append(len(state["steps"]))
        if len(taken) == 6:
            raise KeyboardInterrupt
        return step(self, engine, state)

    monkeypatch.setattr("featpipe._resume.checkpoints.INTERVAL", 0)
    monkeypatch.setattr(ConvolutionalLearner, "step", stopping)
    with pytest.raises(KeyboardInterrupt):
        learn()
    assert learn()["model"] == whole["model"]
    assert taken[6] > 0


def test_init_chooses_it_for_sharp_waveforms_and_events_finds_them(tmp_path, client):
    rng, t = np.random.default_rng(0), np.arange(20_000)
    beats = np.cumsum(rng.uniform(130, 170, 130))
    x = sum(np.exp(-np.square((t - at) / 3)) + 0.15 * np.exp(-np.square((t - at - 35) / 12)) for at in beats)
    np.save(
        tmp_path / "x.npy", np.column_stack([x, x / 2]) + np.sin(t / 700)[:, None] + rng.normal(0, 0.01, (len(t), 2))
    )
    keys = tomllib.loads(suggest(str(tmp_path / "x.npy"), kind="recording")) | {"output": tmp_path / "out"}
    featpipe.run(featpipe.Settings(**keys), client)
    featpipe.events(tmp_path / "out", tmp_path / "x.npy", tmp_path / "e.csv", client=client)
    assert_allclose(pyarrow.csv.read_csv(tmp_path / "e.csv")["position"], beats, atol=2)
    assert tomllib.loads(suggest(str(tmp_path / "x.npy"), method="dictionary"))["learner"]["method"] == "dictionary"
    assert json.loads((tmp_path / "out" / "metrics.json").read_text("utf-8"))["unused_atoms"] == 0


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"whitening": {}}, r"\[whitening\] cannot go with a convolutional learner"),
        ({"patches": {"remove_mean": True}}, "baseline in"),
        ({"patches": {"size": 16}}, r"size is 16 in \[patches\] and 24 in \[learner\]"),
        ({"coder": {"method": "omp"}}, r"give alpha and positive in \[learner\]"),
        ({"mask_nan": True}, "no missing values"),
        ({"learner": {"size": [20_000]}}, "no file is that large"),
    ],
)
def test_refusals(keys, words, learn):
    with pytest.raises(fc.InputError, match=words):
        learn(**keys)


def test_integers_come_back_in_their_own_units(learn, tmp_path, client):
    x = np.round(1000 * recording()).astype(np.int16)
    np.save(source := tmp_path / "x.npy", x.T)
    learn(source=source, patches={"channel_axis": 0}, learner={"size": [24]}, codes=False)
    model = fc.load(tmp_path / "out")
    assert np.abs(model.decode(model.encode(x), like=x) - x).mean() < 30
    featpipe.events(model, source, tmp_path / "e.csv", min_amplitude=800, client=client)
    amplitudes = np.abs(pyarrow.csv.read_csv(tmp_path / "e.csv")["amplitude"])
    assert amplitudes.min() >= 800
    assert np.median(amplitudes) == pytest.approx(1_250, rel=0.15)


def test_work_for_patches_is_not_taken_for_tiles(learn, tmp_path, client):
    keys = {"patches": {"size": [24], "channel_axis": -1}, "validation": {"files": 0.5}}
    failing = {"learner": {"n_components": 4, "max_epochs": 0.2}, "gate": {"max_error": 1e-9}}
    with pytest.warns(fc.FeatcoreWarning, match="failed the gate"):
        featpipe.run(featpipe.Settings(source=tmp_path / "data", output=tmp_path / "out", **keys | failing), client)
    assert learn(**keys, learner={"size": [24]}, gate={})["gate"]["passed"]


def test_the_gate_knows_when_its_tiles_have_changed(learn, tmp_path):
    (folder := tmp_path / "trials").mkdir()
    for draw in range(100):
        np.save(folder / f"{draw}.npy", recording(draw, 500))
    keys = {"source": folder, "learner": {"max_epochs": 1}, "gate": {"max_error_ratio": 9, "max_nonzeros_ratio": 9}}
    learn(**keys)
    for length, is_unseen in ((500, True), (501, False)):
        np.save(folder / f"{length}.npy", recording(length, length))
        assert learn(**keys)["gate"]["unseen"] == is_unseen
