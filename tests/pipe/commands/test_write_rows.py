"""`write_rows`: what it takes, and what it refuses. Its folder's guarantees are in ``storage/test_row_folder.py``."""

import shutil
import tomllib
import tracemalloc
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse

import featcore as fc
import featpipe
from featcore._base import DamagedFileError, FormatVersionError
from featpipe._commands import batches, inspect_path
from featpipe._commands.init.run_file import suggest
from files import flip_a_bit, snapshot

X = np.random.default_rng(0).normal(size=(60, 5)).astype(np.float32)
Y = np.arange(60) % 7
TEXTS = [str(label) for label in Y]
FRAME = pd.DataFrame(X, columns=list("abcde"))


def stored(folder, name="rows"):
    """As any reader of Zarr finds them."""
    parts = sorted(Path(folder).glob("part-*"))
    return np.concatenate([zarr.open_group(part, mode="r")[name][:] for part in parts])


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_BAND_VALUES", 70)  # so that even these arrays are read in several bands
    return tmp_path / "rows.zarr"


def in_hdf5(folder):
    return h5py.File(folder / "x.h5", "w").create_dataset("x", data=X, chunks=(9, 2))


def memmap(folder):
    np.save(folder / "x.npy", np.asfortranarray(X.astype(">f4")))
    return np.load(folder / "x.npy", mmap_mode="r")


def refilled():
    buffer = np.empty((10, 5), np.float32)
    for part in np.split(X, 6):
        buffer[:] = part
        yield buffer


