"""Helpers for tests that work on files."""

import hashlib

import zarr

import featpipe
from featcore import _files


def snapshot(folder):
    """Every file and folder below this one, with its bytes. Checkpoints are left out."""
    paths = [path for path in folder.rglob("*") if "/.featcore/work/" not in str(path)]
    return {path: path.is_file() and path.read_bytes() for path in paths}


def write_zarr(path, rows, **options):
    zarr.create_array(path, data=rows, **{"chunks": (1000, rows.shape[1]), **options})
    return path


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def patches_in(dataset):
    return zarr.open_array(str(dataset), mode="r")[:]


def results_in(output):
    """A digest each of an output's model, its codes, and its patches if it has any."""
    codes = featpipe.read_codes(f"{output}/codes.zarr")
    found = {"model": _files.read_bytes(f"{output}/model.safetensors")}
    found["codes"] = b"".join(array.tobytes() for array in (codes.data, codes.indices, codes.indptr))
    if _files.kind_of(f"{output}/patches.zarr"):
        found["patches"] = patches_in(f"{output}/patches.zarr").tobytes()
    return {name: hashlib.sha256(content).hexdigest() for name, content in found.items()}
