"""What counts as a direction of the data follows each feature's own unit and precision."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc


def mixed(n_sources, n_channels, n_rows=4_000):
    r = np.random.default_rng(n_sources)
    sources = r.laplace(size=(n_rows, n_sources))
    return sources, sources @ np.linalg.qr(r.normal(size=(n_channels, n_channels)))[0][:n_sources]


def referenced(X):
    return X - X.mean(axis=1, keepdims=True)


def assert_recovered(sources, found):
    assert found.shape == sources.shape
    correlations = np.corrcoef(sources.T, found.T)[: sources.shape[1], sources.shape[1] :]
    assert np.abs(correlations).max(axis=1).min() > 0.99


UNITS = [
    ("f8", 1e-5, 1e-13, 0),
    ("f8", 1e-100, 1e100, 0),
    ("f8", 1e-5, 1e-13, 1e11),
    ("f4", 1e-13, 1e-5, 0),
    ("f4", 1e20, 1e-25, 0),
    ("f4", 1e-5, 1e-13, 1e4),
    ("f2", 1e3, 1e-3, 0),
    ("f2", 1e3, 1e-5, 0),
    ("i8", 1e12, 100, 0),
    ("i2", 2_000, 100, 3),
]


@pytest.mark.parametrize(("dtype", "first", "second", "offset"), UNITS)
def test_channels_in_two_units_keep_every_source(dtype, first, second, offset):
    sources, X = mixed(8, 8)
    X = ((X + offset) * np.tile([first, second], 4)).astype(dtype)
    assert_recovered(sources, (ica := fc.ICA(random_state=0)).fit_transform(X))
    spreads = X.std(axis=0, dtype="f8")
    assert_allclose((ica.inverse_transform(ica.transform(X)) - X) / spreads, 0, atol=5e-3)
    for method in ("pca", "zca"):
        white = (whitening := fc.Whitening(method, epsilon=0)).fit_transform(X)
        assert_allclose(np.cov(white.T), np.eye(8), atol=1e-3)
        assert_allclose((whitening.inverse_transform(white) - X) / spreads, 0, atol=5e-3)


@pytest.mark.parametrize(("dtype", "first", "second", "offset"), UNITS)
def test_each_group_of_referenced_channels_loses_one_direction(dtype, first, second, offset):
    (sources, X), contrasts = mixed(6, 6), scipy.linalg.helmert(4)
    units = np.repeat([first, second], 4)
    X = ((np.hstack([X[:, :3] @ contrasts, X[:, 3:] @ contrasts]) + offset) * units).astype(dtype)
    assert_recovered(sources, fc.ICA(random_state=0).fit_transform(X))
    whitening = fc.Whitening("pca", epsilon=0).fit(X)
    assert_allclose(np.cov(whitening.transform(X).T), np.eye(6), atol=1e-3)
    assert np.abs(whitening.transform(X[:1] + 0.01 * units) - whitening.transform(X[:1])).max() < 1e-3


def test_each_column_of_a_data_frame_has_its_own_precision():
    X = mixed(6, 6)[1]
    coarse, close = referenced(X[:, :4]).astype("f2"), X[:, 4:] @ [[1, 1], [0, 1e-4]]
    table = pd.concat([pd.DataFrame(coarse), pd.DataFrame(close, columns=[4, 5])], axis=1)
    assert fc.Whitening(epsilon=0).fit(table).n_components_ == 3 + 2


def test_many_units_with_constant_features_among_them():
    X = mixed(40, 40)[1] @ np.triu(np.ones((40, 40))) * np.random.default_rng(0).permutation(np.logspace(-30, 30, 40))
    X = np.hstack([X, np.broadcast_to([0.1, 0, 1e40 / 3], (len(X), 3))])
    assert_allclose(np.cov(fc.Whitening("pca", epsilon=0).fit_transform(X).T), np.eye(40), atol=1e-6)
    pca = fc.PCA().fit(X)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(43), atol=1e-9)
    logs = np.linalg.slogdet(np.corrcoef(X[:, :40].T))[1] + np.log(X[:, :40].var(axis=0, ddof=1)).sum()
    assert np.log(pca.explained_variance_[:40]).sum() == pytest.approx(logs, abs=1e-6)


@pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")
def test_rica_has_a_filter_for_each_direction():
    X = mixed(8, 8)[1] * np.repeat([1e-5, 1e-13], 4)
    assert fc.RICA(max_iter=5, random_state=0).fit(X).n_components_ == 8


def test_a_long_float32_feature_whose_squares_vanish_is_kept():
    X = np.random.default_rng(0).standard_normal((64 * 8_192, 8), np.float32) * np.float32([1] * 7 + [1e-25])
    assert_allclose(fc.Whitening(epsilon=0).fit_transform(X).var(axis=0, dtype="f8"), 1, atol=1e-3)


def test_flags_and_counts_are_not_taken_for_rounding():
    r = np.random.default_rng(0)
    X = np.column_stack([r.random(4_000) < 0.01, r.poisson(0.1, 4_000), r.integers(0, 10**9, 4_000)])
    assert_allclose(np.cov(fc.Whitening(epsilon=0).fit_transform(X).T), np.eye(3), atol=1e-6)


def test_features_of_like_size_are_decomposed_as_they_are():
    X = referenced(mixed(6, 6)[1] * np.arange(1, 7))
    centred = X - X.sum(axis=0) / len(X)
    assert_array_equal(fc.PCA(5).fit(X).explained_variance_, np.linalg.eigh(centred.T @ centred / 3_999)[0][:0:-1])


def test_the_default_epsilon_says_when_it_outweighs_whole_features():
    X = mixed(4, 4)[1] * [1, 1, 1e-8, 1e-8]
    with pytest.warns(fc.FeatcoreWarning, match="2 features vary far less.*set epsilon=0"):
        assert fc.Whitening().fit(X).n_components_ == 4


@pytest.mark.parametrize(
    "estimator", [fc.Whitening(), fc.Whitening("scale"), fc.ICA(random_state=0), fc.RICA(random_state=0)], ids=repr
)
@pytest.mark.parametrize(("scale", "size"), [(1e-42, "small"), (1e-30, None), (1e30, None), (2e37, "large")])
def test_the_ends_of_float32_work_or_are_refused(estimator, scale, size):
    X = mixed(4, 4, 1_000)[1]
    expected, scaled = estimator.fit_transform(X), (X * scale).astype("f4")
    if size:
        with pytest.raises(fc.InputError, match=f"too {size} .* float32.*as float64"):
            estimator.fit(scaled)
        scaled = scaled.astype("f8")
    found = estimator.fit_transform(scaled) / (scale if isinstance(estimator, fc.RICA) else 1)
    assert_allclose(found, expected, atol=0.05)


def test_nullable_integers_round_as_plain_ones_do():
    table = pd.DataFrame(np.rint(mixed(3, 8)[1] * 1_000)).astype("Int16")
    assert fc.ICA(random_state=0).fit(table).n_components_ == 3
