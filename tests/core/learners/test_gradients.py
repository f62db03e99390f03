"""Each objective that is followed downhill: its gradient, and its sum over blocks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import featcore as fc
from featcore._engine import ArrayRows
from featcore._engine.blocks import all_blocks
from featcore._engine.engine import ThreadEngine
from featcore._engine.training import train
from featcore._learners.descent import problem as problems
from oracles import autoencoder_objective, mixture

pytestmark = pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")  # a few iterations are enough here

RAW = mixture(0, 20_000, 4, 2)[0]
# Sorted, so that each block has mean activations of its own.
X = 0.1 + 0.8 * (RAW[np.argsort(RAW[:, 0])] - RAW.min()) / np.ptp(RAW)


def autoencoder(widths, activation, **arguments):
    return fc.SparseAutoencoder(widths, activation=activation, weight_decay=0.01, max_iter=3, **arguments)


KL, L1 = {"penalty": "kl", "rho": 0.1, "beta": 0.3}, {"penalty": "l1", "alpha": 0.02}
AUTOENCODERS = [
    autoencoder(3, "identity"),
    autoencoder(4, "sigmoid", bias=False),
    autoencoder(4, "relu", tied=True, output_activation="relu"),
    autoencoder(8, "sigmoid", **KL),
    autoencoder(8, "sigmoid", **KL, output_activation="sigmoid"),
    autoencoder(8, "sigmoid", **KL, output_activation="sigmoid", tied=True),
    autoencoder(8, "sigmoid", **KL, tied=True),
    autoencoder(8, "sigmoid", **L1),
    autoencoder(8, "relu", **L1),
    autoencoder(8, "relu", **L1, tied=True),
    autoencoder(8, "identity", **L1, tied=True, bias=False),
    autoencoder(9, "relu", penalty="topk", k=2),
    autoencoder(9, "identity", penalty="topk", k=3, tied=True),
    autoencoder(9, "sigmoid", penalty="topk", k=3),
    autoencoder((5, 3), "sigmoid", **KL),
    autoencoder((7, 5, 3), "relu", **L1, tied=True),
    autoencoder((9, 7), "relu", penalty="topk", k=3),
]
ESTIMATORS = [
    fc.ICA(max_iter=3),
    fc.ICA(3, reduce=False, smoothing=0.2, max_iter=3),
    fc.ICA(4, solver="gradient", max_iter=3),
    fc.RICA(3, max_iter=3),
    fc.RICA(10, max_iter=3),
    fc.RICA(10, unit_rows=False, max_iter=3),
    *AUTOENCODERS,
]


def part_way(estimator, rows):
    """The last phase's learner and its parameters, after a few iterations."""
    engine = ThreadEngine(ArrayRows.of(rows), 1)
    phases = estimator.set_params(random_state=0).make_learner(engine.rows)
    learner, state = phases.last(train(phases, engine))
    return learner, state["x"], engine


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_the_gradient_agrees_with_finite_differences(estimator):
    learner, x, _ = part_way(estimator, X[::100])
    problem, r = learner.problem, np.random.default_rng(1)
    average = problems.over_rows(problem, X[::100], 1)
    free = np.ones(len(x))
    if not getattr(estimator, "bias", True):
        parts = problem.weights(free)
        for bias in parts.code_biases + parts.output_biases:
            bias[:] = 0
    if isinstance(estimator, fc.SparseAutoencoder):  # a line search can end on a kink, and so can a bias of zero
        x = problem.moved(x, 0.01 * r.standard_normal(len(x)) * free)
    here = problem.evaluate(x, average)
    for way in r.standard_normal((5, len(x))) * free:
        if isinstance(estimator, fc.ICA):
            way = (way.reshape(problem.width, -1) - way.reshape(problem.width, -1).T).ravel()
        ahead, behind = (problem.evaluate(problem.moved(x, step * way), average) for step in (1e-7, -1e-7))
        assert (ahead.terms - behind.terms) @ here.signs / 2e-7 == pytest.approx(
            here.gradient @ way, rel=1e-4, abs=1e-7
        )
    assert np.linalg.norm(here.gradient) > 1e-4


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_any_blocking_gives_the_same_value_and_gradient(estimator):
    learner, x, engine = part_way(estimator, X)
    problem, blocks = learner.problem, all_blocks(X.shape)
    prepared = problem.prepare(X)
    whole = problem.evaluate(x, lambda summand: problems._sum(summand, [prepared], 1).means())
    uneven = np.split(prepared, [1, 1, 50, 12_345])
    assert len(blocks) > 2
    for average in (
        problems.over_blocks(problem, engine, blocks, learner.sample),
        lambda summand: problems._sum(summand, uneven, 1).means(),
    ):
        found = problem.evaluate(x, average)
        assert found.value == pytest.approx(whole.value, rel=1e-11)
        assert_allclose(found.gradient, whole.gradient, atol=1e-11)


@pytest.mark.parametrize("estimator", AUTOENCODERS, ids=repr)
def test_an_autoencoder_lowers_the_stated_objective_in_the_units_of_the_rows(estimator):
    rows = X[::40] * (1 if estimator.output_activation == "sigmoid" else 3)
    fitted = estimator.set_params(random_state=0).fit(rows)
    assert fitted.history_["objective"][-1] == pytest.approx(autoencoder_objective(rows, fitted), rel=1e-8)
    assert fitted.history_["objective"][-1] < fitted.history_["objective"][0]
