"""Runs over caches of activations, and what their codes keep of each row."""

import json
import os
import runpy
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import caches
import featcore as fc
import featpipe
from caches import KEYS, WRITERS, rows_of, shard, write_shards
from featpipe._config.reading import ReadOptions
from featpipe._run.planning.digests import _reading_keys

SHARDS = [shard(1, 300, 40), shard(2, 200, 57), shard(3, 4, 3)]
FIXTURES = Path(__file__).parents[2] / "fixtures"


def version_of(codes):
    return json.loads((codes / "zarr.json").read_text())["attributes"]["featcore_codes"]["format_version"]


@pytest.mark.slow
@pytest.mark.parametrize("write", WRITERS)
def test_masked_shards_give_the_model_of_their_rows(write, run, tmp_path):
    whitening = {"method": "scale"}
    plain = run(rows_of(SHARDS), "plain", whitening=whitening)
    metrics = run(write_shards(tmp_path / "cache", write, SHARDS), rows=KEYS, whitening=whitening)
    assert metrics["model"] == plain["model"]

    codes, kept = tmp_path / "out" / "codes.zarr", [each.kept() for each in SHARDS]
    assert (featpipe.read_codes(codes) != featpipe.read_codes(tmp_path / "plain" / "codes.zarr")).nnz == 0
    assert (version_of(codes), version_of(tmp_path / "plain" / "codes.zarr")) == (2, 1)
    files, positions = featpipe.read_origins(codes)
    assert_array_equal(positions, np.hstack(kept).T)
    assert [Path(file).stem[-1] for file in files] == [str(n) for n, at in enumerate(kept) for _ in at[0]]
    assert_array_equal(featpipe.read_origins(codes, 8_000, 9_000).positions, positions[8_000:9_000])
    ids = np.concatenate([each.input_ids[at] for each, at in zip(SHARDS, kept, strict=True)])
    docs = np.concatenate([each.doc[at[0]] for each, at in zip(SHARDS, kept, strict=True)])
    assert_array_equal(featpipe.read_labels(codes).astype(int), ids)
    assert_array_equal(featpipe.read_labels(codes, 10, -10, column="doc").astype(int), docs[10:-10])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")
@pytest.mark.parametrize("array", ["origins/c/0/0", "labels-1/c/0"])
def test_damage_to_origins_or_further_labels_is_found_and_repaired(array, run, tmp_path):
    source = write_shards(tmp_path / "cache", caches.safetensors, SHARDS)
    run(source, rows=KEYS)
    assert not featpipe.verify(tmp_path / "out")
    [chunk] = (tmp_path / "out" / "codes.zarr").glob(f"attempt-*/0/{array}")
    whole = chunk.read_bytes()
    chunk.write_bytes(whole[:50] + bytes([whole[50] ^ 1]) + whole[51:])
    assert len(featpipe.verify(tmp_path / "out")) == 1
    run(source, rows=KEYS)
    assert not featpipe.verify(tmp_path / "out")
    assert [each.read_bytes() for each in (tmp_path / "out" / "codes.zarr").glob(f"attempt-*/0/{array}")] == [whole]


@pytest.mark.slow
def test_a_new_mask_beside_a_shard_is_new_data(run, tmp_path):
    source = write_shards(tmp_path / "cache", caches.npy, SHARDS[:1]) / "hidden_0.npy"
    assert [run(source, rows=KEYS)["version"] for _ in range(2)] == [1, 1]
    np.save(source.with_name("attention_mask_0.npy"), SHARDS[0].attention_mask * (np.arange(40) < 30))
    metrics = run(source, rows=KEYS)
    assert metrics["version"] == 2 and metrics["source"]["rows"] < len(rows_of(SHARDS[:1]))


@pytest.mark.slow
@pytest.mark.parametrize("write", [caches.npy, caches.bfloat16, caches.arrow, caches.parquet])
def test_many_shards_with_a_validation_source(write, run, tmp_path):
    shards = [shard(seed) for seed in range(40)]  # whose headers are read on the workers, and checkpointed
    held = write_shards(tmp_path / "held", write, SHARDS[:1])
    metrics = run(write_shards(tmp_path / "cache", write, shards), rows=KEYS, validation={"source": held})
    assert metrics["source"]["rows"] == len(rows_of(shards))
    assert metrics["held_out"]["rows"] == len(rows_of(SHARDS[:1]))


