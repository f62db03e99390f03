"""A masked array is refused with advice that the same call accepts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import featcore as fc

VALUES = np.random.default_rng(0).laplace(size=(300, 6)) * np.arange(1, 7)
LAND = np.broadcast_to(np.arange(6) < 2, VALUES.shape)
SCATTERED = np.random.default_rng(1).random(VALUES.shape) < 0.05


def dictionary():
    return fc.DictionaryLearning(6, coder=fc.OMP(2), max_epochs=1, random_state=0)


@pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")
@pytest.mark.parametrize(
    ("make_call", "hidden", "takes_mask"),
    [
        (lambda: fc.PCA(3).fit, LAND, True),
        (lambda: fc.PCA(3).fit_transform, LAND, True),
        (lambda: fc.PCA(3).fit(VALUES, mask=~LAND).transform, LAND, True),
        (lambda: fc.PCA(3).fit(VALUES).transform, LAND, True),
        (lambda: fc.PCA(3).fit, SCATTERED, True),
        (lambda: fc.PCA().fit(VALUES).inverse_transform, SCATTERED, False),
        (lambda: fc.PCA(3).fit(VALUES).to_model().encode, LAND, False),
        (lambda: fc.Whitening().fit, LAND, True),
        (lambda: fc.Whitening().fit(VALUES).transform, LAND, False),
        (lambda: fc.ICA(max_iter=2).fit, SCATTERED, False),
        (lambda: fc.RICA(max_iter=2).fit, SCATTERED, False),
        (lambda: fc.SparseAutoencoder(2, max_iter=2).fit, SCATTERED, False),
        (lambda: fc.SparseAutoencoder(2, max_iter=2).fit(VALUES).transform, SCATTERED, False),
        (lambda: dictionary().fit, SCATTERED, True),
        (lambda: dictionary().partial_fit, SCATTERED, True),
        (lambda: dictionary().fit(VALUES).score, SCATTERED, True),
        (lambda: dictionary().fit(VALUES).to_model().encode, SCATTERED, True),
        (lambda: dictionary().fit(VALUES).to_model().preprocess, SCATTERED, False),
        (lambda: lambda X, **mask: fc.encode(X, np.eye(6), fc.OMP(2), **mask), SCATTERED, True),
    ],
)
def test_the_advice_works(make_call, hidden, takes_mask):
    call, X = make_call(), np.ma.array(VALUES, mask=hidden)
    with pytest.raises(fc.InputError, match="mask=~X.mask" if takes_mask else "X.filled"):
        call(X)
    assert (call(X.data, mask=~X.mask) if takes_mask else call(X.filled(0))) is not None


@pytest.mark.parametrize("under", [np.nan, 1e20])
def test_pca_without_some_columns_is_the_pca_of_the_others(under):
    X, sea = np.where(LAND, under, VALUES), fc.PCA().fit(VALUES[:, 2:])
    pca = fc.PCA().fit(X, mask=~LAND[0])
    assert_allclose(pca.explained_variance_, np.linalg.eigvalsh(np.cov(VALUES[:, 2:].T))[::-1])
    codes = pca.transform(X, mask=~LAND)
    assert_allclose(codes, sea.transform(VALUES[:, 2:]))
    assert_allclose(pca.to_model().encode(np.nan_to_num(X)).toarray(), codes)
    assert_allclose(pca.inverse_transform(codes), np.where(LAND, 0, VALUES))


def test_a_mask_that_hides_everything_is_refused():
    for estimator in (fc.PCA(2), fc.Whitening()):
        with pytest.raises(fc.InputError, match="nothing to learn from"):
            estimator.fit(VALUES, mask=np.zeros(6, bool))
