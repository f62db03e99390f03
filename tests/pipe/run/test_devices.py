"""Runs and Dask arrays on a device, and the workers that GPUs get."""

import os

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
import featpipe
from devices import DEVICES, present
from featcore import _torch
from featcore._engine import sampling
from featcore._learners.descent import MiniBatchAdam
from featcore._learners.dictionary.learner import DictionaryLearner
from featpipe._cluster import gpus, local_cluster
from featpipe._resume import checkpoints
from oracles import unit

pytestmark = pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")


def autoencoder(**keys):
    return {"learner": {"method": "autoencoder", "k": 2, "max_epochs": 2, **keys}, "coder": None}


JOBS = {
    "dictionary": {"whitening": {}, "learner": {"n_components": 16, "max_epochs": 2}},
    "wide dictionary": {"whitening": {"method": "scale"}, "learner": {"n_components": 1_030, "max_epochs": 2}},
    "pca": {"learner": {"method": "pca", "n_components": 3}, "coder": None},
    "jumprelu": autoencoder(penalty="jumprelu", n_components=24, nested=[12]),
    "shared steps": autoencoder(penalty="topk", n_components=1_030, batch_size=8_192),
    "l1": autoencoder(penalty="l1", k=None, n_components=24, batch_size=2**17),
}


@pytest.fixture(params=DEVICES)
def device(request):
    return present(request.param)


@pytest.fixture
def uploads(monkeypatch):
    """Counts what workers in this process send to the device."""
    calls, real = [], _torch.DeviceArray.__init__
    monkeypatch.setattr(_torch.DeviceArray, "__init__", lambda self, tensor: calls.append(1) or real(self, tensor))
    return calls


@pytest.mark.parametrize("job", JOBS)
def test_a_run_on_a_device_scores_as_a_native_one(job, device, run, rows, uploads, monkeypatch, tmp_path):
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)
    here = run(rows, "here", **JOBS[job])
    assert not uploads
    there = run(tmp_path / "rows.npy", "there", device=device, **JOBS[job])
    assert uploads and there["held_out"]["objective"] == pytest.approx(here["held_out"]["objective"], rel=0.03)
    assert not [text for text in there["warnings"] if "report lacks" in text]
    assert fc.load(tmp_path / "there").settings == fc.load(tmp_path / "here").settings
    stored, again = featpipe.read_codes(tmp_path / "there" / "codes.zarr"), fc.load(tmp_path / "there").encode(rows)
    assert np.isclose(stored[:2_000].toarray(), again[:2_000].toarray(), atol=1e-3).all(axis=1).mean() > 0.98


def test_workers_in_other_processes_send_back_plain_arrays(device, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)
    np.save(source := tmp_path / "rows.npy", rows)
    with local_cluster(2) as client:
        for job in ("wide dictionary", "shared steps", "l1"):
            keys = {"source": source, "coder": {"method": "omp", "n_nonzero": 2}} | JOBS[job]
            there, here = (
                featpipe.run(featpipe.Settings(output=tmp_path / job / name, device=name, **keys), client)["held_out"]
                for name in (device, "cpu")
            )
            assert there["objective"] == pytest.approx(here["objective"], rel=0.03)


@pytest.mark.parametrize(("job", "learner"), [("wide dictionary", DictionaryLearner), ("jumprelu", MiniBatchAdam)])
def test_a_run_that_began_on_a_device_goes_on_without_it(job, learner, device, run, rows, monkeypatch, tmp_path):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0)
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)
    monkeypatch.setattr("featcore._learners.dictionary.learner.CHAIN_ROWS", 1)
    seen, real = [], learner.step

    def step(self, engine, state):
        seen.append(int(state["seen"]))
        if len(seen) == 2:
            raise KeyboardInterrupt
        return real(self, engine, state)

    monkeypatch.setattr(learner, "step", step)
    with pytest.raises(KeyboardInterrupt):
        run(rows, device=device, **JOBS[job])
    run(tmp_path / "rows.npy", **JOBS[job])
    assert seen[2] == seen[1] > 0
    assert run(tmp_path / "rows.npy", device=device, **JOBS[job])["unchanged"]


