"""Labels and ids are never taken for the data because the data is in a form that is not read."""

import io
import json
from decimal import Decimal

import h5py
import numpy as np
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse
import zarr
from numpy.testing import assert_array_equal

import featcore as fc
from featpipe._commands.init import suggest
from writers import mat73, parquet, stored_in, values_in

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(20, 24)).round(3)
Y = RANDOM.integers(0, 3, (20, 1)).astype(float)
ONE_HOT, TOKENS = np.eye(3)[Y[:, 0].astype(int)], RANDOM.integers(0, 50_000, (20, 4))
HIDDEN = X.reshape(20, 4, 6)


def refusal(path, match):
    with pytest.raises(fc.InputError, match=match) as refused:
        stored_in(path)
    assert not isinstance(refused.value, fc.DamagedFileError)
    return refused.value


@pytest.mark.parametrize("labels", [Y, ONE_HOT], ids=["vector", "one-hot"])
@pytest.mark.parametrize(
    ("data", "named"),
    [
        (scipy.sparse.csr_array(X), r"X \(sparse\)"),
        (X * 1j, r"X \(complex\)"),
        (X[:, :2] * 1j, r"X \(complex\)"),
        (list(X), r"X \(cell\)"),
        ([{"rows": X}], r"X \(cell\)"),
        ({"rows": scipy.sparse.csr_array(X)}, r"X/rows \(sparse\)"),
    ],
)
def test_labels_in_matlab(data, named, labels, tmp_path):
    mat73(path := tmp_path / "a.mat", X=data, y=labels)
    (hint,) = refusal(path, f"{named} beside y").hints
    assert_array_equal(values_in(path, **{hint.setting: hint.value}), labels)
    with pytest.raises(fc.InputError, match=named):
        stored_in(path, labels="y", array=None if labels is Y else named.split()[0])


def test_what_describes_a_matrix_in_matlab_is_passed_over(tmp_path):
    beside = {"names": ["a name"] * 20, "y": Y, "tags": list(Y), "about": {"rate": 8.0, "gain": 1j}}
    mat73(tmp_path / "a.mat", X=X, turn=np.eye(2) * 1j, **beside)
    mat73(tmp_path / "b.mat", data={"X": X}, **beside)
    for name in ("a.mat", "b.mat"):
        assert_array_equal(values_in(tmp_path / name), X)


def sparse_group(file):
    matrix, group = scipy.sparse.csr_array(X), file.create_group("X")
    group.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
    group.attrs.update({"encoding-type": "csr_matrix", "shape": X.shape})


def ragged(file):
    array = file.create_dataset("X", (20,), h5py.vlen_dtype("f8"))
    for number, row in enumerate(X):
        array[number] = row[number % 3 :]


def table_object(file):
    file["X"] = np.ones((1, 6), np.uint32)
    file["X"].attrs.update(MATLAB_class=np.bytes_("table"), MATLAB_object_decode=3)


HDF5_FORMS = {
    "sparse": sparse_group,
    "ragged": ragged,
    "table": table_object,
    "complex": lambda file: file.update(X=X * 1j),
    "compound": lambda file: file.update(X=np.rec.fromarrays(X.T)),
    "of the type": lambda file: file.update(X=X.view("V8")),
    "a broken link": lambda file: file.update(X=h5py.ExternalLink("absent.h5", "X")),
}


