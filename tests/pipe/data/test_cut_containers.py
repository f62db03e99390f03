"""A TIFF, HDF5 or Parquet file that is cut anywhere is refused as damaged, or gives all of its values."""

import os
import struct
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import featcore as fc
from featpipe._data.formats import read_box, tiff
from writers import mat73, named, page_by_page, parquet, scan, stored_in, values_in

pytestmark = pytest.mark.filterwarnings("ignore:Dataset has no geotransform")

STACK = np.random.default_rng(0).integers(1, 255, (5, 40, 50), np.uint8)
GREY, COLOUR = STACK[0], np.dstack(STACK[:3])
ROWS = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)

COMPRESSIONS = [None, "lzw", "zlib", "packbits", "jpeg", "zstd", "lzma", "png", "jpeg2000", "lerc"]
LAYOUTS = {
    "strip": (GREY, {}),
    "strips": (GREY, {"rowsperstrip": 16}),
    "tiles": (GREY, {"tile": (32, 32)}),
    "planar": (STACK[:3], {"photometric": "rgb", "planarconfig": "separate", "rowsperstrip": 16}),
    "pages": (STACK, {"metadata": None}),
    "shaped": (STACK, {}),
    "imagej": (STACK, {"imagej": True}),
    "ome": (STACK, {"ome": True, "tile": (32, 32)}),
    "bigtiff": (STACK, {"bigtiff": True, "byteorder": ">", "rowsperstrip": 16}),
}


def by_gdal(path, mask=False, **options):
    profile = {"driver": "GTiff", "height": 40, "width": 50, "count": 3, "dtype": "uint8"} | options
    with pytest.importorskip("rasterio").open(path, "w", **profile) as file:
        file.write(STACK[:3])
        if mask:
            file.write_mask(GREY > 50)
        file.update_tags(note="changing a tag moves the directory to the end")


def by_netcdf(path, **options):
    with pytest.importorskip("netCDF4").Dataset(path, "w") as file:
        file.createDimension("time", None if options else 300)
        file.createDimension("place", 6)
        file.createVariable("v", "f4", ("time", "place"), **options)[:] = ROWS


def by_pillow(path, mode, **options):
    pages = [Image.fromarray(np.roll(COLOUR, at, 0)).convert(mode) for at in range(3)]
    pages[0].save(path, save_all=True, append_images=pages[1:], **options)


WRITERS = {
    "appended.tif": partial(page_by_page, values=STACK),
    "one-directory.tif": lambda path: tifffile.imwrite(path, STACK, imagej=True, truncate=True),
    "truncated.tif": lambda path: tifffile.imwrite(path, STACK, truncate=True),
    "deep.tif": lambda path: tifffile.imwrite(path, STACK, volumetric=True, tile=(2, 16, 16), compression="lzw"),
    "twelve.tif": lambda path: tifffile.imwrite(path, GREY * np.uint16(16), bitspersample=12),
    "webp.tif": lambda path: tifffile.imwrite(path, COLOUR, compression="webp"),
    "palette.tif": partial(by_pillow, mode="P", compression="tiff_lzw"),
    "fax.tif": partial(by_pillow, mode="1", compression="group4"),
    "tables.tif": partial(by_pillow, mode="RGB", compression="jpeg"),
    "lab.tif": lambda path: Image.fromarray(COLOUR).convert("YCbCr").save(path),
    "gdal.tif": partial(by_gdal, nodata=7, compress="lzw", blockysize=8),
    "masked.tif": partial(by_gdal, mask=True, compress="jpeg"),
    "cog.tif": partial(by_gdal, driver="COG", blocksize=16, nodata=7),
    "plain.h5": partial(scan, values=STACK),
    "chunks.h5": partial(scan, values=STACK, chunks=(2, 16, 16), compression="gzip"),
    "plain.nc": by_netcdf,
    "chunks.nc": partial(by_netcdf, zlib=True, chunksizes=(50, 6)),
    "v73.mat": partial(mat73, X=ROWS),
    "columns.parquet": partial(parquet, **named(ROWS)),
    "lists.parquet": lambda path: pq.write_table(pa.table({"v": ROWS.tolist()}), path, 64, compression="none"),
}


