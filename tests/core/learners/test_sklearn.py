"""The estimators inside scikit-learn's own machinery."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import featcore as fc
from oracles import planted


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # the short runs are cut off on purpose
@parametrize_with_checks(
    [
        fc.PCA(),
        fc.Whitening(),
        fc.Whitening("scale"),
        fc.DictionaryLearning(4, coder=fc.OMP(n_nonzero=2), update="ridge", max_epochs=3),
        fc.ICA(),
        fc.RICA(max_iter=20),
        fc.SparseAutoencoder((4, 3), penalty="kl", max_iter=20),
        fc.SparseAutoencoder(4, penalty="topk", max_epochs=20),
    ]
)
def test_conventions(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([fc.DictionaryLearning(), fc.RICA(), fc.SparseAutoencoder()])
def test_conventions_with_the_defaults(estimator, check):
    check(estimator)


def test_a_grid_search_reaches_the_coder_through_a_pipeline():
    X, y = load_digits(return_X_y=True)
    learner = fc.DictionaryLearning(40, max_epochs=2, sparse_output=True, random_state=0)
    pipeline = make_pipeline(fc.Whitening(n_components=20), learner, RidgeClassifier())
    search = GridSearchCV(pipeline, {"dictionarylearning__coder__alpha": np.array([0.5, 3.5])}, cv=2).fit(X, y)
    assert search.best_estimator_[1].coder_ == fc.Lasso(alpha=0.5)
    assert search.best_score_ > 0.8
    assert isinstance(search.best_estimator_[:2].transform(X), sparse.csr_array)
    assert learner.coder is None


def test_a_grid_search_needs_no_labels():
    X, _ = planted(0, 600)
    search = GridSearchCV(fc.DictionaryLearning(30, coder=fc.OMP(), max_epochs=2), {"coder__n_nonzero": [1, 3]}, cv=2)
    assert search.fit(X).best_params_ == {"coder__n_nonzero": 3}


def test_nested_arguments_are_read_set_and_cloned():
    first = fc.DictionaryLearning(coder=fc.OMP(n_nonzero=3))
    second = clone(first).set_params(coder=fc.Lasso(alpha=1), coder__l2=0.5)
    assert first.get_params()["coder__n_nonzero"] == 3
    assert second.coder == fc.Lasso(alpha=1, l2=0.5)
    with pytest.raises(ValueError, match="unknown key 'alpah'; did you mean 'alpha'"):
        second.set_params(coder__alpah=2)
