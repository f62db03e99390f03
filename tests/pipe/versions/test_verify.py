"""`verify` finds any damage, and the next run repairs it."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import featcore as fc
import featpipe
from featpipe._run.stages import learning
from featpipe._versions.profile import DataProfile
from files import flip_a_bit, results_in, snapshot

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[2] / "fixtures"

CHANGES = {"patches": {"size": 3, "count": 300}, "whitening": {}, "learner": {"method": "pca"}, "coder": None}


def cut_short(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def current_files(out):
    current = next(each for each in featpipe.versions(out) if each["current"])
    folders = [out / "patches.zarr", out / f"codes.zarr/attempt-{current['keys']['codes']}"]
    folders.append(out / "versions" / str(current["version"]))
    found = [*out.iterdir(), out / "codes.zarr/zarr.json", *(file for each in folders for file in each.rglob("*"))]
    # The covariance comes last, since only learning makes it again.
    return sorted((file for file in found if file.is_file()), key=lambda file: (file.stem == "covariance", file))


@pytest.mark.parametrize(
    ("harm", "step"),
    [
        (flip_a_bit, 6),
        *(pytest.param(harm, 1, marks=pytest.mark.slow) for harm in (flip_a_bit, cut_short, Path.unlink)),
    ],
)
def test_damage_to_any_file_is_found_and_repaired_without_learning(harm, step, run, photos, tmp_path, monkeypatch):
    out = tmp_path / "out"
    run(photos, seed=1, **CHANGES)
    earlier = results_in(out)
    run(photos, keep_versions=2, **CHANGES)
    good = results_in(out)
    monkeypatch.setattr(learning, "fit_in_run", None)
    for place in range(0, len(current_files(out)), step):
        file = current_files(out)[place]
        if file.name == "version.json" or (file.name, harm) == ("checksums.json", Path.unlink):
            continue  # without either, a version is one that was put there by hand, or by an earlier release
        harm(file)
        found = featpipe.verify(out)
        assert found and all(file.is_relative_to(each["path"]) for each in found), file
        run(photos, keep_versions=2, **CHANGES)
        assert (featpipe.verify(out), results_in(out)) == ([], good), file
    assert (featpipe.rollback(out), results_in(out)) == (1, earlier)


@pytest.mark.parametrize("harm", [cut_short, Path.unlink])
@pytest.mark.parametrize("chunk", ["codes.zarr/attempt-*/0/data/c/0", "patches.zarr/origins/c/0/0"])
def test_a_run_notices_a_lost_or_cut_chunk_by_itself(harm, chunk, run, photos, tmp_path):
    run(photos, **CHANGES)
    good = results_in(out := tmp_path / "out")
    harm(next(out.glob(chunk)))
    assert "unchanged" not in run(photos, **CHANGES)
    assert (featpipe.verify(out), results_in(out)) == ([], good)


def test_what_cannot_be_made_again_is_named_and_left(run, rows, tmp_path):
    out, changes = tmp_path / "out", {"learner": {"method": "pca"}, "coder": None}
    first = run(rows, **changes)["model"]
    flip_a_bit(next(out.glob("codes.zarr/attempt-*/0/data/c/0")))
    run(rows[:9_000], **changes)
    [found] = featpipe.verify(out)
    assert (found["version"], "rows 0 to 19,999" in found["reason"]) == (1, True) and "no run" in found["remedy"]
    with pytest.warns(fc.FeatcoreWarning, match="or are damaged"):
        featpipe.rollback(out)
    assert run(tmp_path / "rows.npy", **changes)["unchanged"] and fc.load(out).id == first
    assert [each["path"] for each in featpipe.verify(out)] == [found["path"]]


def test_a_whole_output_is_left_as_it_is_and_so_is_a_copy(run, photos, tmp_path):
    run(photos, **CHANGES)
    shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copyfile)
    (tmp_path / "copy/patches.zarr/c/.DS_Store").touch()
    before = snapshot(tmp_path)
    assert featpipe.verify(tmp_path / "out") == featpipe.verify(tmp_path / "copy") == []
    assert run(photos, "copy", **CHANGES)["unchanged"] and snapshot(tmp_path) == before


def test_versions_without_checksums_are_verified_by_their_models(tmp_path):
    out = shutil.copytree(FIXTURES / "versions1", tmp_path / "out")
    assert featpipe.verify(out) == []
    flip_a_bit(out / "versions/1/model.safetensors")
    assert [each["path"] for each in featpipe.verify(out)] == [str(out / "versions/1/model.safetensors")]


def test_format_1_of_checksums_and_profiles_still_opens(tmp_path):
    out = shutil.copytree(FIXTURES / "checksums1", tmp_path / "out")
    assert featpipe.verify(out) == []
    profile = DataProfile.parsed((out / "versions/1/profile.safetensors").read_bytes())
    assert profile.counts.tolist() == [40] and np.allclose(profile.mean, np.load(out / "rows.npy").mean(axis=0))
    metrics = json.loads((file := out / "versions/1/metrics.json").read_text())
    file.write_text(json.dumps(metrics | {"atoms": 9}))
    assert [each["path"] for each in featpipe.verify(out)] == [str(file)]


def test_a_changed_digit_in_a_stores_metadata_is_found(run, rows, tmp_path):
    run(rows[:2_000])
    file = next(tmp_path.glob("out/codes.zarr/attempt-*/zarr.json"))
    about = file.read_text()
    file.write_text(re.sub(r"(2000,\s*)16", r"\g<1>17", about))
    assert [each["path"] for each in featpipe.verify(tmp_path / "out")] == [str(file.parent)]
    run(tmp_path / "rows.npy")
    assert featpipe.read_codes(tmp_path / "out/codes.zarr").shape == (2_000, 16)