def assert_no_cut_changes_a_value(path):
    whole, size = values_in(path), path.stat().st_size
    assert whole.size >= GREY.size * 0.9
    ends = {*np.linspace(0, size - 1, 20).astype(int).tolist(), *(size - 2**power for power in range(1, 9))}
    refused = 0
    for end in sorted((end for end in ends if end >= 0), reverse=True):
        os.truncate(path, end)
        try:
            values = values_in(path)
        except fc.DamagedFileError:
            refused += 1
        else:
            assert_array_equal(values, whole, f"cut to {end} of {size} bytes", strict=True)
    assert refused >= 15


@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_file(name, tmp_path):
    WRITERS[name](tmp_path / name)
    assert_no_cut_changes_a_value(tmp_path / name)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "compression",
    [pytest.param(name, marks=[] if name in (None, "lzw", "jpeg") else pytest.mark.slow) for name in COMPRESSIONS],
)
def test_a_cut_tiff_in_any_layout(layout, compression, tmp_path):
    values, options = LAYOUTS[layout]
    tifffile.imwrite(tmp_path / "a.tif", values, compression=compression, **options)
    assert_no_cut_changes_a_value(tmp_path / "a.tif")


@pytest.mark.parametrize("small_page", [2**8, 2**20])
def test_a_tiff_that_is_cut_after_its_header_was_read(small_page, tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "_SMALL_PAGE", small_page)
    tifffile.imwrite(path := tmp_path / "a.tif", GREY, compression="jpeg", tile=(32, 32))
    (stored,) = stored_in(path)
    os.truncate(path, path.stat().st_size - 40)
    with pytest.raises(fc.DamagedFileError, match="cut short"):
        read_box(stored, stored.whole)


def link(path, page, target):
    """Make ``target`` the offset of the page that follows this one."""
    with tifffile.TiffFile(path) as file:
        place = file.pages[page].offset + 2 + 12 * len(file.pages[page].aspage().tags)
    with open(path, "r+b") as file:
        file.seek(place)
        file.write(struct.pack("<I", target))


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}], ids=str)
def test_a_stack_with_fewer_planes_than_it_declares(options, compression, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK, compression=compression, **options)
    link(tmp_path / "a.tif", 2, 0)
    with pytest.raises(fc.DamagedFileError, match=r"planes (that|than) it declares"):
        stored_in(tmp_path / "a.tif")


def test_pages_in_a_circle(tmp_path):
    page_by_page(tmp_path / "a.tif", STACK)
    link(tmp_path / "a.tif", 2, 8)
    with pytest.raises(fc.DamagedFileError, match="circle"):
        stored_in(tmp_path / "a.tif")


def test_whole_files_with_careless_tags_are_read(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", GREY, rowsperstrip=16, metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["StripByteCounts"].overwrite([16 * 50] * 3)
        place = file.pages[0].tags["Software"].offset + 8
        file.filehandle.seek(place)
        file.filehandle.write(struct.pack("<I", 2**30))
    assert_array_equal(values_in(path), GREY)
    tifffile.imwrite(path, GREY, compression="zlib", description='{"shape": [5, 40, 50]}', metadata=None)
    assert_array_equal(values_in(path), GREY)


def test_a_cut_tiff_can_be_skipped(cut, tmp_path):
    for name in "ab":
        tifffile.imwrite(tmp_path / f"{name}.tif", GREY, compression="jpeg")
    os.truncate(tmp_path / "b.tif", 1_000)
    with pytest.warns(fc.FeatcoreWarning, match="b.tif"):
        assert len(cut(tmp_path / "*.tif", {"skip_unreadable": True}, size=10, stride=10)) == 20
