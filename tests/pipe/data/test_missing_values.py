"""What rasterio and netCDF4 take as missing is NaN, and nothing else is."""

import warnings

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
from featpipe._data.formats import tiff
from writers import hdf5, stored_in, values_in, xarray_group

pytestmark = pytest.mark.filterwarnings("ignore:Dataset has no geotransform")

LEAST = float(np.finfo(np.float32).min)
BANDS = np.random.default_rng(0).integers(0, 100, (3, 32, 48))
HOLES = np.random.default_rng(1).random(BANDS.shape) < 0.1


@pytest.fixture
def rasterio():
    return pytest.importorskip("rasterio")


@pytest.fixture
def netcdf():
    return pytest.importorskip("netCDF4")


def geotiff(rasterio, path, dtype, count=1, **options):
    return rasterio.open(path, "w", **{"driver": "GTiff"} | options, height=32, width=48, count=count, dtype=dtype)


def assert_as_rasterio(rasterio, path):
    with rasterio.open(path) as file:
        expected = np.moveaxis(file.read(masked=True).astype(np.float64).filled(np.nan), 0, -1)
    assert_array_equal(np.atleast_3d(values_in(path)), expected)
    return np.isnan(expected)


@pytest.mark.parametrize(
    ("dtype", "marker"),
    [
        *(("float32", marker) for marker in (LEAST, -LEAST, -3.4e38, -9999, -9999.9, 1e20, 0, np.nan, -np.inf)),
        *(("float64", marker) for marker in (LEAST, np.finfo(np.float64).min, -9999)),
        *[("uint8", 0), ("uint8", 255), ("int8", -128), ("int16", -9999), ("uint16", 65535)],
        *[("int32", -(2**31)), ("uint32", 2**32 - 1), ("int64", -9999)],
    ],
)
@pytest.mark.parametrize("options", [{}, {"count": 3, "interleave": "band", "compress": "lzw"}], ids=["one", "three"])
def test_a_marker_that_gdal_wrote(dtype, marker, options, rasterio, tmp_path):
    values = BANDS.astype(dtype)
    values[HOLES] = marker
    with geotiff(rasterio, tmp_path / "a.tif", dtype, nodata=marker, **options) as file:
        file.write(values[: file.count])
    assert assert_as_rasterio(rasterio, tmp_path / "a.tif").sum() >= HOLES[0].sum()


@pytest.mark.parametrize(
    ("text", "dtype", "value", "is_missing"),
    [
        *((text, "f4", LEAST, True) for text in ("-3.40282e+38", "-3.4028235e+38", "-3.40282346639e+038", "-3.4E38")),
        ("-1.79769313486232e+308", "f4", LEAST, True),
        ("-1.79769313486232e+308", "f8", np.finfo("f8").min, True),
        ("-3.40282e+38", "f8", LEAST, True),
        ("-1.#INF", "f4", -np.inf, True),
        (" -9999,5 ", "f4", -9999.5, True),
        ("-9999", "f4", -9999.001, True),
        ("-9999", "f4", -9999.01, False),
        ("-9999", "f2", -9999, True),
        ("-9999.0", "i2", -9999, True),
        ("-9999", "u1", 241, False),
        ("-9223372036854775807", "i8", -(2**63), False),
        *((text, dtype, 0, False) for text in ("nan", "1.#QNAN", "", "none") for dtype in ("f4", "i2")),
    ],
)
def test_a_marker_as_other_programs_write_it(text, dtype, value, is_missing, tmp_path):
    values = np.array([[value, 0, 1]], dtype)
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, text)])
    assert_array_equal(values_in(tmp_path / "a.tif"), np.where([[is_missing, False, False]], np.nan, values))


