"""Every file of a source gives exactly its rows, is refused, or is listed as skipped."""

import gzip
import os
import socket

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from PIL import Image

import featcore as fc
import featpipe
from featpipe._commands.init.run_file import suggest
from featpipe._commands.inspecting import inspect_path
from files import write_zarr
from samples import PIXELS, WRITERS, values_in
from warned import own_warnings
from writers import named, ome, parquet

X = np.random.default_rng(0).integers(-999, 999, (300, 6)) / 8
TEXT = "".join(",".join(f"{value:.3f}" for value in row) + "\n" for row in X).encode()
LINE = TEXT.index(b"\n", 12_000) + 1

DAMAGED = {
    "nul.csv": b"\0" * 5_000,
    "page.csv": b"<html><body>502 Bad Gateway</body></html>\n",
    "long-page.csv": b"<!DOCTYPE html>\n<title>503</title>\n<p>Try again in\n30\n</p>\n",
    "json.csv": b'{"error": "not found", "status": 404}',
    "words.csv": b"Service unavailable\nPlease try again\n",
    "binary.csv": np.random.default_rng(0).bytes(4_096),
    "mid-row.csv": TEXT[: LINE + 12],
    "second-row.csv": TEXT[: TEXT.index(b"\n") + 12],
    "mid-number.csv": TEXT[: LINE - 2],
    "no-start.csv": TEXT[LINE + 20 :],
    "zeros-after.csv": TEXT[:LINE] + b"\0" * 4_096,
    "zeros-within.csv": TEXT[: LINE - 2] + b"\0" * 512 + TEXT[LINE - 2 :],
    "appended.csv": TEXT[: LINE - 3] + TEXT,
    "cut.csv.gz": gzip.compress(TEXT)[:-100],
    "zeros.csv.gz": gzip.compress(TEXT + b"\0" * 64),
    **{f"empty.{suffix}": b"" for suffix in ("npy", "npz", "mat", "h5", "parquet", "safetensors")},
}
STUMPS = {"first-row.csv": TEXT[:12], "status.csv": b"404\n"}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "good.csv").write_bytes(TEXT)
    return tmp_path / "in"


def skipped(summary):
    return {os.path.basename(entry["file"]): entry["reason"] for entry in summary["skipped"]}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_file_is_refused_as_such(name, tmp_path):
    (tmp_path / name).write_bytes(DAMAGED[name])
    with pytest.raises(fc.DamagedFileError, match=name) as caught:
        values_in(tmp_path / name)
    assert caught.value.path == str(tmp_path / name) and "\n" not in str(caught.value)


def test_all_damage_is_skipped_and_listed(folder, read):
    for name, content in (DAMAGED | STUMPS).items():
        (folder / name).write_bytes(content)
    (folder / "gone.npy").symlink_to("nowhere")
    (folder / "loop.npy").symlink_to("loop.npy")
    (write_zarr(folder / "bare.zarr", X) / "zarr.json").unlink()
    with pytest.warns(fc.FeatcoreWarning, match="unreadable file.* skipped"):
        assert_array_equal(read(folder, skip_unreadable=True), X)
    assert set(skipped(read.dataset.summary)) == {*DAMAGED, *STUMPS, "gone.npy", "loop.npy", "bare.zarr"}


def test_a_whole_file_of_another_width_is_never_skipped(folder, read):
    (folder / "narrow.csv").write_bytes(STUMPS["first-row.csv"])
    with pytest.raises(fc.InputError, match="equally wide"):
        read(folder)
    np.savetxt(folder / "narrow.csv", X[:, :5], delimiter=",")
    with pytest.raises(fc.InputError, match="equally wide"):
        read(folder, skip_unreadable=True)


def test_files_without_rows_are_listed(folder, read, cut, photos):
    (folder / "empty.csv").touch()
    (folder / "header.csv").write_text("a,b\n")
    np.save(folder / "none.npy", X[:0])
    parquet(folder / "none.parquet", **named(X[:0]))
    assert_array_equal(read(folder), X)
    names = ["empty.csv", "header.csv", "none.npy", "none.parquet"]
    assert skipped(read.dataset.summary) == dict.fromkeys(names, "has no rows")
    Image.fromarray(PIXELS[:3]).save(photos / "strip.png")
    cut(photos, count=100)
    assert skipped(cut.found) == {"strip.png": "holds no whole patch"}


