"""What the learners make of real photos."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import featcore as fc

EXAMPLE = Path(__file__).parents[3] / "examples" / "compare_learners.py"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def patches_of():
    example = runpy.run_path(str(EXAMPLE))
    photos = example["read_photos"](None)
    return lambda change: example["cut_patches"]([change(photo) for photo in photos], 8, 10_000)


def orientation(weights):
    """The median coherence of a tile's gradients: 1 for a grating, and near 0 for noise or a dot."""
    tiles = weights.reshape(-1, 8, 8)
    falling, rising = tiles[:, 1:, 1:] - tiles[:, :-1, :-1], tiles[:, :-1, 1:] - tiles[:, 1:, :-1]
    squares = np.square(falling + 1j * rising)
    return np.median(np.abs(squares.sum(axis=(1, 2))) / np.abs(squares).sum(axis=(1, 2)))


def thickness(weights):
    """The median spread of a tile's energy across its narrowest direction, in pixels: 2.3 if it fills the tile."""
    places = np.indices((8, 8)).reshape(2, -1)
    return np.median([np.linalg.eigvalsh(np.cov(places, aweights=tile**2, ddof=0))[0] ** 0.5 for tile in weights])


def assert_edges(weights):
    assert orientation(weights) > 0.6
    assert thickness(weights) < 1.8


def test_ica_and_overcomplete_rica_learn_edges_where_pca_and_zca_do_not(patches_of):
    X = patches_of(lambda photo: photo)
    zca = fc.Whitening(epsilon=0.01 * X.var()).fit(X)
    assert_edges(zca.transform(fc.ICA(tol=1e-3, random_state=0).fit(X).mixing_.T + zca.mean_))
    assert_edges(fc.RICA(96, random_state=0).fit(zca.transform(X)).components_)
    assert thickness(fc.PCA(40).fit(X).components_) > 1.9
    assert orientation(zca.components_) < 0.3


def test_the_ufldl_exercise_yields_edge_detectors(patches_of):
    def whitened(photo):
        frequency = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, photo.shape), indexing="ij"))
        return np.fft.ifft2(np.fft.fft2(photo) * frequency * np.exp(-((frequency / 0.4) ** 4))).real

    X = patches_of(whitened)
    X = 0.5 + 0.4 * np.clip(X / (3 * X.std()), -1, 1)
    exercise = {"rho": 0.01, "beta": 3, "weight_decay": 1e-4, "output_activation": "sigmoid"}
    fitted = fc.SparseAutoencoder(25, penalty="kl", **exercise, random_state=0).fit(X)
    assert_edges(fitted.encoder_[0][0].T)
    assert fitted.transform(X).mean(axis=0) == pytest.approx(0.01, abs=0.003)


def test_the_example_draws_six_panels(tmp_path):
    picture = tmp_path / "learners.png"
    subprocess.run([sys.executable, EXAMPLE, "--size", "4", "--count", "3000", "--output", picture], check=True)
    pixels = np.asarray(Image.open(picture).convert("L"))
    assert min(panel.std() for row in np.array_split(pixels, 2) for panel in np.array_split(row, 3, axis=1)) > 30