ARRAYS = {
    "numpy": lambda _: X,
    "memmap": memmap,
    "zarr": lambda folder: zarr.create_array(folder / "x.zarr", data=X, chunks=(25, 2)),
    "hdf5": in_hdf5,
    "dask": lambda _: da.from_array(X, ((1, 40, 19), 2)),
    "dask of unknown length": lambda _: (lazy := da.from_array(X, (25, 2)))[lazy[:, 0] < 99],
    "xarray": lambda _: xarray.DataArray(X),
    "sparse": lambda _: sparse.coo_matrix(X),
    "frame": lambda _: FRAME.set_axis(range(100, 40, -1)),
}
STREAMS = {
    "uneven": lambda: iter(np.split(X, [0, 1, 1, 30, 59])),
    "single rows": lambda: iter(X),
    "two batches": lambda: [X[:30], X[30:]],
    "lists of one": lambda: [[X[:30]], [X[30:]]],
    "lists of rows": lambda: (list(part) for part in np.split(X, 30)),
    "sequences": lambda: X.reshape(20, 3, 5),
    "one buffer": refilled,
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_any_array_is_stored_with_its_labels(kind, out):
    assert featpipe.write_rows((ARRAYS[kind](out.parent), Y), out) == str(out)
    assert_array_equal(stored(out), X, strict=True)
    assert stored(out, "labels").tolist() == TEXTS


@pytest.mark.parametrize("kind", STREAMS)
def test_any_stream_is_stored(kind, out):
    featpipe.write_rows(STREAMS[kind](), out)
    assert_array_equal(stored(out), X, strict=True)


@pytest.mark.slow
def test_a_dask_frame_is_stored(out):
    frame = pytest.importorskip("dask.dataframe").from_pandas(FRAME.assign(y=Y), 4)
    featpipe.write_rows((frame[list("abcde")], frame["y"]), out)
    assert_array_equal(stored(out), X)
    assert stored(out, "labels").tolist() == TEXTS


@pytest.mark.parametrize(
    "given",
    [
        lambda: zip(X, Y.tolist(), strict=True),
        lambda: zip(X.tolist(), TEXTS, strict=True),
        lambda: [(X[:2], TEXTS[:2]), (X[2:], Y[2:, None].astype(float))],
        lambda: (X.reshape(4, 15, 5), Y.reshape(4, 15)),
        lambda: (X, pd.Series(Y, dtype="category", index=range(60, 0, -1))),
    ],
)
def test_labels_in_any_form(given, out):
    featpipe.write_rows(given(), out)
    assert_array_equal(stored(out), X)
    assert stored(out, "labels").tolist() == TEXTS


def test_several_labels_for_positions_and_for_sequences(out):
    labels = {"token": Y.reshape(2, 30) + 2**60, "text": ["naïve\n", "<b>"]}
    featpipe.write_rows((X.reshape(2, 30, 5), labels), out)
    featpipe.write_rows((X[:1], pd.DataFrame({"text": [None], "token": [5]})), out, append=True)
    featpipe.write_rows((X[:2], {"text": "one for all", "token": [6, 7]}), out, append=True)
    assert stored(out, "token").tolist() == [*(str(label + 2**60) for label in Y), "5", "6", "7"]
    assert stored(out, "text").tolist() == ["naïve\n"] * 30 + ["<b>"] * 30 + ["", *["one for all"] * 2]


def test_a_frames_columns_are_matched_by_name(out):
    featpipe.write_rows([FRAME[:20], FRAME[20:40][list("edcba")]], out)
    featpipe.write_rows(FRAME[40:][list("badce")].astype("Float32"), out, append=True)
    assert_array_equal(stored(out), X)
    with pytest.raises(fc.InputError, match="the columns a, b, c, d, e, and these have the columns z, b"):
        featpipe.write_rows(FRAME.rename(columns={"a": "z"}), out, append=True)


@pytest.mark.slow
def test_tensors_and_a_data_loader(out):
    torch = pytest.importorskip("torch")
    halves = torch.from_numpy(X).bfloat16()
    featpipe.write_rows(halves.clone().requires_grad_() * 1, out)
    assert_array_equal(stored(out), halves.float().numpy(), strict=True)

    sequences, tokens = halves.reshape(20, 3, 5), torch.from_numpy(Y).reshape(20, 3)
    data = [(sequences[at], {"token": tokens[at], "text": f"t{at}"}) for at in range(20)]
    featpipe.write_rows(torch.utils.data.DataLoader(data, batch_size=7), out)
    assert_array_equal(stored(out), halves.float().numpy())
    assert (stored(out, "token").tolist(), stored(out, "text")[-4:].tolist()) == (TEXTS, ["t18", *["t19"] * 3])

    for dataset in (torch.utils.data.TensorDataset(halves), torch.utils.data.TensorDataset(halves, tokens.ravel())):
        for given in (dataset, torch.utils.data.DataLoader(dataset, batch_size=59)):
            featpipe.write_rows(given, out)
            assert_array_equal(stored(out), halves.float().numpy())
    assert stored(out, "labels").tolist() == TEXTS


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ((X[:, :4], Y), "have 5 features, and these have 4"),
        (X, "the labels labels, and these have no labels"),
        ((X, {"token": Y}), "these have the labels token"),
        ((X, Y[:59]), r"60 rows or sequences, but labels has the shape \(59,\)"),
        ((X, np.r_[Y, Y]), "60 rows or sequences"),
        ([(X, Y), (X, X)], r"batch 1 .*need labels of the shape"),
        ([(X, Y, Y)], "several labels as a dict"),
        ([{"x": X}], "a dict of x"),
        ((X, {"../up": Y}), "cannot be named"),
        ((X, {"rows": Y}), "cannot be named"),
        (X.reshape(2, 2, 15, 5), "must have the shape"),
        ([[[1, 2], [3], [4]]], "unequal lengths"),
        (X * 1j, "real numbers"),
        (FRAME.assign(name="x"), "the columns name hold no numbers"),
        (np.ma.masked_less(X, 0), "masked array"),
        ([(X, Y), (np.where(X > 2, np.inf, X), Y)], "infinity in row 6[0-9]|infinity in row [7-9][0-9]"),
        ([(X.astype(int), Y), (X, Y)], "int64, which cannot hold the float32 values from row 60"),
        (3, "not a int"),
        ("nowhere.npy", "holds no rows that write_rows wrote"),
    ],
)
def test_bad_rows_are_refused_and_change_nothing(given, words, out):
    featpipe.write_rows((X, Y), out)
    before = snapshot(out)
    with pytest.raises(fc.InputError, match=words):
        featpipe.write_rows(given, out, append=True)
    assert snapshot(out) == before


def test_no_rows_replace_nothing_and_add_nothing(out):
    with pytest.raises(fc.InputError, match="no rows"):
        featpipe.write_rows(iter([]), out, append=True)
    assert not out.exists()
    featpipe.write_rows(X, out, append=True)
    with pytest.raises(fc.InputError, match="no rows"):
        featpipe.write_rows([X[:0]], out)
    featpipe.write_rows([X[:0], []], out, append=True)
    assert_array_equal(stored(out), X)


@pytest.mark.parametrize("append", [False, True])
def test_what_it_did_not_write_is_never_touched(append, tmp_path):
    zarr.create_array(tmp_path / "array.zarr", data=X)
    zarr.create_group(tmp_path / "group.zarr", zarr_format=2)
    (tmp_path / "folder").mkdir()
    np.save(tmp_path / "folder" / "a.npy", X)
    before = snapshot(tmp_path)
    for name in ("array.zarr", "group.zarr", "folder", "folder/a.npy"):
        with pytest.raises(fc.InputError, match="already exists"):
            featpipe.write_rows(X, tmp_path / name, append)
    assert snapshot(tmp_path) == before


