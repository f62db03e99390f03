"""PCA and whitening of rows with missing values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles

import featcore as fc
from featcore._model import Imputer


def planted(n_rows, width, rank, noise=0.1, hidden=0.2):
    r = np.random.default_rng(0)
    basis = r.normal(size=(rank, width))
    X = r.normal(size=(n_rows, rank)) @ basis + noise * r.normal(size=(n_rows, width)) + 50
    return X, r.random(X.shape) > hidden, basis


@pytest.mark.parametrize(("shape", "noise"), [((1_000, 20), 0.1), ((1_000, 20), 0), ((150, 400), 0.1), ((150, 400), 0)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_planted_subspace_is_found(shape, noise, dtype):
    X, observed, basis = planted(*shape, 4, noise)
    given = np.where(observed, X, np.nan).astype(dtype)
    pca, whole = fc.PCA(4).fit(given, mask=observed), fc.PCA(4).fit(X)
    assert np.degrees(subspace_angles(pca.components_.T, basis.T).max()) < (1 if noise else 0.01)
    assert_allclose(pca.explained_variance_, whole.explained_variance_, rtol=0.01)
    assert_allclose(pca.explained_variance_ratio_, whole.explained_variance_ratio_, rtol=0.01)
    codes = pca.transform(given, mask=observed)
    assert np.sqrt(np.mean((pca.inverse_transform(codes) - X)[~observed] ** 2)) < 1.5 * noise + 0.01
    assert_allclose(pca.to_model().encode(given, mask=observed).toarray(), codes, atol=1e-3)


@pytest.mark.parametrize("shape", [(500, 8), (40, 60)])
@pytest.mark.parametrize("center", [True, False])
def test_a_mask_that_hides_nothing_changes_nothing(shape, center):
    X = planted(*shape, 3)[0] - 49
    observed = np.ones(shape, bool)
    observed[0, 0] = False
    ours, whole = fc.PCA(3, center=center).fit(X, mask=observed), fc.PCA(3, center=center).fit(X)
    assert_allclose(ours.explained_variance_, whole.explained_variance_, rtol=2e-2)
    assert_allclose(ours.components_, whole.components_, atol=2e-2)


@pytest.mark.parametrize("shape", [(600, 12), (60, 100)])
def test_empty_rows_and_columns_are_harmless(shape):
    X, observed, basis = planted(*shape, 2)
    observed[:5], observed[:, 3], X[:, 4] = False, False, 7
    pca, live = fc.PCA(2).fit(X, mask=observed), np.r_[:3, 5 : shape[1]]
    assert_allclose(pca.components_[:, 3:5], 0, atol=1e-9)
    assert np.degrees(subspace_angles(pca.components_.T[live], basis.T[live]).max()) < 2
    assert_allclose(pca.transform(X, mask=observed)[:5], 0, atol=1e-9)


def test_values_that_are_missing_by_another_column_bias_nothing():
    X, _, _ = planted(4_000, 6, 2, noise=0.5)
    observed = np.ones(X.shape, bool)
    observed[X[:, 0] > 50, 1:3] = False
    assert_allclose(fc.PCA().fit(X, mask=observed).mean_, X.mean(axis=0), atol=0.06)


@pytest.mark.parametrize("width", [10, 70])
def test_whitening_whitens_the_complete_rows(width):
    X, observed, _ = planted(40 * width, width, width, noise=1, hidden=0.2 if width < 20 else 0.02)
    X *= np.logspace(-3, 3, width)
    whitening = fc.Whitening("pca", epsilon=0).fit(X, mask=observed)
    assert_allclose(np.cov(whitening.transform(X).T), np.eye(width), atol=0.2)
    filled = whitening.inverse_transform(whitening.transform(np.where(observed, X, np.nan), mask=observed))
    assert_allclose(filled[observed], X[observed], rtol=1e-6)
    assert np.square((filled - X) / X.std(axis=0))[~observed].mean() < 0.6


def test_whitening_drops_a_null_direction_despite_the_gaps():
    X, observed, _ = planted(1_500, 8, 8, noise=1, hidden=0.1)
    assert fc.Whitening().fit(X - X.mean(axis=1, keepdims=True), mask=observed).n_components_ == 7


def test_scaling_leaves_the_gaps_to_the_next_step():
    X, observed, _ = planted(500, 12, 2)
    scale = fc.Whitening("scale").fit(X, mask=observed)
    scaled = scale.transform(X, mask=observed)
    assert (np.isnan(scaled) == ~observed).all()
    assert np.nanvar(scaled, axis=0, ddof=1).mean() == pytest.approx(1, rel=1e-4)
    pca = fc.PCA(2).fit(scaled, mask=observed)
    joined = fc._model.as_model([scale, pca])
    assert_allclose(joined.encode(X, mask=observed).toarray(), pca.transform(scaled, mask=observed), atol=1e-9)


@pytest.mark.parametrize("n_factors", [3, 70])
def test_filling_gives_the_conditional_mean(n_factors):
    r = np.random.default_rng(0)
    imputer = Imputer(r.normal(size=80), r.normal(size=(n_factors, 80)), r.uniform(0.5, 2, 80))
    rows = np.where(r.random((30, 80)) < 0.3, np.nan, r.normal(size=(30, 80)))
    rows[:10] = np.where(np.isnan(rows[0]), np.nan, r.normal(size=(10, 80)))
    covariance = imputer.factors.T @ imputer.factors + np.diag(imputer.noise)
    for row, filled in zip(rows, imputer.fill(rows), strict=True):
        seen = ~np.isnan(row)
        pull = np.linalg.solve(covariance[np.ix_(seen, seen)], (row - imputer.mean)[seen])
        assert_allclose(filled, imputer.mean + covariance[:, seen] @ pull, atol=1e-9)


def test_a_stored_model_fills_in_as_the_estimator_does(tmp_path):
    X, observed, _ = planted(400, 10, 3)
    whitening = fc.Whitening().fit(X, mask=observed)
    white = whitening.transform(X, mask=observed)
    dictionary = fc.DictionaryLearning(8, coder=fc.OMP(2), max_epochs=1, random_state=0).fit(white)
    fc.save([whitening, dictionary], tmp_path / "model.safetensors")
    assert_allclose(
        fc.load(tmp_path / "model.safetensors").encode(X, mask=observed).toarray(), dictionary.transform(white)
    )


def test_nan_that_the_mask_does_not_hide_is_refused():
    X, observed, _ = planted(100, 5, 2)
    X[3, 1], observed[3, 1] = np.nan, True
    with pytest.raises(fc.InputError, match="NaN in row 3, column 1"):
        fc.PCA(2).fit(X, mask=observed)
