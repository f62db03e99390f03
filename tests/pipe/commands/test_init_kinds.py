"""`featcore init` tells activations, cubes, recordings and columns apart, and asks where it cannot."""

import io
import tomllib

import nibabel
import numpy as np
import pytest
import scipy.io
import scipy.ndimage
import tifffile
import zarr

import caches
import featcore as fc
import featpipe
from caches import WRITERS, rows_of, shard, write_shards
from featflows.cli.data import init
from featpipe._commands.init.run_file import suggest

R = np.random.default_rng(0)
SHARDS = [shard(1, 30, 20, 16), shard(2, 20, 31, 16)]
NOISE = R.normal(size=(12, 20, 16)).astype(np.float32)
VOLUME = scipy.ndimage.gaussian_filter(R.normal(size=(14, 15, 15)), 1.5)
SPECTRA = np.exp(-np.square((np.arange(40) - np.array([[5], [20], [33]])) / 8))
CUBE = (R.dirichlet([1, 1, 1], (18, 18)) @ SPECTRA + R.normal(0, 1e-3, (18, 18, 40))).astype(np.float32)
RECORDING = scipy.ndimage.gaussian_filter1d(R.normal(size=(6_000, 6)), 4, axis=0)


def named(folder, values, *axes):
    zarr.create_array(folder / "a.zarr", data=values, dimension_names=axes)


def npy(values):
    return lambda folder: np.save(folder / "a.npy", values)


def tiff_cube(folder):
    tifffile.imwrite(folder / "a.tif", CUBE, photometric="minisblack", planarconfig="contig")


FLAT, SEQUENCES = {"flatten": True}, {"flatten": True, "skip_positions": [0]}
CASES = {  # the section and its keys, whether it is a guess, and the shape of the rows
    "bare activations": (npy(NOISE), "rows", SEQUENCES, True, (12 * 19, 16)),
    "a small batch": (npy(NOISE[:3]), "rows", SEQUENCES, True, (3 * 19, 16)),
    "named positions": (lambda f: named(f, NOISE, "batch", "token", "d"), "rows", SEQUENCES, False, (12 * 19, 16)),
    "volume": (npy(VOLUME), "patches", {"size": [8, 8, 8]}, True, (7 * 8 * 8, 512)),
    "named volume": (lambda f: named(f, NOISE, "z", "y", "x"), "patches", {"size": [8, 8, 8]}, False, (585, 512)),
    "volumes in time": (
        lambda f: named(f, R.normal(size=(9, 9, 9, 3)), "x", "y", "z", "t"),
        "patches",
        {"size": [8, 8, 8, 1]},
        False,
        (24, 512),
    ),
    "cube": (npy(CUBE), "rows", FLAT, True, (324, 40)),
    "bands first": (npy(np.moveaxis(CUBE, 2, 0)), "rows", FLAT | {"transpose": True}, True, (324, 40)),
    "named bands": (lambda f: named(f, CUBE, "y", "x", "band"), "rows", FLAT, False, (324, 40)),
    "cube in a TIFF": (tiff_cube, "patches", {"size": 1, "channel_axis": -1}, True, (324, 40)),
    "recording": (npy(RECORDING), "patches", {"size": [64], "channel_axis": -1}, True, (5_937, 384)),
    "channels first": (npy(RECORDING.T), "patches", {"size": [64], "channel_axis": -2}, True, (5_937, 384)),
    "named channels": (lambda f: named(f, RECORDING, "t", "c"), "patches", {"size": [64]}, False, (5_937, 384)),
    "columns": (
        lambda f: scipy.io.savemat(f / "a.mat", {"Y": CUBE.reshape(-1, 40).T}),
        "rows",
        {"transpose": True},
        True,
        (324, 40),
    ),
    "rows": (npy(R.normal(size=(6_000, 6))), "whitening", {"method": "scale"}, False, (6_000, 6)),
}


def run_of(text, tmp_path, client):
    (tmp_path / "run.toml").write_text(text, "utf-8")
    source = featpipe.run(tmp_path / "run.toml", client)["source"]
    return source["rows"], source["features"]


@pytest.mark.parametrize("case", CASES)
def test_what_is_recognised(case, tmp_path):
    write, section, keys, is_guess, _ = CASES[case]
    write(tmp_path)
    questions = []
    text = suggest(str(tmp_path), ask=lambda *question: questions.append(question))
    assert keys.items() <= tomllib.loads(text)[section].items(), text
    assert ("GUESS" in text, "--kind" in text, len(questions)) == (is_guess,) * 3, text


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_run_file_runs(case, client, tmp_path):
    (folder := tmp_path / "data").mkdir()
    CASES[case][0](folder)
    assert run_of(suggest(str(folder)), tmp_path, client) == CASES[case][-1]


