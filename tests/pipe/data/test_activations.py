"""Arrays and columns of (batch, position, feature) as rows."""

import os
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import caches
import featcore as fc
import featpipe
from caches import KEYS, WRITERS, rows_of, saved_dataset, shard, table_of, write_shards
from featpipe._config.settings import as_settings
from featpipe._data.formats.flat import FlatArray
from featpipe._run.planning.inputs import RunInputs
from stores import web_store

SHARDS = [shard(1), shard(2, 5, 14), shard(3, 4, 3)]
ONE = SHARDS[0]
MASKED = {"flatten": True, "mask": "attention_mask"}


def opened(source, **keys):
    return RunInputs.open(as_settings(featpipe.Settings(source=source, output="out", **keys)))


def rows_in(source, **rows):
    """The rows of a source's tables as a copy would get them, and their origins. It needs no cluster."""
    tables = opened(source, rows=rows).main.headers.found
    batches = [batch for table in tables for part, _ in table.parts() for batch in table.batches(part)]
    return np.concatenate([each.values for each in batches]), np.concatenate([each.origins for each in batches])


def check(rows, shards, start, stop):
    kept = [each.kept() for each in shards]
    ids = np.concatenate([each.input_ids[at] for each, at in zip(shards, kept, strict=True)])
    docs = np.concatenate([each.doc[at[0]] for each, at in zip(shards, kept, strict=True)])
    assert_array_equal(rows.read(start, stop), rows_of(shards)[start:stop])
    assert_array_equal(rows.origins(start, stop), np.hstack(kept).T[start:stop])
    assert rows.labels(start, stop) == list(map(str, ids[start:stop]))
    assert rows.labels(start, stop, 1) == list(map(str, docs[start:stop]))


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_gives_the_kept_rows(write, read, tmp_path):
    assert_array_equal(read(write_shards(tmp_path / "cache", write, SHARDS), rows=KEYS), rows_of(SHARDS))
    check(rows := read.dataset.rows, SHARDS, 5, rows.shape[0] - 1)
    assert read.dataset.files.counts == [len(each.kept()[0]) for each in SHARDS]
    assert read.dataset.summary["skipped"] == []
    is_copied = write in (caches.parquet, caches.parquet_tensors, caches.feather)
    assert ("cache" not in os.path.relpath(rows.tables[0].path, tmp_path)) == is_copied


@pytest.mark.slow
@pytest.mark.parametrize(
    "write",
    [caches.npy, caches.npz, caches.arrow, caches.parquet, caches.zarr_group],
)
def test_ranges_across_stretches_of_a_large_shard(write, read, tmp_path):
    large = shard(4, 3_000, 50, 3)
    large.attention_mask[600:1_400] = 0  # more than a whole stretch
    shards = [large, shard(5, 2, 70_000, 3)]
    assert_array_equal(read(write_shards(tmp_path / "cache", write, shards), rows=KEYS), rows_of(shards))
    for start, stop in [(14_000, 16_000), (30_001, 30_002), (50_000, 90_000)]:
        check(read.dataset.rows, shards, start, stop)


@pytest.mark.parametrize("skip", [[], [-1], [0, 2, -2], [40]])
@pytest.mark.parametrize("write", [caches.safetensors, caches.arrow])
def test_skipped_positions_count_from_either_end_of_the_tokens(write, skip, tmp_path):
    weighted = ONE._replace(attention_mask=ONE.attention_mask * np.linspace(0.5, 4.5, 9))
    rows, origins = rows_in(write_shards(tmp_path, write, [weighted]), **MASKED, skip_positions=skip)
    assert_array_equal(origins.T, ONE.kept(skip))
    assert_array_equal(rows, rows_of([ONE], skip))


def test_ragged_sequences_need_no_mask(tmp_path):
    sequences = [values[mask > 0] for values, mask in zip(ONE.hidden, ONE.attention_mask, strict=True)]
    tensors = [{"data": each.ravel().tolist(), "shape": each.shape} for each in sequences]
    for name, column in {"lists": [each.tolist() for each in sequences], "tensors": tensors}.items():
        pq.write_table(pa.table({"h": [None] * 20 + column}), tmp_path / f"{name}.parquet")
        rows, origins = rows_in(tmp_path / f"{name}.parquet", flatten=True, skip_positions=[0])
        assert_array_equal(rows, rows_of([ONE]))
        assert origins[:2].tolist() == [[20, 1], [20, 2]]


@pytest.mark.parametrize("shape, transpose", [((5, 4), False), ((2, 3, 4, 5), False), ((6, 3, 4), True)])
def test_other_numbers_of_axes_and_features_first(shape, transpose, read, tmp_path):
    np.save(tmp_path / "a.npy", values := np.arange(np.prod(shape), dtype=np.float32).reshape(shape))
    values = np.moveaxis(values, 0, -1) if transpose else values
    rows = read(tmp_path / "a.npy", rows={"flatten": True, "transpose": transpose, "ignore": [0]})
    assert_array_equal(rows, values.reshape(-1, values.shape[-1])[:, 1:])
    assert_array_equal(read.dataset.rows.read(1, 3), rows[1:3])
    assert_array_equal(read.dataset.rows.origins(0, len(rows)), list(np.ndindex(values.shape[:-1])))


