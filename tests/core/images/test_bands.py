"""Denoising many bands, a signal's channels, and a fourth channel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

import featcore as fc
from featcore._images import tiled_image

BANDS = np.linspace(0, 1, 90)
CUBE = data.camera()[100:148, 200:248, None] * np.sin(3 * BANDS + 0.3) + data.coins()[50:98, 50:98, None] * np.cos(
    5 * BANDS
)
COLOUR = data.astronaut()[60:108, 180:228].astype(np.float64)


def noisy(image, sigma=20):
    return image + sigma * np.random.default_rng(0).standard_normal(image.shape)


def error(found, truth):
    return np.sqrt(np.mean(np.square(found - truth)))


def test_a_cube_gains_on_a_projection_of_the_true_rank():
    sigmas = np.linspace(20, 60, 90)
    cube = noisy(CUBE, sigmas)
    assert_allclose(fc.estimate_sigma(cube, channel_axis=-1), sigmas, rtol=0.1)
    rows = cube.reshape(-1, 90) / sigmas
    basis = np.linalg.svd(rows, full_matrices=False)[2][:2]
    projected = (rows @ basis.T @ basis * sigmas).reshape(CUBE.shape)
    assert error(fc.denoise(cube, model="dct", channel_axis=-1), CUBE) < 0.85 * error(projected, CUBE)


def test_a_rare_spectrum_is_kept():
    cube = CUBE.copy()
    cube[20, 30] += 50 * np.sign(np.sin(40 * BANDS))
    assert error(fc.denoise(noisy(cube), 20, "dct", channel_axis=-1)[20, 30], cube[20, 30]) < 22


@pytest.mark.slow
def test_a_cube_in_tiles_is_as_good_as_whole(monkeypatch):
    whole = fc.denoise(noisy(CUBE), channel_axis=2)
    monkeypatch.setattr(tiled_image, "TILE_VALUES", 32 * 1024)
    assert error(fc.denoise(noisy(CUBE), channel_axis=2), CUBE) < 1.03 * error(whole, CUBE)


@pytest.mark.parametrize("channels", [2, 12])
def test_a_short_last_axis_on_a_long_signal_is_its_channels(channels):
    signal = noisy(np.outer(100 * np.sin(np.arange(1500) / 7), np.cos(2.0 * np.arange(channels))))
    assert_array_equal(fc.denoise(signal, 20, "dct"), fc.denoise(signal.T, 20, "dct", channel_axis=0).T)
    assert_allclose(fc.estimate_sigma(signal), [20] * channels, rtol=0.15)


def test_a_noisy_fourth_channel_is_denoised():
    clean = np.dstack([COLOUR, data.camera()[100:148, 200:248]])
    assert_array_equal(fc.denoise(noisy(clean), 20, "dct"), fc.denoise(noisy(clean), 20, "dct", channel_axis=-1))
    assert error(fc.denoise(noisy(clean), model="dct")[..., 3], clean[..., 3]) < 12
    with pytest.warns(fc.FeatcoreWarning, match="last channel has noise"):
        assert_array_equal(fc.denoise(noisy(clean), [20, 20, 20], "dct")[..., 3], noisy(clean)[..., 3])


def test_a_soft_alpha_is_kept():
    alpha = np.rint(np.clip(400 - 12 * np.hypot(*np.mgrid[-24:24, -24:24]), 0, 255))
    found = fc.denoise(np.dstack([noisy(COLOUR), alpha]), 20, "dct")
    assert_array_equal(found, np.dstack([fc.denoise(noisy(COLOUR), 20, "dct"), alpha]))


def test_a_small_alpha_is_kept_and_grey_beside_it_is_grey():
    grey, alpha = noisy(COLOUR[:16, :16, 0]), np.add.outer(np.arange(16.0), np.arange(16.0))
    assert_array_equal(fc.denoise(np.dstack([noisy(COLOUR[:16, :16]), alpha]), 20, "dct")[..., 3], alpha)
    found = fc.denoise(np.dstack([grey, grey, grey, 0 * alpha]), 20, "dct", channel_axis=-1)
    assert_array_equal(found[..., 2], fc.denoise(grey, 20, "dct"))


@pytest.mark.parametrize("shape", [(32, 32, 200), pytest.param((40, 40, 1100), marks=pytest.mark.slow)])
def test_the_noise_of_many_bands_on_few_pixels(shape):
    cube = noisy(data.camera()[: shape[0], : shape[1], None] * np.linspace(0.5, 1, shape[2]))
    assert np.median(fc.estimate_noise(cube, channel_axis=-1).sigma) == pytest.approx(20, rel=0.04)


def test_a_narrow_picture_stays_one_if_its_patches_say_so():
    strip = noisy(data.camera()[:, 200:208].astype(float))
    found = fc.denoise(strip, 20, "dct", patch_size=(8, 8), recipe="fast")
    assert_array_equal(found, fc.denoise(strip, 20, "dct", channel_axis=None, recipe="fast"))
