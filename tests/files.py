"""Helpers for tests that work on files."""

import zarr


def snapshot(folder):
    """Every file and folder below this one, with its bytes."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def write_zarr(path, rows, **options):
    zarr.create_array(path, data=rows, **{"chunks": (1000, rows.shape[1]), **options})
    return path


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def patches_in(dataset):
    return zarr.open_array(str(dataset), mode="r")[:]
