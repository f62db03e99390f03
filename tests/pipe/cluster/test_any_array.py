"""The estimators and `Model.encode` on other libraries' arrays, with and without a Dask client."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from distributed import get_worker
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import featcore as fc
from featcore._engine import adapters, rows_of, sampling
from featcore._learners import Moments
from featpipe._cluster import dask_rows, local_cluster, staging

pytestmark = pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")

X = (np.random.default_rng(0).laplace(size=(70_000, 8)) * np.arange(1, 9)).astype("f4")
X[np.abs(X) < 1] = 0
FEW = X[:9_000]
ESTIMATORS = {
    "pca": lambda: fc.PCA(3),
    "whitening": fc.Whitening,
    "dictionary": lambda: fc.DictionaryLearning(12, coder=fc.OMP(2), max_epochs=1.5, random_state=0),
    "ica": lambda: fc.ICA(max_iter=3, random_state=0),
    "autoencoder": lambda: fc.SparseAutoencoder(6, penalty="topk", k=2, max_epochs=1, random_state=0),
}


@pytest.fixture(autouse=True)
def small_bands(monkeypatch):
    monkeypatch.setattr(dask_rows, "_LEAST_BAND_BYTES", 1)


@pytest.fixture
def threads():
    with dask.config.set(scheduler="threads"):
        yield


@pytest.fixture
def current(client):
    with dask.config.set(scheduler=client):
        yield client


def model_id(name, rows):
    return ESTIMATORS[name]().fit(rows).to_model().id


class Watched:
    """Records how many rows each read takes."""

    def __init__(self, array, chunks=None):
        self.array, self.shape, self.dtype, self.chunks, self.reads = array, array.shape, array.dtype, chunks, []

    def __getitem__(self, rows):
        self.reads.append(rows.stop - rows.start)
        return self.array[rows]


@pytest.mark.parametrize("kind", ["zarr", "hdf5", "netcdf", "xarray", "csr", "csc", "dask"])
def test_every_kind_of_array_gives_the_same_model_and_codes(kind, tmp_path, threads):
    with h5py.File(tmp_path / "x.h5", "w") as file, netCDF4.Dataset(tmp_path / "x.nc", "w") as other:
        if kind == "netcdf":
            names = [other.createDimension(name, size).name for name, size in zip("nf", FEW.shape, strict=True)]
            other.createVariable("x", "f4", names)[:] = FEW
        given = {
            "zarr": lambda: zarr.create_array(tmp_path / "x.zarr", data=FEW, chunks=(3_000, 5)),
            "hdf5": lambda: file.create_dataset("x", data=FEW.astype(">f4")),
            "netcdf": lambda: other["x"],
            "xarray": lambda: xr.DataArray(FEW),
            "csr": lambda: sparse.csr_array(FEW),
            "csc": lambda: sparse.csc_matrix(FEW),
            "dask": lambda: xr.DataArray(FEW).chunk(5_000),
        }[kind]()
        for name in ("pca", "dictionary"):
            estimator, plain = ESTIMATORS[name]().fit(given), ESTIMATORS[name]().fit(FEW)
            assert estimator.to_model().id == plain.to_model().id
            assert_array_equal(estimator.transform(given), codes := plain.transform(FEW), strict=True)
            assert_allclose(estimator.transform(given, lazy=True).compute(), codes, atol=1e-4)
            assert estimator.score(given) == plain.score(FEW)


def test_a_store_is_read_a_block_at_a_time():
    fc.PCA(2).fit(watched := Watched(X)).to_model().encode(watched)
    assert max(watched.reads) == 8_192


def test_tall_chunks_are_decoded_at_most_twice_in_any_order(monkeypatch):
    monkeypatch.setattr(adapters, "_BAND_BYTES", 10_000 * X[0].nbytes)
    rows = rows_of(watched := Watched(X, chunks=(35_000, 4)))
    for start in np.random.default_rng(0).integers(len(X), size=100):
        assert_array_equal(rows.read(start, start + 3_000), X[start : start + 3_000])
    assert max(watched.reads) == 10_000 and sum(watched.reads) <= 2 * len(X)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_tensor_may_be_narrow_and_need_gradients(dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(FEW, dtype=getattr(torch, dtype), requires_grad=True) * 1
    values = tensor.detach().float().numpy()
    estimator = ESTIMATORS["dictionary"]().fit(tensor)
    assert estimator.to_model().id == model_id("dictionary", values)
    assert_array_equal(estimator.to_model().encode(tensor).toarray(), estimator.transform(values))
    assert fc.Whitening().fit(tensor - tensor.mean(1, keepdim=True)).n_components_ == 7


def test_a_generator_is_told_what_to_do():
    for estimator in ESTIMATORS.values():
        with pytest.raises(fc.InputError, match=r"partial_fit.*write_rows"):
            estimator().fit(batch for batch in [FEW])


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_any_chunking_gives_the_same_model_on_a_client(name, current, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)  # so that the later steps are sums over blocks
    wanted = model_id(name, X)
    for chunks in ((20_000, -1), (-1, 3), ((1, 0, 40_000, 29_999), (5, 3))):
        assert model_id(name, da.from_array(X, chunks)) == wanted


def counted(folder, n_chunks=5):
    def load(number):
        with (folder / "computed").open("a") as file:
            file.write(f"{number} {get_worker().name}\n")  # which raises anywhere but on a worker
        return np.array_split(X, n_chunks)[number]

    shape = len(X) // n_chunks, X.shape[1]
    return da.concatenate([da.from_delayed(dask.delayed(load)(at), shape, X.dtype) for at in range(n_chunks)])


def computed(folder):
    return Counter(line.split()[0] for line in (folder / "computed").read_text().splitlines())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pca", "dictionary"])
def test_a_fit_computes_each_chunk_once_on_a_worker_and_leaves_nothing(name, current, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)
    assert model_id(name, counted(tmp_path)) == model_id(name, X)
    assert computed(tmp_path) == dict.fromkeys("01234", 1)
    assert not any(current.run(lambda dask_worker: list(Path(dask_worker.local_directory).glob("featcore-*"))).values())


@pytest.mark.slow
def test_a_worker_fetches_a_block_from_another_host():
    with local_cluster(2) as client:
        first, second = client.nthreads()
        band = client.submit(staging.write_band, "fetched", FEW, workers=[first]).result()
        found = client.submit(staging.fetch, band, X[:10].nbytes, X[:5].nbytes, workers=[second]).result()
    assert_array_equal(found.view(X.dtype), X[10:15].ravel())


@pytest.mark.slow
def test_the_bands_of_a_lost_worker_are_staged_again(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)
    with local_cluster(2) as client, dask.config.set(scheduler=client):
        engine = rows_of(counted(tmp_path)).engine(None)
        sample, before = engine.sample(100, 0), engine.reduce(Moments.of, [8, 1, 4, 0, 2, 3, 5, 6, 7])
        with dask.config.set(scheduler=None):  # a new worker is sent the configuration
            client.restart_workers([engine._bands[0].worker])
        assert_array_equal(engine.reduce(Moments.of, [8, 1, 4, 0, 2, 3, 5, 6, 7]).scatter, before.scatter)
        assert_array_equal(engine.sample(100, 0), sample)
        assert max(computed(tmp_path).values()) == 2


@pytest.mark.slow
def test_lazy_codes_wait_and_keep_the_chunks(current, tmp_path):
    estimator, rows = ESTIMATORS["dictionary"]().fit(FEW), counted(tmp_path)
    codes, dense = estimator.to_model().encode(rows, lazy=True), estimator.transform(rows, lazy=True)
    assert codes.chunks == dense.chunks == (rows.chunks[0], (12,)) and not (tmp_path / "computed").exists()
    found = codes.compute()
    assert isinstance(found, sparse.csr_array)
    assert_allclose(found.toarray(), estimator.transform(X), atol=1e-4)
    dense.to_zarr(tmp_path / "codes.zarr")
    assert_array_equal(zarr.open_array(tmp_path / "codes.zarr")[:], found.toarray())
    assert_allclose(estimator.inverse_transform(codes), estimator.inverse_transform(found))


def test_a_dask_frame_is_matched_by_name(threads):
    frame = pd.DataFrame(FEW, columns=list("abcdefgh")).astype({"b": "int16"})
    lazy = dd.from_pandas(frame, npartitions=3)
    model = fc.PCA(3).fit(lazy).to_model()
    assert model.id == fc.PCA(3).fit(frame).to_model().id and model.columns == tuple("abcdefgh")
    assert_array_equal(model.encode(lazy[list("hgfedcba")]).toarray(), model.encode(frame).toarray())
    with pytest.raises(fc.InputError, match="column 'name' holds"):
        fc.PCA(3).fit(lazy.assign(name="x"))


def test_unknown_sizes_sparse_chunks_and_masks(threads):
    lazy, observed = da.from_array(FEW, (2_000, 5)), np.random.default_rng(0).random(FEW.shape) > 0.1
    assert model_id("pca", lazy[lazy[:, 0] > 0]) == model_id("pca", FEW[FEW[:, 0] > 0])
    assert model_id("pca", lazy.map_blocks(sparse.csr_array, meta=sparse.csr_array((0, 0), dtype="f4"))) == model_id(
        "pca", FEW
    )
    for mask, plain in ((da.from_array(observed, 4_000), observed), (observed[0], observed[0]), (observed, observed)):
        assert fc.PCA(3).fit(lazy, mask=mask).to_model().id == fc.PCA(3).fit(FEW, mask=plain).to_model().id
    atoms = np.eye(8)
    assert (
        fc.encode(lazy, atoms, fc.Lasso(), mask=observed) != fc.encode(FEW, atoms, fc.Lasso(), mask=observed)
    ).nnz == 0


def test_bad_dask_arrays_are_refused(threads, monkeypatch):
    bad = X.copy()
    bad[60_001, 2] = np.nan
    for name in ("pca", "dictionary"):
        with pytest.raises(fc.InputError, match="NaN in row 60001, column 2"):
            model_id(name, da.from_array(bad, (7_000, 3)))
    for rows, message in (
        (da.zeros((0, 4)), "no rows"),
        (da.ones((4, 4, 4)), "shape"),
        (da.ones((9, 2), dtype="c8"), "real"),
    ):
        with pytest.raises(fc.InputError, match=message):
            model_id("pca", rows)
    monkeypatch.setattr(staging, "_free_bytes", lambda worker: 1_000)
    with pytest.raises(fc.InputError, match="on the workers' disks"):
        model_id("dictionary", da.from_array(X))


def test_staged_blocks_leave_no_file(threads, tmp_path):
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        model_id("dictionary", da.from_array(FEW))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_featcore_imports_no_dask_for_other_arrays():
    code = "import sys, numpy, featcore; featcore.PCA().fit_transform(numpy.eye(3)); print('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_a_column_that_is_never_observed_is_found_in_any_kind_of_mask(threads):
    observed = np.tile(np.arange(8) != 3, (len(FEW), 1))
    expected, lazy = fc.PCA(3).fit(FEW, mask=observed[0]).to_model().id, da.from_array(FEW, 4_000)
    for rows, mask in ((FEW, zarr.array(observed)), (lazy, observed), (lazy, da.from_array(observed, 700))):
        assert fc.PCA(3).fit(rows, mask=mask).to_model().id == expected


def test_a_dask_series_is_refused(threads):
    with pytest.raises(fc.InputError, match="is a Series"):
        fc.PCA(1).fit(dd.from_pandas(pd.Series(FEW[:, 0]), 2))
