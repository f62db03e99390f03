"""Finding the noise in files, and saying so."""

import logging

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from skimage import data

import featcore as fc
import featpipe

CLEAN = data.camera()[60:156, 180:276].astype(np.float64)
NOISE = np.random.default_rng(0).standard_normal(CLEAN.shape)


def test_every_files_noise_is_logged_before_any_is_denoised(tmp_path, client, caplog):
    (source := tmp_path / "in").mkdir()
    np.save(source / "counts.npy", counts := np.random.default_rng(0).poisson(CLEAN / 10).astype(np.float32))
    np.save(source / "plain.npy", CLEAN + 20 * NOISE)
    with caplog.at_level(logging.INFO, "featpipe"):
        done = featpipe.denoise(source, tmp_path / "out", model="dct", recipe="fast", client=client)
    before = caplog.text.partition("denoising: started")[0]
    assert "counts.npy: Poisson noise, gain 1\n" in before and f"plain.npy: {done[1]['noise']}\n" in before
    assert done[1]["sigma"] == [pytest.approx(20, rel=0.05)]
    assert_array_equal(np.load(tmp_path / "out" / "counts.npy"), fc.denoise(counts, model="dct", recipe="fast"))


def test_a_doubt_and_a_noisy_alpha_are_warned_of_with_the_files_name(tmp_path):
    Image.fromarray(data.gravel()[:128, :128]).save(tmp_path / "gravel.png")
    with pytest.warns(fc.FeatcoreWarning, match=r"gravel\.png: The estimate of the noise may be wrong"):
        featpipe.denoise(tmp_path / "gravel.png", tmp_path / "a.png", model="dct", recipe="fast")
    Image.fromarray(np.random.default_rng(0).integers(90, 150, (32, 32, 4), np.uint8)).save(tmp_path / "rgba.png")
    with pytest.warns(fc.FeatcoreWarning, match=r"rgba\.png: The last channel has noise"):
        featpipe.denoise(tmp_path / "rgba.png", tmp_path / "b.png", 10, "dct", recipe="fast")


def test_a_map_of_sigma_may_be_a_file(tmp_path):
    np.save(tmp_path / "map.npy", sigmas := np.linspace(5, 30, 96) * np.ones((96, 1)))
    np.save(tmp_path / "in.npy", image := CLEAN + sigmas * NOISE)
    featpipe.denoise(tmp_path / "in.npy", tmp_path / "out.npy", tmp_path / "map.npy", "dct", recipe="fast")
    assert_array_equal(np.load(tmp_path / "out.npy"), fc.denoise(image, sigmas, "dct", recipe="fast"))
    with pytest.raises(fc.InputError, match="the one image file of a map"):
        featpipe.denoise(tmp_path / "in.npy", tmp_path / "other.npy", tmp_path / "none.npy")


@pytest.mark.parametrize(("shape", "axis"), [((600, 3), "auto"), ((20, 20, 70), -1), ((24, 24, 4), "auto")])
def test_a_files_channels_are_those_of_the_array(shape, axis, tmp_path):
    np.save(tmp_path / "in.npy", image := np.random.default_rng(0).standard_normal(shape))
    featpipe.denoise(tmp_path / "in.npy", tmp_path / "out.npy", 1, "dct", recipe="fast", channel_axis=axis)
    assert_array_equal(
        found := np.load(tmp_path / "out.npy"), fc.denoise(image, 1, "dct", recipe="fast", channel_axis=axis)
    )
    assert found[..., -1].std() < 0.5
