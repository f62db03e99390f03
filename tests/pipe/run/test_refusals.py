"""Bad input gives one clear message and no model, and harms no file."""

import shutil

import numpy as np
import pytest
import zarr
from PIL import Image

import featcore as fc
import featpipe
from featpipe._cluster import worker_checks
from featpipe._data.inputs.patches import PatchInput
from featpipe._storage.lock import output_lock
from files import flip_a_bit, snapshot, write_zarr

pytestmark = pytest.mark.slow


@pytest.fixture(params=["a new output", "an earlier run's output"])
def refused(request, run, rows, tmp_path):
    if request.param != "a new output":
        run(rows[:500])

    def refused(message, source, **changes):
        if isinstance(source, np.ndarray):
            np.save(tmp_path / "bad.npy", source)
            source = tmp_path / "bad.npy"
        before = snapshot(tmp_path)
        with pytest.raises(fc.InputError, match=message) as error:
            run(source, **changes)
        assert "\n" not in str(error.value)
        assert snapshot(tmp_path) == before

    return refused


def test_sources_that_are_missing_or_of_the_wrong_kind(refused, photos, rows, tmp_path):
    refused("the source .*nowhere.zarr does not exist", tmp_path / "nowhere.zarr")
    refused("matches nothing", photos / "*.gif", patches={})
    refused("holds photos, not rows; add a .patches.", photos)
    refused(r"shape \(rows, features\), not \(20000, 3, 4\).*add a .patches.", rows.reshape(-1, 3, 4))
    refused("real numbers", rows.astype(np.complex64))
    refused("has no rows", rows[:0])
    refused("is a single row; to cut a signal up", rows[:, 0])
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.heic").touch()
    refused("holds 1 files, such as a.heic, and none is in a format that is read: PNG", tmp_path / "notes")
    np.savetxt(tmp_path / "notes" / "a.csv", rows[:5], delimiter=",")
    refused("take out the .patches. section", tmp_path / "notes", patches={})
    refused("chains several file systems", "zip://a.npy::file://a.zip")
    refused("cannot be opened: Protocol not known", "nosuch://a/b")


@pytest.mark.parametrize("whitening", [None, {}])
def test_values_that_are_not_finite(refused, rows, whitening):
    rows[12_345, 6] = np.nan
    refused("bad.npy has NaN in row 12345, column 6", rows, whitening=whitening)
    wide = rows.astype(np.float64)
    wide[12_345, 6] = 1e60
    refused("too large for float32, in row 12345", wide, whitening=whitening)


def test_nothing_to_learn_from(refused, rows):
    refused("nothing to learn from", rows * 0)
    refused("nothing to learn from", rows * 0 + 7, whitening={})


@pytest.mark.parametrize("options", [{}, {"zarr_format": 2}, {"shards": (5000, 12)}, {"chunks": (40_000, 3)}], ids=str)
def test_a_missing_or_cut_chunk(refused, rows, options, tmp_path):
    source = write_zarr(tmp_path / "x.zarr", np.tile(rows, (2, 1)), **options)
    chunk = sorted(path for path in source.rglob("[0-9]*") if path.is_file())[2]
    chunk.write_bytes(chunk.read_bytes()[:-20])
    refused("x.zarr is damaged or unreadable in rows", source)
    chunk.unlink()
    refused(f"x.zarr lacks its chunk {chunk.relative_to(source)} .*allow_missing_chunks", source)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_chunk_that_is_missing_inside_a_shard(refused, dtype, tmp_path):
    values = np.random.default_rng(0).integers(0, 256, (500, 12)).astype(dtype)
    array = zarr.create_array(tmp_path / "x.zarr", shape=(500, 12), dtype=dtype, chunks=(50, 12), shards=(500, 12))
    array[:200] = values[:200]
    refused(r"lacks its chunk at \[200, 0\]", tmp_path / "x.zarr")
    (tmp_path / "x.zarr" / "c" / "0" / "0").write_bytes(b"")
    refused("c/0/0 is empty", tmp_path / "x.zarr")


def test_no_entry_of_a_source_is_dropped(refused, photos, rows, tmp_path):
    np.save(tmp_path / "x.npy", rows)
    refused("holds photos, not rows", [tmp_path / "x.npy", photos])
    np.save(photos / "labels.npy", rows)
    refused(r"holds both photos \(a1.png\) and arrays \(labels.npy\)", photos, patches={})
    (photos / "labels.npy").unlink()
    (photos / "a0.png").symlink_to("gone.png")
    refused("a0.png is damaged or unreadable: .*No such file", photos, patches={})


@pytest.mark.parametrize("name", ["codes.zarr", "patches.zarr"])
def test_a_store_that_a_run_would_replace_must_be_its_own(name, run, rows, photos, tmp_path):
    run(rows, codes=False)
    store = write_zarr(tmp_path / "out" / name, rows)
    for _ in ("someone else's", "damaged"):
        before = snapshot(tmp_path)
        with pytest.raises(fc.InputError, match=f"{name} is damaged, or no run wrote it"):
            run(photos, patches={})
        assert snapshot(tmp_path) == before
        (store / "zarr.json").write_text("")