@pytest.mark.parametrize(("dtype", "marker"), [("float32", LEAST), ("float32", np.nan), ("int16", -1), ("uint8", None)])
@pytest.mark.parametrize("side", [16, 64])
def test_the_tiles_that_a_sparse_file_leaves_out(dtype, marker, side, rasterio, tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "_SMALL_PAGE", 2**8)
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16} if side == 16 else {"blockysize": 32}
    with geotiff(rasterio, tmp_path / "a.tif", dtype, nodata=marker, sparse_ok=True, **tiles) as file:
        if side == 16:
            file.write(BANDS[:1, :16, :16].astype(dtype), window=((16, 32), (16, 32)))
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert 0 in file.pages[0].dataoffsets
    assert assert_as_rasterio(rasterio, tmp_path / "a.tif").any() == (marker is not None)


@pytest.mark.parametrize("options", [{}, {"driver": "COG", "blocksize": 16}], ids=str)
@pytest.mark.parametrize(("dtype", "count"), [("uint8", 3), ("float32", 1), ("int16", 2)])
def test_a_mask_within_the_file(dtype, count, options, rasterio, tmp_path):
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        geotiff(rasterio, tmp_path / "a.tif", dtype, count, **options) as file,
    ):
        file.write(BANDS[:count].astype(dtype))
        file.write_mask(~HOLES[0])
        file.build_overviews([2])
    assert_array_equal(assert_as_rasterio(rasterio, tmp_path / "a.tif")[..., -1], HOLES[0])


def test_a_mask_beside_the_file_is_refused(rasterio, tmp_path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), geotiff(rasterio, tmp_path / "a.tif", "uint8", 1) as file:
        file.write(BANDS[:1].astype("uint8"))
        file.write_mask(~HOLES[0])
    with pytest.raises(fc.InputError, match="msk, which is not read"):
        values_in(tmp_path / "a.tif")


def test_a_marker_is_a_stored_value_and_never_alpha(tmp_path):
    grey, marked = np.array([[255, 0, 9]], np.uint8), {"extratags": [(42113, "s", 0, "255")]}
    tifffile.imwrite(path := tmp_path / "a.tif", grey, photometric="miniswhite", **marked)
    assert_array_equal(values_in(path), [[np.nan, 255, 246]])
    tifffile.imwrite(path, grey, colormap=np.tile(np.arange(256, dtype="u2") * 257, (3, 1)), **marked)
    assert_array_equal(values_in(path), np.dstack([[[np.nan, 0, 9 * 257]]] * 3))
    tifffile.imwrite(path, np.dstack([grey] * 3 + [0 * grey + 255]), photometric="rgb", **marked)
    assert_array_equal(values_in(path)[0, 0], [np.nan, np.nan, np.nan, 255])


@pytest.mark.parametrize("name", ["a.tif", "a.nc"])
def test_missing_integers_need_mask_nan_and_the_others_keep_their_scale(name, cut, tmp_path):
    values = np.where(HOLES[0], -32767, BANDS[0]).astype(np.int16)
    if name == "a.tif":
        tifffile.imwrite(tmp_path / name, values, extratags=[(42113, "s", 0, "-32767")])
    else:
        hdf5(tmp_path / name, v=values)
    rows = cut(tmp_path / name, {"mask_nan": True}, size=[32, 48])
    assert_array_equal(rows.reshape(32, 48), np.where(HOLES[0], np.nan, values / 32768))
    with pytest.raises(fc.InputError, match="has NaN in the patch"):
        cut(tmp_path / name, size=[32, 48])


