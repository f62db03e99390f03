"""Comparing models, scoring hidden entries, and keeping the best of several starts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import featcore as fc
from featcore._coding import most_alike
from oracles import planted, unit

RANDOM = np.random.default_rng(0)


def plain_matching(first, second):
    cosines, pairs = np.abs(unit(first) @ unit(second).T), []
    for _ in range(min(cosines.shape)):
        pairs.append(list(np.unravel_index(cosines.argmax(), cosines.shape)))
        cosines[pairs[-1][0]] = cosines[:, pairs[-1][1]] = -1
    return pairs


@pytest.mark.parametrize(("sizes", "offset"), [((1, 5), 0), ((150, 150), 0), ((200, 90), 0), ((120, 130), 3)])
def test_the_best_pair_goes_first(sizes, offset):
    first, second = (RANDOM.normal(size=(size, 6)) * RANDOM.uniform(0.1, 3, (size, 1)) + offset for size in sizes)
    found = fc.compare(first, second)
    assert found.pairs.tolist() == plain_matching(first, second)
    assert_allclose(
        found.cosines * found.signs, (unit(first)[found.pairs[:, 0]] * unit(second)[found.pairs[:, 1]]).sum(1)
    )


def test_what_recurs_is_gone_and_is_new():
    atoms = unit(RANDOM.normal(size=(12, 64)))
    first, second = fc.Model(atoms[:8], fc.OMP(1)), fc.Model(-atoms[:2:-1] * 3, fc.OMP(1))
    found = fc.compare(first, second)
    assert sorted(found.recurring.tolist()) == [[at, 11 - at] for at in range(3, 8)]
    assert (found.gone.tolist(), found.new.tolist()) == ([0, 1, 2], [0, 1, 2, 3])
    positive = [fc.Model(each.atoms, fc.OMP(1, positive=True)) for each in (first, second)]
    assert len(fc.compare(*positive).recurring) == 0


def test_atoms_are_compared_in_the_inputs_space_and_by_their_columns_names():
    X = pd.DataFrame(RANDOM.normal(size=(500, 4)) * [9, 5, 2, 1], columns=list("abcd"))
    assert_allclose(fc.compare(fc.PCA().fit(X), fc.PCA().fit(X[list("dcab")])).cosines, 1)
    whitening, atoms = fc.Whitening("pca").fit(X.to_numpy()), RANDOM.normal(size=(6, 4))
    assert_allclose(fc.compare(atoms, [whitening, fc.Model(atoms @ whitening.components_.T, fc.OMP(1))]).cosines, 1)
    with pytest.raises(fc.InputError, match="only one of them has 'a'"):
        fc.compare(fc.PCA().fit(X), fc.PCA().fit(X.rename(columns={"a": "z"})))
    with pytest.raises(fc.InputError, match="4 features, and the second 3"):
        fc.compare(atoms, atoms[:, :3])


@pytest.mark.parametrize("signed", [True, False])
def test_nearest_atoms(signed):
    atoms = unit(RANDOM.normal(size=(1_100, 8)))
    cosines = atoms @ atoms.T
    np.fill_diagonal(cosines, 0)
    nearest, found = most_alike(atoms, None, 4, signed)
    assert_allclose(found, np.take_along_axis(cosines, nearest, 1))
    assert_allclose(np.abs(found), -np.sort(-np.abs(cosines) if signed else -cosines)[:, :4], atol=1e-6)


def test_the_hidden_score_runs_from_minus_one_to_zero():
    X, atoms = planted(0, 500, 40, 30, 2)
    assert fc.hidden_score(fc.Model(atoms, fc.OMP(2)), X) > -0.01
    assert fc.hidden_score(fc.Model(np.eye(40), fc.OMP(40)), X) == pytest.approx(
        -1, abs=0.01
    )  # which reconstructs perfectly
    with pytest.raises(fc.InputError, match="all the same"):
        fc.hidden_score(fc.Model(atoms, fc.OMP(2)), 0 * X)


@pytest.mark.parametrize("method", ["zca", "pca", "scale"])
def test_entries_are_hidden_before_whitening(method):
    X, atoms = planted(0, 800, 20, 30, 3, snr=20)
    whitening = fc.Whitening(method, center=False).fit(X)
    whitened = [whitening, fc.Model(unit(atoms @ whitening.components_.T), fc.OMP(3))]
    assert fc.hidden_score(whitened, X) == pytest.approx(fc.hidden_score(fc.Model(atoms, fc.OMP(3)), X), abs=1e-3)


def test_a_grid_search_finds_the_planted_sparsity():
    X = planted(0, 3_000, 20, 30, 3, snr=20)[0]
    learner = fc.DictionaryLearning(30, coder=fc.OMP(1), max_epochs=20, random_state=0)
    search = GridSearchCV(learner, {"coder__n_nonzero": [1, 3, 12]}, scoring=fc.hidden_score, cv=2).fit(X)
    assert search.best_params_ == {"coder__n_nonzero": 3}
    assert search.best_estimator_.hidden_score(X) == fc.hidden_score(search.best_estimator_, X)


def test_a_grid_search_finds_the_rank_in_a_pipeline():
    X = RANDOM.normal(size=(900, 3)) @ RANDOM.normal(size=(3, 20)) + RANDOM.normal(size=(900, 20)) * 0.3 + 50
    pipeline = make_pipeline(fc.Whitening("scale"), fc.PCA())
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 3, 10, 20]}, scoring=fc.hidden_score, cv=2).fit(X)
    assert search.best_params_ == {"pca__n_components": 3}


def test_the_best_start_is_kept_and_the_first_is_the_usual_one():
    X, arguments = RANDOM.normal(size=(600, 16)), {"coder": fc.Lasso(), "max_epochs": 3, "random_state": 1}
    once = fc.DictionaryLearning(10, **arguments).fit(X)
    with pytest.warns(fc.FeatcoreWarning, match="The 4 starts disagree"):
        best = fc.DictionaryLearning(10, n_init=4, **arguments).fit(X)
    assert best.init_objectives_[0] == once.history_["held_out_objective"][-1] and best.coder_ == once.coder_
    assert len(set(best.init_objectives_)) == 4
    assert best.history_["held_out_objective"][-1] == best.init_objectives_.min()
    assert np.flatnonzero(best.init_agreement_ == 1).tolist() == [best.init_objectives_.argmin()]
    assert "n_init" not in once.to_model().settings["learner"] and best.to_model().settings["learner"]["n_init"] == 4
    best.partial_fit(X)


def test_starts_that_agree_give_no_warning():
    found = fc.DictionaryLearning(8, coder=fc.OMP(2), n_init=3, random_state=0).fit(
        planted(0, 2_000, 16, 8, 2, snr=30)[0]
    )
    assert_array_equal(found.init_agreement_, 1)


def test_starts_that_could_not_differ_are_refused():
    X = RANDOM.normal(size=(50, 4))
    with pytest.raises(fc.InputError, match="n_init needs init='rows'"):
        fc.DictionaryLearning(4, init="dct", n_init=2).fit(X)
    with pytest.raises(fc.InputError, match="one start"):
        fc.DictionaryLearning(4, n_init=2).partial_fit(X)