def test_replacing_keeps_a_users_notes_and_merging_keeps_the_rows(out):
    featpipe.write_rows(X[:, :2], out)
    (out / "README.md").write_text("mine")
    featpipe.write_rows((X[:9].astype(np.float16), Y[:9]), out)
    featpipe.write_rows((X[9:], Y[9:]), out, append=True)
    featpipe.write_rows(out, out)
    assert len(list(out.glob("part-*"))) == 1 and (out / "README.md").read_text() == "mine"
    assert_array_equal(stored(out), np.concatenate([X[:9].astype(np.float16), X[9:]]), strict=True)
    assert stored(out, "labels").tolist() == TEXTS


def test_the_append_past_which_runs_copy_warns(out, monkeypatch):
    monkeypatch.setattr("featpipe._commands.rows.MOST_IN_PLACE", 1)
    featpipe.write_rows(X, out, append=True)
    with pytest.warns(fc.FeatcoreWarning, match="merges its parts"):
        featpipe.write_rows(X, out, append=True)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rows(tmp_path):
    tracemalloc.start()
    featpipe.write_rows((np.full((1_000, 256), at, np.float32) for at in range(200)), tmp_path / "a")
    featpipe.write_rows(np.broadcast_to(np.float32(1), (200_000, 256)), tmp_path / "b")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 * 2**20  # of 195 MiB
    assert_array_equal(stored(tmp_path / "a")[:, 0], np.arange(200_000) // 1_000)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int16])
def test_a_run_learns_the_model_of_a_plain_npy_and_keeps_the_labels(dtype, run, rows, tmp_path):
    rows, labels = (rows * 50).astype(dtype), np.arange(len(rows))
    source = featpipe.write_rows(
        ((rows[at : at + 900], labels[at : at + 900]) for at in range(0, 9_000, 900)), tmp_path / "r"
    )
    featpipe.write_rows((rows[9_000:], labels[9_000:]), source, append=True)
    metrics = run(source, whitening={}, rows={"labels": "labels"})
    assert metrics["model"] == run(rows, "plain", whitening={})["model"]
    assert "copying" not in metrics["seconds"] and metrics["source"]["other_files"] == 0
    assert list(featpipe.read_labels(tmp_path / "out" / "codes.zarr")) == [str(label) for label in labels]


@pytest.mark.slow
@pytest.mark.parametrize("harm", [flip_a_bit, Path.unlink])
def test_damage_is_found(harm, out, read):
    featpipe.write_rows(X, out)
    harm(next(out.glob("part-*/rows/c/0/0")))
    with pytest.raises(DamagedFileError):
        read(out, allow_missing_chunks=True)


@pytest.mark.slow
def test_the_first_format_is_still_read_and_appended_to(out, read):
    shutil.copytree(Path(__file__).parents[2] / "fixtures" / "rows1" / "rows.zarr", out)
    featpipe.write_rows((np.arange(15, 18), "f"), out, append=True)
    assert_array_equal(read(out, rows={"labels": "labels"}), np.arange(18).reshape(6, 3))
    assert read.dataset.rows.labels(0, 6) == list("abcdef")

    notes = max(out.glob("part-*")) / "zarr.json"
    notes.write_text(notes.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(FormatVersionError):
        featpipe.write_rows((np.arange(3), "g"), out, append=True)


def test_init_knows_the_rows_and_their_labels(out):
    featpipe.write_rows((np.random.default_rng(0).normal(size=(4, 100)), {"word": list("abcd"), "n": range(4)}), out)
    assert tomllib.loads(suggest(str(out)))["rows"] == {"labels": ["n", "word"]}


def test_stored_rows_open_for_an_estimator_and_for_inspect(out):
    featpipe.write_rows(X[:20], out), featpipe.write_rows(X[20:], out, append=True)
    assert fc.PCA(2).fit(featpipe.open_rows(out)).to_model().id == fc.PCA(2).fit(X).to_model().id
    assert inspect_path(str(out)) == {"kind": "rows", "rows": len(X), "features": X.shape[1], "type": X.dtype.name}
    with pytest.raises(fc.InputError, match="open_rows"):
        fc.PCA(2).fit(out)
    with pytest.raises(fc.InputError, match="the rows come first"):
        featpipe.write_rows(out, X)
