"""Denoising and inpainting, in memory."""

import numpy as np
import pytest
import zarr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import data
from skimage.restoration import inpaint_biharmonic

import featcore as fc
from featcore._images import tiled_image
from featcore._learners.dictionary.initial_atoms import dct

GREY = data.camera()[100:180, 200:296].astype(np.float64)
COLOUR = data.astronaut()[60:124, 180:250].astype(np.float64)


def noisy(image, sigma=20):
    return image + sigma * np.random.default_rng(0).standard_normal(np.shape(image))


def psnr(found, truth):
    return 10 * np.log10(255**2 / np.mean(np.square(found - truth, dtype=np.float64)))


def half(shape):
    return np.random.default_rng(1).random(shape) < 0.5


def blobs(side=24):
    return ndimage.gaussian_filter(200.0 * data.binary_blobs(side, n_dim=3, blob_size_fraction=0.3, rng=0), 1)


def test_the_papers_recipe_is_a_plain_average_of_coded_patches():
    image = noisy(GREY[:30, :34])
    rows = sliding_window_view(image, (8, 8)).reshape(-1, 64)
    means, atoms = rows.mean(axis=1, keepdims=True), dct(256, 64)
    patches = fc.encode(rows - means, atoms, fc.OMP(tol=64 * (1.15 * 20) ** 2)) @ atoms + means
    trust = 30 / 20 * np.ptp(means) / 255
    sums, counts = trust * image, np.full(image.shape, trust)
    for patch, (y, x) in zip(patches, np.ndindex(23, 27), strict=True):
        sums[y : y + 8, x : x + 8] += patch.reshape(8, 8)
        counts[y : y + 8, x : x + 8] += 1
    assert_allclose(fc.denoise(image, 20, "dct", recipe="paper"), sums / counts, atol=1e-3)


def test_each_part_of_the_default_helps():
    image = noisy(GREY)
    paper, fixed, learned, grouped = (
        psnr(fc.denoise(image, 20, *model, recipe=recipe), GREY)
        for model, recipe in [(["dct"], "paper"), (["dct"], "fast"), ([], "fast"), ([], "default")]
    )
    assert psnr(image, GREY) + 6 < paper < fixed - 0.2 < learned - 0.3 < grouped - 0.6


def test_colours_and_slices_help_each_other():
    image = noisy(COLOUR)
    apart = np.stack([fc.denoise(image[..., c], 20, "dct") for c in range(3)], axis=-1)
    assert psnr(fc.denoise(image, 20, "dct"), COLOUR) > psnr(apart, COLOUR) + 1
    volume = blobs()
    by_slice = fc.denoise(noisy(volume), 20, "dct", patch_size=(1, 8, 8))
    assert_allclose(by_slice[3], fc.denoise(noisy(volume)[3], 20, "dct"), atol=0.5)
    assert psnr(fc.denoise(noisy(volume), 20, "dct"), volume) > psnr(by_slice, volume) + 1


def test_a_signal_is_denoised():
    wave = 100 * np.sin(np.arange(3000) / 7)
    assert psnr(fc.denoise(noisy(wave)), wave) > psnr(noisy(wave), wave) + 10


@pytest.mark.parametrize("image", [GREY, COLOUR, blobs()], ids=["grey", "colour", "volume"])
def test_tiles_leave_no_seams(image, monkeypatch):
    whole = fc.denoise(noisy(image), 20, "dct", recipe="fast")
    monkeypatch.setattr(tiled_image, "TILE_VALUES", 4096 if image.shape[-1] == 24 else 1024)
    # A near-tie between atoms may move a patch. A seam would move every pixel along an edge.
    assert np.mean(np.abs(fc.denoise(noisy(image), 20, "dct", recipe="fast") - whole) > 0.01) < 0.02


def test_threads_do_not_change_the_result_and_arrays_on_disk_serve(tmp_path, monkeypatch):
    monkeypatch.setattr(tiled_image, "TILE_VALUES", 2048)
    image = noisy(GREY).astype(np.float32)
    out = zarr.create_array(tmp_path / "out", shape=image.shape, dtype="f4", chunks=(25, 25))
    assert fc.denoise(zarr.create_array(tmp_path / "in", data=image), out=out, n_jobs=3) is out
    assert_array_equal(out[:], fc.denoise(image, n_jobs=1))