@pytest.mark.slow
def test_encode_and_report_take_the_same_sources(client, tmp_path):
    values, codes = np.nan_to_num(SHARDS[0].hidden), tmp_path / "codes.zarr"
    fc.PCA(3).fit(rows_of(SHARDS)).save(model := tmp_path / "model.safetensors")
    np.save(tmp_path / "a.npy", values)
    featpipe.encode(model, tmp_path / "a.npy", codes, client)
    assert_allclose(
        featpipe.read_codes(codes).toarray(), fc.load(model).encode(values.reshape(-1, 6)).toarray(), atol=1e-4
    )
    assert featpipe.read_origins(codes, 41, 42).positions.tolist() == [[1, 1]]

    np.save(tmp_path / "a.npy", values[..., 1:])
    source = write_shards(tmp_path / "cache", caches.parquet, SHARDS)
    for unclear in (tmp_path / "a.npy", source):  # of another width, and perhaps with a mask
        with pytest.raises(fc.InputError, match="set flatten = true"):
            featpipe.encode(model, unclear, codes, client)
    settings = featpipe.Settings(source=source, output=tmp_path / "out", rows=KEYS)
    featpipe.encode(model, source, codes, client, settings=settings)
    assert_array_equal(featpipe.read_origins(codes).positions, np.hstack([each.kept() for each in SHARDS]).T)
    metrics = featpipe.report(model, source, tmp_path / "page.html", client, settings=settings)
    assert metrics["source"]["rows"] == len(rows_of(SHARDS))


def test_codes_of_version_2_open():
    codes = FIXTURES / "codes2" / "codes.zarr"
    assert featpipe.read_codes(codes).toarray().tolist() == [[3, 4], [5, 6], [11, 12]]
    assert featpipe.read_origins(codes).positions.tolist() == [[0, 1], [0, 2], [1, 2]]
    assert featpipe.read_origins(codes, 2, 2).positions.shape == (0, 2)
    assert featpipe.read_labels(codes).tolist() == ["cat", "sat", "dog"]
    assert featpipe.read_labels(codes, column=1).tolist() == ["7", "7", "8"]
    for column in ("word", 2):
        with pytest.raises(fc.InputError, match=r"no column of labels .*; it has 'tokens', 'doc'"):
            featpipe.read_labels(codes, column=column)


def test_keys_that_are_not_set_stay_out_of_the_digests():
    earlier = "array mask_nan allow_missing_chunks skip_unreadable columns ignore labels transpose delimiter decimal"
    assert list(_reading_keys(ReadOptions())) == [*earlier.split(), "header", "skip_lines"]
    assert _reading_keys(ReadOptions(flatten=True, skip_positions=[0]))["skip_positions"] == [0]


@pytest.mark.slow
def test_the_example_trains_on_no_padding_and_no_first_token(tmp_path, monkeypatch, capsys):
    pytest.importorskip("transformers")
    for name, count in {"specialnames": 48, "compound": 8}.items():  # the whole chapters take minutes
        monkeypatch.setitem(topics, name, "\n\n".join(topics[name].split("\n\n")[:count]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    made = runpy.run_path(str(FIXTURES.parents[1] / "examples" / "gpt2_activations.py"))
    wanted = made["batch"].attention_mask.numpy().copy()
    assert not wanted.all()
    wanted[:, 0] = 0
    assert_array_equal(featpipe.read_origins("runs/gpt2/codes.zarr").positions, np.argwhere(wanted))
    assert_array_equal(featpipe.read_labels("runs/gpt2/codes.zarr"), np.array(made["tokens"])[wanted > 0])
    hidden = made["torch"].load("gpt2.pt")["hidden"].numpy()
    assert_allclose(load_file("runs/gpt2/model.safetensors")["mean"], hidden[wanted > 0].mean(0, np.float64), atol=1e-5)
    runpy.run_path(str(FIXTURES.parents[1] / "examples" / "splice_gpt2.py"))["main"]("runs/gpt2")
    assert 70 < float(capsys.readouterr().out.rpartition("recovered: ")[2].strip("%\n")) < 100
