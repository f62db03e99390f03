"""`featcore init` says what it found, and its run file runs as it is."""

import tomllib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import soundfile
import tifffile
import zarr
from PIL import Image

import featcore as fc
import featpipe
from featpipe._commands.init.run_file import suggest

R = np.random.default_rng(0)
NOISE = R.integers(0, 256, (9, 10, 11, 3), np.uint8)
ROWS = R.normal(size=(60, 8)).astype(np.float32)


def messy_photos(folder):
    for number, name in enumerate(['a "b"\nsource = 1.png', "b.JPG", "c.webp", "d.bmp", "e.tif"]):
        Image.fromarray(NOISE[number]).save(folder / name)
    Image.fromarray(NOISE[0, :3]).save(folder / "small.png")
    (folder / "broken.png").write_text("404")
    np.save(folder / "labels.npy", np.arange(5))


def sparse_zarr(folder):
    zarr.create_array(folder / "a.zarr", shape=(18, 10, 11), chunks=(9, 10, 11), dtype="uint8")[:9] = NOISE[..., 0]


def table(folder):
    lines = (f"{n};w{n};x;" + ";".join(f"{value:.4f}" for value in row) for n, row in enumerate(ROWS))
    (folder / "a.csv").write_text("id;doc;word;a;b;c;d;e;f;g;h\n" + "\n".join(lines).replace(".", ","))


def embeddings_among_other_things(folder):
    np.save(folder / "X.npy", np.tile(ROWS, (9, 1)))
    np.save(folder / "y.npy", np.arange(540))
    np.save(folder / "config.npy", {"layer": 3})
    Image.fromarray(NOISE[0]).save(folder / "plot.png")


CASES = {
    "mixed folder": (embeddings_among_other_things, ["540×8", "passed over: plot.png, y.npy"], 8),
    "channels first": (lambda f: np.save(f / "a.npy", np.moveaxis(NOISE, -1, 1)), ["channel_axis = -3"], 192),
    "imagej": (lambda f: tifffile.imwrite(f / "a.tif", NOISE[..., 0], imagej=True), ["size = [8, 8, 8]"], 512),
    "photos": (
        messy_photos,
        ["1 JPEG", "10×11×3 (5)", "uint8", "0 to 255", "than a patch: 1", "broken.png"],
        64,
    ),
    "volume": (lambda f: tifffile.imwrite(f / "a.tif", NOISE[..., 0]), ["9×10×11", "size = [8, 8, 8]"], 512),
    "colour stack": (lambda f: np.save(f / "a.npy", NOISE[:4]), ["channel_axis = -1", "size = [1, 8, 8]"], 192),
    "absent chunks": (sparse_zarr, ["allow_missing_chunks = true"], 512),
    "sound": (lambda f: soundfile.write(f / "a.flac", ROWS.ravel() / 8, 8000), ["8,000 Hz", "480×1"], 120),
    "two arrays": (lambda f: scipy.io.savemat(f / "a.mat", {"X": ROWS, "Y": ROWS[:9]}), ['array = "X"', "Y (9×8)"], 8),
    "holes": (lambda f: np.save(f / "a.npy", np.where(ROWS > 2, np.nan, ROWS)), ["and NaN", "mask_nan = true"], 8),
    "csv": (table, ['labels = "word"', 'ignore = ["doc", "id"]'], 8),
    "parquet": (lambda f: pq.write_table(pa.table({"v": ROWS.tolist()}), f / "a.parquet"), ["60×8", '"scale"'], 8),
}


@pytest.mark.filterwarnings("ignore:1 unreadable")
@pytest.mark.parametrize("case", CASES)
def test_the_run_file_runs(case, client, tmp_path):
    write, expected, n_features = CASES[case]
    (folder := tmp_path / 'my "données"').mkdir()
    write(folder)
    text = suggest(str(folder))
    assert [part for part in expected if part not in text] == [], text
    assert tomllib.loads(text)["output"] == "runs/données"
    (tmp_path / "run.toml").write_text(text, "utf-8")
    metrics = featpipe.run(tmp_path / "run.toml", client)
    assert fc.load(tmp_path / "runs" / "données").n_features == metrics["source"]["features"] == n_features


def test_what_no_run_file_can_mend_is_refused(tmp_path):
    for name, rate in [("a.wav", 8000), ("b.wav", 16_000)]:
        soundfile.write(tmp_path / name, ROWS.ravel() / 8, rate)
    with pytest.raises(fc.InputError, match="sample rates differ"):
        suggest(str(tmp_path))
