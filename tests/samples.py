"""A small file in each format and variant, and reading one whole."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
import soundfile
import tifffile
import zarr
from PIL import Image
from safetensors.numpy import save_file

from caches import arrow_stream
from featpipe._config.reading import ReadOptions
from featpipe._data import ZARR, StoredTable, read_box, read_headers, reader_for
from writers import NAMES, SHARD_WRITERS

_r = np.random.default_rng(0)
ROWS = _r.normal(size=(300, 6)).astype(np.float32)
PIXELS = _r.integers(0, 256, (40, 50, 3), np.uint8)
SAMPLES = _r.uniform(-1, 1, (10_000, 2))


def values_in(location, **keys):
    """All of a file's values, or None if it has none."""
    location = str(location)
    reader = ZARR if location.endswith(".zarr") else reader_for(location)
    for found in read_headers(location, reader, ReadOptions(**keys)):
        if isinstance(found, StoredTable):
            return np.vstack([batch.values for part, _ in found.parts() for batch in found.batches(part)])
        return read_box(found, found.whole)
    return None


def _photo(mode="RGB", **options):
    return lambda path: Image.fromarray(PIXELS).convert(mode).save(path, **options)


def _sound(subtype, **options):
    return lambda path: soundfile.write(path, SAMPLES, 8_000, subtype, **options)


def _table(**options):
    return lambda path: pd.DataFrame(ROWS, columns=NAMES).to_csv(path, **{"index": False} | options)


def _shard(suffix):
    return lambda path: SHARD_WRITERS[suffix](path, ROWS)


def _torch(path):
    torch = pytest.importorskip("torch")
    torch.save(torch.from_numpy(ROWS), path)


def _zarr(**options):
    return lambda path: zarr.create_array(path, data=ROWS, chunks=(150, 6), **options)


def _packed_group(path):
    group = zarr.create_group(path, zarr_format=2)
    group.create_array("v", data=(ROWS * 100).astype("i2"), attributes={"scale_factor": 0.01}, compressors=None)
    zarr.consolidate_metadata(path)


ARRAYS = {
    "a.npy": _shard("npy"),
    "fortran.npy": _shard("f.npy"),
    "a.npz": lambda path: np.savez(path, ids=np.arange(300), rows=ROWS),
    "deflated.npz": lambda path: np.savez_compressed(path, rows=ROWS, ids=np.arange(300)),
    "a.safetensors": lambda path: save_file({"rows": ROWS, "ids": np.arange(300, dtype="i2")}, path),
    "bf16.safetensors": _shard("bf16.safetensors"),
    "a.mat": lambda path: scipy.io.savemat(path, {"y": np.arange(300.0), "X": ROWS, "fs": 100}),
    "deflated.mat": lambda path: scipy.io.savemat(path, {"X": ROWS, "y": np.arange(300.0)}, do_compression=True),
    "v4.mat": lambda path: scipy.io.savemat(path, {"X": ROWS}, format="4"),
}
PHOTOS = {
    "a.png": _photo(),
    "palette.png": _photo("P"),
    "deep.png": lambda path: Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 255).save(path),
    "a.jpg": _photo(),
    "progressive.jpeg": _photo(progressive=True),
    "cmyk.jpe": _photo("CMYK", format="JPEG"),
    "grey.jfif": _photo("L", format="JPEG"),
    "a.webp": _photo(),
    "lossless.webp": _photo("RGBA", lossless=True),
    "a.bmp": _photo(),
    "palette.bmp": _photo("P"),
    "gif.png": _photo("P", format="GIF"),
}
SOUNDS = {
    "a.wav": _sound("PCM_16"),
    "24.wav": _sound("PCM_24", format="WAVEX"),
    "float.wav": _sound("FLOAT"),
    "adpcm.wav": _sound("IMA_ADPCM"),
    "big-endian.wav": _sound("PCM_16", endian="BIG"),
    "rf64.wav": _sound("PCM_16", format="RF64"),
    "w64.wav": _sound("PCM_16", format="W64"),
    "a.flac": _sound("PCM_16"),
    "24.flac": _sound("PCM_24"),
}
TABLES = {
    "a.csv": lambda path: np.savetxt(path, ROWS, delimiter=","),
    "fixed.csv": _table(float_format="%.4f", index=True, lineterminator="\r\n"),
    "commas.csv": _table(float_format="%.5f", sep=";", decimal=","),
    "quoted.csv": _table(quoting=1),
    "a.tsv": _table(float_format="%.6e", sep="\t"),
    "a.csv.gz": _table(),
    "a.tsv.gz": lambda path: path.write_bytes(gzip.compress(pd.DataFrame(ROWS).to_csv(sep="\t").encode(), 0)),
}
STORES = {
    "a.zarr": _zarr(),
    "raw.zarr": _zarr(compressors=None),
    "blosc.zarr": _zarr(zarr_format=2, compressors={"id": "blosc"}),
    "blosc3.zarr": _zarr(compressors=zarr.codecs.BloscCodec()),
    "lz4.zarr": _zarr(zarr_format=2, compressors={"id": "lz4"}),
    "zlib.zarr": _zarr(zarr_format=2, compressors={"id": "zlib"}),
    "sharded.zarr": _zarr(shards=(300, 6), compressors=None),
    "group.zarr": _packed_group,
}
OTHERS = {
    "a.tif": lambda path: tifffile.imwrite(path, PIXELS, tile=(16, 16), compression="zlib"),
    "a.h5": _shard("h5"),
    "73.mat": _shard("73.mat"),
    "a.parquet": _shard("parquet"),
    "a.arrow": lambda path: arrow_stream(path, pa.table({"v": list(ROWS)}), 100),
    "a.pt": _torch,
}
WRITERS = ARRAYS | PHOTOS | SOUNDS | TABLES | STORES | OTHERS


def heartbeats(n_samples=20_000, seed=0):
    """Two leads on different baselines, with one waveform about every 150 samples."""
    r, t = np.random.default_rng(seed), np.arange(-8, 9)
    beats = np.zeros(n_samples)
    beats[np.arange(40, n_samples - 60, 150) + r.integers(0, 40, len(range(40, n_samples - 60, 150)))] = 1
    leads = [np.convolve(beats, shape * np.exp(-(t**2) / 8), "same") for shape in (1, t / 3)]
    return (np.transpose(leads) + np.array([5, -3]) + r.normal(size=(n_samples, 2)) * 0.01).astype(np.float32)