@pytest.mark.parametrize(
    "data, mask",
    [
        ("s3.npy", "s3.mask.npy"),
        ("layer2_acts_003.npy", "mask_003.npy"),
        ("003-acts.npy", "003-mask.npy"),
        ("layer7.npy", "mask.npy"),
    ],
)
def test_a_mask_in_a_file_beside_the_array(data, mask, tmp_path):
    np.save(tmp_path / data, ONE.hidden)
    np.save(tmp_path / mask, ONE.attention_mask.astype(bool))
    for source in (tmp_path, tmp_path / data):
        assert_array_equal(rows_in(source, flatten=True, mask="mask")[0], rows_of([ONE], ()))
    state = opened(tmp_path / data, rows={"flatten": True, "mask": "mask"}).states.source
    assert state.paths == [str(tmp_path / data), str(tmp_path / mask)]


def test_a_shard_never_takes_another_ones_mask(tmp_path):
    for name in ("acts_1", "acts_2"):
        np.save(tmp_path / name, ONE.hidden)
    for name in ("mask", "mask_1"):
        np.save(tmp_path / name, ONE.attention_mask)
    with pytest.raises(fc.InputError, match=r"acts_2.npy holds one array.*such as acts_2_mask.npy"):
        opened(tmp_path, rows={"flatten": True, "mask": "mask"})


def test_another_number_in_a_name_is_not_taken_for_the_shards(tmp_path):
    masks = [ONE.attention_mask, np.ones_like(ONE.attention_mask)]
    for number, mask in enumerate(masks):
        np.save(tmp_path / f"mask_{number}", mask)
        for ending in ("layer_1", "seed_1"):
            np.save(tmp_path / f"batch_{number}_{ending}", ONE.hidden)
    expected = rows_of([ONE._replace(attention_mask=mask) for mask in masks], ())
    assert_array_equal(rows_in(tmp_path / "*layer_1.npy", flatten=True, mask="mask")[0], expected)
    with pytest.raises(fc.InputError, match=r"all shards would take .*mask_1.npy"):
        opened(tmp_path / "*seed_1.npy", rows={"flatten": True, "mask": "mask"})


@pytest.mark.parametrize("write", [caches.npz, caches.parquet])
def test_what_is_refused(write, read, tmp_path):
    def refused(message, each=ONE, **rows):
        with pytest.raises(fc.InputError, match=message):
            read(write_shards(tmp_path / "cache", write, [each]), rows=rows)

    refused("set flatten = true")
    refused(r"holds -1e\+09.*mask == 0", ONE._replace(attention_mask=(ONE.attention_mask - 1) * 1e9), **MASKED)
    refused("must be 7×9.* is 7×8|has 9 positions.* and 8", ONE._replace(input_ids=ONE.input_ids[:, 1:]), **KEYS)
    refused("'mask'.*attention_mask", flatten=True, mask="mask")
    refused("no rows that are neither masked nor skipped", ONE._replace(attention_mask=0 * ONE.input_ids), **MASKED)
    sequence, position = np.argwhere(ONE.attention_mask == 0)[0]
    refused(rf"has NaN.*at \[{sequence}, {position}\] in the file; if it is padding", flatten=True)


@pytest.mark.parametrize(
    "rows, message",
    [
        ({"mask": "m"}, "mask should be left out unless flatten = true"),
        ({"skip_positions": [0]}, "skip_positions should be left out unless flatten = true"),
        ({"flatten": True, "skip_positions": ["first"]}, "skip_positions should be a valid integer"),
        ({"labels": []}, "labels should be a name or a whole number, or a list of them"),
        ({"labels": ["a", "a"]}, "labels should name each column once"),
    ],
)
def test_keys_that_are_refused(rows, message):
    with pytest.raises(fc.InputError, match=message):
        featpipe.Settings(source="a", output="b", rows=rows)


def test_several_labels_of_plain_rows(read, tmp_path):
    (tmp_path / "a.csv").write_text("word,x,doc,y\n" + "".join(f"w{n},{n}.5,d{n // 2},0.25\n" for n in range(4)))
    assert read(tmp_path / "a.csv", rows={"labels": ["doc", "word"]}).tolist() == [[n + 0.5, 0.25] for n in range(4)]
    assert [read.dataset.rows.labels(1, 3, column) for column in (0, 1)] == [["d0", "d1"], ["w1", "w2"]]
    np.save(tmp_path / "X.npy", [[0.5, 7], [1.5, 8]])
    np.save(tmp_path / "y.npy", ["cat", "dog"])
    assert read(tmp_path / "*.npy", rows={"labels": [1, "y"]}).tolist() == [[0.5], [1.5]]
    assert [read.dataset.rows.labels(0, 2, column) for column in (0, 1)] == [["7", "8"], ["cat", "dog"]]


