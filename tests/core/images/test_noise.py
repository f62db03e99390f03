"""Recognising each kind of noise, and taking it out."""

import io
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage import data

import featcore as fc
from featcore._images.noise.poisson import PoissonNoise
from featcore._images.noise.rician import RicianNoise

GREY = data.camera()[60:188, 180:308].astype(np.float64)
COLOUR = ndimage.gaussian_filter(data.astronaut()[40:168, 160:288].astype(np.float64), (0.7, 0.7, 0))
HEAD = (0.7 * GREY + 60) * (np.hypot(*np.mgrid[-64:64, -64:64]) < 44)
RAMP = np.linspace(5, 30, 128) * np.ones((128, 1))


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def psnr(found, truth):
    return 10 * np.log10(255**2 / np.mean(np.square(found - truth, dtype=np.float64)))


def photons(peak, clean=GREY):
    return np.random.default_rng(0).poisson(clean * peak / 255) * 255 / peak


def magnitude(sigma, clean=HEAD):
    return np.hypot(clean + sigma * normal(clean.shape), sigma * normal(clean.shape, 1))


def smeared(clean, sigma=10):
    noise = ndimage.gaussian_filter(normal(clean.shape), (1, 1, 0.6)[: clean.ndim])
    return clean + sigma * noise / noise.std()


@pytest.mark.parametrize(
    ("image", "kind", "sigma"),
    [
        (GREY + 20 * normal(GREY.shape), "white", 20),
        (np.clip(GREY + 25 * normal(GREY.shape), 0, 255).round().astype(np.uint8), "white", 25),
        (np.pad(GREY + 20 * normal(GREY.shape), 30), "white", 20),
        (magnitude(12), "rician", 12),
        (smeared(GREY), "correlated", 10),
        (smeared(COLOUR), "correlated", 10),
        (GREY + RAMP * normal(GREY.shape), "varying", np.sqrt(np.mean(RAMP**2))),
    ],
    ids=["white", "clipped", "padded", "rician", "smeared", "smeared colour", "varying"],
)
def test_the_kind_and_level_are_found(image, kind, sigma):
    noise = fc.estimate_noise(image)
    assert (noise.kind, noise.doubt) == (kind, "")
    assert_allclose(noise.sigma, sigma, rtol=0.2 if kind == "correlated" else 0.07)
    assert kind[1:] in str(noise) or "varies" in str(noise)


@pytest.mark.parametrize("peak", [2, 20, 200])
def test_the_gain_of_counted_photons_is_exact(peak):
    noise = fc.estimate_noise(photons(peak))
    assert_allclose([noise.gain, noise.offset, noise.read], [[255 / peak], [0], [0]])


def test_a_cameras_gain_and_pedestal_are_found():
    noise = fc.estimate_noise(photons(60) + 400 + 4 * normal(GREY.shape))
    assert noise.kind == "poisson" and noise.gain == pytest.approx(255 / 60, rel=0.12)
    assert noise.offset == pytest.approx(400 - 4**2 / (255 / 60), abs=8)


@pytest.mark.parametrize("read", [0, 0.5, 3])
def test_the_inverse_of_anscombes_transform_has_no_bias(read):
    noise = PoissonNoise(*np.array([[1], [2], [10], [2 * read]], float))
    levels, random = np.array([0.05, 0.5, 3, 30, 500]), np.random.default_rng(0)
    values = 10 + 2 * (random.poisson(levels, (1, 200_000, 5)) + random.normal(0, read, (1, 200_000, 5)))
    assert_allclose(noise.unwhiten(noise.whiten(values).mean(axis=1), ())[0], 10 + 2 * levels, rtol=1e-3, atol=0.03)


