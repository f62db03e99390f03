"""Pooled features, in memory."""

import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import featcore as fc
from featcore._images import pooled_features

RANDOM = np.random.default_rng(0)


def plain_features(image, model, size, grid, stride, pool, split):
    windows = sliding_window_view(image, size)[tuple(slice(None, None, stride) for _ in grid)]
    counts = windows.shape[: len(grid)]
    codes = model.encode(windows.reshape(np.prod(counts), -1)).toarray().reshape(*counts, -1)
    codes = np.concatenate([np.maximum(codes, 0), np.maximum(-codes, 0)], axis=-1) if split else np.abs(codes)
    owners = [np.arange(count) * cells // count for count, cells in zip(counts, grid, strict=True)]
    cells = [codes[np.ix_(*map(np.equal, owners, cell))] for cell in np.ndindex(grid)]
    return np.concatenate([pool(cell.reshape(-1, codes.shape[-1]), axis=0) for cell in cells])


@pytest.mark.parametrize("pooling", ["max", "mean"])
@pytest.mark.parametrize(
    ("shape", "size", "grid", "stride", "signs"),
    [
        ((23, 31), (4, 4), (2, 3), 1, "split"),
        ((23, 31, 3), (4, 4, 3), (3, 3), 2, "abs"),
        ((9, 10, 11), (3, 3, 3), (2, 1, 2), 1, "split"),
        ((200,), (12,), (4,), 5, "split"),
    ],
)
def test_features_are_pooled_codes_whatever_the_tiles(shape, size, grid, stride, signs, pooling, monkeypatch):
    monkeypatch.setattr(pooled_features, "_TILE_VALUES", 128)
    model = fc.Model(RANDOM.normal(size=(20, np.prod(size))), fc.OMP(3))
    images = [RANDOM.normal(size=shape), RANDOM.normal(size=(shape[0] + 5, *shape[1:]))]
    found = fc.features(images, model, grid=grid, stride=stride, pooling=pooling, signs=signs)
    expected = [
        plain_features(each, model, size, grid, stride, getattr(np, pooling), signs == "split") for each in images
    ]
    assert_allclose(found, expected, atol=1e-10)


def test_images_are_scaled_and_mixed_as_the_models_run_did():
    atoms, grey = RANDOM.normal(size=(20, 16)), RANDOM.integers(0, 256, (12, 12), np.uint8)
    of_run = fc.Model(atoms, fc.SoftThreshold(0.5), settings={"patches": {"shape": [4, 4], "channels": 1}})
    opaque = np.dstack([grey, grey, grey, np.full_like(grey, 255)])
    found = fc.features([grey, grey.astype(np.uint16) * 257, opaque], of_run)
    assert_allclose(found, np.tile(fc.features([grey / 255], of_run), (3, 1)), atol=1e-10)
    in_memory = fc.Model(atoms, fc.SoftThreshold(0.5))
    assert_allclose(fc.features([grey, opaque], in_memory), fc.features([grey * 1.0] * 2, in_memory), atol=1e-10)


@pytest.mark.slow
def test_the_transformer_learns_in_a_grid_search_and_its_model_can_be_saved(tmp_path):
    X, y = load_digits(return_X_y=True)
    learner = fc.DictionaryLearning(48, coder=fc.Lasso(), max_epochs=2)
    step = fc.PatchFeatures(learner=learner, patch_size=5, image_shape=(8, 8), grid=2, random_state=0)
    search = GridSearchCV(
        make_pipeline(step, RidgeClassifier(30)), {"patchfeatures__learner__n_components": [1, 48]}, cv=2
    )
    assert search.fit(X[:600], y[:600]).score(X[600:900], y[600:900]) > 0.9
    fitted = search.best_estimator_[0]
    found = fitted.transform(X[:5])
    assert found.shape == (5, 4 * 2 * 48) == (5, len(fitted.get_feature_names_out()))
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).transform(X[:5]), found)
    fitted.model_.save(tmp_path / "model.safetensors")
    given = clone(fc.PatchFeatures(tmp_path / "model.safetensors", grid=2))
    assert_array_equal(given.fit_transform(X[:5].reshape(5, 8, 8)), found)


MODEL = fc.Model(np.eye(16), fc.SoftThreshold(1.0))
ONES = np.ones((2, 9, 9))


def test_images_in_the_wrong_units_are_warned_of():
    with pytest.warns(fc.FeatcoreWarning, match="All features are zero"):
        fc.features(ONES / 255, MODEL)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fc.features([ONES[0], ONES[0, :4]], MODEL), r"image 1 is \(4, 9\)"),
        (lambda: fc.features(ONES * np.nan, MODEL), "image 0 has NaN"),
        (lambda: fc.features("photos/", MODEL), "featpipe.features reads files"),
        (lambda: fc.features([], MODEL), "list of arrays"),
        (lambda: fc.features(ONES, MODEL, grid=(1, 1, 1)), "one number, or 2"),
        (lambda: fc.features(ONES, MODEL, pooling="sum"), "pooling must be one of"),
        (lambda: fc.PatchFeatures().fit(ONES.reshape(2, -1)), "give its image_shape"),
        (lambda: fc.PatchFeatures(image_shape=(8, 8)).fit(ONES.reshape(2, -1)), "has 81 values"),
        (lambda: fc.PatchFeatures().fit(ONES), "nothing to learn from"),
        (lambda: fc.PatchFeatures(MODEL, learner=fc.PCA()).fit(ONES), "not both"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fc.InputError, match=message):
        call()