@pytest.mark.parametrize("write", WRITERS)
def test_a_cache_is_known_by_its_mask_and_its_tokens(write, tmp_path):
    text = suggest(str(folder := write_shards(tmp_path / "cache", write, SHARDS)))
    keys, labels = tomllib.loads(text), ["input_ids", "doc"] if write is caches.npy else "input_ids"
    assert keys["rows"] == {**SEQUENCES, "mask": "attention_mask", "labels": labels}, text
    assert (keys["source"], keys["whitening"]) == (str(folder), {"method": "scale"})
    assert [word for word in ("guess", "GUESS", "mask_nan", "passed over") if word in text] == [], text


@pytest.mark.slow
@pytest.mark.parametrize("write", WRITERS)
def test_the_run_file_of_a_cache_runs(write, client, tmp_path):
    text = suggest(str(write_shards(tmp_path / "cache", write, SHARDS)))
    assert run_of(text, tmp_path, client) == rows_of(SHARDS).shape


def test_one_of_several_layers_is_a_marked_guess(tmp_path):
    np.savez(tmp_path / "a.npz", layer_1=NOISE, layer_2=NOISE, attention_mask=np.ones(NOISE.shape[:2]))
    assert "check the guess below" in suggest(str(tmp_path))
    assert "guess" not in (text := suggest(str(tmp_path), "layer_2")) and 'mask = "attention_mask"' in text


def test_a_chunk_of_padding_that_zarr_left_out(tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    group.create_array("hidden", data=NOISE)
    group.create_array("attention_mask", data=np.tile(np.arange(20) < 10, (12, 1)), chunks=(12, 10))
    assert tomllib.loads(suggest(str(tmp_path)))["allow_missing_chunks"]


def test_the_kind_answers_the_question(tmp_path):
    np.save(tmp_path / "a.npy", NOISE)
    for kind, line in {"volume": "size = [8, 8, 8]", "images": "size = [1, 8, 8]", "cube": "flatten = true"}.items():
        text = suggest(str(tmp_path), kind=kind, ask=pytest.fail)
        assert line in text and "GUESS" not in text and "skip_positions" not in text
    with pytest.raises(fc.InputError, match=r"is 12×20×16, so its kind cannot be columns; it can be activations, "):
        suggest(str(tmp_path), kind="columns")
    with pytest.raises(fc.InputError, match=r"must be one of activations, .*, not 'tokens'"):
        suggest(str(tmp_path), kind="tokens")


@pytest.mark.parametrize("typed, line", [("what\nvol\n", "size = [8, 8, 8]"), ("\n", "flatten"), (None, "GUESS")])
def test_the_command_asks_only_on_a_terminal(typed, line, tmp_path, monkeypatch, capsys):
    np.save(tmp_path / "a.npy", NOISE)
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    for stream in ("stdin", "stderr"):
        monkeypatch.setattr(f"sys.{stream}.isatty", lambda: typed is not None)
    init(str(tmp_path))
    out, err = capsys.readouterr()
    assert line in out and "source" in tomllib.loads(out) and ("GUESS" in out) == (typed is None)
    assert ("give --kind" if typed is None else "Which is it? [activations]") in err


def test_a_scan_of_few_slices_is_cut_in_their_plane(tmp_path):
    nibabel.save(nibabel.Nifti1Image(R.normal(size=(17, 21, 3, 20)).astype("f4"), np.eye(4)), tmp_path / "a.nii")
    assert tomllib.loads(suggest(str(tmp_path / "a.nii")))["patches"]["size"] == [8, 8, 1, 1]


@pytest.mark.parametrize("write", [npy(CUBE), npy(CUBE.reshape(-1, 40)), tiff_cube], ids=["cube", "rows", "TIFF"])
def test_the_run_file_for_unmixing_finds_the_materials(write, tmp_path, client):
    (folder := tmp_path / "data").mkdir()
    write(folder)
    (tmp_path / "run.toml").write_text(suggest(str(folder), method="unmixing"))
    featpipe.run(tmp_path / "run.toml", client)
    atoms = fc.load(tmp_path / "runs" / "data").atoms
    assert np.abs(atoms[np.argsort(atoms.argmax(axis=1))] - SPECTRA).max() < 0.1
    assert np.allclose(featpipe.read_codes(tmp_path / "runs" / "data" / "codes.zarr").sum(axis=1), 1, atol=1e-4)


def test_photos_are_not_unmixed(photos):
    with pytest.raises(fc.InputError, match="unmixing needs spectra"):
        suggest(str(photos), method="unmixing")
