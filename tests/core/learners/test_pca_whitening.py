import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
from featcore._engine import ArrayRows
from featcore._engine.blocks import merge_tree
from featcore._engine.engine import ThreadEngine
from featcore._learners.linear.moments import Float32Scatter, Moments


def correlated(seed=0, n_rows=3_000, n_features=8):
    r = np.random.default_rng(seed)
    return r.normal(size=(n_rows, n_features)) @ r.normal(size=(n_features, n_features)) + r.normal(size=n_features)


@pytest.mark.parametrize("cuts", [[3], [100], [0, 0, 50], list(range(3, 103, 3)), list(range(1, 103))])
def test_moments_do_not_depend_on_the_blocks(cuts):
    X = correlated(n_rows=103)
    moments = merge_tree(Moments.of(block) for block in np.split(X, cuts))
    assert moments.count == 103
    assert_allclose(moments.mean, X.mean(axis=0), atol=1e-13)
    assert_allclose(moments.scatter / 102, np.cov(X.T), atol=1e-12)


def long_rows(kind):
    """Enough float32 rows for the shortcut, whose pilot sees the first block and the middle one."""
    X = np.random.default_rng(0).standard_normal((64 * 8_192, 8), np.float32) * np.arange(1, 9, dtype=np.float32)
    if kind == "offset":
        X += 30_000
    if kind == "null":
        X -= X.mean(axis=1, keepdims=True)
    if kind == "weak":
        X[:, 0] = X[:, 1] + 1e-4 * X[:, 0]
    if kind == "copy and constant":
        X[:, 0], X[:, 2] = X[:, 1], 0.1
    if kind == "units":
        X *= np.logspace(-2, 2, 8, dtype=np.float32)
    if kind == "weak outside the pilot":
        X[10_000:20_000, :2] = 1e4 * X[10_000:20_000, :1]
    if kind in ("huge", "tiny"):
        X *= 1e20 if kind == "huge" else 1e-22
    return X


@pytest.mark.parametrize(
    "kind", ["plain", "offset", "null", "weak", "copy and constant", "units", "weak outside the pilot", "huge", "tiny"]
)
def test_float32_products_give_the_variances_of_float64_or_are_not_used(kind):
    X = long_rows(kind)
    shortcut = Float32Scatter.find(engine := ThreadEngine(ArrayRows(X), 2))
    is_used = bool(shortcut and shortcut.moments(engine, 1e-12))
    assert is_used == (kind not in ("weak outside the pilot", "huge", "tiny"))
    exact = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    assert_allclose(fc.PCA().fit(X).explained_variance_, exact, rtol=1e-5, atol=1e-14 * exact[0])
    assert fc.Whitening(epsilon=0).fit(X).n_components_ == {"null": 7, "copy and constant": 6}.get(kind, 8)


def test_pca_is_the_svd_of_the_centred_rows():
    X = correlated(n_rows=20_000)
    pca = fc.PCA(n_components=3).fit(X)
    _, singular, axes = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    axes *= np.sign(axes[np.arange(8), np.abs(axes).argmax(axis=1)])[:, None]
    assert_allclose(pca.explained_variance_, singular[:3] ** 2 / 19_999)
    assert_allclose(pca.components_, axes[:3], atol=1e-10)
    assert_allclose(pca.transform(X), (X - X.mean(axis=0)) @ axes[:3].T, atol=1e-9)
    left = np.sum((X - pca.inverse_transform(pca.transform(X))) ** 2)
    assert left == pytest.approx(np.sum(singular[3:] ** 2))


def test_a_share_of_the_variance_takes_the_fewest_components_that_hold_it():
    X = np.random.default_rng(0).normal(size=(20_000, 4)) * np.sqrt([6, 2, 1.5, 0.5])
    assert [fc.PCA(share).fit(X).n_components_ for share in (0.5, 0.7, 0.9, 0.99)] == [1, 2, 3, 4]


def test_no_centring_and_no_correction():
    X = correlated()
    assert_allclose(fc.PCA(center=False, ddof=0).fit(X).explained_variance_, np.linalg.eigvalsh(X.T @ X / len(X))[::-1])


def test_the_ufldl_example_has_its_published_eigenvalues():
    file = Path(os.environ.get("FEATCORE_DATA", "")) / "pcaData.txt"
    if not file.exists():
        pytest.skip("set FEATCORE_DATA to a folder that holds the UFLDL tutorial's pcaData.txt")
    X = np.loadtxt(file).T
    assert_allclose(fc.PCA(ddof=0).fit(X).explained_variance_, [0.16072, 0.01528], atol=5e-6)
    assert_allclose(45 * fc.PCA(ddof=0, center=False).fit(X).explained_variance_, [7.29, 0.69], atol=5e-3)