@pytest.mark.parametrize("form", HDF5_FORMS)
def test_labels_in_hdf5(form, tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        HDF5_FORMS[form](file)
        file["obs/y"] = Y
    refusal(path, rf"X \({form}.*\) beside obs/y \(20×1\)")
    assert_array_equal(values_in(path, array="obs/y"), Y)


@pytest.mark.parametrize("labels", [Y, ONE_HOT], ids=["vector", "one-hot"])
@pytest.mark.parametrize(
    ("suffix", "form", "data"),
    [
        ("mat", "sparse", scipy.sparse.csr_array(X)),
        ("mat", "struct", {"rows": X}),
        ("mat", "cell", np.fromiter(X, object)),
        ("npz", "complex", X * 1j),
        ("npz", "compound", np.rec.fromarrays(X.T)),
        ("npz", "pickled objects", scipy.sparse.csr_array(X)),
        ("zarr", "complex", X * 1j),
        ("zarr", "sparse", scipy.sparse.csr_array(X)),
    ],
)
def test_labels_in_other_formats(suffix, form, data, labels, read, tmp_path):
    path = tmp_path / f"a.{suffix}"
    if suffix == "mat":
        scipy.io.savemat(path, {"X": data, "y": labels})
    elif suffix == "npz":
        np.savez(path, X=data, y=labels)
    elif form == "complex":
        zarr.save_group(path, X=data, y=labels)
    else:
        zarr.save_group(path, y=labels, **{f"X/{name}": getattr(data, name) for name in ("data", "indices", "indptr")})
        zarr.open_group(path / "X").attrs.update({"encoding-type": "csr_matrix", "shape": X.shape})
    with pytest.raises(fc.InputError, match=rf"X \({form}\) beside y"):
        read(path)
    assert_array_equal(read(path, array="y"), labels)


def test_names_and_settings_beside_a_matrix_are_passed_over(tmp_path):
    beside = {"names": np.array(["a long text " * 99] * 20, object), "about": {"rate": 8.0}}
    scipy.io.savemat(tmp_path / "a.mat", {"X": X, **beside})
    np.savez(tmp_path / "a.npz", X=X, **beside)
    for name in ("a.mat", "a.npz"):
        assert_array_equal(values_in(tmp_path / name), X)


def test_init_does_not_guess_the_labels(tmp_path):
    mat73(tmp_path / "a.mat", X=scipy.sparse.csr_array(X), a=ONE_HOT, b=ONE_HOT)
    with pytest.raises(fc.InputError, match=r"X \(sparse\)"):
        suggest(str(tmp_path / "a.mat"))


def test_a_filter_that_is_not_installed_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        array = file.create_dataset("X", X.shape, "f8", chunks=X.shape, compression=511, allow_unknown_filter=True)
        array.id.write_direct_chunk((0, 0), X.tobytes())
        file["y"] = Y
    with pytest.raises(fc.DamagedFileError, match="X under the HDF5 filter 511"):
        stored_in(tmp_path / "a.h5")


def saved(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


PARQUET_FORMS = {
    "nested": HIDDEN.tolist(),
    "null at first": [None] * 17 + HIDDEN[:3].tolist(),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(HIDDEN),
    "struct": [{"layer": 3, "values": row} for row in X.tolist()],
    "list of structs": [[{"x": value} for value in row] for row in X.tolist()],
    "map": pa.array([list(enumerate(row)) for row in X.tolist()], pa.map_(pa.int32(), pa.float32())),
    "bytes": [row.tobytes() for row in X],
    "npy": [saved(row[: 24 - number]) for number, row in enumerate(X)],
    "json": [json.dumps(row) for row in X.tolist()],
    "printed": [repr(row) for row in X],
    "list of text": X.astype(str).tolist(),
    "decimals": [[Decimal(str(value)) for value in row] for row in X],
    "ragged": [row[number:] for number, row in enumerate(X.tolist())],
}


@pytest.mark.parametrize("beside", [TOKENS, X[:, :3]], ids=["ids", "scores"])
@pytest.mark.parametrize("form", PARQUET_FORMS)
def test_a_short_list_in_parquet(form, beside, tmp_path):
    parquet(path := tmp_path / "a.parquet", text=["a b"] * 20, hidden=PARQUET_FORMS[form], other=beside.tolist())
    refusal(path, "hidden")
    assert_array_equal(values_in(path, columns=["other"]), beside)
    assert_array_equal(values_in(path, ignore=["hidden"]), beside)


@pytest.mark.parametrize("kind", [str, lambda value: Decimal(str(value))], ids=["text", "decimals"])
def test_ids_beside_columns_of_numbers_in_another_type(kind, tmp_path):
    columns = {f"f{number}": list(map(kind, X[:, number])) for number in range(6)}
    parquet(tmp_path / "a.parquet", ids=TOKENS.tolist(), **columns)
    refusal(tmp_path / "a.parquet", "f0")


@pytest.mark.parametrize("rows", [X, (X * 40).astype(np.int8)], ids=["floats", "quantised"])
def test_what_describes_embeddings_is_passed_over(rows, tmp_path):
    beside = {
        "text": [f"{number} words, or 2.5 times as many " * 9 for number in range(20)],
        "year": ["1999"] * 20,
        "tags": [["a", "b"]] * 20,
        "key": [RANDOM.bytes(16) for _ in X],
        "about": [{"page": 3, "url": "a"}] * 20,
    }
    if rows is X:
        beside["image"] = [{"bytes": RANDOM.bytes(500), "path": "a.bmp"} for _ in X]
        beside["jpeg"] = [RANDOM.bytes(500 + number) for number in range(20)]
        beside["boxes"] = X[:, :8].reshape(20, 2, 4).tolist()
    parquet(tmp_path / "a.parquet", **beside, embedding=rows.tolist())
    assert_array_equal(values_in(tmp_path / "a.parquet"), rows)


def test_columns_beside_a_nested_one(tmp_path):
    parquet(path := tmp_path / "a.parquet", hidden=HIDDEN.tolist(), a=X[:, 0], b=X[:, 1])
    refusal(path, r"ignore = \['hidden'\]")
    assert_array_equal(values_in(path, ignore=["hidden"]), X[:, :2])


def test_ragged_floats_in_an_npz_outweigh_ids_and_texts_do_not(tmp_path):
    ragged, texts = np.empty(20, object), np.array(["a long text " * 50 + str(n) for n in range(20)], object)
    ragged[:] = [HIDDEN[row, : 2 + row % 3] for row in range(20)]
    np.savez(tmp_path / "a.npz", hidden=ragged, tokens=TOKENS)
    refusal(tmp_path / "a.npz", r"hidden \(pickled objects\) beside tokens")
    np.savez(tmp_path / "b.npz", texts=texts, X=X)
    assert_array_equal(values_in(tmp_path / "b.npz"), X)


def test_the_parts_of_a_sparse_matrix_and_a_broken_link_outweigh_labels(tmp_path):
    by_row, by_entry = scipy.sparse.csr_array(X), scipy.sparse.coo_array(X)
    np.savez(tmp_path / "a.npz", data=by_row.data, indices=by_row.indices, indptr=by_row.indptr, Y=ONE_HOT)
    refusal(tmp_path / "a.npz", "holds a sparse matrix")
    with h5py.File(tmp_path / "a.h5", "w") as first, h5py.File(tmp_path / "b.h5", "w") as second:
        first["X/data"], first["X/row"], first["X/col"] = by_entry.data, by_entry.row, by_entry.col
        first["Y"], second["Y"], second["X"] = ONE_HOT, ONE_HOT, h5py.ExternalLink("gone.h5", "X")
    refusal(tmp_path / "a.h5", r"X \(sparse\) beside Y")
    refusal(tmp_path / "b.h5", r"X \(a broken link\) beside Y")


def test_a_sparse_matrix_of_flags_in_matlab(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"X": scipy.sparse.csc_matrix(X > 0), "y": Y})
    with pytest.raises(fc.InputError, match=r"X \(sparse\)"):
        values_in(tmp_path / "a.mat")


@pytest.mark.parametrize(("form", "metadata"), [(3, "zarr.json"), (2, ".zarray")])
def test_a_zarr_array_that_has_lost_its_metadata(form, metadata, read, tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=form)
    group["X"], group["Y"] = X, ONE_HOT
    (tmp_path / "a.zarr/X" / metadata).unlink()
    with pytest.raises(fc.DamagedFileError, match="has the chunks of X"):
        read(tmp_path / "a.zarr")


def test_a_column_of_tensors_is_the_data(read, tmp_path):
    parquet(tmp_path / "a.parquet", token=TOKENS[:, 0], act=pa.FixedShapeTensorArray.from_numpy_ndarray(HIDDEN))
    assert_array_equal(read(tmp_path / "a.parquet"), X)