def test_a_broken_link_to_a_folder_and_a_short_last_number_give_warnings(folder, read):
    (folder / "monday").symlink_to("unmounted")
    (folder / "good.csv").write_text("\n".join(f"{a / 7},{b / 7 + 0.01}" for a, b in X[:, :2].tolist()) + "\n1.5,2.2")
    with own_warnings() as caught:
        assert len(read(folder)) == 301
    assert [("monday" in str(w.message), "good.csv may be cut" in str(w.message)) for w in caught] == [
        (True, False),
        (False, True),
    ]


def test_pipes_sockets_and_devices_are_never_opened(folder, read, monkeypatch):
    names = {f"pipe.{name.partition('.')[2]}" for name in WRITERS if not name.endswith(".zarr")}
    for name in names:
        os.mkfifo(folder / name)
        with pytest.raises(fc.DamagedFileError, match="is a named pipe"):
            values_in(folder / name)
    (folder / "endless.csv").symlink_to("/dev/zero")
    monkeypatch.chdir(folder)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket.npy")
    with pytest.warns(fc.FeatcoreWarning, match="skipped"):
        assert_array_equal(read(folder, skip_unreadable=True), X)
    reasons = skipped(read.dataset.summary)
    assert "a device" in reasons["endless.csv"] and "a socket" in reasons["socket.npy"]
    assert "skip_unreadable = true" in suggest(str(folder))
    for call in (
        lambda: fc.load("pipe.safetensors"),
        lambda: inspect_path("pipe.npy"),
        lambda: inspect_path("pipe.safetensors"),
        lambda: suggest("pipe.csv"),
        lambda: featpipe.denoise("pipe.png", "../clean.png", 5, "dct"),
    ):
        with pytest.raises(fc.InputError, match="is a named pipe"):
            call()


@pytest.mark.parametrize(
    ("log", "what"),
    [
        ("_delta_log/00000000000000000000.json", "a Delta Lake table"),
        (".hoodie/hoodie.properties", "a Hudi table"),
        ("metadata/00001-5e1f.metadata.json", "an Iceberg table"),
        ("snapshot/snapshot-1", "a Paimon table"),
        ("_spark_metadata/0", "the output of a Spark stream"),
    ],
)
def test_a_table_with_a_log_is_refused_unless_its_files_are_named(log, what, read, tmp_path):
    table = tmp_path / "lake" / "table"
    for file in (table / log, table / "day=1" / "part-0.parquet"):
        file.parent.mkdir(parents=True)
        parquet(file, **named(X))
    (tmp_path / "link").symlink_to(file.parent)
    for source in (table, table.parent, file.parent, table / "*/*.parquet", tmp_path / "la*/**", tmp_path / "link"):
        with pytest.raises(fc.InputError, match=f"{table} is {what}, .* list its current files"):
            read(source, skip_unreadable=True)
    assert_array_equal(read([file]), X)


def test_a_table_with_a_log_does_not_hinder_other_files(read, cut, photos, tmp_path):
    (photos / "captions" / "_delta_log").mkdir(parents=True)
    parquet(photos / "captions" / "part-0.parquet", **named(X))
    assert len(cut(photos, count=100)) == 100
    (tmp_path / "plain" / "metadata").mkdir(parents=True)
    (tmp_path / "plain" / "metadata" / "train.metadata.json").touch()
    parquet(tmp_path / "plain" / "a.parquet", **named(X))
    assert_array_equal(read(tmp_path / "plain"), X)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_stale_consolidated_metadata_hides_nothing(version, tmp_path):
    store = tmp_path / "a.zarr"
    zarr.create_group(store, zarr_format=version).create_array("deep/v", data=X[:100])
    zarr.consolidate_metadata(store, "deep")
    zarr.consolidate_metadata(store)
    zarr.open_array(store / "deep" / "v", mode="r+").append(X[100:])
    assert_array_equal(values_in(store), X)
    zarr.create_array(store / "deep" / "w", data=-X, zarr_format=version)
    with pytest.raises(fc.InputError, match=r"several arrays: deep/v .*, deep/w"):
        values_in(store)
    assert_array_equal(values_in(store, array="deep/w"), -X)


@pytest.mark.parametrize("version", [2, 3])
def test_multiscales_may_be_one_object(version, tmp_path):
    ome(store := tmp_path / "a.zarr", volume := PIXELS.T.copy(), "zyx", version)
    attributes = zarr.open_group(store).attrs
    single = {"multiscales": attributes.get("ome", attributes)["multiscales"][0]}
    attributes.update({"ome": single} if version == 3 else single)
    assert_array_equal(values_in(store), volume)