def test_a_dask_array_and_the_encode_command(device, client, rows, uploads, tmp_path):
    lazy, estimator = (
        da.from_array(rows, 5_000),
        fc.DictionaryLearning(16, coder=fc.OMP(2), max_epochs=1, device=device),
    )
    with dask.config.set(scheduler=client):
        codes = estimator.fit(lazy).transform(lazy, lazy=True)
        uploads.clear()
        codes = codes.compute()
    assert (
        uploads and np.isclose(codes, estimator.to_model().encode(rows).toarray(), atol=1e-3).all(axis=1).mean() > 0.98
    )
    uploads.clear(), np.save(tmp_path / "rows.npy", rows)
    featpipe.encode(estimator.to_model(), tmp_path / "rows.npy", tmp_path / "codes.zarr", client, device=device)
    assert uploads and featpipe.read_codes(tmp_path / "codes.zarr").shape == codes.shape


@pytest.mark.slow
def test_a_worker_without_the_device_is_refused_before_any_work(run, rows, tmp_path):
    name = f"cuda:{pytest.importorskip('torch').cuda.device_count()}"
    with pytest.raises(featpipe.UnfitWorkerError, match=f"there is no device '{name}'"):
        run(rows, device=name)
    with pytest.raises(fc.InputError, match=f"^there is no device '{name}'"):
        featpipe.run(featpipe.Settings(source=tmp_path / "rows.npy", output=tmp_path / "out", device=name), workers=2)


def test_the_key_has_one_place_and_few_values():
    for keys, message in (({"device": "gpu"}, "device must be"), ({"learner": {"device": "cuda"}}, "at the top")):
        with pytest.raises(fc.InputError, match=message):
            featpipe.Settings(source="a", output="b", **keys)


@pytest.mark.slow
def test_each_local_gpu_gets_a_worker_that_sees_no_other(monkeypatch):
    """With a stand-in for the count of GPUs."""
    monkeypatch.setattr(gpus, "require_device", lambda name: None)
    monkeypatch.setattr(gpus, "count_gpus", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    with _torch.using_device("cuda", here=False), local_cluster(8) as client:
        assert sorted(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == ["3", "5"]


def test_a_slurm_job_asks_for_one_gpu_unless_it_names_its_own():
    assert gpus.with_a_gpu(["--exclusive"]) == ["--exclusive", "--gres=gpu:1"]
    assert all(gpus.with_a_gpu([each]) == [each] for each in ("--gres=gpu:a100:1", "--gpus-per-node=1", "-G 1"))


@pytest.mark.slow
@pytest.mark.parametrize("whitening", [None, {"method": "zca"}])
def test_a_run_trains_an_encoder_for_another_runs_atoms_and_goes_on_from_that(whitening, run, rows, tmp_path):
    first = run(rows, "dictionary", whitening={"method": "scale"}, learner={"n_components": 16, "max_epochs": 3})
    keys = autoencoder(penalty="batchtopk", init=str(tmp_path / "dictionary"), freeze_atoms=True, max_epochs=10)
    keys |= {"whitening": whitening, "warm_start": {}}
    found = run(tmp_path / "rows.npy", **keys)["held_out"]["explained_variance"]
    assert found > first["held_out"]["explained_variance"] - 0.2
    model = fc.load(tmp_path / "out")
    assert_allclose(unit(model.preprocessing.unwhiten(model.atoms)), fc.load(tmp_path / "dictionary").atoms, atol=1e-4)
    assert run(rows[::-1], **keys)["drift"]["from_version"] == 1
    assert_array_equal(fc.load(tmp_path / "out").atoms, model.atoms)
