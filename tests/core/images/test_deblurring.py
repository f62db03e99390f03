"""Undoing a known blur."""

import io

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from skimage import data
from skimage.restoration import wiener

import featcore as fc
from featcore._images import tiled_image
from featcore._images.restore.blur import Blur, wraps_round

SCENE = data.camera()[80:216, 180:316].astype(np.float64)
FRAME = np.s_[20:-20, 20:-20]
PHOTO = SCENE[FRAME]
HOOK = np.zeros((8, 6))
HOOK[1:7, 1], HOOK[6, 2:] = 1 / 12, 1.5 / 12


def psnr(found, truth):
    return 10 * np.log10(255**2 / np.square(found - truth).mean())


def blurred(image, psf=HOOK, mode="reflect", sigma=2):
    psf = psf.reshape(psf.shape + (1,) * (image.ndim - psf.ndim))
    return ndimage.convolve(image, psf, mode=mode) + np.random.default_rng(0).normal(0, sigma, image.shape)


@pytest.mark.parametrize("periodic", [False, True])
def test_a_fit_solves_the_normal_equations(periodic):
    image = PHOTO[:11, :12]
    blur = Blur(image[None], HOOK[None], [False, periodic, periodic], np.zeros(image.shape, bool))
    start = blur.start[0]
    units = np.eye(start.size).reshape(-1, *start.shape)
    matrix = np.transpose([ndimage.convolve(each, HOOK, mode="wrap")[blur.frame[1:]].ravel() for each in units])
    change = np.linalg.solve(
        matrix.T @ matrix + np.eye(start.size) / 9, matrix.T @ (image.ravel() - matrix @ start.ravel())
    )
    found = [blur.fit(blur.start, 3) for _ in range(5)][-1]
    assert_allclose(found.ravel(), start.ravel() + change, atol=1e-5)


@pytest.mark.parametrize("psf", [HOOK, np.array([[0.5], [0.1], [0], [0.4]])], ids=["smooth", "with peaks"])
def test_a_blur_that_wrapped_round_is_told_from_one_that_did_not(psf):
    found = [wraps_round(blurred(PHOTO, psf, mode)[None], psf[None], 1) for mode in ("wrap", "reflect", "constant")]
    assert found == [True, False, False]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["wrap", "reflect", "nearest", "outside"])
def test_every_boundary_beats_the_best_wiener_filter_of_a_periodic_blur(mode):
    periodic = blurred(PHOTO, mode="wrap")
    best = max(psnr(wiener(periodic, HOOK, each, clip=False), PHOTO) for each in np.geomspace(1e-4, 1, 20))
    given = blurred(SCENE)[FRAME] if mode == "outside" else blurred(PHOTO, mode=mode)
    assert psnr(fc.deblur(given, HOOK), PHOTO) > best + 1.3


@pytest.mark.slow
def test_the_scale_and_the_border_of_a_psf_and_the_units_do_not_matter():
    image = blurred(PHOTO[:48, :48])
    expected = fc.deblur(image, HOOK, sigma=2, recipe="fast")
    assert_allclose(fc.deblur(image, 1e9 * np.pad(HOOK, 30), sigma=2, recipe="fast"), expected, atol=0.05)
    assert_allclose(fc.deblur(1e-9 * image + 1, HOOK, sigma=2e-9, recipe="fast") * 1e9 - 1e9, expected, atol=0.05)


@pytest.mark.slow
def test_colours_keep_their_type_and_alpha_and_may_each_have_a_psf():
    image = data.astronaut()[60:140, 180:260]
    psfs = np.dstack([HOOK, HOOK[::-1], HOOK[:, ::-1]])
    given = np.dstack([blurred(image[..., at].astype(float), psfs[..., at]) for at in range(3)])
    given = np.dstack([given.round().clip(0, 255), alpha := 255 * np.tri(80)]).astype(np.uint8)
    found = fc.deblur(given, psfs)
    assert found.dtype == np.uint8 and psnr(found[..., :3], 1.0 * image) > psnr(given[..., :3], 1.0 * image) + 7
    assert_array_equal(found[..., 3], alpha)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "side"), [((24, 24, 24), 3), ((2_000,), 9)])
def test_a_volume_and_a_signal(shape, side):
    image = 100.0 * (ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(shape), side) > 0)
    given = blurred(image, psf := np.ones((side,) * len(shape)) / side ** len(shape), sigma=1)
    assert psnr(fc.deblur(given, psf), image) > psnr(given, image) + 6


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [None, 0])
def test_an_image_with_no_noise(sigma):
    assert psnr(fc.deblur(blurred(SCENE, sigma=0)[FRAME], HOOK, sigma=sigma), PHOTO) > 34


