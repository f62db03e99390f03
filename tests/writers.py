"""The same values in each format, as other programs write it."""

import json

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
import scipy.sparse
import tifffile
import zarr
from safetensors.numpy import save_file

from featpipe._config.reading import ReadOptions
from featpipe._data.formats import StoredTable, read_box, read_headers, reader_for
from files import write_zarr

NAMES = [f"f{number}" for number in range(6)]


def stored_in(path, **options):
    return read_headers(str(path), reader_for(str(path)), ReadOptions(**options))


def values_in(path, **options):
    """All values of a file's one array or table, as its reader gives them."""
    (stored,) = stored_in(path, **options)
    if isinstance(stored, StoredTable):
        return np.vstack([batch.values for part, _ in stored.parts() for batch in stored.batches(part)])
    return read_box(stored, stored.whole)


def write_mat73(path, values):
    mat73(path, V=values, names="four")


def matlab_variable(group, name, value):
    """A dict is a struct, and a list a cell."""
    if isinstance(value, dict):
        node, kind = group.create_group(name), "struct"
        for field, inner in value.items():
            matlab_variable(node, field, inner)
    elif isinstance(value, list):
        store = group.file.require_group("#refs#")
        entries = [matlab_variable(store, str(len(store)), inner).ref for inner in value]
        node, kind = group.create_dataset(name, data=[entries], dtype=h5py.ref_dtype), "cell"
    elif isinstance(value, str):
        node, kind = group.create_dataset(name, data=np.array([[ord(c)] for c in value], "u2")), "char"
    elif scipy.sparse.issparse(value):
        node, kind, columns = group.create_group(name), "double", value.tocsc()
        node.update(data=columns.data, ir=columns.indices.astype("u8"), jc=columns.indptr.astype("u8"))
        node.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
    else:
        values = np.atleast_2d(value).T
        kind = {"float64": "double", "float32": "single"}.get(values.real.dtype.name, values.dtype.name)
        if values.dtype.kind == "c":
            values = np.rec.fromarrays([values.real, values.imag], names="real,imag")
        node = group.create_dataset(name, data=values)
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


def mat73(path, **variables):
    """As MATLAB's ``save -v7.3`` does: HDF5 after a header, with the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            matlab_variable(file, name, value)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def ome(path, values, axes, version):
    group = zarr.create_group(path, zarr_format=version)
    for name, level in [("0", values), ("1", values[..., ::2, ::2]), ("labels/cells/0", values // 2)]:
        group.create_array(name, data=level, chunks=(*[1] * (values.ndim - 3), 8, 16, 16))
    images = {"multiscales": [{"axes": [{"name": name} for name in axes], "datasets": [{"path": "0"}, {"path": "1"}]}]}
    group.attrs.update({"ome": images} if version == 3 else images)


def xarray_group(path, values, dimensions, **attributes):
    group = zarr.create_group(path, zarr_format=2)
    about = {"_ARRAY_DIMENSIONS": dimensions, "coordinates": "area", **attributes}
    group.create_array("data", data=values, attributes=about, fill_value=about.pop("fill_value", None))
    group.create_array("area", data=np.ones(values.shape[-2:]), attributes={"_ARRAY_DIMENSIONS": dimensions[-2:]})
    for name, length in zip(dimensions, values.shape, strict=True):
        group.create_array(name, data=np.arange(length), attributes={"_ARRAY_DIMENSIONS": [name]})


def scan(path, values, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("scan/raw", data=values, **options)
        file["scan/same"], file["spacing"], file["note"] = h5py.SoftLink("/scan/raw"), [1.0, 1.0, 2.0], "text"


def page_by_page(path, values):
    for page in values:
        tifffile.imwrite(path, page, append=True)


VOLUME_WRITERS = {
    "plain.tif": tifffile.imwrite,
    "strips.tif": lambda path, v: tifffile.imwrite(path, v, compression="zlib", rowsperstrip=4, metadata=None),
    "tiles.ome.tif": lambda path, v: tifffile.imwrite(path, v, tile=(16, 16), metadata={"axes": "ZYX"}),
    "imagej.tif": lambda path, v: tifffile.imwrite(path, v, imagej=True, truncate=True, byteorder=">"),
    "deep-tiles.tif": lambda path, v: tifffile.imwrite(path, v, volumetric=True, tile=(4, 16, 16)),
    "pages.tif": page_by_page,
    "c.npy": np.save,
    "fortran.npy": lambda path, v: np.save(path, np.asfortranarray(v.astype(">u2"))),
    "a.npz": lambda path, v: np.savez_compressed(path, volume=v, spacing=[1, 1, 2]),
    "a.safetensors": lambda path, v: save_file({"volume": v}, path),
    "v2.zarr": lambda path, v: zarr.create_array(path, data=v, zarr_format=2, order="F", chunks=(19, 10, 12)),
    "sharded.zarr": lambda path, v: zarr.create_array(path, data=v, chunks=(8, 16, 16), shards=(16, 32, 32)),
    "ome4.zarr": lambda path, v: ome(path, v[None, None], "tczyx", 2),
    "ome5.zarr": lambda path, v: ome(path, v, "zyx", 3),
    "xarray.zarr": lambda path, v: xarray_group(path, v, ["depth", "lat", "lon"]),
    "plain.h5": scan,
    "chunks.HDF5": lambda path, v: scan(path, v, chunks=(5, 9, 35), compression="gzip"),
    "v5.mat": lambda path, v: scipy.io.savemat(path, {"V": v, "fs": 100, "name": "scan"}),
    "v73.mat": write_mat73,
}


def bfloat16(path, rows):
    content = (rows.view(np.uint32) >> 16).astype("<u2").tobytes()
    header = json.dumps({"rows": {"dtype": "BF16", "shape": rows.shape, "data_offsets": [0, len(content)]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + content)


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def parquet(path, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=2_500)


def named(rows):
    return dict(zip(NAMES, rows.T, strict=True))


SHARD_WRITERS = {
    "npy": np.save,
    "f.npy": lambda path, rows: np.save(path, np.asfortranarray(rows, ">f8")),
    "safetensors": lambda path, rows: save_file({"rows": rows, "ids": np.arange(len(rows))}, path),
    "bf16.safetensors": bfloat16,
    "parquet": lambda path, rows: parquet(path, **named(rows), __index_level_0__=np.arange(len(rows))),
    "lists.parquet": lambda path, rows: parquet(path, text=["a"] * len(rows), vector=rows.tolist()),
    "fixed.parquet": lambda path, rows: parquet(path, v=pa.FixedSizeListArray.from_arrays(rows.ravel(), 6)),
    "csv": lambda path, rows: np.savetxt(path, rows, "%g", ","),
    "tsv.gz": lambda path, rows: np.savetxt(path, rows, delimiter="\t", header="\t".join(NAMES), comments=""),
    "h5": lambda path, rows: hdf5(path, rows=rows),
    "mat": lambda path, rows: scipy.io.savemat(path, {"V": rows}),
    "73.mat": write_mat73,
    "zarr": write_zarr,
}