def test_the_inverse_of_the_rician_mean_has_no_bias():
    levels = np.array([0, 1, 2, 5, 50]) * 3.0
    means = magnitude(3, np.tile(levels, (1, 200_000, 1))).mean(axis=1)
    noise = RicianNoise(np.array([3.0]))
    assert_allclose(noise.unwhiten(noise.whiten(means), ())[0], levels, atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("clean", "image", "gain"),
    [
        (GREY, photons(3), 0.3),
        (GREY, photons(30), 0.5),
        (HEAD, magnitude(15), 5),
        (GREY, smeared(GREY), 2),
        (COLOUR, smeared(COLOUR), 2.5),
        (GREY, GREY + RAMP * normal(GREY.shape), 1),
    ],
    ids=["few photons", "photons", "rician", "smeared", "smeared colour", "varying"],
)
def test_the_right_kind_beats_white_noise(clean, image, gain):
    found = fc.denoise(image)
    assert psnr(found, clean) > psnr(fc.denoise(image, noise="white"), clean) + gain
    assert abs(found.mean() - clean.mean()) < 0.1 * np.std(image - clean)
    assert_array_equal(fc.denoise(image, noise=fc.estimate_noise(image)), found)


def test_the_air_in_a_magnitude_image_comes_out_dark():
    for found in (fc.denoise(magnitude(15), model="dct"), fc.denoise(magnitude(15), 15, "dct", noise="rician")):
        assert found[HEAD == 0].mean() < 0.1 * 15
    assert fc.denoise(magnitude(15), 15, "dct")[HEAD == 0].mean() > 15  # a given sigma means white noise
    assert fc.estimate_sigma(magnitude(15)) == pytest.approx(15, rel=0.05)


@pytest.mark.slow
def test_a_jpeg_of_a_noisy_photo_is_denoised():
    Image.fromarray(np.clip(smeared(COLOUR), 0, 255).round().astype(np.uint8)).save(
        file := io.BytesIO(), "jpeg", quality=90
    )
    image = np.asarray(Image.open(file))
    assert psnr(fc.denoise(image), COLOUR) > psnr(image, COLOUR) + 1.5


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [10, 40])
def test_estimating_white_noise_costs_little(sigma):
    image = GREY + sigma * normal(GREY.shape)
    assert psnr(fc.denoise(image), GREY) > psnr(fc.denoise(image, sigma), GREY) - 0.1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The estimate of the noise")
@pytest.mark.parametrize("name", ["camera", "astronaut", "chelsea", "brick", "gravel"])
def test_a_clean_photo_is_all_but_unchanged(name):
    photo = getattr(data, name)()[:192, :192]
    assert psnr(fc.denoise(photo), photo.astype(float)) > 40


def test_texture_that_could_be_noise_is_warned_of():
    with pytest.warns(fc.FeatcoreWarning, match='taken for texture. If it is noise, set noise to "correlated"'):
        fc.denoise(data.gravel()[:128, :128], model="dct", recipe="fast")


def test_noise_of_no_known_kind_is_warned_of_at_the_brightness_where_it_differs():
    stripes = np.tile(np.repeat([40.0, 120, 200], 60), (60, 1))
    noise = fc.estimate_noise(stripes + np.where(stripes == 120, 12, 3) * normal(stripes.shape))
    assert re.fullmatch(
        r"where values are near (119|120|121), the noise is (3\.[89]|4|4\.[12]) times that", noise.doubt
    )


def test_a_map_of_sigma_is_followed():
    sigmas = np.where(np.arange(128) < 64, 0, 25) * np.ones((128, 1))
    image = GREY + sigmas * normal(GREY.shape)
    found = fc.denoise(image, sigmas, "dct")
    assert psnr(found[:, :56], GREY[:, :56]) > 60
    assert psnr(found[:, 72:], GREY[:, 72:]) > psnr(fc.denoise(image, 25, "dct")[:, 72:], GREY[:, 72:]) - 0.15


def test_a_map_may_have_channels_or_serve_them_all():
    sigmas, image = RAMP[:48, :48], (COLOUR + RAMP[..., None] * normal(COLOUR.shape))[:48, :48]
    shared = fc.denoise(image, sigmas, "dct", recipe="fast")
    assert_allclose(fc.denoise(image, np.dstack([sigmas] * 3), "dct", recipe="fast"), shared, atol=0.01)