@pytest.mark.parametrize(("scale", "offset"), [(1 / 255, 0), (1e-20, 0), (1e20, 0), (1, 1e9)])
def test_units_do_not_matter(scale, offset):
    image, mask = noisy(GREY[:40, :40]), half((40, 40))
    for restore in (lambda x: fc.denoise(x, model="dct"), lambda x: fc.inpaint(x, mask, "dct")):
        assert psnr((restore(image * scale + offset) - offset) / scale, restore(image)) > 55


def test_a_hot_pixel_costs_the_rest_nothing():
    image = noisy(GREY)
    hot = image.copy()
    hot[0, 0] = 1e9
    fast = [fc.denoise(each, 20, "dct", recipe="fast")[25:, 25:] for each in (hot, image)]
    assert_allclose(*fast, atol=0.5)
    grouped = [fc.denoise(each, 20, "dct") for each in (hot, image)]
    assert grouped[0][0, 0] == pytest.approx(1e9, abs=100)
    assert psnr(grouped[0][8:], GREY[8:]) > psnr(grouped[1][8:], GREY[8:]) - 0.1


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i2", "i8", "f2", "f4"])
def test_the_type_is_kept_and_integers_are_rounded(dtype):
    image = np.clip(noisy(GREY[:32, :32]), 0, 255).round()
    given = np.asfortranarray(image.astype(dtype))
    given.flags.writeable = False
    found, exact = fc.denoise(given, 20, "dct"), fc.denoise(image, 20, "dct")
    assert found.dtype == np.dtype(dtype)
    assert np.abs(found - (np.clip(exact, 0, 255) if "u" in dtype else exact)).max() <= 0.5


def test_integers_are_clipped_and_floats_are_not():
    image = np.kron(np.eye(2), np.ones((13, 13))) * 255
    exact = fc.denoise(image, 10, "dct", recipe="fast")
    assert exact.min() < -0.5 and exact.max() > 255.5
    assert_array_equal(fc.denoise(image.astype(np.uint8), 10, "dct", recipe="fast"), np.clip(exact.round(), 0, 255))


@pytest.mark.parametrize("sigma", [4, 15, 50])
def test_sigma_is_estimated_despite_a_blank_border(sigma):
    image = np.pad(noisy(data.camera()[:200, 150:350], sigma), 60)
    assert fc.estimate_sigma(image) == pytest.approx(sigma, rel=0.06)
    assert fc.estimate_sigma(noisy(blobs(32), sigma)) == pytest.approx(sigma, rel=0.15)


def test_clipped_shadows_do_not_lower_the_estimate():
    image = np.clip(noisy(data.astronaut()[..., 2], 25), 0, 255).round().astype(np.uint8)
    assert fc.estimate_sigma(image) == pytest.approx(25, rel=0.05)


def test_each_channel_has_its_own_noise():
    image = noisy(COLOUR, np.array([10, 0, 30]))
    assert_allclose(fc.estimate_sigma(image), np.hypot([10, 0, 30], fc.estimate_sigma(COLOUR)), rtol=0.1)
    found = fc.denoise(image, [10, 0, 30], "dct")
    assert_array_equal(found[..., 1], image[..., 1])
    assert psnr(found, COLOUR) > psnr(image, COLOUR) + 6
    assert_array_equal(
        fc.denoise(image.transpose(2, 0, 1), [10, 0, 30], "dct", channel_axis=0), found.transpose(2, 0, 1)
    )


def test_alpha_is_kept_and_grey_saved_as_colour_is_grey():
    image, alpha = noisy(GREY[:40, :40]), 255.0 * half((40, 40))
    found = fc.denoise(np.dstack([image, image, image, alpha]), 20, "dct")
    assert_array_equal(found, np.dstack([*[fc.denoise(image, 20, "dct")] * 3, alpha]))


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (1, 40), (7, 7, 3), (2, 9, 9)])
def test_images_smaller_than_a_patch(shape):
    image = noisy(np.full(shape, 100.0), 5)
    assert np.abs(fc.denoise(image, 5) - 100).mean() <= np.abs(image - 100).mean()
    mask = np.arange(image.size).reshape(shape) % 4 != 1
    assert np.abs(fc.inpaint(image, mask) - 100).max() < 30


def test_nothing_to_do_gives_a_copy():
    for found in (fc.denoise(GREY, 0), fc.inpaint(GREY, np.ones(GREY.shape, bool))):
        assert_array_equal(found, GREY)
        assert found is not GREY
    assert_array_equal(fc.denoise(np.full((30, 30), 7)), 7)
    assert_array_equal(fc.inpaint(np.full((30, 30), 7), half((30, 30))), 7)