@pytest.mark.parametrize("offset", [30_000, 1_000_000])
def test_a_large_offset_costs_nothing(offset):
    X = (np.random.default_rng(0).normal(size=(5000, 4)) * [4, 3, 2, 1] + offset).astype(np.float32)
    assert_allclose(fc.PCA().fit(X).explained_variance_, [16, 9, 4, 1], rtol=0.05)
    white = fc.Whitening(epsilon=0).fit_transform(X)
    assert_allclose(white.T @ white / 4999, np.eye(4), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("method", ["zca", "pca"])
def test_whitened_rows_have_identity_covariance(method, dtype):
    X = correlated().astype(dtype)
    whitening = fc.Whitening(method, epsilon=0).fit(X)
    white = whitening.transform(X)
    assert white.dtype == dtype
    assert_allclose(np.cov(white.T), np.eye(8), atol=1e3 * np.finfo(dtype).eps)
    assert_allclose(whitening.inverse_transform(white), X, atol=1e3 * np.finfo(dtype).eps)
    assert_allclose((X - whitening.mean_) @ whitening.components_.T, white, atol=1e-4)


def test_zca_stays_closer_to_the_input_than_pca_whitening():
    X = correlated()
    zca, pca = (np.linalg.norm(fc.Whitening(m).fit_transform(X) - (X - X.mean(axis=0))) for m in ("zca", "pca"))
    assert zca < 0.8 * pca


def test_features_in_very_different_units_are_all_kept():
    X = (np.random.default_rng(0).normal(size=(2000, 3)) * [1e3, 1, 1e-3]).astype(np.float32)
    assert_allclose(np.cov(fc.Whitening(epsilon=0).fit_transform(X).T), np.eye(3), atol=1e-3)


@pytest.mark.parametrize("types", [("f8", "f8"), ("f4", "f4"), ("f4", "f8"), ("f4", "f2")])
@pytest.mark.parametrize("epsilon", [0, None])
def test_a_null_direction_is_dropped_not_amplified(epsilon, types):
    X = (correlated() + 5).astype(types[0])
    X = (X - X.mean(axis=1, keepdims=True)).astype(types[1])
    whitening = fc.Whitening(epsilon=epsilon).fit(X)
    assert whitening.n_components_ == 7
    row = X[:1].astype(float)
    assert_allclose(whitening.transform(row + 0.01), whitening.transform(row), atol=1e-3)


def test_constant_features_and_few_rows_are_null_directions_too():
    X = correlated(n_rows=5)
    X[:, 2] = 0.1
    with pytest.warns(fc.FeatcoreWarning, match="only 4 directions"):
        white = fc.Whitening("pca", n_components=6, epsilon=0).fit_transform(X)
    assert_allclose(np.cov(white.T), np.eye(4), atol=1e-9)


def test_a_given_epsilon_is_absolute_and_the_default_follows_the_scale():
    X = correlated()
    whitening = fc.Whitening("pca", epsilon=2.0).fit(X)
    variances = whitening.explained_variance_
    assert_allclose(whitening.transform(X).var(axis=0, ddof=1), variances / (variances + 2))
    assert_allclose(fc.Whitening().fit_transform(X * 1e-9), fc.Whitening().fit_transform(X), atol=1e-8)


def test_scale_only_centres_and_divides():
    X = correlated()
    scaling = fc.Whitening("scale", epsilon=0).fit(X)
    assert_allclose(scaling.transform(X), (X - X.mean(axis=0)) / np.sqrt(X.var(axis=0, ddof=1).mean()))
    assert_allclose(scaling.inverse_transform(scaling.transform(X)), X)
    reduced = fc.PCA(3).fit_transform(X)
    expected = reduced / np.sqrt(reduced.var(axis=0, ddof=1).mean())
    assert_allclose(fc.Whitening("scale", n_components=3, epsilon=0).fit_transform(X), expected)


@pytest.mark.parametrize("kind", [fc.PCA, fc.Whitening])
def test_threads_layout_and_type_do_not_matter(kind):
    X = np.round(correlated(n_rows=30_000) * 4 + 128).clip(0, 255).astype(np.float32)
    expected = kind(n_jobs=1).fit_transform(X)
    for same in (X, X.astype(np.uint8), X.astype(">f4"), np.asfortranarray(X)):
        assert_array_equal(kind(n_jobs=3).fit_transform(same), expected)


@pytest.mark.parametrize("kind", [fc.PCA, fc.Whitening])
def test_rows_too_wide_are_refused_with_the_memory_they_would_take(kind):
    with pytest.raises(fc.InputError, match=r"187,500 features .* 261\.9 GiB"):
        kind().fit(np.broadcast_to(np.uint8(0), (20_000, 250 * 250 * 3)))


@pytest.mark.parametrize("kind", [fc.PCA, fc.Whitening, fc.DictionaryLearning])
def test_nothing_to_learn_from_and_nan_are_refused(kind):
    with pytest.raises(ValueError, match="0 sample"):
        kind().fit(np.zeros((0, 4)))
    with pytest.raises(fc.InputError, match="nothing to learn from"):
        kind().fit(np.zeros((100, 4)))
    X = correlated(n_rows=600, n_features=16)
    X[417, 3] = np.nan
    with pytest.raises(fc.InputError, match="NaN in row 417, column 3"):
        kind().fit(X)


@pytest.mark.parametrize(
    "estimator",
    [
        fc.PCA(9),
        fc.PCA(0),
        fc.PCA(1.5),
        fc.Whitening("zac"),
        fc.Whitening(epsilon=-1),
    ],
    ids=repr,
)
def test_impossible_settings_are_refused(estimator):
    with pytest.raises(fc.InputError, match=r"n_components|method|epsilon"):
        estimator.fit(correlated())
