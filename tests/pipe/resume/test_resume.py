"""A run that is stopped anywhere goes on from there, and ends with the same bits."""

import errno
import logging
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import featcore as fc
import featpipe
from featcore import _files
from featcore._engine import ArrayRows, sampling
from featpipe._cluster.dask_engine import DaskEngine
from featpipe._cluster.stage_context import StageContext
from featpipe._cluster.workers import Workers
from featpipe._config.reading import ReadOptions
from featpipe._data.formats.registry import reader_for
from featpipe._data.formats.zarr_arrays import ZARR
from featpipe._data.sources.finding import SourceFile
from featpipe._data.sources.headers import headers_of
from featpipe._resume import checkpoints, retries
from featpipe._resume.checkpoint_file import load_checkpoint, save_checkpoint
from featpipe._resume.checkpoints import Checkpoints
from files import flip_a_bit, results_in, write_zarr
from oracles import mixture
from writers import SHARD_WRITERS, VOLUME_WRITERS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class Stop(BaseException):
    pass


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0)
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0)
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**15)


def count_calls(monkeypatch, owner, name, stop_after=(), fault=Stop):
    """Returns the list of the calls. After each of the numbers given, the call raises."""
    calls, real = [], getattr(owner, name)

    def counted(*arguments, **more):
        result = real(*arguments, **more)
        if not getattr(arguments[0], "folder", True):  # a stage too short for checkpoints
            return result
        calls.append(arguments)
        if len(calls) in stop_after:
            raise fault
        return result

    monkeypatch.setattr(owner, name, counted)
    return calls


def until_done(run, *arguments, **changes):
    for n_stops in range(100):
        try:
            return n_stops, run(*arguments, **changes)
        except Stop:
            continue
    raise AssertionError("it gets no further")