@pytest.mark.slow
def test_tiles_on_a_disk_have_no_seams_and_threads_change_nothing(tmp_path, monkeypatch):
    whole = fc.deblur(image := blurred(SCENE), HOOK)
    monkeypatch.setattr(tiled_image, "TILE_VALUES", 64 * 64)
    out = zarr.create_array(tmp_path / "out", shape=image.shape, dtype="f8", chunks=(25, 25))
    assert fc.deblur(zarr.create_array(tmp_path / "in", data=image), HOOK, out=out, n_jobs=3) is out
    assert_array_equal(out[:], fc.deblur(image, HOOK, n_jobs=1))
    for edge in (np.s_[63:65], np.s_[:, 63:65], np.s_[:]):
        assert psnr(out[:][edge], SCENE[edge]) > psnr(whole[edge], SCENE[edge]) - 0.4


@pytest.mark.slow
def test_the_artefacts_of_jpeg_are_not_amplified():
    psf = ndimage.gaussian_filter(np.pad([[1.0]], 4), 1.3)
    Image.fromarray(blurred(SCENE, psf, sigma=0).round().astype(np.uint8)).save(
        file := io.BytesIO(), "jpeg", quality=80
    )
    given = np.asarray(Image.open(file))
    assert psnr(fc.deblur(given, psf), SCENE) > psnr(given, SCENE) + 2


def test_a_constant_stays():
    assert_array_equal(fc.deblur(np.full((20, 20), 7), HOOK, sigma=1), 7)


@pytest.mark.parametrize(
    ("image", "psf", "options", "message"),
    [
        (PHOTO, 0 * HOOK, {}, "all zero"),
        (PHOTO, HOOK * np.nan, {}, "psf has NaN"),
        (PHOTO, [[1, -1]], {}, "positive sum"),
        (PHOTO, "psf.png", {}, "array of real numbers"),
        (PHOTO, np.ones((3, 3, 3)), {}, "more axes"),
        (HOOK, PHOTO, {}, "swapped"),
        (np.dstack([PHOTO, -PHOTO, PHOTO]), np.ones((3, 3, 2)), {}, "2 channels, but the image has 3"),
        (PHOTO * np.nan, HOOK, {}, "NaN"),
        (PHOTO, HOOK, {"sigma": -1}, "sigma must be"),
        (PHOTO, HOOK, {"sigma": PHOTO}, "takes no map"),
        (PHOTO, HOOK, {"recipe": "paper"}, "recipe must be"),
    ],
)
def test_refusals(image, psf, options, message):
    with pytest.raises(fc.InputError, match=message):
        fc.deblur(image, psf, **options)


def gaussian_psf(width):
    psf = np.exp(-np.square(np.indices((15, 15)) - 7).sum(axis=0) / (2 * width**2))
    return psf / psf.sum()


def error_of(found, truth):
    return np.sqrt(np.mean(np.square(found - truth)))


@pytest.mark.parametrize("rounded", [False, True])
def test_a_blur_with_next_to_no_noise_leaves_no_stripes_along_the_frame(rounded):
    sharp = data.camera()[96:160, 224:288].astype(float)
    blurred = ndimage.convolve(sharp, gaussian_psf(1))
    blurred = blurred.round().astype(np.uint8) if rounded else blurred
    assert error_of(fc.deblur(blurred, gaussian_psf(1)), sharp) < 0.5 * error_of(blurred, sharp)


def test_zeros_that_were_added_after_the_blur_are_outside_the_frame():
    sharp = data.camera()[96:160, 208:304].astype(float)
    blurred = ndimage.convolve(sharp, gaussian_psf(1.5)) + np.random.default_rng(0).normal(0, 2, sharp.shape)
    blurred[:, :30] = 0
    found = fc.deblur(blurred, gaussian_psf(1.5))
    assert np.abs(found[:, :30]).max() < 1e-3
    assert error_of(found[:, 30:], sharp[:, 30:]) < 0.8 * error_of(blurred[:, 30:], sharp[:, 30:])


def test_a_clean_channel_costs_the_others_little():
    sharp = data.astronaut()[60:108, 180:228].astype(float)
    image = blurred(sharp, sigma=np.array([0, 5, 5]))
    found, alone = fc.deblur(image, HOOK, sigma=[0, 5, 5])[..., 1:], fc.deblur(image[..., 1:], HOOK, sigma=5)
    assert psnr(found, sharp[..., 1:]) > psnr(alone, sharp[..., 1:])


@pytest.mark.slow
def test_a_colour_jpeg_of_high_quality_is_sharpened():
    sharp = data.coffee()[100:228, 200:328].astype(float)
    blurred = ndimage.convolve(sharp, gaussian_psf(1.5)[..., None]) + np.random.default_rng(0).normal(0, 2, sharp.shape)
    Image.fromarray(blurred.round().clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "jpeg", quality=95)
    assert error_of(fc.deblur(np.asarray(Image.open(file)), gaussian_psf(1.5)), sharp) < 0.7 * error_of(blurred, sharp)


@pytest.mark.parametrize(
    ("psf", "message"), [(1 - np.eye(5), "dark on a bright"), (np.fft.ifftshift(gaussian_psf(1)), "corners")]
)
def test_a_psf_that_is_laid_out_wrongly_is_warned_of(psf, message):
    with pytest.warns(fc.FeatcoreWarning, match=message):
        fc.deblur(data.camera()[:32, :32], psf[::-1] if "dark" in message else psf, sigma=5, recipe="fast")
