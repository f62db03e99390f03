"""Whatever is published comes from one unchanged state of every source."""

import logging
import os
import shutil

import numpy as np
import pytest

import featcore as fc
import featpipe
from featpipe._resume import retries
from featpipe._run.planning import inputs
from files import results_in, write_zarr

pytestmark = pytest.mark.slow

PCA = {"learner": {"method": "pca", "n_components": 3}, "coder": None}


@pytest.fixture
def at_stage(monkeypatch, caplog):
    """Have something happen as a stage starts, the first so many times."""
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0)
    caplog.set_level(logging.INFO, "featpipe")
    log, filters = logging.getLogger("featpipe"), []

    def at_stage(name, act, times=1):
        left = iter(range(times))

        def watch(record):
            if record.getMessage() == f"{name}: started" and next(left, None) is not None:
                act()
            return True

        filters.append(watch), log.addFilter(watch)

    yield at_stage
    for each in filters:
        log.removeFilter(each)


def replace(file, rows):
    np.save(new := file.with_name("new.npy"), rows)
    os.replace(new, file)


def in_place_with_the_same_times(file, rows):
    before = file.stat()
    np.save(file, rows[::-1])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("stage", "change"),
    [
        ("learning", lambda file, rows: replace(file, np.asfortranarray(rows))),
        ("coding", lambda file, rows: replace(file, rows[:3_000])),
        ("coding", lambda file, rows: replace(file, rows.astype(np.float64))),
        ("report", in_place_with_the_same_times),
    ],
)
def test_a_run_starts_over_on_the_new_file(stage, change, run, rows, at_stage, tmp_path, caplog):
    np.save(file := tmp_path / "x.npy", rows)
    at_stage(stage, lambda: change(file, rows))
    run(file, gate={}, **PCA), run(file, "calm", gate={}, **PCA)
    assert results_in(tmp_path / "out") == results_in(tmp_path / "calm")
    assert caplog.text.count(f"{file} changed while it was being read, so the run starts over") == 1


def test_a_change_right_after_the_header_is_noticed(run, rows, at_stage, tmp_path, monkeypatch):
    np.save(file := tmp_path / "x.npy", rows)
    real = inputs._open_both

    def open_and_replace(*arguments):
        monkeypatch.setattr(inputs, "_open_both", real)
        return real(*arguments), replace(file, np.asfortranarray(rows))

    monkeypatch.setattr(inputs, "_open_both", lambda *arguments: open_and_replace(*arguments)[0])
    run(file, **PCA), run(file, "calm", **PCA)
    assert results_in(tmp_path / "out") == results_in(tmp_path / "calm")


def test_a_file_that_keeps_changing_is_named_and_the_last_version_stays(run, rows, at_stage, tmp_path):
    run(rows, **PCA)
    before, file = results_in(tmp_path / "out"), tmp_path / "rows.npy"
    at_stage("learning", lambda: replace(file, rows), times=99)
    with pytest.raises(featpipe.SourceChangedError, match="gave up after starting over") as caught:
        run(file, seed=1, **PCA)
    assert (caught.value.path, results_in(tmp_path / "out")) == (str(file), before)


@pytest.mark.parametrize("linked", ["file", "folder"])
def test_a_link_that_is_turned_away_and_back_spoils_nothing(linked, run, rows, at_stage, tmp_path):
    for name, values in {"good": rows, "other": rows[:, ::-1]}.items():
        (tmp_path / name).mkdir(), np.save(tmp_path / name / "x.npy", values)
    link = tmp_path / ("link.npy" if linked == "file" else "link")

    def turn_to(name):
        link.unlink(missing_ok=True)
        link.symlink_to(tmp_path / name / ("x.npy" if linked == "file" else ""))

    turn_to("good")
    at_stage("learning", lambda: turn_to("other")), at_stage("coding", lambda: turn_to("good"))
    source = link if linked == "file" else link / "x.npy"
    metrics = run(source, **PCA)
    assert metrics["model"] == run(source, "calm", **PCA)["model"]


@pytest.mark.parametrize("what", ["chunk", "validation", "init", "patches of another run"])
def test_every_kind_of_input_is_watched(what, run, rows, photos, at_stage, tmp_path, caplog):
    source, changes = write_zarr(tmp_path / "x.zarr", rows[:4_000]), {}
    if what == "chunk":
        at_stage("coding", lambda: shutil.copyfile(source / "c/1/0", source / "c/0/0"))
    elif what == "validation":
        np.save(held := tmp_path / "held.npy", rows[-900:])
        changes = {"validation": {"source": held}}
        at_stage("splitting", lambda: replace(held, np.asfortranarray(rows[-900:])))
    elif what == "init":
        fc.Model(rows[:16], fc.OMP(2)).save(first := tmp_path / "first.safetensors")
        changes = {"learner": {"init": str(first), "n_components": 16, "max_epochs": 1}}
        at_stage("learning", lambda: fc.Model(rows[16:32], fc.OMP(2)).save(first))
    else:
        for seed, name in enumerate(["theirs", "next"]):
            run(photos, name, seed=seed, patches={"size": 4, "count": 2_000}, **PCA)
        source = tmp_path / "theirs" / "patches.zarr"
        at_stage("coding", lambda: (shutil.rmtree(source), os.rename(tmp_path / "next" / "patches.zarr", source)))
    run(source, **changes), run(source, "calm", **changes)
    assert results_in(tmp_path / "out") == results_in(tmp_path / "calm")
    assert caplog.text.count("so the run starts over") == 1


def test_new_files_and_changes_to_copied_ones_wait_for_the_next_run(run, rows, at_stage, tmp_path, caplog):
    (source := tmp_path / "tables").mkdir()
    np.savetxt(source / "a.csv", rows[:900], "%.4f", ",")
    run(source, "calm", **PCA)
    at_stage("copying", lambda: np.savetxt(source / "b.csv", rows[900:1_800], "%.4f", ","))
    at_stage("learning", lambda: np.savetxt(source / "a.csv", rows[:2_000], "%.4f", ","))
    run(source, **PCA)
    assert results_in(tmp_path / "out") == results_in(tmp_path / "calm") and "starts over" not in caplog.text
    assert run(source, **PCA)["source"]["rows"] == 2_900


@pytest.mark.parametrize(
    ("command", "stage", "name"),
    [
        ("encode", "coding", "codes.zarr"),
        ("report", "report", "page.html"),
        ("write_patches", "patches", "cut.zarr"),
        ("features", "features", "table.npz"),
        ("denoise", "denoising", "clean.npy"),
    ],
)
def test_other_commands_store_nothing_from_a_changed_file(command, stage, name, client, rows, at_stage, tmp_path):
    np.save(file := tmp_path / "x.npy", values := rows[:64, :4])
    model, target = fc.Model(np.eye(4), fc.OMP(2)), tmp_path / name
    arguments = {
        "write_patches": (featpipe.Settings(source=file, output=tmp_path / "out", patches={"size": 2}), target),
        "denoise": (file, target, 1.0, model),
    }.get(command, (model, file, target))
    at_stage(stage, lambda: replace(file, np.asfortranarray(values)))
    options = {"channel_axis": None, "patch_size": 2} if command in ("features", "denoise") else {}
    with pytest.raises(featpipe.SourceChangedError) as caught:
        getattr(featpipe, command)(*arguments, client=client, **options)
    assert caught.value.path == str(file) and not target.exists()
