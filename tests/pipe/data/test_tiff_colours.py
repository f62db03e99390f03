"""Grey, ink and alpha in every type that a TIFF can hold."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from writers import values_in


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8"])
def test_miniswhite_swaps_the_ends_of_any_integer(dtype, tmp_path):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    tifffile.imwrite(tmp_path / "a.tif", np.array([[low, low + 2, high]], dtype), photometric="miniswhite")
    assert_array_equal(values_in(tmp_path / "a.tif"), np.array([[high, high - 2, low]], dtype), strict=True)


@pytest.mark.parametrize(("dtype", "bits"), [("u1", 4), ("u2", 12), ("u4", 24), ("f2", 16), ("f4", 32), ("f8", 64)])
def test_miniswhite_in_floats_and_odd_depths(dtype, bits, tmp_path):
    top = 1 if "f" in dtype else 2**bits - 1
    values = np.array([[0, top / 4, top, top]]).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="miniswhite", bitspersample=None if top == 1 else bits)
    assert_array_equal(values_in(tmp_path / "a.tif"), top - values, strict=True)


@pytest.mark.parametrize("dtype", ["u4", "i2"])
@pytest.mark.parametrize("options", [{"photometric": "separated"}, {"photometric": "rgb", "extrasamples": [1]}])
def test_ink_and_alpha_that_cannot_be_blended_are_bands(dtype, options, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", values := np.arange(120).reshape(5, 6, 4).astype(dtype), **options)
    assert_array_equal(values_in(tmp_path / "a.tif"), values, strict=True)
