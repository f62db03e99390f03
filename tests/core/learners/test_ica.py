"""ICA and RICA."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

import featcore as fc
from featcore._engine import sampling
from oracles import amari, mixture, rica_objective, unit


def best_correlations(sources, found):
    return np.abs(np.corrcoef(sources.T, found.T)[: sources.shape[1], sources.shape[1] :]).max(axis=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_peaked", "n_flat"), [(8, 0), (0, 8), (5, 5)])
def test_peaked_and_flat_sources_are_unmixed_as_well_as_by_fastica(n_peaked, n_flat, dtype):
    X, mixing, _ = mixture(0, 20_000, n_peaked, n_flat)
    ica = fc.ICA(random_state=0).fit((X + 5).astype(dtype))
    peer = FastICA(random_state=0, tol=1e-8).fit(X)
    assert amari(ica.components_, mixing) < min(1.1 * amari(peer.components_, mixing), 0.01)
    assert_allclose(ica.rotation_ @ ica.rotation_.T, np.eye(len(mixing)), atol=1e-10)
    sources = ica.transform((X + 5).astype(dtype))
    assert sources.dtype == dtype
    assert_allclose(np.cov(sources.T), np.eye(len(mixing)), atol=1e-4)
    assert_allclose(sources @ ica.mixing_.T + ica.mean_, X + 5, atol=1e-3)
    assert_allclose(ica.inverse_transform(sources), X + 5, atol=1e-3)


def test_the_textbook_solver_finds_the_same_peaked_sources_and_names_its_limit():
    X = mixture(1, 10_000, 6)[0]
    slow, fast = (fc.ICA(solver=solver, random_state=0).fit(X) for solver in ("gradient", "picard"))
    assert_allclose(slow.mixing_, fast.mixing_, atol=2e-3)
    with pytest.warns(fc.FeatcoreWarning, match="flatter than a Gaussian"):
        fc.ICA(solver="gradient", random_state=0).fit(mixture(1, 10_000, 2, 3)[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_average_referenced_channels_give_as_many_sources_as_there_are(dtype):
    X, _, sources = mixture(2, 10_000, 3, n_features=4)
    X = (X - X.mean(axis=1, keepdims=True)).astype(dtype)
    found = fc.ICA(random_state=0).fit_transform(X)
    assert found.shape == (10_000, 3)
    assert best_correlations(sources, found).min() > 0.99
    with pytest.warns(fc.FeatcoreWarning, match="only 3 directions"):
        assert fc.ICA(4, random_state=0).fit(X).n_components_ == 3


def test_a_rectangular_rotation_finds_faint_sources_that_pca_would_drop():
    r = np.random.default_rng(0)
    sources = r.laplace(size=(20_000, 2))
    X = np.hstack([0.1 * sources, r.standard_normal((20_000, 4))]) @ np.linalg.qr(r.standard_normal((6, 6)))[0]
    ica = fc.ICA(2, reduce=False, random_state=0).fit(X)
    assert best_correlations(sources, ica.transform(X)).min() > 0.99
    assert_allclose(ica.rotation_ @ ica.rotation_.T, np.eye(2), atol=1e-10)
    assert best_correlations(sources, fc.ICA(2, random_state=0).fit_transform(X)).max() < 0.1


def test_sources_have_one_order_and_sign_whatever_the_seed():
    X = mixture(3, 10_000, 3, 2)[0]
    first, second = (fc.ICA(random_state=seed).fit(X).mixing_ for seed in (0, 1))
    assert_allclose(first, second, atol=1e-3)
    assert (np.diff(np.linalg.norm(first, axis=0)) < 0).all()


def test_a_sample_finds_the_sources_so_that_few_passes_are_needed():
    X, mixing, _ = mixture(0, 100_000, 32, 32)
    ica = fc.ICA(random_state=0).fit(X.astype(np.float32))
    assert amari(ica.components_, mixing) < 0.003
    assert 1 <= (np.diff(ica.history_["rows"]) == len(X)).sum() <= 6


def test_rows_beyond_the_sample_lead_to_the_same_answer(monkeypatch):
    X = mixture(4, 150_000, 3, 2)[0]
    X = X[np.argsort(X[:, 0])]
    whole = fc.ICA(random_state=0).fit(X)
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**15)
    staged = [fc.ICA(tol=1e-5, random_state=0, n_jobs=threads).fit(X) for threads in (1, 3)]
    assert_allclose(staged[0].mixing_, whole.mixing_, atol=1e-3)
    assert_array_equal(staged[0].components_, staged[1].components_)


@pytest.mark.parametrize(("values", "tol"), [(2**24, "1e-05"), (2**12, "0.0001")])
def test_the_default_tolerance_is_looser_where_an_iteration_costs_a_pass(monkeypatch, values, tol):
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", values)
    with pytest.warns(ConvergenceWarning, match=f"tol is {tol}"):
        fc.ICA(max_iter=2, random_state=0).fit(mixture(0, 5_000, 6)[0])


@pytest.mark.parametrize("estimator", [fc.ICA(), fc.RICA(7, tol=1e-9)], ids=repr)
@pytest.mark.parametrize("scale", [2.0**-40, 2.0**40])
def test_the_scale_of_the_rows_changes_nothing_else(estimator, scale):
    X = mixture(5, 3_000, 4)[0].astype(np.float32)
    expected = estimator.set_params(random_state=0).fit_transform(X)
    found = estimator.fit_transform(X * scale)
    assert_allclose(found / (scale if isinstance(estimator, fc.RICA) else 1), expected, atol=2e-2)


@pytest.mark.parametrize("estimator", [fc.ICA(max_iter=2), fc.RICA(max_iter=2)], ids=repr)
def test_stopping_early_is_said(estimator):
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 iterations.*max_iter"):
        assert not estimator.fit(mixture(0, 5_000, 6)[0]).converged_


@pytest.mark.parametrize("white", [True, False])
@pytest.mark.parametrize("n_components", [4, 6, 15])
def test_rica_reaches_a_minimum_of_its_stated_objective(n_components, white):
    X = mixture(6, 3_000, 6)[0]
    X = fc.Whitening().fit_transform(X) if white else X + 1
    rica = fc.RICA(n_components, tol=1e-8, random_state=0).fit(X)
    W, r = rica.components_, np.random.default_rng(0)
    assert_allclose(np.linalg.norm(W, axis=1), 1)
    least = rica_objective(X, W, rica.alpha_)
    assert rica.history_["objective"][-1] == pytest.approx(least)
    assert all(rica_objective(X, unit(W + 0.01 * r.standard_normal(W.shape)), rica.alpha_) > least for _ in range(20))
    assert_allclose(rica.transform(X), X @ W.T, atol=1e-10)
    if n_components >= 6 and white:
        assert_allclose(rica.inverse_transform(rica.transform(X)), X, atol=1e-8)


def test_square_rica_on_white_rows_becomes_ica_as_alpha_falls():
    X, mixing, _ = mixture(7, 10_000, 6)
    whitening = fc.Whitening(epsilon=0).fit(X)
    W = fc.RICA(alpha=0.003, tol=1e-8, random_state=0).fit(whitening.transform(X)).components_
    assert_allclose(W @ W.T, np.eye(6), atol=1e-3)
    assert amari(W, whitening.transform(mixing.T + whitening.mean_).T) < 0.015


def test_rica_keeps_its_filters_out_of_directions_that_hold_nothing():
    X = mixture(8, 3_000, 6)[0]
    X = fc.Whitening().fit_transform(X - X.mean(axis=1, keepdims=True)).astype(np.float32)
    assert_allclose(fc.RICA(12, random_state=0).fit(X).components_.sum(axis=1), 0, atol=1e-5)


def test_rica_says_when_alpha_has_taken_its_filters():
    with pytest.warns(fc.FeatcoreWarning, match="let go of . of 4 directions. Try alpha=0"):
        fc.RICA(alpha=500, unit_rows=False, random_state=0).fit(mixture(0, 2_000, 4)[0])


@pytest.mark.parametrize("estimator", [fc.ICA(), fc.RICA(), fc.SparseAutoencoder()], ids=repr)
@pytest.mark.parametrize(
    ("rows", "message"),
    [(np.zeros((50, 3)), "same|vary|zero"), (np.where(np.eye(50, 3), np.nan, 1), "NaN"), (np.ones((0, 3)), "0 sample")],
    ids=["blank", "nan", "empty"],
)
def test_rows_that_teach_nothing_are_refused(estimator, rows, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(rows)
