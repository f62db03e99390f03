"""The paths that many atoms take: the lasso's shortlist, and learning from diagonal statistics."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
import oracles
from featcore._coding.prepared import PreparedCoder
from featcore._engine import sampling
from featcore._engine.blocks import merge_tree
from featcore._learners.dictionary import estimator as dictionary_estimator
from featcore._learners.dictionary import statistics
from oracles import n_found, planted, problem, unit


@pytest.fixture
def diagonal(monkeypatch):
    monkeypatch.setattr(dictionary_estimator, "MAX_QUADRATIC_ATOMS", 0)


def learn(X, n_components=50, mask=None, **arguments):
    arguments = {"coder": fc.OMP(3), "random_state": 0, **arguments}
    return fc.DictionaryLearning(n_components, **arguments).fit(X, mask=mask)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, {"positive": True}, {"l2": 0.1}], ids=str)
@pytest.mark.parametrize("kind", ["plain", "copies", "parallel", "integers", "masked"])
def test_the_lasso_is_optimal_among_many_atoms(kind, options, dtype):
    X, atoms = problem(0, 12, 48, 1_100)
    if kind == "copies":
        atoms[500:1000] = -atoms[:500]
    if kind == "parallel":
        atoms = unit(atoms[:1] + 0.1 * atoms)
        X = X + np.abs(X).sum(axis=1, keepdims=True) * atoms.mean(axis=0) / 2
    if kind == "integers":
        X, atoms = np.round(X), np.sign(atoms)
    X, atoms, seen = X.astype(dtype), atoms.astype(dtype), np.arange(48) < (36 if kind == "masked" else 48)
    alpha = (0.004 if kind == "parallel" else 0.05) * float(np.abs(X @ atoms.T).max())
    Z = fc.encode(X, atoms, fc.Lasso(alpha, **options), mask=None if seen.all() else seen).toarray()
    found = oracles.lasso_violation(X[:, seen].astype(float), atoms[:, seen].astype(float), Z, alpha, **options)
    assert np.max(found) < alpha * (2e-3 if dtype == np.float32 else 1e-8)
    assert np.count_nonzero(Z, axis=1).max() > 8


@pytest.mark.parametrize("cuts", [[], [0, 7, 7, 64], list(range(10, 100, 10))])
def test_pulls_are_the_gradient_however_rows_are_cut(cuts):
    X, atoms = problem(0, 100)
    Z = fc.encode(X, atoms, fc.Lasso(0.3)).toarray()
    mapper = statistics.StatisticsMapper(PreparedCoder(atoms, fc.Lasso(0.3)), has_missing=False, diagonal=True)
    found = merge_tree(mapper(block) for block in np.split(X, cuts))
    assert_allclose(found.sums.usage, np.square(Z).sum(axis=0), atol=1e-10)
    assert_allclose(found.sums.best_move * found.sums.usage[:, None], Z.T @ (X - Z @ atoms), atol=1e-10)
    assert found.objective(atoms) == pytest.approx(oracles.lasso_objective(X, atoms, Z, 0.3).mean())


@pytest.mark.parametrize("scale", [2.0**-60, 1.0, 2.0**60])
@pytest.mark.parametrize("coder", [fc.OMP(3), None], ids=str)
def test_diagonal_statistics_recover_planted_atoms(coder, scale, diagonal):
    X, atoms = planted(0, snr=20)
    assert n_found(atoms, learn((X * scale).astype(np.float32), coder=coder).components_) >= 49


def test_atoms_that_are_alike_do_not_overshoot_together(monkeypatch):
    X, settings = 3 + planted(0, 4_000, snr=20)[0], {"coder": fc.Lasso(0.1, l2=1.0), "max_epochs": 3}
    paired = learn(X, **settings).history_["held_out_objective"][-1]
    monkeypatch.setattr(dictionary_estimator, "MAX_QUADRATIC_ATOMS", 0)
    assert learn(X, **settings).history_["held_out_objective"][-1] < 1.02 * paired


def test_diagonal_statistics_keep_bounds_and_signs_and_take_holes(diagonal):
    X, atoms = planted(0, 3_000, n_features=24, n_atoms=30)
    mask = np.random.default_rng(1).random(X.shape) > 0.25
    assert n_found(atoms, learn(X, 30, mask, max_epochs=40).components_) >= 28
    bounds = np.linspace(0.5, 2, 30)
    found = learn(abs(X), 30, coder=fc.Lasso(0.1), max_norm=bounds, positive_atoms=True, max_epochs=3).components_
    assert found.min() >= 0
    assert (np.linalg.norm(found, axis=1) <= bounds * (1 + 1e-12)).all()


def test_a_stream_may_change_between_the_two_kinds_of_statistics(diagonal):
    X, atoms = planted(0, 24_000, n_features=12, n_atoms=16, n_nonzero=2, snr=30)
    model = fc.DictionaryLearning(16, coder=fc.OMP(2), random_state=0)
    for number, part in enumerate(np.split(X, 24)):
        model.set_params(batch_size="full" if number % 4 == 1 else "auto").partial_fit(part)
    assert n_found(atoms, model.components_) >= 15


def test_threads_do_not_change_a_bit_of_a_large_dictionary(monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)
    X = planted(0, 80_000, snr=20)[0].astype(np.float32)
    one, three = (learn(X, 1_100, max_epochs=1, n_jobs=n) for n in (1, 3))
    assert_array_equal(one.components_, three.components_)
    assert one._state["A"].shape == (1_100,)
