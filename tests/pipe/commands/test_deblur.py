"""Deblurring, from files to files."""

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage import data

import featcore as fc
import featpipe

COLOUR = data.astronaut()[60:108, 180:236]
PSF = np.array([[0, 40, 0, 0], [90, 250, 120, 30], [0, 0, 60, 0]], np.uint8)
TINTED = np.dstack([PSF, PSF[::-1], PSF[:, ::-1]])


def save(path, values):
    np.save(path, values) if path.suffix == ".npy" else Image.fromarray(values).save(path)
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "stored", "psf"),
    [
        ("psf.npy", PSF, PSF),
        ("psf.png", PSF, PSF),
        ("psf.png", np.dstack([PSF] * 3 + [0 * PSF + 255]), PSF),
        ("psf.png", TINTED, TINTED),
    ],
)
def test_a_psf_may_be_an_array_or_a_picture(name, stored, psf, tmp_path):
    source = save(tmp_path / "in.png", image := np.dstack([COLOUR, 255 * np.tri(48, 56, dtype=np.uint8)]))
    done = featpipe.deblur(source, tmp_path / "out.png", save(tmp_path / name, stored), sigma=2, recipe="fast")
    assert done[0]["sigma"] == [2, 2, 2]
    assert_allclose(Image.open(tmp_path / "out.png"), fc.deblur(image, psf, sigma=2, recipe="fast"), atol=1)


@pytest.mark.slow
def test_a_folder_goes_on_where_it_stopped(tmp_path, client):
    (source := tmp_path / "in").mkdir()
    save(source / "a.png", COLOUR)
    featpipe.deblur(source, tmp_path / "out", PSF, client=client)
    save(source / "b.png", COLOUR[..., 0])
    assert len(featpipe.deblur(source, tmp_path / "out", PSF, skip_existing=True, client=client)) == 1
    assert_array_equal(Image.open(tmp_path / "out" / "b.png"), fc.deblur(COLOUR[..., 0], PSF))


@pytest.mark.slow
def test_a_scan_keeps_its_affine_and_is_blurred_along_its_first_axes(tmp_path):
    volume = np.dstack([COLOUR, COLOUR[::-1]])[:24, :24].astype(np.float32)
    nibabel.Nifti1Image(volume, affine := np.diag([1.0, 2, 3, 1])).to_filename(tmp_path / "in.nii")
    featpipe.deblur(tmp_path / "in.nii", tmp_path / "out.nii", PSF, sigma=2, recipe="fast")
    assert_array_equal((found := nibabel.load(tmp_path / "out.nii")).affine, affine)
    assert_array_equal(found.dataobj, fc.deblur(volume, PSF[..., None], sigma=2, recipe="fast"))
    with pytest.raises(fc.InputError, match="save the PSF in the image's format"):
        featpipe.deblur(tmp_path / "in.nii", tmp_path / "other.nii", save(tmp_path / "psf.png", PSF))


def test_a_missing_or_black_psf_is_refused_and_a_negative_warned_of(tmp_path):
    source = save(tmp_path / "in.png", np.full((30, 30), 9, np.uint8))
    with pytest.raises(fc.InputError, match="psf must be one picture or array file"):
        featpipe.deblur(source, tmp_path / "out.png", tmp_path / "none.png")
    with pytest.raises(fc.InputError, match="all zero"):
        featpipe.deblur(source, tmp_path / "out.png", save(tmp_path / "black.png", 0 * PSF))
    with pytest.warns(fc.FeatcoreWarning, match="dark on a bright ground"):
        featpipe.deblur(source, tmp_path / "out.png", save(tmp_path / "white.png", 255 - np.pad(PSF, 2)), sigma=1)