ATTRIBUTES = [
    *((dtype, {}) for dtype in ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", ">i2")),
    ("i1", {"_FillValue": -127}),
    ("i2", {"_FillValue": 5}),
    ("f4", {"_FillValue": np.nan}),
    ("f4", {"missing_value": np.array([3, 5], "f4")}),
    ("f4", {"valid_range": np.array([-2, 60], "f4")}),
    ("f4", {"valid_range": [0.1, 60.1]}),
    ("f8", {"valid_min": 0.5}),
    ("u1", {"valid_max": np.uint8(60)}),
    ("i2", {"valid_range": np.array([0, 50], "i2"), "valid_min": np.int16(9), "scale_factor": 0.01, "add_offset": 9.0}),
    ("i2", {"valid_range": [185.16, 331.16], "scale_factor": np.float32(0.5)}),
    ("i4", {"add_offset": 0.25, "missing_value": 7}),
    ("i1", {"_Unsigned": "True"}),
    ("i1", {"_Unsigned": "false"}),
    ("i1", {"_Unsigned": "true", "_FillValue": -1, "scale_factor": 2.0}),
    (">i2", {"_Unsigned": "True", "valid_range": np.array([2, -6], "i2")}),
]


@pytest.mark.parametrize(("dtype", "attributes"), ATTRIBUTES, ids=str)
def test_a_variable_that_netcdf_wrote(dtype, attributes, netcdf, tmp_path):
    attributes, endian = dict(attributes), "big" if ">" in dtype else "native"
    with netcdf.Dataset(tmp_path / "a.h5", "w") as file, warnings.catch_warnings(action="ignore"):
        file.createDimension("y", 12)
        file.createDimension("x", 10)
        fill = attributes.pop("_FillValue", None)
        variable = file.createVariable("v", dtype, ("y", "x"), fill_value=fill, endian=endian)
        variable[:10] = np.arange(-20, 80).reshape(10, 10).astype(dtype)  # the last two rows stay unwritten
        variable.setncatts(attributes)
    with netcdf.Dataset(tmp_path / "a.h5") as file, warnings.catch_warnings(action="ignore"):
        expected = file["v"][:].astype(np.float64).filled(np.nan)
    if dtype in ("i1", "u1") and not attributes and fill is None:  # which older releases of netCDF4 mask
        expected[10:] = netcdf.default_fillvals[dtype]
    assert_allclose(values_in(tmp_path / "a.h5"), expected, rtol=1e-7)


def test_chunks_that_netcdf_never_wrote_are_missing(netcdf, tmp_path):
    with netcdf.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("y", 32)
        file.createDimension("x", 48)
        file.createVariable("v", "f4", ("y", "x"), chunksizes=(8, 48))[:8] = BANDS[0, :8]
    expected = np.where(np.arange(32)[:, None] < 8, BANDS[0], np.nan)
    assert_array_equal(values_in(tmp_path / "a.nc", mask_nan=True), expected)
    with pytest.raises(fc.InputError, match="never written"):
        stored_in(tmp_path / "a.nc")


def test_plain_hdf5_has_no_default_fill(tmp_path):
    hdf5(tmp_path / "a.h5", v=(values := np.array([[65535, 1], [2, 3]], np.uint16)))
    assert_array_equal(values_in(tmp_path / "a.h5"), values, strict=True)


@pytest.mark.parametrize("word", ["TRUE", np.bytes_("True"), ["true"]], ids=str)
def test_attributes_as_h5py_writes_them(word, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["v"] = np.array([[-1, 1], [2, 3]], np.int8)
        file["v"].attrs.update(_Unsigned=word, missing_value=["n/a", "3"])
    assert_array_equal(values_in(tmp_path / "a.h5"), [[255, 1], [2, np.nan]])


@pytest.mark.parametrize("version", [2, 3])
def test_the_same_attributes_in_zarr(version, read, tmp_path):
    packed = np.array([[-1, -100, 1], [2, 7, 9]], np.int8)
    about = {"_Unsigned": "True", "valid_range": [2, -6], "missing_value": [7, 8], "scale_factor": 0.5}
    if version == 2:
        xarray_group(tmp_path / "a.zarr", packed, ["y", "x"], **about)
    else:
        zarr.create_array(tmp_path / "a.zarr", data=packed, attributes=about, dimension_names=["y", "x"])
    assert_array_equal(read(tmp_path / "a.zarr", mask_nan=True), [[np.nan, 78, np.nan], [1, np.nan, 4.5]])


def test_netcdf_integers_stay_exact(read, tmp_path):
    hdf5(tmp_path / "a.nc", v=BANDS[0].astype(np.int16), ids=(ids := 2**60 + np.arange(32)))
    assert_array_equal(read(tmp_path / "a.nc", rows={"labels": "ids"}), BANDS[0])
    assert read.dataset.rows.labels(0, 32) == list(map(str, ids))
    assert read.dataset.rows.stored_dtype == np.int16
