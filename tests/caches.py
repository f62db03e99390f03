"""Caches of activations in each format, and the rows that they stand for."""

import json
from typing import NamedTuple

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from safetensors.numpy import save_file

KEYS = {"flatten": True, "mask": "attention_mask", "labels": ["input_ids", "doc"], "skip_positions": [0]}


class Shard(NamedTuple):
    hidden: np.ndarray
    attention_mask: np.ndarray
    input_ids: np.ndarray
    doc: np.ndarray

    def kept(self, skip=(0,)):
        """Each row's sequence and position, found the slow way."""
        found = []
        for sequence, mask in enumerate(self.attention_mask):
            present = [position for position, value in enumerate(mask) if value]
            found += [
                (sequence, position)
                for rank, position in enumerate(present)
                if rank not in skip and rank - len(present) not in skip
            ]
        return tuple(np.array(found, np.int64).reshape(-1, 2).T)


def shard(seed, n_sequences=7, length=9, width=6):
    """Sequences that are padded with NaN, in turn on the right and on the left. bfloat16 holds their values exactly."""
    random = np.random.default_rng(seed)
    hidden = random.integers(-100, 100, (n_sequences, length, width)).astype(np.float32) / 8
    mask = (np.arange(length) < random.integers(0, length + 1, (n_sequences, 1))).astype(np.int64)
    mask[0], mask[1::2] = 1, mask[1::2, ::-1]
    hidden[mask == 0] = np.nan
    return Shard(hidden, mask, random.integers(50_000, size=mask.shape), 100 * seed + np.arange(n_sequences))


def rows_of(shards, skip=(0,)):
    return np.concatenate([each.hidden[each.kept(skip)] for each in shards])


def safetensors(stem, each):
    save_file(each._asdict(), f"{stem}.safetensors")


def bfloat16(stem, each):
    safetensors(stem, each._replace(hidden=(each.hidden.view(np.uint32) >> 16).astype(np.uint16)))
    file = stem.with_suffix(".safetensors")
    content = file.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = content[8:end].replace(b'"U16"', b'"BF16"')
    file.write_bytes(len(header).to_bytes(8, "little") + header + content[end:])


def npy(stem, each):
    for name, values in each._asdict().items():
        np.save(stem.with_name(stem.name.replace("shard", name)), values)


def npz(stem, each):
    np.savez_compressed(stem, **each._asdict())


def zarr_group(stem, each):
    chunks = [-(-length * 2 // 3) for length in each.hidden.shape]
    group = zarr.open_group(f"{stem}.zarr", mode="w")
    for name, values in each._asdict().items():
        group.create_array(name, data=values, chunks=chunks if values.ndim == 3 else values.shape)


def hdf5(stem, each):
    with h5py.File(f"{stem}.h5", "w") as file:
        file.update(each._asdict())


def table_of(each, hidden=None):
    columns = {name: values.tolist() for name, values in each._asdict().items()}
    nested = pa.array(columns["hidden"], pa.list_(pa.list_(pa.float32())))
    return pa.table(columns | {"hidden": nested if hidden is None else hidden})


def parquet(stem, each):
    pq.write_table(table_of(each), f"{stem}.parquet", row_group_size=len(each.doc) // 2)


def parquet_tensors(stem, each):
    pq.write_table(table_of(each, pa.FixedShapeTensorArray.from_numpy_ndarray(each.hidden)), f"{stem}.parquet")


def arrow_stream(file, table, batch=3):
    with pa.ipc.new_stream(str(file), table.schema) as writer:
        writer.write_table(table, batch)


def arrow(stem, each):
    arrow_stream(f"{stem}.arrow", table_of(each), max(len(each.doc) // 2, 1))


def feather(stem, each):
    table = table_of(each)
    with pa.ipc.new_file(f"{stem}.arrow", table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table, 4)


def pt(stem, each):
    torch = pytest.importorskip("torch")
    tensors = {name: torch.from_numpy(values) for name, values in each._asdict().items()}
    torch.save(tensors | {"hidden": tensors["hidden"].bfloat16().requires_grad_(), "layer": 3}, f"{stem}.pt")


def saved_dataset(folder, *tables, **state):
    """A folder as ``datasets`` writes it with ``save_to_disk``."""
    folder.mkdir(parents=True)
    names = [f"data-{number:05}-of-{len(tables):05}.arrow" for number in range(len(tables))]
    for name, table in zip(names, tables, strict=True):
        arrow_stream(folder / name, table)
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in names], **state}))
    (folder / "dataset_info.json").write_text("{}")
    return folder


def write_shards(folder, write, shards):
    folder.mkdir(exist_ok=True)
    for number, each in enumerate(shards):
        write(folder / f"shard_{number}", each)
    return folder


WRITERS = [safetensors, bfloat16, npy, npz, zarr_group, hdf5, parquet, parquet_tensors, arrow, feather]
WRITERS.append(pytest.param(pt, marks=pytest.mark.slow))