@pytest.mark.parametrize(
    "learner",
    [
        {"n_components": 16, "max_epochs": 2},
        {"n_components": 16, "max_epochs": 2, "coder": {"method": "group_lasso", "groups": 4}},
        {"method": "pca"},
        {"method": "ica", "n_components": 6},
        {"method": "rica", "n_components": 14, "max_iter": 8},
        {"method": "autoencoder", "n_components": 16, "penalty": "topk", "k": 2, "max_epochs": 2},
        {"method": "autoencoder", "n_components": [10, 8], "penalty": "kl", "max_iter": 4},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")
@pytest.mark.slow
def test_every_learner_is_stopped_after_every_step_and_repeats_none(learner, run, tmp_path, monkeypatch):
    source = write_zarr(tmp_path / "x.zarr", mixture(0, 20_000, 8, 4)[0].astype(np.float32), chunks=(8192, 12))
    changes = {"whitening": {}, "learner": dict(learner)} | ({"coder": None} if "method" in learner else {})
    if "coder" in learner:
        changes["coder"] = changes["learner"].pop("coder")
    with monkeypatch.context() as patch:
        steps = count_calls(patch, Checkpoints, "keep_state")
        calm = run(source, "calm", **changes)
    again = count_calls(monkeypatch, Checkpoints, "keep_state", range(999))
    n_stops, resumed = until_done(run, source, **changes)
    assert n_stops == len(again) == len(steps)
    assert results_in(tmp_path / "out") == results_in(tmp_path / "calm")
    assert resumed | {"seconds": 0} == calm | {"seconds": 0}


@pytest.mark.parametrize("kind", ["photos", "csv"])
@pytest.mark.slow
def test_every_stage_is_stopped_in_its_middle(kind, run, photos, rows, tmp_path, monkeypatch):
    changes = {"whitening": {}, "gate": {}, "validation": {"files": 0.25}, "learner": {"method": "pca"}, "coder": None}
    if kind == "photos":
        source, changes["patches"] = photos, {"size": 4, "normalize_contrast": True}
    else:
        (source := tmp_path / "tables").mkdir()
        for number, part in enumerate(np.array_split(rows[:3_000], 70)):
            np.savetxt(source / f"{number}.csv", part, "%.4f", ",")
        changes["rows"] = {"labels": 0, "norm_ratio": 10.0}
    run(source, "calm", **changes)
    count_calls(monkeypatch, Checkpoints, "offer", range(0, 999, 2))
    assert until_done(run, source, **changes)[0] > 5
    assert results_in(tmp_path / "out") == results_in(tmp_path / "calm")


def test_a_long_sum_goes_on_from_its_middle(run, tmp_path, monkeypatch):
    X = np.random.default_rng(0).normal(size=(21 * 8192, 3)).astype(np.float32)
    np.save(source := tmp_path / "x.npy", X)
    monkeypatch.setattr(Workers, "share", lambda *sizes: 1)
    with monkeypatch.context() as patch, pytest.raises(Stop):
        count_calls(patch, Checkpoints, "offer", [13])
        run(source, learner={"method": "pca"}, coder=None)
    submitted = count_calls(monkeypatch, Workers, "submit")
    run(source, learner={"method": "pca"}, coder=None)
    assert len(submitted[0][2]) == 21 - 12  # the first checkpoint is the learner's start
    assert_array_equal(fc.load(tmp_path / "out").atoms, fc.PCA().fit(X).components_)


@pytest.mark.slow
def test_work_is_reused_if_its_inputs_are_unchanged_and_only_then(run, photos, client, tmp_path, monkeypatch):
    submitted, steps = count_calls(monkeypatch, Workers, "submit"), count_calls(monkeypatch, Checkpoints, "keep_state")
    settings = {"patches": {"size": 4}, "whitening": {}, "learner": {"method": "pca"}, "coder": None}

    def redone(**changes):
        submitted.clear(), steps.clear()
        settings.update(changes)
        run(photos, **settings)
        stages = {call[0].folder.rpartition("/")[2].partition("-")[0] for call in steps}
        found = stages | {call[1] for call in submitted if call[2]} & {"cut", "codes"}
        shutil.rmtree(tmp_path / "calm", ignore_errors=True)
        run(photos, "calm", **settings)
        assert results_in(tmp_path / "out") == results_in(tmp_path / "calm")
        return found

    everything = {"cut", "whitening", "learning", "codes"}
    assert redone() == everything
    assert redone(keep_versions=5) == set()
    assert redone(learner={"method": "pca", "n_components": 3}) == {"learning", "codes"}
    assert redone(whitening={"epsilon": 0.1}) == everything - {"cut"}
    assert redone(patches={"size": 5}) == everything
    shutil.copyfile(photos / "a2.PNG", photos / "a1.png")
    assert redone() == everything
    shutil.rmtree(tmp_path / "out" / "codes.zarr")
    assert redone() == {"codes"}
    steps.clear()
    featpipe.run(featpipe.Settings(source=photos, output=tmp_path / "out", **settings), client, fresh=True)
    assert steps


@pytest.mark.parametrize(
    "harm",
    [flip_a_bit, *(pytest.param(harm, marks=pytest.mark.slow) for harm in (lambda f: f.write_bytes(b""), Path.unlink))],
)
@pytest.mark.parametrize(
    ("stop", "pattern"),
    [
        ("pack", "rows-*/**/*.npz"),
        ("pack", "rows-*/*-scratch/*/*"),
        ("pack", "rows-*/patches.zarr/c/0/0"),
        ("state", "**/*.npz"),
        ("state", "rows-*/patches.zarr/c/1/0"),
        ("codes", "coding-*/codes.zarr/0/data/c/0"),
    ],
)
@pytest.mark.slow
def test_damaged_work_is_done_again(stop, pattern, harm, run, photos, tmp_path, monkeypatch):
    changes, offer = {"patches": {"size": 4}, "learner": {"method": "pca"}, "coder": None}, Checkpoints.offer

    def offer_and_stop(self, name, value, then=None):
        offer(self, name, value)
        if name.startswith(stop):
            raise Stop

    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr(Checkpoints, "offer", offer_and_stop)
        run(photos, **changes)
    assert [harm(file) for file in list((tmp_path / "out/.featcore/work").glob(pattern))]
    run(photos, **changes), run(photos, "calm", **changes)
    assert results_in(tmp_path / "out") == results_in(tmp_path / "calm")


def test_a_passing_fault_is_tried_again_and_bad_input_is_not(run, rows, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    calm = run(rows, "calm")
    with monkeypatch.context() as patch:
        count_calls(patch, Checkpoints, "keep_state", [1, 2], ConnectionError("the store is away"))
        assert run(rows)["model"] == calm["model"]
    assert caplog.text.count("the store is away; trying again") == 2
    with monkeypatch.context() as patch, pytest.raises(ConnectionError, match="away; gave up after retry_minutes"):
        count_calls(patch, Workers, "wait_for", range(10**6), ConnectionError("the store is away"))
        run(rows, retry_minutes=0.002)
    caplog.clear()
    with pytest.raises(fc.InputError, match="NaN"):
        run(rows * np.nan)
    assert "trying again" not in caplog.text


@pytest.mark.parametrize("file", ["state.npz", "versions/2/metrics.json", "out/model.safetensors"])
@pytest.mark.slow
def test_a_full_disk_is_named_and_the_last_model_stays(file, run, rows, tmp_path, monkeypatch):
    run(rows)
    before, write = results_in(tmp_path / "out"), _files.write_bytes

    def write_unless_full(location, *arguments, **more):
        if location.endswith(file):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(location, *arguments, **more)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="is full; make room and run again"):
        patch.setattr(_files, "write_bytes", write_unless_full)
        run(tmp_path / "rows.npy", seed=1)
    assert results_in(tmp_path / "out") == before
    assert run(tmp_path / "rows.npy", seed=1)["version"] == 2
    run(rows, "calm", seed=1)
    assert results_in(tmp_path / "out") == results_in(tmp_path / "calm")


def plain(headers):
    return re.sub(r"dtype\('(.*?)'\)", lambda found: np.dtype(found[1]).str, repr(headers))


def test_the_header_of_every_format_outlasts_a_checkpoint(photos, tmp_path):
    values, files = np.arange(9 * 20 * 35, dtype=np.uint16).reshape(9, 20, 35), [(photos / "a1.png", False)]
    for name, write in VOLUME_WRITERS.items():
        write(tmp_path / name, values)
        files.append((tmp_path / name, False))
    for suffix, write in SHARD_WRITERS.items():
        write(tmp_path / f"rows.{suffix}", values[0, :, :6].astype(np.float32))
        files.append((tmp_path / f"rows.{suffix}", True))
    for file, as_rows in files:
        found = headers_of(
            [SourceFile(str(file), ZARR if file.is_dir() else reader_for(str(file)))], ReadOptions(), as_rows=as_rows
        )
        save_checkpoint(str(tmp_path / "kept.npz"), found)
        assert plain(load_checkpoint(str(tmp_path / "kept.npz"))) == plain(found)


class Count:
    """Adds up, but is no dataclass."""

    def __init__(self, n):
        self.n = n

    def __add__(self, other):
        return Count(self.n + other.n)


def test_sums_that_no_checkpoint_can_hold_still_add_up(client, rows, tmp_path, caplog):
    with StageContext(Workers(client)).with_checkpoints(Checkpoints(str(tmp_path / "stage"))) as context:
        assert DaskEngine(context, ArrayRows(rows)).reduce(lambda rows, start: Count(len(rows))).n == len(rows)
    assert caplog.text.count("a checkpoint cannot hold a Count") == 1


def test_a_checkpoint_names_no_class_from_elsewhere(tmp_path):
    np.savez(file := tmp_path / "a.npz", tree=np.frombuffer(b'["this:Anything"]', np.uint8))
    with pytest.raises(fc.DamagedFileError):
        load_checkpoint(str(file))
    assert "this" not in sys.modules
