"""What each kind of autoencoder learns, and what it says when it cannot."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from sklearn.exceptions import ConvergenceWarning

import featcore as fc
from featcore._coding.network import Layer
from featcore._engine import sampling
from featcore._learners.descent import mini_batch
from oracles import forward, mixture, planted_parts, rica_objective, unit

PARTS, ATOMS = planted_parts(0, 6_000, 16, 24, 2)


def explained(fitted, X):
    return 1 + fitted.score(X) / X.var(axis=0, dtype=np.float64).sum()


def share_found(atoms, fitted):
    return ((atoms @ unit(fitted.components_).T).max(axis=1) > 0.95).mean()


@pytest.mark.parametrize("solver", ["lbfgs", "adam"])
@pytest.mark.parametrize("tied", [False, True])
def test_a_linear_one_spans_the_principal_subspace(solver, tied):
    r = np.random.default_rng(0)
    X = r.standard_normal((5_000, 8)) * [5, 4, 3, 1.5, 1, 1, 0.5, 0.1] @ np.linalg.qr(r.standard_normal((8, 8)))[0] + 9
    fitted = fc.SparseAutoencoder(3, activation="identity", tied=tied, solver=solver, random_state=0).fit(X)
    angles = linalg.subspace_angles(fitted.components_.T, fc.PCA(3).fit(X).components_.T)
    assert angles.max() < (1e-3 if solver == "lbfgs" else 0.03)


def test_a_tied_linear_l1_one_is_rica():
    X = fc.Whitening().fit_transform(mixture(0, 3_000, 5)[0]) * 3
    common = {"n_components": 5, "alpha": 0.4, "tol": 1e-9, "random_state": 0}
    ours = fc.SparseAutoencoder(**common, penalty="l1", activation="identity", tied=True, bias=False).fit(X)
    rica = fc.RICA(**common, unit_rows=False).fit(X)
    assert ours.history_["objective"][-1] == pytest.approx(rica_objective(X, ours.components_, 0.4), rel=1e-9)
    assert ours.history_["objective"][-1] == pytest.approx(rica.history_["objective"][-1], rel=1e-6)


@pytest.mark.parametrize("solver", ["lbfgs", "adam"])
@pytest.mark.parametrize(("rho", "least"), [(0.02, 0.4), (0.05, 0.8), (0.2, 0.9)])
def test_kl_brings_each_mean_activation_near_rho(rho, least, solver):
    fitted = fc.SparseAutoencoder(24, penalty="kl", rho=rho, solver=solver, random_state=0).fit(PARTS[:2_000])
    assert_allclose(fitted.transform(PARTS).mean(axis=0), rho, rtol=0.3)
    assert explained(fitted, PARTS) > least


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_kl_stack_is_not_smothered_by_its_default_decay():
    fitted = fc.SparseAutoencoder((32, 16), penalty="kl", max_iter=300, random_state=0).fit(PARTS[:2_000])
    assert explained(fitted, PARTS) > 0.7


@pytest.mark.slow
def test_top_k_recovers_a_planted_dictionary():
    X, atoms = planted_parts(0, 200_000)
    fitted = fc.SparseAutoencoder(256, penalty="topk", k=4, sparse_output=True, random_state=0).fit(X)
    assert share_found(atoms, fitted) >= 0.9
    assert_allclose(np.linalg.norm(fitted.components_, axis=1), 1, rtol=1e-5)
    codes = fitted.transform(X[:500])
    assert isinstance(codes, sparse.csr_array)
    assert np.diff(codes.indptr).max() == 4
    assert_allclose(codes.toarray(), forward(X[:500] - fitted.mean_, fitted.encoder_, ["relu"], 4), atol=1e-5)


@pytest.mark.slow
def test_l1_finds_parts_and_a_larger_alpha_is_sparser():
    fits = [fc.SparseAutoencoder(32, penalty="l1", alpha=alpha, random_state=0).fit(PARTS) for alpha in (None, 0.01)]
    assert share_found(ATOMS, fits[0]) >= 0.9
    assert np.count_nonzero(fits[0].transform(PARTS)) < np.count_nonzero(fits[1].transform(PARTS))


@pytest.mark.slow
def test_revival_puts_idle_units_to_work():
    X = planted_parts(1, 20_000, 32, 96, 2)[0]
    idle = []
    for revive in (True, False):
        fitted = fc.SparseAutoencoder(96, penalty="topk", k=2, revive=revive, random_state=0).fit(X)
        uses = np.count_nonzero(fitted.transform(X), axis=0)
        idle.append((uses < 0.1 * uses.mean()).sum())
        assert (fitted.n_revived_ > 0) == revive
    assert idle[0] < idle[1]


@pytest.mark.parametrize("k", [1, 3, 7])
def test_top_k_keeps_the_largest_and_a_tie_goes_to_the_first(k):
    values = np.random.default_rng(k).integers(1, 5, (200, 7)).astype(np.float32)
    kept = Layer(np.eye(7), np.zeros(7), "relu", k)(values).toarray()
    assert_array_equal(kept, values * (np.argsort(np.argsort(-values, kind="stable")) < k))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # the error creeps on toward zero
@pytest.mark.parametrize("steps", [{"max_iter": 800}, {"max_epochs": 600}], ids=str)
def test_fine_tuning_improves_a_stack(steps):
    turn = np.random.default_rng(0).uniform(-2, 2, (1_500, 2))
    X = np.hstack([np.sin(turn), np.cos(turn), turn])
    layered, tuned = (
        fc.SparseAutoencoder((8, 2), fine_tune=flag, **steps, random_state=0).fit(X) for flag in (False, True)
    )
    assert tuned.transform(X).shape == (1_500, 2)
    assert explained(tuned, X) > max(explained(layered, X), fc.PCA(2).fit(X).explained_variance_ratio_.sum())


@pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")
@pytest.mark.parametrize("steps", [{"max_iter": 30}, {"max_epochs": 10}], ids=str)
@pytest.mark.parametrize("penalty", [None, "kl", "l1", "topk"])
@pytest.mark.slow
def test_defaults_follow_the_scale_and_offset_of_the_rows(penalty, steps):
    estimator, X = fc.SparseAutoencoder(20, penalty=penalty, **steps, random_state=0), PARTS.astype(np.float64)
    expected = explained(estimator.fit(X), X)
    for moved in (X * 1e-9, X * 1e9, (X + 1e3).astype(np.float32)):
        assert explained(estimator.fit(moved), moved) == pytest.approx(expected, abs=0.03)
    assert expected > 0.2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("batch_size", [None, 140_000], ids=["windows", "map-reduce"])
def test_sorted_rows_beyond_the_sample_are_mixed_and_threads_change_nothing(batch_size, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)
    monkeypatch.setattr(mini_batch, "_WARM_UP", 1)
    X = np.vstack([planted_parts(seed, 160_000, 8, 4, 1)[0] for seed in (0, 1)])
    steps = {"batch_size": batch_size, "max_epochs": 20, "learning_rate": 0.1} if batch_size else {"max_epochs": 1}
    fits = [fc.SparseAutoencoder(12, penalty="topk", k=1, **steps, random_state=0, n_jobs=n).fit(X) for n in (1, 3)]
    assert_array_equal(fits[0].components_, fits[1].components_)
    assert min(explained(fits[0], X[:5_000]), explained(fits[0], X[-5_000:])) > 0.8


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"max_iter": 5}, ConvergenceWarning, "did not converge in 5 iterations"),
        ({"max_epochs": 3}, ConvergenceWarning, "still falling. Raise max_epochs"),
        ({"penalty": "l1", "alpha": 100.0}, fc.FeatcoreWarning, "next to none of the variance; leave alpha out"),
        ({"output_activation": "sigmoid", "tol": 0.01}, fc.FeatcoreWarning, "beyond what output_activation"),
    ],
    ids=str,
)
def test_a_poor_result_comes_with_advice(arguments, kind, message):
    with pytest.warns(kind, match=message):
        fc.SparseAutoencoder(8, **arguments, random_state=0).fit(PARTS[:2_000])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_components": ()}, "n_components"),
        ({"n_components": (8, 0)}, "each width"),
        ({"penalty": "l2"}, "penalty must be"),
        ({"k": 3}, "k needs penalty='topk'"),
        ({"penalty": "kl", "rho": 1}, "below 1"),
        ({"penalty": "kl", "activation": "relu"}, "from 0 to 1"),
        ({"n_components": 4, "penalty": "topk", "k": 5}, "layer of 4"),
        ({"max_iter": 5, "batch_size": 10}, "max_iter is for L-BFGS and batch_size is for Adam"),
        ({"n_components": 10**8}, "the limit is"),
    ],
    ids=str,
)
def test_impossible_arguments_are_refused(arguments, message):
    with pytest.raises(fc.InputError, match=message):
        fc.SparseAutoencoder(**arguments).fit(PARTS)