def test_a_saved_dataset_gives_only_the_files_that_it_lists(tmp_path):
    folder = saved_dataset(tmp_path / "train", *map(table_of, SHARDS))
    caches.arrow_stream(mapped := folder / "cache-0123456789abcdef.arrow", table_of(ONE))
    caches.arrow_stream(indices := folder / "cache-fedcba9876543210.arrow", pa.table({"indices": np.uint64([2, 0])}))
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train"]}')
    for source in (tmp_path, folder, folder / "*.arrow"):
        assert_array_equal(rows_in(source, **KEYS)[0], rows_of(SHARDS))
    assert opened(folder, rows=KEYS).main.source.passed_over[-2:] == [str(mapped), str(indices)]
    assert_array_equal(rows_in(mapped, **KEYS)[0], rows_of([ONE]))
    with pytest.raises(fc.InputError, match="row numbers of a shuffled or filtered dataset"):
        opened(indices)

    saved_dataset(tmp_path / "test", table_of(ONE))
    with pytest.raises(fc.InputError, match=r"the splits test and train; name one, such as \S+/train,"):
        opened(tmp_path, rows=KEYS)
    assert_array_equal(rows_in([folder, tmp_path / "test"], **KEYS)[0], rows_of([*SHARDS, ONE]))

    (folder / "data-00001-of-00003.arrow").unlink()
    with pytest.raises(fc.InputError, match=r"lacks data-00001-of-00003.arrow"):
        opened(folder, rows=KEYS)
    old = saved_dataset(tmp_path / "old", table_of(ONE), _indices_data_files=[{"filename": "indices.arrow"}])
    with pytest.raises(fc.InputError, match="selects its rows by indices"):
        opened(old, rows=KEYS)


def test_flat_rows_in_arrow_and_a_stream_that_is_cut_between_batches(read, tmp_path):
    rows = rows_of(SHARDS)
    caches.arrow_stream(file := tmp_path / "a.arrow", pa.table({"text": ["t"] * len(rows), "v": list(rows)}))
    assert_array_equal(read(file, rows={"labels": "text"}), rows)
    file.write_bytes(file.read_bytes()[:-8])
    with pytest.raises(fc.DamagedFileError, match="cut short"):
        read(file)


@pytest.mark.slow
@pytest.mark.parametrize(
    "write, name", [(caches.npy, "hidden_0.npy"), (caches.arrow, "shard_0.arrow"), (caches.pt, "shard_0.pt")]
)
def test_a_cache_on_a_web_server(write, name, read, tmp_path):
    with web_store(write_shards(tmp_path / "cache", write, [ONE])) as web:
        assert_array_equal(read(f"{web.url}/{name}", rows=KEYS), rows_of([ONE]))
        check(read.dataset.rows, [ONE], 2, 9)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.slow
def test_what_torch_saves(read, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    hidden, mask = torch.from_numpy(ONE.hidden), torch.from_numpy(ONE.attention_mask)
    torch.save(hidden.permute(2, 0, 1).contiguous().permute(1, 2, 0), tmp_path / "acts.pth")
    torch.save(mask.bool(), tmp_path / "mask.pth")
    assert_array_equal(rows_in(tmp_path / "*.pth", flatten=True, mask="mask")[0], rows_of([ONE], ()))

    words = [[f"w{each}" for each in ids] for ids in ONE.input_ids]
    content = {"layers": (hidden + 1, hidden), "attention_mask": mask, "words": words}
    torch.save(content, file := tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    assert_array_equal(read(file, array="layers/1", rows=KEYS | {"labels": "words"}), rows_of([ONE]))
    assert read.dataset.rows.labels(0, 3) == words[0][1:4]

    layers = torch.stack([hidden + 1, hidden]).half()
    content |= {"layers": [hidden + 2, *layers], "other": hidden + 3}  # of which two are views of one storage
    torch.save(content, file)
    assert_array_equal(read(file, array="layers/2", rows=KEYS | {"labels": "words"}), rows_of([ONE]))
    assert read.dataset.rows.labels(1, 3) == words[0][2:4]
    assert type(read.dataset.rows.tables[0].stored) is FlatArray  # so the workers do not import PyTorch for it

    torch.save({"hidden": hidden, "trap": Trap(str(tmp_path / "ran"))}, file)
    with pytest.raises(fc.DamagedFileError, match="other Python objects than tensors, which are never loaded"):
        read(file, rows={"flatten": True})
    assert not (tmp_path / "ran").exists()

    torch.save(hidden, file)
    file.write_bytes(file.read_bytes()[:-300])
    with pytest.raises(fc.DamagedFileError, match=r"old.pt is damaged"):
        read(file, rows={"flatten": True})
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(fc.InputError, match=r"pip install '.\[torch\]'"):
        opened(file, skip_unreadable=True)
