"""Only what featcore made, and knows to be obsolete, is ever removed."""

import errno
import os
import shutil

import numpy as np
import pytest
import safetensors.numpy

import featcore as fc
import featpipe
from featpipe._resume.checkpoints import Checkpoints
from files import results_in, snapshot, write_zarr

PCA = {"learner": {"method": "pca", "n_components": 3}, "coder": None}


def listed(output):
    return [f"{each['version']}{'*' * each['current']}" for each in featpipe.versions(output)]


@pytest.mark.parametrize("what", ["dangling link", "loop of links", "touched file", "lost metrics", "damaged record"])
@pytest.mark.filterwarnings("ignore:.*unreadable files were skipped")
def test_a_rollback_stands_while_the_rows_are_the_same(what, run, rows, tmp_path):
    (source := tmp_path / "shards").mkdir()
    out, changes = tmp_path / "out", {"skip_unreadable": True, "keep_versions": 2, **PCA}
    np.save(source / "b.npy", rows[:2_000])
    good = run(source, **changes)["model"]
    np.save(source / "c.npy", rows[2_000:4_000])
    if "link" in what:
        (source / "a.npy").symlink_to("gone.npy" if what == "dangling link" else "a.npy")
    run(source, **changes), featpipe.rollback(out)
    for _ in range(2):
        if what == "touched file":
            (source / "b.npy").touch()
        elif "link" not in what:
            (out / "versions/2" / ("metrics.json" if what == "lost metrics" else "version.json")).write_text("")
        again = run(source, **changes)
        assert (again["unchanged"], again["version"], again["current"], fc.load(out).id) == (True, 2, 1, good)


@pytest.mark.parametrize(
    ("stage", "fault"),
    [
        ("whitening", featpipe.UnfitWorkerError("tls://late", "has numpy 1")),
        ("whitening", featpipe.LockLostError("another run took it over")),
        ("learning", fc.InputError("it needs more memory")),
    ],
)
def test_a_first_run_that_is_refused_keeps_its_checkpoints(stage, fault, run, rows, tmp_path, monkeypatch):
    keep, steps = Checkpoints.keep_state, []

    def keep_or_fail(self, state):
        keep(self, state), steps.append(self.folder)
        if len(steps) > 1 and f"/{stage}-" in self.folder:
            raise fault

    with monkeypatch.context() as patch, pytest.raises(type(fault)):
        patch.setattr(Checkpoints, "keep_state", keep_or_fail)
        run(rows, whitening={})
    assert len(list((tmp_path / "out/.featcore/work").glob("whitening-*/state.npz"))) == 1


def test_a_users_files_outlast_runs_rollbacks_and_pruning(run, photos, tmp_path):
    out, changes = tmp_path / "out", {"patches": {"size": 3, "count": 300}, **PCA}
    run(photos, **changes)
    shutil.copytree(out / "versions/1", out / "versions/3")
    names = ["versions/2/model.safetensors", "versions/4", "versions/2024/notes.txt", "versions/1/model.onnx"]
    names += ["codes.zarr/attempt-old/a", "codes.zarr/README", ".featcore/work/rows-mine/a", ".featcore/attempt-x/a"]
    names += [".featcore/patches/mine/a", f".notes.txt.{'0' * 32}"]
    for name in names:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text("mine")
    copy = snapshot(out / "versions/3")
    assert [run(photos, seed=seed, **changes)["version"] for seed in (1, 2)] == [5, 6]
    featpipe.rollback(out)
    run(photos, seed=3, keep_versions=1, codes=False, **changes)
    assert (listed(out), os.listdir(out / "versions/1"), featpipe.verify(out)) == (["7*"], ["model.onnx"], [])
    assert [(out / name).read_text() for name in names] == ["mine"] * len(names)
    assert snapshot(out / "versions/3") == copy
    assert run(photos, seed=3, **changes)["version"] == 8 and featpipe.read_codes(out / "codes.zarr").shape[0] == 300


@pytest.mark.parametrize("name", ["codes.zarr", "patches.zarr", "report.html", "link"])
def test_a_rollback_replaces_nothing_of_a_users(name, run, photos, rows, tmp_path):
    out = tmp_path / "out"
    for seed in (0, 1):
        run(photos, seed=seed, patches={"size": 3, "count": 300}, **PCA)
    place = out / ("patches.zarr" if name == "link" else name)
    place.rename(tmp_path / "moved")
    place.symlink_to(tmp_path / "moved") if name == "link" else write_zarr(place, rows[:10])
    before = snapshot(tmp_path)
    with pytest.raises(fc.InputError, match=place.name):
        featpipe.rollback(out)
    assert snapshot(tmp_path) == before


def test_other_weights_in_the_models_place_are_kept(run, rows, tmp_path):
    model = run(rows, **PCA)["model"]
    (tmp_path / "out/model.safetensors").write_bytes(mine := safetensors.numpy.save({"weight": rows[:3]}))
    assert run(tmp_path / "rows.npy", **PCA)["unchanged"] and fc.load(tmp_path / "out").id == model
    assert [file.read_bytes() for file in (tmp_path / "out").glob("replaced-*")] == [mine]


def test_the_work_folder_may_be_on_another_disk(run, photos, tmp_path, monkeypatch):
    out, far, rename = tmp_path / "out", tmp_path / "far", os.rename
    changes = {"patches": {"size": 3, "count": 300}, **PCA}

    def rename_on_one_disk(source, target):
        if len({os.path.realpath(each).startswith(str(far)) for each in (source, target)}) > 1:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        rename(source, target)

    monkeypatch.setattr(os, "rename", rename_on_one_disk)
    far.mkdir(), (far / "mine").touch(), (out / ".featcore").mkdir(parents=True)
    (out / ".featcore/work").symlink_to(far)
    run(photos, **changes), run(photos, "calm", **changes)
    first = results_in(out)
    run(photos, seed=1, **changes), featpipe.rollback(out)
    assert results_in(out) == first == results_in(tmp_path / "calm")
    assert featpipe.verify(out) == [] and (far / "mine").exists()


def test_versions_that_repeat_a_model_are_pruned_before_the_others(run, rows, tmp_path):
    run(rows[:5_000], **PCA)
    for _ in range(3):
        run(rows, keep_versions=3, **PCA)
    assert listed(tmp_path / "out") == ["1", "3", "4*"]
