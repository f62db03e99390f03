import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from sklearn.base import clone

import featcore as fc
from oracles import best_shifts, planted_waveforms

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture(scope="module")
def small():
    return planted_waveforms(0, 12_000, count=2, size=24, rate=0.004, snr=20)


def learner(**keys):
    return fc.ConvolutionalDictionary(**{"n_components": 2, "size": 24, "random_state": 0, "max_epochs": 8} | keys)


@pytest.mark.slow
def test_planted_waveforms_are_found_in_nine_draws_of_ten():
    least = []
    for seed in range(10):
        x, waveforms = planted_waveforms(seed, 60_000, rate=0.003)
        least.append(
            best_shifts(waveforms, fc.ConvolutionalDictionary(5, 64, random_state=seed).fit(x).components_).min()
        )
    assert sorted(least)[1] >= 0.98


def test_defaults_follow_the_scale_and_the_baseline(small):
    x, waveforms = small
    plain = learner().fit(x)
    assert plain.baseline_ == ()
    assert best_shifts(waveforms, plain.components_).min() > 0.99
    drifting = learner().fit(1e-5 * (x + 300 + 3 * np.sin(np.arange(len(x)) / 500)))
    assert drifting.baseline_ == (48,)
    assert drifting.alpha_ == pytest.approx(1e-5 * plain.alpha_, rel=0.1)
    assert best_shifts(waveforms, drifting.components_).min() > 0.98


def test_threads_do_not_change_the_bits(small):
    assert_array_equal(*(learner(n_jobs=n, max_epochs=3).fit(small[0]).components_ for n in (1, 3)))


def test_an_atom_at_the_edge_moves_to_the_middle_and_an_idle_one_is_replaced(small):
    x, waveforms = small
    start = np.zeros((2, 48))
    start[0, 32:], start[1] = waveforms[0, :16], np.resize([1, -1], 48)
    fitted = learner(size=48, init=start, max_epochs=30).fit(x)
    assert best_shifts(waveforms, fitted.components_).min() > 0.98
    assert_allclose(np.square(fitted.components_) @ np.arange(48), 23.5, atol=6)
    assert fitted.n_replaced_ >= 1


def test_images_with_channels_and_of_several_sizes():
    rng = np.random.default_rng(0)
    atoms = rng.standard_normal((2, 5, 5, 3))
    atoms /= np.linalg.norm(atoms.reshape(2, -1), axis=1)[:, None, None, None]
    images = [
        sum(signal.convolve(1.0 * (rng.random((*shape, 1)) < 0.01), atom) for atom in atoms)
        for shape in [(60, 50), (40, 150)]
    ]
    fitted = learner(size=7, positive=True, max_epochs=15).fit(images)
    assert fitted.components_.shape == (2, 7, 7, 3)
    assert all(max(signal.correlate(each, atom).max() for each in fitted.components_) > 0.98 for atom in atoms)
    codes = fitted.transform(images)
    assert codes[1].shape == (2, 38, 148)
    assert codes[1].data.min() > 0
    assert np.square(fitted.inverse_transform(codes)[1] - images[1]).sum() < 0.15 * np.square(images[1]).sum()


def test_a_saved_model_gives_the_same_codes(small, tmp_path):
    x = np.column_stack([small[0], 2 - small[0]])
    fitted = clone(learner(max_epochs=2)).fit(x)
    fitted.save(tmp_path / "model.safetensors")
    model = fc.load(tmp_path / "model.safetensors")
    assert model.id == fitted.to_model().id == pickle.loads(pickle.dumps(fitted)).to_model().id
    assert_array_equal(model.encode(x).toarray(), fitted.transform(x).toarray())
    with pytest.raises(fc.InputError, match="check their units"):
        model.encode(1e4 * x)
    x[6000:6100] *= 1e3  # an artefact is no change of units
    assert model.encode(x, tol=0.1).nnz > 0
    with pytest.raises(fc.InputError, match="a model of rows or patches"):
        fc.export(model, tmp_path / "model.npz")


def test_the_seventh_format_opens():
    model = fc.load(FIXTURES / "v7" / "convolutional.safetensors")
    assert (model.size, model.n_channels, model.positive, model.baseline, model.level) == ((2,), 2, True, (8,), 10)
    x = np.full((8, 2), 3.0)
    x[4, 0], x[5, 1] = 9, 11
    assert_allclose(model.encode(x).toarray(), [[0, 0, 0, 0, 9, 0, 0]], atol=1e-6)


def test_an_alpha_off_scale_gets_a_value(small):
    with pytest.warns(fc.FeatcoreWarning, match=r"all codes are zero.*Try alpha=0\.2"):
        learner(alpha=50, max_epochs=1).fit(small[0])


@pytest.mark.parametrize(
    ("keys", "x", "words"),
    [
        ({}, np.zeros(500), "blank"),
        ({}, np.full(500, 7.0), "blank"),
        ({}, [], "empty"),
        ({}, np.arange(10.0), "an atom is"),
        ({}, [np.ones((99, 2)), np.ones((99, 3))], "axes or channels differ"),
        ({"baseline": 5}, np.arange(500.0), "shorter than an atom"),
        ({"baseline": 100}, np.arange(5000.0), "the limit is 4 times"),
        ({"init": np.ones((3, 24))}, np.arange(500.0), r"init must have the shape \(2, 24\)"),
        ({"n_components": 2_000}, np.arange(500.0), "use fewer or smaller"),
    ],
)
def test_refusals(keys, x, words):
    with pytest.raises(fc.InputError, match=words):
        learner(**keys).fit(x)


def test_an_artefact_shapes_neither_the_defaults_nor_the_atoms(small):
    x, waveforms = small[0] + np.sin(np.arange(12_000) / 500), small[1]
    clean = learner(max_epochs=0.1).fit(x)
    x[5000:5400] += np.random.default_rng(0).normal(0, 20, 400)
    with pytest.warns(fc.FeatcoreWarning, match="as artefacts do"):
        fitted = learner().fit(x)
    assert (fitted.alpha_, fitted.baseline_) == (pytest.approx(clean.alpha_, rel=0.1), clean.baseline_)
    assert best_shifts(waveforms, fitted.components_).min() > 0.98


def test_a_narrow_matrix_is_a_recording(small):
    assert learner(size=8, max_epochs=0.1).fit(np.outer(small[0][:2000], np.ones(12))).components_.shape == (2, 8, 12)
