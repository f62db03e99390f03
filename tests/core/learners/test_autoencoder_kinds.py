"""BatchTopK, JumpReLU, nested dictionaries, and autoencoders that start from another model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
from featcore._coding import subtract_sparse
from featcore._engine import ArrayRows
from featcore._learners.autoencoder.architecture import InputMoments, Scaling
from featcore._learners.autoencoder.sparse_problem import SparseProblem
from featcore._learners.descent import over_rows
from oracles import n_found, planted, planted_parts, unit

pytestmark = pytest.mark.filterwarnings("ignore:The autoencoder did not converge")

X, PARTS = planted_parts(0, 20_000, 32, 48)
X = X.astype(np.float32)
SIGNED, ATOMS = planted(0, 8_000, 24, 32, 3, snr=30)


def autoencoder(*size, **arguments):
    return fc.SparseAutoencoder(*size, **{"max_epochs": 10, "random_state": 0} | arguments)


def left(fitted, rows):
    return -fitted.score(rows) / rows.var(axis=0).sum()


@pytest.mark.parametrize("nested", [None, (4, 11)])
@pytest.mark.parametrize("activation", ["relu", "signed"])
@pytest.mark.parametrize("penalty", ["topk", "batchtopk", "jumprelu"])
def test_the_gradient_is_that_of_the_definition(penalty, activation, nested):
    random = np.random.default_rng(0)
    rows = random.standard_normal((100, 9))
    learner = autoencoder(20, penalty=penalty, k=3, activation=activation, nested=nested).make_learner(ArrayRows(rows))
    scaling = Scaling(np.zeros(9), 1.0, 1.0, np.zeros(9))
    problem = SparseProblem(learner.architecture, InputMoments(learner.sample, (), None), scaling)
    x = problem.first(rows, random)
    x *= random.uniform(0.8, 1.2, len(x))

    def loss(x):
        weights = problem.weights(x)
        inputs = rows @ weights.encoding[0].T + weights.code_biases[0]
        scores = np.abs(inputs) if activation == "signed" else inputs
        if penalty == "jumprelu":
            kept = scores > weights.thresholds[0]
        else:
            least = np.sort(scores, axis=1)[:, -3, None] if penalty == "topk" else np.sort(scores, axis=None)[-300]
            kept = (scores >= least) & (scores > 0)
        made = ((inputs * kept)[:, :size] @ weights.decoding[0][:size] for size in (*(nested or ()), 20))
        return np.mean([np.square(rows - weights.output_biases[0] - each).sum() for each in made]) / 2 / len(rows)

    encoding, decoding, biases = over_rows(problem, rows, 1)(problem._passes(x).downhill)[:3]
    subtract_sparse(first := np.zeros((20, 9)), *encoding), subtract_sparse(second := np.zeros((20, 9)), *decoding)
    gradient = np.concatenate([first.ravel(), second.ravel(), -biases])
    expected = [(loss(x + step) - loss(x - step)) / 2e-7 for step in 1e-7 * np.eye(len(x))[: len(gradient)]]
    assert_allclose(gradient, expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", ["batchtopk", "jumprelu"])
def test_thresholds_give_k_on_average_and_find_the_parts(penalty, tmp_path):
    fitted = autoencoder(48, penalty=penalty, k=4, max_epochs=30).fit(X)
    counts = np.count_nonzero(codes := fitted.transform(X), axis=1)
    assert counts.mean() == pytest.approx(4, rel=0.05) and counts.std() > 0.5 and codes.min() == 0
    assert n_found(PARTS, fitted.components_) >= 42
    assert left(fitted, X) < 0.07
    assert_array_equal(fitted.transform(X[7:8]) != 0, codes[7:8] != 0)
    fitted.save(tmp_path / "model.safetensors")
    assert_array_equal(fc.load(tmp_path / "model.safetensors").encode(X).toarray(), codes)


@pytest.mark.slow
def test_jumprelu_trades_error_for_sparsity_by_alpha_in_the_units_of_the_rows():
    low, high, scaled = (
        autoencoder(48, penalty="jumprelu", alpha=alpha * scale**2).fit(X * scale)
        for alpha, scale in ((0.003, 1), (0.3, 1), (0.3, 64))
    )
    assert np.count_nonzero(low.transform(X)) > 1.3 * np.count_nonzero(high.transform(X))
    assert left(low, X) < left(high, X)
    assert_allclose(scaled.components_, high.components_, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", ["topk", "batchtopk", "jumprelu"])
def test_the_first_units_of_a_nested_dictionary_reconstruct_by_themselves(penalty):
    rows = X + 0.5 * X @ PARTS[:8].T.astype("f4") @ PARTS[:8].astype("f4")
    errors = []
    for nested in (None, (8, 24)):
        codes = (fitted := autoencoder(48, penalty=penalty, k=4, nested=nested).fit(rows)).transform(rows)
        codes[:, 8:] = 0
        errors.append(np.square(fitted.inverse_transform(codes) - rows).mean())
    assert errors[1] < 0.8 * errors[0]
    assert fitted.to_model().settings["learner"]["nested"] == [8, 24]


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [{"penalty": "batchtopk", "nested": [16]}, {"penalty": "jumprelu"}], ids=str)
def test_threads_make_no_difference_and_a_stream_comes_near(arguments):
    one, three = (autoencoder(48, k=4, n_jobs=count, **arguments).fit(X) for count in (1, 3))
    assert one.to_model().id == three.to_model().id
    stream = autoencoder(48, k=4, **arguments)
    for rows in np.split(X, 20):
        stream.partial_fit(rows)
    assert left(stream, X) < 1.5 * left(one, X) + 0.01
    assert np.count_nonzero(stream.transform(X)) / len(X) == pytest.approx(4, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", ["topk", "batchtopk", "jumprelu"])
def test_frozen_atoms_get_an_encoder_with_both_signs(penalty):
    dictionary = fc.Model(ATOMS * np.linspace(0.5, 2, 32)[:, None], fc.OMP(3))
    fitted = autoencoder(penalty=penalty, k=3, init=dictionary, freeze_atoms=True, max_epochs=40).fit(SIGNED)
    assert_array_equal(fitted.components_, dictionary.atoms)
    assert fitted.transform(SIGNED).min() < 0 and left(fitted, SIGNED) < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("how", ["fit", "partial_fit"])
def test_a_start_brings_its_whitening_with_it(how, tmp_path):
    rows = SIGNED * np.linspace(1, 3, 24) + 5
    white = fc.Whitening().fit(rows)
    fc.save(
        [white, fc.Model(unit(white.transform(ATOMS * np.linspace(1, 3, 24) + white.mean_)), fc.OMP(3))], tmp_path / "m"
    )
    fitted = getattr(autoencoder(penalty="topk", k=3, init=tmp_path / "m", freeze_atoms=True), how)(rows)
    assert_allclose(fitted.components_, unit(ATOMS * np.linspace(1, 3, 24)), atol=1e-6)
    assert left(fitted, rows) < 0.25


@pytest.mark.slow
@pytest.mark.parametrize("penalty", ["topk", "batchtopk", "jumprelu", "l1"])
def test_a_start_from_a_network_or_from_atoms_saves_the_training(penalty):
    trained = autoencoder(48, penalty="batchtopk", k=4, max_epochs=30).fit(X + 3)
    brief = {"penalty": penalty, "max_epochs": 1} | ({} if penalty == "l1" else {"k": 4})
    for init in (trained, fc.Model(PARTS * np.resize([1, -1], (48, 1)), fc.OMP(4))):
        fitted = autoencoder(init=init, **brief).fit(X + 3)
        assert (np.abs(np.vecdot(fitted.components_, fc.SparseAutoencoder(init=init)._init_model.atoms)) > 0.9).all()
        assert left(fitted, X + 3) < 0.7 * left(autoencoder(48, **brief).fit(X + 3), X + 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"penalty": "l1", "nested": [4]}, "nested needs penalty='topk' or"),
        ({"penalty": "topk", "nested": [4, 64]}, "size of 64, and there are only 32"),
        ({"penalty": "topk", "nested": [0]}, "each size in nested"),
        ({"penalty": "batchtopk", "tied": True}, "cannot go with tied"),
        ({"penalty": "jumprelu", "solver": "lbfgs"}, "cannot go with L-BFGS"),
        ({"penalty": "jumprelu", "k": 3, "alpha": 0.1}, "take one of them out"),
        ({"activation": "signed"}, "needs penalty"),
        ({"freeze_atoms": True}, "needs init"),
        ({"init": fc.Model(np.eye(32), fc.OMP())}, "name the penalty too"),
        ({"penalty": "matryoshka"}, "set nested="),
        (
            {"penalty": "jumprelu", "init": fc.Model.from_weights(*[np.eye(32), np.zeros(32)] * 2, threshold=1)},
            "give k",
        ),
        ({"penalty": "none", "init": fc.Model(np.eye(5), fc.OMP())}, "rows of 5 features, and these have 32"),
        (
            {"penalty": "none", "init": fc.Model(np.eye(32), fc.OMP()), "n_components": 8},
            "32 atoms, and n_components is 8",
        ),
        ({"penalty": "none", "init": "no such file"}, "no model at"),
    ],
)
def test_what_makes_no_sense_is_refused(arguments, message):
    with pytest.raises(fc.InputError, match=message):
        fc.SparseAutoencoder(**arguments).fit(X[:100])


@pytest.mark.parametrize("penalty", ["none", "kl"])
def test_frozen_atoms_keep_their_length_under_sigmoid_units(penalty):
    model = fc.Model(ATOMS, fc.OMP(3))
    fitted = autoencoder(penalty=penalty, init=model, freeze_atoms=True, max_epochs=1).fit(50 * SIGNED[:600])
    assert_allclose(fitted.components_, ATOMS, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("threshold", [0, -0.5])
def test_thresholds_that_start_at_zero_or_below_are_learned(threshold):
    model = fc.Model.from_weights(ATOMS.T, np.zeros(32), ATOMS, np.zeros(24), threshold=threshold)
    codes = autoencoder(penalty="jumprelu", k=3, init=model, max_epochs=2).fit_transform(SIGNED)
    assert np.count_nonzero(codes) / len(codes) == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"penalty": "jumprelu"}, "several layers"),
        ({"penalty": "topk", "nested": 2}, "several layers"),
        ({"freeze_atoms": True}, "one layer"),
        ({"bias": False}, "bias=False"),
    ],
)
def test_a_stack_as_the_start_is_refused_where_it_cannot_serve(arguments, message):
    stack = autoencoder((8, 4), activation="relu", max_epochs=1).fit(X[:300])
    with pytest.raises(fc.InputError, match=message):
        autoencoder(activation="relu", init=stack, **{"penalty": "none"} | arguments).fit(X[:300])


@pytest.mark.parametrize("how", ["fit", "partial_fit"])
def test_a_start_gives_its_k_its_id_and_its_hook(how):
    network = fc.Model.from_weights(PARTS.T, np.zeros(48), PARTS, np.zeros(32), k=7)
    network.settings["imported"] = {"hook_name": "resid"}
    for init in (fc.Model(PARTS, fc.OMP(7)), network):
        model = getattr(autoencoder(penalty="topk", init=init, max_epochs=1), how)(X[:300]).to_model()
        assert model.coder.encoder[0].k == 7 and model.settings["learner"]["init"] == init.id
    assert model.settings["imported"] == {"hook_name": "resid"}
