"""Inpainting under regular masks, in volumes and signals, and from very few values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import data
from skimage.restoration import inpaint_biharmonic

import featcore as fc
from featcore._images import tiled_image
from featcore._images.restore.fill import smooth_fill
from featcore._learners.dictionary.initial_atoms import dct

PHOTO = data.camera()[100:196, 200:296].astype(np.float64)
Y, X = np.indices(PHOTO.shape)
DRAW = np.random.default_rng(0).random(PHOTO.shape)
MASKS = {
    "pixels": (Y % 2 == 0) & (X % 2 == 0),
    "rows": Y % 2 == 0,
    "columns": X % 2 == 1,
    "ninth": (Y % 3 == 0) & (X % 3 == 0),
    "blocks": (Y // 8 + X // 8) % 2 == 0,
    "half": DRAW < 0.5,
    "tenth": DRAW < 0.1,
    "hundredth": DRAW < 0.01,
}


def psnr(found, truth):
    return 10 * np.log10(255**2 / np.square(found - truth).mean())


def gain(image, mask, **options):
    found = fc.inpaint(image * mask, mask, **options)
    assert_array_equal(found[mask], image[mask])
    return psnr(found, image) - psnr(inpaint_biharmonic(image * mask, ~mask), image)


@pytest.mark.parametrize("tension", [0, 0.5])
def test_the_spline_has_the_least_energy(tension):
    values = np.where(DRAW < 0.3, PHOTO, np.nan)[:30, :25]
    values[5:25, 4:20] = np.nan
    steps = [np.diff(np.eye(length), axis=0) for length in values.shape]
    laplacian = np.kron(steps[0].T @ steps[0], np.eye(25)) + np.kron(np.eye(30), steps[1].T @ steps[1])
    energy, gaps = laplacian @ laplacian + tension * laplacian, np.isnan(values).ravel()
    expected = np.linalg.solve(energy[gaps][:, gaps], -energy[gaps][:, ~gaps] @ values.ravel()[~gaps])
    assert_allclose(smooth_fill(values[None], tension, (1, 2), 1e-9).ravel()[gaps], expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", MASKS)
def test_a_photo_is_ahead_of_a_smooth_fill_and_a_smooth_image_not_far_behind(name):
    assert gain(PHOTO, MASKS[name]) > 0
    assert gain(ndimage.gaussian_filter(PHOTO, 2), MASKS[name]) > -0.3


@pytest.mark.slow
def test_stripes_are_not_taken_for_their_alias():
    assert gain(PHOTO + 30 * np.sin(0.9 * X + 1.2 * Y + Y**2 / 400), MASKS["rows"]) > -0.3


@pytest.mark.slow
def test_texture_is_continued():
    assert gain(data.brick()[:96, :96].astype(float), MASKS["half"]) > 4


@pytest.mark.slow
@pytest.mark.parametrize("seen", [np.s_[::2], np.s_[:, :, ::3], np.s_[::2, ::2, ::2]])
def test_missing_slices_of_a_volume(seen):
    field = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((20, 20, 20)), 2.5)
    mask = np.zeros(field.shape, bool)
    mask[seen] = True
    assert gain(100 * np.tanh(2 * field / field.std()), mask) > 0


@pytest.mark.slow
def test_the_gaps_of_a_chord_are_bridged():
    time = np.arange(3_000)
    chord, mask = 80 * np.sin(0.9 * time) + 50 * np.sin(2.1 * time), DRAW.ravel()[:3_000] < 0.5
    assert psnr(fc.inpaint(chord * mask, mask), chord) > 32


@pytest.mark.slow
def test_colours_fill_each_others_gaps():
    image = data.astronaut()[60:156, 180:276].astype(float)
    mask = np.random.default_rng(0).random(image.shape) < 0.4
    apart = np.dstack([fc.inpaint(image[..., at], mask[..., at]) for at in range(3)])
    assert psnr(fc.inpaint(image, mask), image) > psnr(apart, image) + 2


@pytest.mark.slow
def test_tiles_are_as_good_at_their_edges_and_threads_change_nothing(monkeypatch):
    image = data.camera()[60:220, 160:320].astype(float)
    mask = np.random.default_rng(0).random(image.shape) < 0.4
    mask[50:80, 50:80] = False  # across the tiles' corner
    whole = fc.inpaint(image, mask)
    monkeypatch.setattr(tiled_image, "TILE_VALUES", 64 * 64)
    tiled = fc.inpaint(image, mask, n_jobs=1)
    assert_array_equal(fc.inpaint(image, mask, n_jobs=3), tiled)
    for edge in (np.s_[63:65], np.s_[:, 63:65], np.s_[127:129]):
        assert psnr(tiled[edge], image[edge]) > psnr(whole[edge], image[edge]) - 0.3
    assert np.abs(np.diff(tiled - whole, axis=0)[63, 55:75]).max() < 2


def test_one_observed_value_fills_all_and_an_unknown_recipe_is_refused():
    assert_array_equal(fc.inpaint(PHOTO[:9, :9], (Y + X == 0)[:9, :9], recipe="fast"), PHOTO[0, 0])
    with pytest.raises(fc.InputError, match="recipe must be one of 'default', 'fast'"):
        fc.inpaint(PHOTO, MASKS["half"], recipe="paper")


def test_a_missing_slice_lies_between_its_neighbours_although_patches_are_flat():
    stack = np.stack([data.camera()[100 + at : 132 + at, 200:232] for at in range(8)]).astype(float)
    observed = np.broadcast_to((np.arange(8) != 4)[:, None, None], stack.shape)
    found = fc.inpaint(stack, observed, patch_size=(1, 8, 8), recipe="fast")
    assert np.std(found[4] - stack[4]) < 1.05 * np.std((stack[3] + stack[5]) / 2 - stack[4])


def test_a_narrow_picture_may_lack_a_column():
    strip = np.where(np.arange(6) == 3, np.nan, data.camera()[:, 200:206])
    assert np.array_equal(fc.inpaint(strip, recipe="fast"), fc.inpaint(strip, recipe="fast", channel_axis=None))


def test_gaps_in_tones_are_bridged():
    time = np.arange(3000)
    tones, observed = 100 * np.sin(time) + 40 * np.sin(1.4 * time), time % 301 < 281
    assert np.std((fc.inpaint(tones, observed) - tones)[~observed]) < 0.6 * tones.std()


@pytest.mark.slow
def test_grey_atoms_serve_many_bands_and_too_many_are_refused():
    cube = data.camera()[100:124, 200:224, None] * np.linspace(0.5, 1, 100)
    observed, atoms = np.random.default_rng(0).random((24, 24)) < 0.6, dct(256, 64)
    assert np.std(fc.inpaint(cube, observed, atoms, channel_axis=-1) - cube) < 0.4 * cube.std()
    with pytest.raises(fc.InputError, match="limit is 512"):
        fc.inpaint(cube.repeat(6, axis=2), observed, channel_axis=-1)