def test_a_refused_encode_leaves_nothing(run, rows, client, tmp_path):
    run(rows)
    np.save(tmp_path / "rows.npy", rows * np.nan)
    before = snapshot(tmp_path)
    with pytest.raises(fc.InputError, match="NaN in row 0"):
        featpipe.encode(tmp_path / "out", tmp_path / "rows.npy", tmp_path / "new" / "deep" / "c.zarr", client)
    assert snapshot(tmp_path) == before


def test_absent_chunks_can_be_allowed(run, rows, tmp_path):
    rows[:1000] = 0  # Zarr does not write a chunk that holds only the fill value
    assert run(write_zarr(tmp_path / "x.zarr", rows), allow_missing_chunks=True)["model"] == run(rows)["model"]


def test_one_flipped_bit_in_our_own_patches_or_codes(refused, run, photos, tmp_path):
    run(photos, "first", patches={"size": 4})
    patches, codes = tmp_path / "first" / "patches.zarr", tmp_path / "first" / "codes.zarr"
    flip_a_bit(patches / "c" / "1" / "0")
    refused("patches.zarr is damaged or unreadable in rows 8,192 to 16,383.*checksum", patches)
    shutil.rmtree(patches / "c" / "1")
    refused("lacks its chunk c/1/0 in rows 8,192 to 16,383$", patches, allow_missing_chunks=True)
    chunk = next(codes.glob("*/0/data/c/0"))
    flip_a_bit(chunk)
    with pytest.raises(fc.InputError, match="damaged"):
        featpipe.read_codes(codes)
    chunk.unlink()
    with pytest.raises(fc.InputError, match="lacks its chunk"):
        featpipe.read_codes(codes)


def test_cut_files(refused, photos, rows, tmp_path):
    np.save(tmp_path / "cut.npy", rows)
    for file in (tmp_path / "cut.npy", photos / "a1.png", photos / "b.jpeg"):
        file.write_bytes(file.read_bytes()[:-400])
        refused(f"{file.name} is damaged", file, patches=None if file.suffix == ".npy" else {})


def test_settings_that_the_data_makes_impossible(refused, photos, rows):
    refused("count is 1,000,000, but the files hold only 15,476", photos, patches={"count": 10**6})
    refused("no file is that large; the nearest is .*a1.png, at 60×80", photos, patches={"size": 61})
    Image.new("RGB", (250, 250)).save(photos / "large.png")
    refused(r"\[whitening\] 187,500 features .* 261.9 GiB", photos, patches={"size": 250, "color": True}, whitening={})
    refused(r"\[whitening\] n_components .*12", rows, whitening={"n_components": 13})
    refused("missing values", rows, learner={"method": "ica"}, coder=None, mask_nan=True)
    refused("in memory", rows, learner={"update": "ksvd"})


def test_work_past_a_limit_is_refused_with_its_figure(refused, photos, rows, tmp_path, monkeypatch):
    refused("1,048,577 features, and the limit is 1,048,576", np.zeros((2, 2**20 + 1), np.uint8))
    refused(
        "262,145 atoms .* the limit is 262,144", rows, whitening={"method": "pca"}, learner={"n_components": 2**18 + 1}
    )
    monkeypatch.setattr(worker_checks, "MEMORY_LIMIT", 2**28)
    monkeypatch.setattr(PatchInput, "load", None)  # no work may begin
    needs = r"needs at least [\d.]+ GiB on a worker, and one has 0.25"
    refused(rf"\[learner\] .*{needs}", photos, patches={}, learner={"n_components": 4_000})
    refused(rf"\[whitening\] with 2,500 features, it {needs}", photos, patches={"size": 50}, whitening={})
    monkeypatch.undo()
    monkeypatch.setattr(worker_checks, "MEMORY_LIMIT", 2**30)
    zarr.create_array(tmp_path / "one.zarr", shape=(1_000,) * 3, chunks=(1_000,) * 3, dtype="uint8")
    refused(r"reading .*one.zarr needs at least 2.06 GiB", tmp_path / "one.zarr", patches={"size": [4, 4, 4]})


def test_an_output_that_is_someone_elses(run, rows, client, tmp_path):
    run(rows, "good")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "model.safetensors").write_text("a language model")
    (tmp_path / "link.zarr").symlink_to(tmp_path / "good" / "codes.zarr")
    before = snapshot(tmp_path)
    with pytest.raises(fc.InputError, match=r"holds files that no run there wrote \(model.safetensors\)"):
        run(rows)
    with pytest.raises(fc.InputError, match="is a file"):
        run(rows, "rows.npy")
    for output in ("out", "rows.npy", "good/codes.zarr", "good/patches.zarr", "link.zarr"):
        with pytest.raises(fc.InputError, match=r"name (a new one|another output)"):
            featpipe.encode(tmp_path / "good", tmp_path / "rows.npy", tmp_path / output, client)
    assert snapshot(tmp_path) == before


def test_two_runs_cannot_share_an_output(run, rows, tmp_path):
    with output_lock(str(tmp_path / "out")), pytest.raises(fc.InputError, match="another run is writing"):
        run(rows)
    assert run(rows)["version"] == 1
