"""Dictionaries whose steps are all shared, and the top-k autoencoder's sparse step."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
from featcore._base import memory
from featcore._engine import ArrayRows, merge_tree
from featcore._learners.autoencoder.architecture import InputMoments, Scaling
from featcore._learners.autoencoder.sparse_problem import SparseProblem
from featcore._learners.descent import over_rows
from featcore._learners.dictionary import estimator as dictionary_estimator
from featcore._learners.dictionary.schedule import Schedule
from oracles import n_found, planted, planted_parts, unit

pytestmark = pytest.mark.filterwarnings("ignore:The autoencoder did not converge")


def test_the_limits_on_size_are_named(monkeypatch):
    X = np.ones((4, 4_096), np.float32)
    monkeypatch.setattr(memory, "usable_memory", lambda: 2**33)
    for estimator in (fc.DictionaryLearning(2**18), fc.SparseAutoencoder(2**16, penalty="topk")):
        with pytest.raises(fc.InputError, match=r"need about \d+\.\d GiB.*may use 8\.0"):
            estimator.fit(X)
    monkeypatch.setattr(memory, "usable_memory", lambda: 2**37)
    assert fc.DictionaryLearning(2**18).make_learner(ArrayRows(X)).rules.diagonal
    assert fc.SparseAutoencoder(2**16, penalty="topk").make_learner(ArrayRows(X)).architecture.widths == (2**16,)
    with pytest.raises(fc.InputError, match="the limit is 262,144"):
        fc.DictionaryLearning(2**18 + 1).fit(X)
    for arguments in ({"update": "ridge"}, {"batch_size": "full"}):
        with pytest.raises(fc.InputError, match=r"20,000 × 20,000 matrix.*their defaults"):
            fc.DictionaryLearning(20_000, **arguments).fit(X)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_steps_that_never_use_the_sample_recover_planted_atoms(is_sorted, monkeypatch):
    monkeypatch.setattr(dictionary_estimator, "MAX_QUADRATIC_ATOMS", 0)
    monkeypatch.setattr(Schedule, "is_wide", True)
    X, atoms = planted(0, 6_000, snr=20)
    X = X[np.argsort(np.abs(X @ atoms.T).argmax(axis=1))] if is_sorted else X
    fitted = fc.DictionaryLearning(50, coder=fc.OMP(3, rounds=3), random_state=0).fit(X.astype(np.float32))
    assert n_found(atoms, fitted.components_) >= 48


@pytest.mark.slow
def test_nothing_in_a_wide_fit_is_atoms_by_atoms():
    X = np.random.default_rng(0).standard_normal((90_000, 32), np.float32)
    estimator = fc.DictionaryLearning(70_000, coder=fc.OMP(2, rounds=1), max_epochs=1, random_state=0)
    estimator.fit(X[:10])
    tracemalloc.start()
    state = estimator.fit(X)._state
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**28
    assert sum(each.nbytes for each in state.values()) < 2 * state["atoms"].nbytes
    assert estimator.history_["n_nonzero"][-1] > 1


@pytest.mark.parametrize("n_rows", [5, 700, 2_900])
@pytest.mark.parametrize("activation", ["relu", "identity"])
def test_the_sparse_gradient_is_the_dense_one(activation, n_rows):
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, 20))
    learner = fc.SparseAutoencoder(1_100, penalty="topk", k=3, activation=activation).make_learner(ArrayRows(X))
    scaling = Scaling(np.zeros(20), 1.0, 1.0, np.zeros(20))
    problem = SparseProblem(learner.architecture, InputMoments(learner.sample, (), None), scaling)
    x = problem.first(X, random) + 0.01 * random.standard_normal(2 * 1_100 * 20 + 1_120)
    loss, flat = over_rows(problem, X, 1)(lambda rows: problem._loss_and_gradient(x, None, rows))
    *matrices, biases = over_rows(problem, X, 2)(problem._passes(x).downhill)[:3]
    whole = [
        [merge_tree([0 * each.table[0], *(each.data[a:b, None] * each.table[each.indices[a:b]])]) for a, b in spans]
        for each in matrices
        for spans in [zip(each.indptr[:-1], each.indptr[1:], strict=True)]
    ]
    assert_allclose(-np.append(whole, biases), flat, atol=1e-10)
    assert problem.value(x, over_rows(problem, X, 1)) == pytest.approx(loss)


@pytest.mark.slow
def test_a_wide_autoencoder_has_the_same_bits_on_any_threads_and_scales_with_its_rows():
    X = planted_parts(0, 3_000, 32, 64)[0].astype(np.float32)
    one, three, scaled = (
        fc.SparseAutoencoder(1_100, penalty="topk", k=4, max_epochs=10, random_state=0, n_jobs=n).fit(rows)
        for n, rows in [(1, X), (3, X), (1, X * 2.0**-40)]
    )
    assert_array_equal(one.components_, three.components_)
    assert_allclose(scaled.components_, one.components_, atol=1e-5)
    assert_allclose(np.linalg.norm(one.components_, axis=1), 1, atol=1e-5)
    assert one.history_["objective"][-1] < 0.8 * one.history_["objective"][0]
    assert -one.score(X) / 2 == pytest.approx(
        0.9 * one.history_["training_objective"][-1] + 0.1 * one.history_["objective"][-1], rel=0.03
    )


@pytest.mark.slow
def test_a_wide_autoencoder_recovers_planted_parts_beside_an_offset_and_a_constant_feature():
    X, atoms = planted_parts(0, 400_000, 96, 1_100)
    X = np.hstack([X + 1_000, np.ones((len(X), 1))]).astype(np.float32)
    fitted = fc.SparseAutoencoder(1_100, penalty="topk", k=4, max_epochs=4, random_state=0).fit(X)
    assert np.mean((atoms @ unit(fitted.components_[:, :-1]).T).max(axis=1) > 0.95) > 0.9
