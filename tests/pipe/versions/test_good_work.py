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
from featpipe._run import pipeline
from files import results_in, snapshot, write_zarr

pytestmark = pytest.mark.slow

PCA = {"learner": {"method": "pca", "n_components": 3}, "coder": None}


def listed(output):
    return [f"{each['version']}{'*' * each['current']}" for each in featpipe.versions(output)]


@pytest.mark.parametrize("what", ["dangling link", "loop of links", "touched file", "lost metrics", "damaged record"])
@pytest.mark.filterwarnings("ignore:.*unreadable file.* skipped")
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


@pytest.fixture
def rolled_back(run, rows, tmp_path):
    """An output that has gone back from version 2, whose data is still in rows.npy."""
    good, bad = (run(part, **PCA)["model"] for part in np.split(rows[:4_000], 2))
    featpipe.rollback(tmp_path / "out")
    assert good != bad == run(tmp_path / "rows.npy", **PCA)["model"]
    return good


@pytest.mark.parametrize("lost", ["versions/2", "versions/1/version.json", "codes.zarr"])
def test_a_rollback_outlasts_damage_and_its_repair(lost, rolled_back, run, rows, tmp_path, caplog):
    out = tmp_path / "out"
    shutil.rmtree(out / lost) if (out / lost).is_dir() else (out / lost).write_text("")
    assert run(tmp_path / "rows.npy", **PCA)["unchanged"]
    assert ("has lost files" in caplog.text) == (lost == "codes.zarr")
    assert run(rows[:2_000], **PCA)["model"] == rolled_back
    assert run(rows[2_000:4_000], **PCA)["unchanged"] and fc.load(out).id == rolled_back
    assert run(rows[:3_000], **PCA)["model"] == fc.load(out).id != rolled_back


def test_a_rollback_holds_for_the_same_atoms_with_named_columns(rolled_back, run, rows, tmp_path):
    np.savetxt(
        table := tmp_path / "x.csv", rows[2_000:4_000], "%.9g", ",", header=",".join("abcdefghijkl"), comments=""
    )
    assert run(table, **PCA)["unchanged"] and fc.load(tmp_path / "out").id == rolled_back


def test_a_run_does_not_end_well_without_a_model(rolled_back, run, tmp_path):
    for folder in ("out", "out/versions/1"):
        (tmp_path / folder / "model.safetensors").unlink()
    with pytest.raises(fc.DamagedFileError, match="so is its copy in version 1"):
        run(tmp_path / "rows.npy", **PCA)


@pytest.mark.parametrize("has_third_copy", [False, True])
def test_a_lost_model_is_made_again(has_third_copy, run, rows, tmp_path):
    out = tmp_path / "out"
    run(rows[:2_000], **PCA)
    for _ in range(1 + has_third_copy):
        last = run(rows[:4_000], **PCA)
    for folder in (out, out / "versions" / str(last["version"])):
        (folder / "model.safetensors").unlink()
    assert run(tmp_path / "rows.npy", **PCA).get("unchanged", False) == has_third_copy
    assert fc.load(out).id == last["model"] and not any(each["rolled_back"] for each in featpipe.versions(out))


def test_codes_are_made_again_for_a_version_that_overruled_the_gate(run, rows, tmp_path):
    out, keys = tmp_path / "out", {"gate": {"max_error": 1e-9}, **PCA}
    with pytest.warns(fc.FeatcoreWarning, match="failed the gate.*roll back to it"):
        run(rows, **keys)
    featpipe.rollback(out, 1)
    good = results_in(out)
    next(out.glob("codes.zarr/attempt-*/0/data/c/0")).unlink()
    run(tmp_path / "rows.npy", **keys)
    assert results_in(out) == good


def test_a_retry_that_is_refused_keeps_the_first_trys_checkpoints(run, rows, tmp_path, monkeypatch):
    def outage(*arguments):
        monkeypatch.setattr(pipeline, "load_rows", refusal)
        raise ConnectionError("the store is away")

    def refusal(*arguments):
        raise fc.InputError("a worker is too small")

    monkeypatch.setattr(pipeline, "code_rows", outage)
    with pytest.raises(fc.InputError, match="too small"):
        run(rows, **PCA)
    assert list(tmp_path.glob("out/.featcore/work/learning-*/state.npz"))


@pytest.mark.parametrize("content", ["", '{"format_version": 1, "current": 2, "latest": 0}'])
def test_a_damaged_note_of_the_current_version_loses_nothing(content, run, rows, tmp_path):
    out, models = tmp_path / "out", [run(rows[:count], **PCA)["model"] for count in (2_000, 4_000)]
    (out / ".featcore/published").write_text(content)
    assert run(tmp_path / "rows.npy", **PCA)["current"] == 2
    assert [featpipe.read_codes(out / "codes.zarr", model=each).shape[0] for each in models] == [2_000, 4_000]


def test_stores_and_versions_may_be_links_to_another_disk(run, photos, tmp_path):
    out, keys = tmp_path / "out", {"patches": {"size": 3, "count": 300}, **PCA}
    first, _ = run(photos, **keys)["model"], run(photos, **keys | {"learner": {"method": "pca", "n_components": 2}})
    good = results_in(out)
    for name in ("patches.zarr", "codes.zarr", "versions/1"):
        (away := tmp_path / "disk" / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).rename(away)
        (out / name).symlink_to(away)
    index = out / "codes.zarr/zarr.json"  # as a kill leaves it, just before another model is put in place
    index.write_text(index.read_text().replace(f'"latest": "{fc.load(out).id}"', f'"latest": "{first}"'))
    assert f'"latest": "{first}"' in index.read_text() and results_in(out) == good
    keys["learner"] = {"method": "pca", "n_components": 2}
    assert run(photos, keep_versions=1, **keys)["unchanged"]
    assert not (out / "versions/1").exists() and fc.load(tmp_path / "disk/versions/1").id == first
    with pytest.raises(fc.InputError, match="zarr is a link"):
        run(photos, seed=1, **keys)
