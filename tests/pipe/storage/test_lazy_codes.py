"""`open_codes` gives what `read_codes` does, when it is asked."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import featcore as fc
import featpipe


@pytest.fixture
def store(tmp_path, client, monkeypatch):
    monkeypatch.setattr("featpipe._scoring.coding_pass.piece_blocks", lambda *sizes: 1)

    def store(seed, n_nonzero=2):
        np.save(tmp_path / "rows.npy", np.random.default_rng(seed).normal(size=(20_000, 4)).astype("f4"))
        model = fc.Model(np.eye(4), fc.OMP(n_nonzero))
        featpipe.encode(model, tmp_path / "rows.npy", tmp_path / "codes.zarr", client)
        return tmp_path / "codes.zarr"

    return store


def test_the_chunks_are_the_stored_codes(store):
    codes, stored = featpipe.open_codes(path := store(0)), featpipe.read_codes(path).toarray()
    assert codes.shape == stored.shape and codes.dtype == stored.dtype and codes.numblocks == (3, 1)
    assert_array_equal(codes.compute().toarray(), stored)
    assert_array_equal(codes[8_000:9_000].compute().toarray(), stored[8_000:9_000])
    assert fc.PCA(2).fit(codes).to_model().id == fc.PCA(2).fit(stored).to_model().id


@pytest.mark.parametrize("change", [(1, 2), (0, 1)], ids=["other rows", "another model"])
def test_codes_that_were_replaced_are_not_mixed_in(change, store):
    codes = featpipe.open_codes(store(0))
    store(*change)
    with pytest.raises(fc.InputError):
        codes.compute()


def test_dense_chunks_are_small_and_take_arithmetic(store, monkeypatch):
    monkeypatch.setattr("featpipe._storage.lazy_codes._DENSE_BYTES", 3_000 * 4 * 8)
    codes, stored = featpipe.open_codes(path := store(0), dense=True), featpipe.read_codes(path).toarray()
    assert codes.chunksize == (3_000, 4) and codes.dtype == stored.dtype
    assert_array_equal((codes @ np.eye(4)).compute(), stored)
    assert_array_equal((codes != 0).sum(axis=0).compute(), (stored != 0).sum(axis=0))
