"""Rows give the same model in any format and sharding, and their labels follow them."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file

import featcore as fc
import featpipe
from featcore._model import with_rows
from featpipe._data.formats import array_rows
from featpipe._data.rows import spool
from files import write_zarr
from writers import NAMES, SHARD_WRITERS, hdf5, named, parquet

pytestmark = pytest.mark.slow

X = (np.random.default_rng(0).integers(-120, 120, (9_000, 6)) / 8).astype(np.float32)  # exact in bfloat16 too


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(spool, "PIECE_BYTES", 2**15)
    monkeypatch.setattr(array_rows, "BATCH_BYTES", 2**15)


@pytest.mark.parametrize("suffix", SHARD_WRITERS)
def test_shards_in_any_format_are_taken_in_natural_order(suffix, read, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "_SUCCESS").touch()
    for number, rows in zip((1, 2, 10, 100), np.split(X, [8_000, 8_002, 8_500]), strict=True):
        SHARD_WRITERS[suffix](tmp_path / "in" / f"part{number}.{suffix}", rows)
    assert_array_equal(read(tmp_path / "in"), X)


def test_any_sharding_gives_the_same_model_and_rows_can_be_traced(run, tmp_path):
    for folder in ("few", "mixed"):
        (tmp_path / folder).mkdir()
    for number, rows in enumerate(np.split(X, [1, 1, 8_192])):
        np.save(tmp_path / "few" / f"{number}.npy", rows)
    for number, rows in enumerate(np.array_split(X, 39)):
        suffix = list(SHARD_WRITERS)[number % len(SHARD_WRITERS)]
        SHARD_WRITERS[suffix](tmp_path / "mixed" / f"{number}.{suffix}", rows)
    metrics = [run(source, whitening={"method": "scale"}) for source in (X, tmp_path / "mixed", tmp_path / "few")]
    plain, named = (fc.load(tmp_path / "out" / "versions" / number) for number in "12")
    assert metrics[0]["model"] == metrics[2]["model"] == plain.id
    assert named.columns and replace(named, settings=with_rows(named.settings, None)).id == plain.id
    assert ["copying" in found["seconds"] for found in metrics] == [False, True, False]
    files, positions = featpipe.read_origins(tmp_path / "out" / "codes.zarr", 8_191, 8_193)
    assert [file[-5:] for file in files] == ["2.npy", "3.npy"]
    assert positions.tolist() == [[8_190], [0]]


def test_columns_are_matched_by_name_and_can_be_chosen(read, tmp_path):
    parquet(tmp_path / "a.parquet", **named(X[:5]))
    parquet(tmp_path / "b.parquet", **dict(reversed(named(X[5:9]).items())))
    assert_array_equal(read(tmp_path / "*.parquet"), X[:9])
    assert_array_equal(read(tmp_path / "*.parquet", rows={"columns": ["f4", "f[01]"]}), X[:9, [4, 0, 1]])
    np.save(tmp_path / "columns.npy", X[:9].T)
    assert_array_equal(read(tmp_path / "columns.npy", rows={"transpose": True, "ignore": [0, -1]}), X[:9, 1:5])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (dict(list(named(X).items())[:5]), "a.parquet have 6 features, and those of .*b.parquet have 5"),
        ({name.replace("f3", "g"): values for name, values in named(X).items()}, "differently: f3, g"),
        ({"v": [[1.0] * 6, [1.0] * 5, [1.0] * 7]}, "list of 5 values in row 1"),
        ({"v": [[1.0] * 6, None]}, "list of 0 values in row 1"),
        ({"v": [[1.0] * 6, [1.0, None] * 3]}, "b.parquet has NaN in row 1, column 1"),
        ({"ids": [[1] * 6], "v": [[1.0] * 6]}, r"several columns that could be the rows: ids, v.*\['v'\]"),
        ({**named(X), "word": ["a"] * len(X)}, "type string, not numbers, in the column 'word'.*labels = 'word'"),
        ({**named(X), "box": [[1, 2]] * len(X)}, r"both columns of numbers .* and lists \(box\)"),
        ({**named(X), "n": np.arange(len(X))}, "'n' of .* counts the rows"),
        ({"id": np.arange(len(X))[::-1], **named(X)}, r"'id' of .* counts the rows.*ignore = \['id'\]"),
    ],
)
def test_shards_that_do_not_fit_are_named(second, message, read, tmp_path):
    parquet(tmp_path / "a.parquet", **named(X[:5]))
    parquet(tmp_path / "b.parquet", **second)
    with pytest.raises(fc.InputError, match=message):
        read(tmp_path / "*.parquet")


def test_a_shard_that_fails_half_way_is_skipped_whole(read, tmp_path):
    for name in "abc":
        write_zarr(tmp_path / f"{name}.zarr", X[:3_000] + "abc".index(name))
    (tmp_path / "b.zarr" / "c" / "2" / "0").unlink()
    with pytest.warns(fc.FeatcoreWarning, match="b.zarr"):
        assert_array_equal(read(tmp_path / "*.zarr", skip_unreadable=True), np.vstack([X[:3_000], X[:3_000] + 2]))
    assert "lacks its chunk" in read.dataset.summary["skipped"][0]["reason"]


def test_empty_shards_and_stored_codes_add_nothing_and_a_vector_is_a_row(read, run, client, tmp_path):
    (folder := tmp_path / "in").mkdir()
    np.save(folder / "1.npy", X[:500])
    np.save(folder / "2.npy", [])
    np.save(folder / "3.npy", X[500])
    parquet(folder / "4.parquet", v=[])
    (folder / "5.csv").write_text("a,b\n")
    run(folder)
    featpipe.encode(tmp_path / "out", folder, folder / "codes.zarr", client)
    assert_array_equal(read(folder), X[:501])


def test_what_only_looks_like_the_data_is_not_taken_for_it(read, tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"X": scipy.sparse.csr_array(X), "y": X[:, :1]})
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.csr_array(X))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("X", X.shape, "f4", chunks=(1_000, 6))[:4_000] = X[:4_000]
    for name, message in [("a.mat", r"X \(sparse\)"), ("a.npz", "a sparse matrix"), ("a.h5", "never written")]:
        with pytest.raises(fc.InputError, match=message):
            read(tmp_path / name)
    assert_array_equal(read(tmp_path / "a.h5", allow_missing_chunks=True)[3_999:4_001], [X[3_999], np.zeros(6)])
    np.savez(tmp_path / "a.npz", rows=X)
    np.savez(tmp_path / "b.npz", covariance=np.cov(X.T))
    with pytest.warns(fc.FeatcoreWarning, match="from 'rows' in .* but from 'covariance'"):
        read(tmp_path / "*.npz")


def test_encode_takes_columns_in_the_order_of_training(run, client, tmp_path):
    parquet(tmp_path / "a.parquet", **named(X[:500]))
    parquet(tmp_path / "b.parquet", **dict(reversed(named(X[:500]).items())))
    run(tmp_path / "a.parquet")
    featpipe.encode(tmp_path / "out", tmp_path / "b.parquet", tmp_path / "b.zarr", client)
    new, old = (featpipe.read_codes(path).toarray() for path in (tmp_path / "b.zarr", tmp_path / "out" / "codes.zarr"))
    assert_array_equal(new, old)


def test_labels_in_any_format(read, tmp_path):
    rows, numbers = X[:50], np.arange(50) * 7 % 10
    parquet(tmp_path / "a.parquet", y=numbers, v=rows.tolist())
    np.savetxt(tmp_path / "a.csv", np.c_[rows, numbers], "%g", ",", header=",".join([*NAMES, "y"]), comments="")
    save_file({"x": rows, "y": numbers}, tmp_path / "a.safetensors")
    hdf5(tmp_path / "a.h5", x=rows, y=[str(number) for number in numbers])
    scipy.io.savemat(tmp_path / "a.mat", {"x": rows, "y": numbers.astype(float)})
    zarr.save_group(tmp_path / "a.zarr", x=rows, y=numbers)
    np.save(tmp_path / "a.npy", np.c_[rows, numbers])
    for file in sorted(tmp_path.glob("a.*")):
        assert_array_equal(read(file, rows={"labels": -1 if file.suffix == ".npy" else "y"}), rows)
        assert read.dataset.rows.labels(3, 50) == list(map(str, numbers[3:])), file


def test_outliers_do_not_train_but_keep_their_codes_and_labels(run, client, tmp_path):
    rows, words = X.copy(), [f"<w{number}>\n é" for number in range(len(X))]
    rows[::100] *= 50
    rows[1::100] = 0
    parquet(tmp_path / "a.parquet", word=words, v=rows.tolist())
    keys = {"whitening": {"method": "scale"}, "rows": {"labels": "word", "norm_ratio": 5}}
    metrics, out = run(tmp_path / "a.parquet", **keys), tmp_path / "out"
    norms = np.linalg.norm(rows.astype(np.float64), axis=1)
    median = np.median(norms[norms > 0])
    usual = (norms >= median / 5) & (norms <= median * 5)
    assert metrics["source"]["outliers"] == np.sum(~usual) >= 180
    alone = run(rows[usual], "alone", whitening={"method": "scale"})
    assert_array_equal(fc.load(out).atoms, fc.load(tmp_path / "alone").atoms)
    assert metrics["held_out"] == pytest.approx(alone["held_out"], rel=1e-5)
    with pytest.warns(fc.FeatcoreWarning, match="have a norm outside"):
        codes = fc.load(out).encode(rows)
    assert_allclose(featpipe.read_codes(out / "codes.zarr").toarray(), codes.toarray(), atol=1e-3)
    assert featpipe.read_labels(out / "codes.zarr").tolist() == words

    settings = featpipe.Settings(source="unused", output="unused", **keys)
    with pytest.warns(fc.FeatcoreWarning, match="have a norm outside"):
        featpipe.encode(out, tmp_path / "a.parquet", tmp_path / "new.zarr", client, settings=settings)
    assert featpipe.read_labels(tmp_path / "new.zarr", 8_190, 8_195).tolist() == words[8_190:8_195]
    with pytest.raises(fc.InputError, match="has no labels"):
        featpipe.read_labels(tmp_path / "alone" / "codes.zarr")
