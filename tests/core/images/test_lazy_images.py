"""An image that scales or masks its slices as they are read gives what the same array in memory does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc

RANDOM = np.random.default_rng(0)
IMAGE = 0.5 + 0.3 * np.outer(np.sin(np.arange(32) / 5), np.cos(np.arange(40) / 7)) + RANDOM.normal(0, 0.03, (32, 40))
OBSERVED = RANDOM.random(IMAGE.shape) < 0.8


@pytest.fixture
def variable(tmp_path):
    """Make a netCDF4 variable of int16."""
    with pytest.importorskip("netCDF4").Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("y", 32)
        file.createDimension("x", 40)

        def variable(values, **attributes):
            made = file.createVariable(f"v{len(file.variables)}", "i2", ("y", "x"))
            made.setncatts(attributes)
            made[:] = values
            return made

        yield variable


@pytest.fixture(params=["nibabel", "netCDF4"])
def scaled(request, tmp_path):
    if request.param == "netCDF4":
        return request.getfixturevalue("variable")(IMAGE, scale_factor=1e-4)
    nibabel = pytest.importorskip("nibabel")
    nibabel.Nifti1Image(IMAGE, np.eye(4), dtype=np.int16).to_filename(tmp_path / "a.nii")
    return nibabel.load(tmp_path / "a.nii").dataobj


def test_scaled_slices(scaled):
    whole = np.asarray(scaled[:, :])
    assert (scaled.dtype, whole.dtype.kind) == (np.int16, "f")
    assert_array_equal(fc.denoise(scaled, 0.03, "dct"), fc.denoise(whole, 0.03, "dct"), strict=True)
    assert_array_equal(fc.inpaint(scaled, OBSERVED, "dct"), fc.inpaint(whole, OBSERVED, "dct"), strict=True)
    features = fc.PatchFeatures(learner=fc.PCA(4), n_patches=500, random_state=0)
    assert_array_equal(features.fit_transform([scaled]), features.fit_transform([whole]))


@pytest.mark.parametrize("attributes", [{"scale_factor": 1e-4}, {}], ids=["scaled", "integers"])
def test_masked_slices_are_missing(attributes, variable):
    image = variable(np.ma.masked_array(IMAGE * (1 if attributes else 1e4), ~OBSERVED), **attributes)
    assert_array_equal(fc.inpaint(image, model="dct"), fc.inpaint(image[:].data, OBSERVED, "dct"), strict=True)
    with pytest.raises(fc.InputError, match="inpaint fills in"):
        fc.denoise(image, 0.03, "dct")
    with pytest.raises(fc.InputError, match="inpaint fills in"):
        fc.PatchFeatures(learner=fc.PCA(4)).fit([image])


def test_an_output_that_scales_takes_floats(variable):
    out = fc.denoise(IMAGE, 0.03, "dct", out=variable(0, scale_factor=1e-4))
    assert_allclose(out[:], fc.denoise(IMAGE, 0.03, "dct"), atol=1e-4)
    with pytest.raises(fc.InputError, match="cannot take the image's float64"):
        fc.denoise(variable(IMAGE, scale_factor=1e-4), 0.03, "dct", out=variable(0))