@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e6)])
def test_the_kind_does_not_depend_on_the_units(scale, offset):
    for image in (photons(20) + normal(GREY.shape), smeared(GREY)):
        plain, moved = fc.estimate_noise(image), fc.estimate_noise(image * scale + offset)
        assert moved.kind == plain.kind and moved.sigma / scale == pytest.approx(plain.sigma, rel=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fc.denoise(GREY, noise="pink"), "noise must be"),
        (lambda: fc.denoise(GREY, 5, noise="poisson"), "leave one of them out"),
        (lambda: fc.denoise(GREY - 100, 5, noise="rician"), "values down to"),
        (lambda: fc.denoise(GREY, -RAMP), "at least 0"),
        (lambda: fc.denoise(GREY, RAMP[:9]), r"a map of the shape \(128, 128\)"),
        (lambda: fc.denoise(GREY, noise=15), "the other way round"),
        (lambda: fc.denoise(GREY[:24, :24], noise="correlated"), "too few noisy patches"),
        (lambda: fc.denoise(GREY, noise=fc.estimate_noise(smeared(COLOUR))), "found in 3 channels"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fc.InputError, match=message):
        call()


def test_rounding_counts_of_a_few_photons_is_warned_of():
    with pytest.warns(fc.FeatcoreWarning, match="Convert it to floats"):
        assert fc.denoise((photons(3) * 3 / 255).round().astype(np.uint8), model="dct", recipe="fast").dtype == np.uint8


@pytest.mark.parametrize("baseline", [-20, -200, 500])
def test_photons_on_any_baseline_are_not_clipped(baseline):
    clean = GREY / 4 + 2
    counts = np.random.default_rng(1).poisson(clean).astype(float)
    plain, moved = (fc.denoise(counts + each, model="dct", recipe="fast") - each for each in (0, baseline))
    assert psnr(moved, clean) > psnr(plain, clean) - 0.2


def test_an_offset_that_is_too_high_leaves_the_shadows():
    noise = PoissonNoise(*np.array([[5], [1], [30], [0]], float))
    assert np.abs(fc.denoise(GREY / 4, model="dct", recipe="fast", noise=noise) - GREY / 4)[GREY < 60].mean() < 0.5


def page():
    paper = Image.new("L", (192, 192), 255)
    for line in range(8):
        ImageDraw.Draw(paper).text((6, 6 + 22 * line), f"Line {line} of a page of plain black text", 0, font_size=11)
    return np.asarray(paper)


def test_text_is_not_noise():
    assert_array_equal(fc.denoise(page()), page())
    assert fc.estimate_sigma(255 * (normal((64, 64)) > 0)) == 0
    scan = np.clip(page() + 15 * normal(page().shape), 0, 255).round().astype(np.uint8)
    assert fc.estimate_sigma(scan) == pytest.approx(15, rel=0.15)


def test_air_shows_rician_noise_although_the_head_is_all_texture():
    head = (HEAD > 0) * (200 + 60 * ndimage.gaussian_filter(normal(HEAD.shape, 2), 0.5))
    noise = fc.estimate_noise(magnitude(15, head))
    assert noise.kind == "rician" and noise.sigma == pytest.approx(15, rel=0.07)


@pytest.mark.parametrize("is_given", [False, True])
def test_rician_noise_may_vary_with_the_place(is_given):
    image = magnitude(RAMP)
    found = fc.denoise(image, RAMP, "dct", noise="rician") if is_given else fc.denoise(image, model="dct")
    assert found[HEAD == 0].mean() < (0.1 if is_given else 0.4) * image[HEAD == 0].mean()
    assert psnr(found, HEAD) > psnr(image, HEAD) + (10 if is_given else 7)


def test_sparse_spots_on_a_dim_ground_are_counted_photons():
    spots = 1 + 1500 * ndimage.gaussian_filter(1.0 * (normal((128, 128)) > 2.8), 1.5)
    assert str(fc.estimate_noise(np.random.default_rng(0).poisson(spots))) == "Poisson noise, gain 1"


def test_the_dimmest_light_is_warned_of():
    assert "many pixels have no photon" in fc.estimate_noise(photons(0.4)).doubt


def test_white_noise_that_went_through_jpeg_is_correlated_in_its_colours():
    image = np.clip(COLOUR + 15 * normal(COLOUR.shape), 0, 255).round().astype(np.uint8)
    Image.fromarray(image).save(file := io.BytesIO(), "jpeg", quality=75)
    assert [fc.estimate_noise(each).kind for each in (image, np.asarray(Image.open(file)))] == ["white", "correlated"]


def test_a_sigma_in_other_units_is_warned_of():
    with pytest.warns(fc.FeatcoreWarning, match="more than the image's whole range"):
        fc.denoise(GREY[:32, :32] / 255, 25, "dct")