@pytest.fixture(scope="module")
def whitened():
    rows = sliding_window_view(data.camera()[::2, ::2] / 255, (6, 6))[::2, ::2].reshape(-1, 36)
    whitening = fc.Whitening(epsilon=1e-3).fit(rows)
    learner = fc.DictionaryLearning(72, coder=fc.OMP(3), max_epochs=2, random_state=0)
    return [whitening, learner.fit(whitening.transform(rows))]


@pytest.mark.parametrize("image", [GREY, COLOUR], ids=["grey", "colour"])
def test_a_given_model_serves_in_other_units_and_colours(whitened, image, tmp_path):
    fc.save(whitened, tmp_path / "model.safetensors")
    assert psnr(fc.denoise(noisy(image), 20, tmp_path / "model.safetensors"), image) > 28.5
    assert psnr(fc.inpaint(image, half(image.shape[:2]), whitened), image) > 28


def test_what_a_few_atoms_cannot_reach_is_kept():
    image = noisy(GREY, 2)
    assert psnr(fc.denoise(image, 2, dct(4, 64)), GREY) > psnr(image, GREY) - 2


def test_inpainting_beats_a_smooth_fill_on_texture():
    y, x = np.indices(GREY.shape)
    image = GREY + 30 * np.sin(np.where(x < 48, 1.7 * x + y, x - 1.3 * y))
    mask = half(image.shape)
    found = fc.inpaint(np.where(mask, image, np.inf), mask)
    assert_array_equal(found[mask], image[mask])
    assert psnr(found, image) > psnr(inpaint_biharmonic(image, ~mask), image) + 3
    assert_array_equal(fc.inpaint(np.where(mask, image, np.nan)), found)


def test_a_faint_channel_is_filled_as_well_as_any_and_a_constant_one_exactly():
    mask, grey, other = half((48, 48)), GREY[:48, :48], data.brick()[:48, :48]
    found = fc.inpaint(np.dstack([grey, 1000.0 * other, np.full((48, 48), 7)]), mask, "dct")
    assert psnr(found[..., 0], grey) > psnr(fc.inpaint(grey, mask, "dct"), grey) - 2
    assert_array_equal(found[..., 2], 7)


def test_a_wide_hole_is_filled_smoothly():
    ramp = np.add.outer(np.arange(100.0), np.arange(100.0))
    mask = np.ones(ramp.shape, int)
    mask[25:75, 30:70] = 0
    assert np.abs(fc.inpaint(ramp * mask, mask) - ramp).max() < 5


NAN = np.where(np.arange(900).reshape(30, 30) == 65, np.nan, GREY[:30, :30])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fc.denoise(NAN, 5), r"NaN at \[2, 5\]"),
        (lambda: fc.denoise(GREY, -1), "sigma must be a number"),
        (lambda: fc.denoise(GREY, "25"), "sigma must be a number"),
        (lambda: fc.denoise(COLOUR, [1, 2]), "each of the 3 channels"),
        (lambda: fc.denoise(GREY[:12, :12]), "too small to estimate"),
        (lambda: fc.denoise(GREY > 9, 1), "only True and False"),
        (lambda: fc.denoise("photo.png", 1), "array of real numbers"),
        (lambda: fc.denoise(np.empty((0, 4)), 1), "array of real numbers"),
        (lambda: fc.denoise(GREY, 1, patch_size=40), "limit is 1,024"),
        (lambda: fc.denoise(np.zeros((2, 5000)), 1, channel_axis=1), "limit is 4,096"),
        (lambda: fc.denoise(GREY, 1, channel_axis=2), "channel_axis must be"),
        (lambda: fc.denoise(GREY, 1, np.eye(50)), "give their patch_size"),
        (lambda: fc.denoise(blobs(), 1, np.eye(64)), "give their patch_size"),  # 8×8, or 4×4×4?
        (lambda: fc.denoise(GREY[:5], 1, np.eye(64)), "smaller than the model's patches"),
        (lambda: fc.denoise(GREY, 1, out=GREY[::-1]), "another array"),
        (lambda: fc.inpaint(GREY, np.zeros(GREY.shape)), "every value is missing"),
        (lambda: fc.inpaint(GREY, np.ones((3, 3))), r"image's shape, \(80, 96\)"),
        (lambda: fc.inpaint(GREY, 255 * half(GREY.shape)), "only True"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fc.InputError, match=message):
        call()
