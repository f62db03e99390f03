"""PCA without a covariance, its score, and PCA and whitening of a stream."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import decomposition
from sklearn.model_selection import GridSearchCV

import featcore as fc
from featcore._engine import rows_of
from featcore._learners.linear import methods
from featcore._learners.linear.leading import BlockLanczos, FewRows, SparseLanczos


def decaying(n_rows, width, rank=40, dtype="f8", offset=0.0):
    r = np.random.default_rng(0)
    X = (r.normal(size=(n_rows, rank)) / np.arange(1, rank + 1)) @ r.normal(size=(rank, width))
    return (X + 0.01 * r.normal(size=X.shape) + offset).astype(dtype)


def assert_is_the_svd(pca, X, atol):
    centred = X.astype("f8") - X.mean(axis=0, dtype="f8") * pca.center
    _, lengths, axes = np.linalg.svd(centred, full_matrices=False)
    count = pca.n_components_
    assert_allclose(pca.explained_variance_, lengths[:count] ** 2 / (len(X) - 1), rtol=1e-6)
    assert_allclose(pca.explained_variance_ratio_, lengths[:count] ** 2 / (lengths**2).sum(), rtol=1e-6)
    assert_allclose(np.abs(np.vecdot(pca.components_, axes[:count])), 1, atol=atol)
    assert (pca.components_.max(axis=1) >= -pca.components_.min(axis=1)).all()


@pytest.mark.parametrize(("dtype", "offset", "center"), [("f8", 0, True), ("f4", 3e3, True), ("f8", 1, False)])
def test_few_rows_of_any_width(dtype, offset, center):
    X = decaying(30, 20_000, dtype=dtype, offset=offset)
    pca = fc.PCA(5, center=center)
    assert isinstance(pca.make_learner(rows_of(X)), FewRows)
    assert_is_the_svd(pca.fit(X), X, 1e-5)
    assert fc.PCA(5, center=center, n_jobs=1).fit(X).to_model().id == pca.to_model().id


@pytest.mark.parametrize(("n_components", "count"), [(None, 12), (20, 20), (0.5, 1)])
def test_few_rows_give_orthonormal_components_past_their_rank(n_components, count):
    X = np.tile(decaying(6, 5_000, rank=3), (2, 1))
    pca = fc.PCA(n_components).fit(X)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(count), atol=1e-12)
    assert count == 1 or np.allclose(pca.inverse_transform(pca.transform(X)), X)


@pytest.fixture
def narrow_limits(monkeypatch):
    monkeypatch.setattr(methods, "MAX_SQUARE", 100)
    monkeypatch.setattr(methods, "_WIDE", 50)


@pytest.mark.parametrize(("scale", "offset", "rank"), [(1, 0, 40), (1e-20, 0, 40), (1, 1e6, 40), (1, 0, 8)])
def test_passes_find_the_leading_components(narrow_limits, scale, offset, rank):
    X = decaying(2_500, 300, rank, offset=offset) * scale
    pca = fc.PCA(8)
    assert isinstance(pca.make_learner(rows_of(X)), BlockLanczos)
    assert_is_the_svd(pca.fit(X), X, 1e-6)


def test_passes_go_past_the_rank(narrow_limits):
    r = np.random.default_rng(0)
    X = r.normal(size=(400, 2)) @ r.normal(size=(2, 300))
    pca = fc.PCA(5).fit(X)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(5), atol=1e-10)
    assert_allclose(pca.explained_variance_, np.linalg.eigvalsh(np.cov(X.T))[:-6:-1], atol=1e-9)


@pytest.mark.parametrize("shape", [(60, 6_000), (300, 17_000)])
def test_constant_and_huge_wide_rows_are_refused(shape):
    for X, message in ((np.full(shape, 0.1), "nothing to learn"), (np.eye(*shape) * 1e200, "too large")):
        for given in (X, sparse.csr_array(X))[: 1 + (shape[0] < 100)]:
            with pytest.raises(fc.InputError, match=message):
                fc.PCA(2).fit(given)


@pytest.mark.parametrize(("kind", "center"), [(sparse.csr_array, True), (sparse.coo_matrix, False)])
def test_wide_sparse_rows_stay_sparse(kind, center, monkeypatch):
    X = kind(sparse.random_array((200, 1_500), density=0.02, rng=0))
    dense, pca = X.toarray(), fc.PCA(4, center=center)
    assert isinstance(pca.make_learner(rows_of(X)), SparseLanczos)
    monkeypatch.setattr(sparse.csr_array, "toarray", None)
    codes = pca.fit_transform(X)
    assert_is_the_svd(pca, dense, 1e-6)
    assert_allclose(codes, pca.transform(dense), atol=1e-12)


def test_a_nan_among_sparse_values_is_named():
    X = sparse.random_array((200, 1_500), density=0.02, rng=0, format="lil")
    X[17, 3] = np.nan
    with pytest.raises(fc.InputError, match="NaN in row 17, column 3"):
        fc.PCA(2).fit(X)


@pytest.mark.parametrize(("shape", "count"), [((200, 12), 3), ((200, 12), 12), ((20, 50), 4), ((20, 4_200), 4)])
def test_the_score_is_the_gaussian_likelihood(shape, count):
    X = decaying(2 * shape[0], shape[1])
    ours, theirs = fc.PCA(count).fit(X[::2]), decomposition.PCA(count, svd_solver="full").fit(X[::2])
    assert ours.noise_variance_ == pytest.approx(theirs.noise_variance_)
    if shape[1] < 100:
        assert_allclose(ours.score_samples(X[1::2]), theirs.score_samples(X[1::2]))
        assert ours.score(X[1::2]) == pytest.approx(theirs.score(X[1::2]))


def test_a_grid_search_finds_the_rank():
    r = np.random.default_rng(0)
    X = 3 * r.normal(size=(400, 4)) @ r.normal(size=(4, 15)) + r.normal(size=(400, 15))
    assert GridSearchCV(fc.PCA(), {"n_components": [2, 4, 9]}, cv=3).fit(X).best_params_ == {"n_components": 4}


@pytest.mark.parametrize(
    "make", [lambda: fc.PCA(3), lambda: fc.PCA(0.9, center=False), fc.Whitening, lambda: fc.Whitening("scale")]
)
@pytest.mark.parametrize("begins_with_fit", [False, True])
def test_a_stream_gives_the_fit_of_all_its_rows(make, begins_with_fit):
    X, streamed = decaying(300, 10, dtype="f4", offset=100), make()
    streamed.fit(X[:40]) if begins_with_fit else streamed.partial_fit(X[:1]).partial_fit(X[1:40])
    assert_allclose(streamed.transform(X), make().fit(X[:40]).transform(X), atol=2e-3)
    for batch in (X[40:41], X[:0], X[41:200]):
        streamed.partial_fit(batch)
    streamed = pickle.loads(pickle.dumps(streamed)).partial_fit(X[200:])
    whole = make().fit(X)
    assert_allclose(streamed.to_model().encode(X).toarray(), whole.transform(X), atol=2e-3)
    assert_allclose(streamed.explained_variance_, whole.explained_variance_, rtol=1e-5)
    assert streamed.transform(X).dtype == np.float32


def test_a_bad_batch_leaves_the_stream_as_it_was():
    X = decaying(100, 10)
    pca = fc.PCA(2).partial_fit(X)
    for bad in (X[:, :9], np.full((3, 10), np.nan)):
        with pytest.raises(ValueError, match=r"9 features|NaN"):
            pca.partial_fit(bad)
    assert_allclose(pca.components_, fc.PCA(2).fit(X).components_)
    assert_allclose(pca.fit(X[:50]).mean_, X[:50].mean(axis=0))


def test_a_stream_keeps_its_width_after_a_fit_has_failed():
    rows = np.random.default_rng(0).normal(size=(50, 4))
    pca = fc.PCA(1).partial_fit(rows)
    with pytest.raises(fc.InputError, match="nothing to learn"):
        pca.fit(np.ones((5, 1)))
    with pytest.raises(fc.InputError, match="began with 4 features"):
        pca.partial_fit(rows[:, :1])
