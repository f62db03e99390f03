"""The filter of groups of similar patches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

import featcore as fc
from featcore._images import tiled_image
from featcore._images.restore import groups
from featcore._kernels import aligned, patch_groups


def psnr(found, truth):
    return 10 * np.log10(255**2 / np.mean(np.square(found - truth, dtype=np.float64)))


@pytest.mark.parametrize("extent", [(50, 45), (12, 19), (14, 9, 20), (5000,)])
def test_a_group_is_the_nearest_patches_in_its_window(extent):
    image = np.random.default_rng(0).standard_normal(extent).astype(np.float32).ravel()
    search = groups._GroupSearch.of(extent, (True,) * len(extent), 0)
    candidates = np.add.outer(search.lines, np.arange(16)).ravel()[search.blank == 0]
    for at in (0, len(search.references) // 2, len(search.references) - 1):
        reference, corner = search.references[at : at + 1], search.corners[at : at + 1]
        found, scores = np.empty((1, search.members), np.intp), aligned(search.blank.shape, np.float32)
        where = search.offsets, reference, corner, search.lines, search.blank
        patch_groups.match_patches(np.pad(image, (0, 16)), *where, scores, 0, np.zeros(len(image), bool), found)
        starts = corner + candidates
        assert (np.transpose(np.unravel_index(starts, extent)) + search.size <= extent).all()
        distances = np.square(image[starts[:, None] + search.offsets] - image[reference + search.offsets]).sum(axis=1)
        assert_array_equal(np.sort(found[0]), np.sort(starts[np.argsort(distances)[: search.members]]))


@pytest.mark.parametrize(("members", "width"), [(64, 49), (40, 64)])
def test_a_groups_noise_is_the_residual_of_a_ridge_regression(members, width):
    random = np.random.default_rng(0)
    noisy, guide = random.standard_normal((2, members, width)).astype(np.float32)
    ridges = random.uniform(5, 50, members).astype(np.float32)
    sums, work = np.zeros(noisy.size, np.float32), aligned((3, 64 * 64), np.float32, np.zeros)
    where = np.arange(width), np.arange(0, noisy.size, width)[None]
    patch_groups.add_group_noise(noisy.ravel(), guide.ravel(), ridges.repeat(width), *where, work, 0, sums)
    Z, P = (each - each.mean(axis=0, dtype=np.float64) for each in (noisy, guide))
    assert_allclose(sums.reshape(Z.shape), ridges[:, None] * np.linalg.solve(P @ P.T + np.diag(ridges), Z), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("smeared", [False, True])
def test_values_at_a_seam_are_as_good_as_without_one(smeared, monkeypatch):
    clean = data.camera()[60:252, 150:342].astype(np.float64)
    white = np.random.default_rng(0).normal(0, 20, clean.shape)
    image = clean + ((white + np.roll(white, 1, 0) + np.roll(white, 1, 1)) / 3 if smeared else white)
    noise = fc.estimate_noise(image, "correlated" if smeared else "white")
    whole = fc.denoise(image, None, "dct", noise=noise)
    monkeypatch.setattr(tiled_image, "TILE_VALUES", 64 * 64)
    tiled = fc.denoise(image, None, "dct", noise=noise)
    seams = np.isin(np.indices(clean.shape), [63, 64, 127, 128]).any(axis=0)
    assert psnr(tiled[seams], clean[seams]) > psnr(whole[seams], clean[seams]) - 0.1
    assert np.abs(tiled[64] - tiled[63]).mean() < 1.1 * np.abs(whole[64] - whole[63]).mean()


def test_threads_do_not_change_the_result(monkeypatch):
    monkeypatch.setattr(groups, "_REFERENCES_AT_ONCE", 16)
    image = data.camera()[100:160, 200:260] + np.random.default_rng(0).normal(0, 20, (60, 60))
    assert_array_equal(fc.denoise(image, 20, "dct", n_jobs=3), fc.denoise(image, 20, "dct", n_jobs=1))


def test_faint_noise_on_strong_contrast_is_not_made_worse():
    clean = data.camera()[100:160, 200:260] * 1e4
    image = clean + np.random.default_rng(0).standard_normal(clean.shape)
    assert np.std(fc.denoise(image, 1, "dct") - clean) < 1.2


def test_patches_of_four_axes_are_grouped_along_the_last_three():
    assert fc.denoise(np.random.default_rng(0).standard_normal((6, 8, 8, 8)), 1, "dct", patch_size=2).std() < 0.3
