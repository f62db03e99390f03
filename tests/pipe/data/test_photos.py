"""Every photo gives the pixels that a viewer shows, at full depth."""

import os
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps, ImageSequence

import featcore as fc
from featcore._images.arrays import intensities
from featpipe._config.reading import ReadOptions
from featpipe._data.formats.base import read_box
from featpipe._data.formats.registry import read_headers, reader_for

RGB = np.random.default_rng(0).integers(0, 256, (10, 14, 3), np.uint8)
DEEP = np.random.default_rng(0).integers(0, 2**16, (20, 36, 4), np.uint16)


def seen(path, color=True):
    """Each page, from 0 to 1."""
    pages = []
    for stored in read_headers(str(path), reader_for(str(path)), ReadOptions()):
        pixels = read_box(stored, stored.whole)
        pixels = pixels if stored.axes[-1] == "c" else pixels[..., None]
        values = intensities(pixels, stored.white, True, "rgb" if color else "grey", np.dtype(np.float64))
        pages += list(values.reshape(-1, *values.shape[-3:]))
    return pages


def shown(path):
    """By Pillow, in 8 bits."""
    with Image.open(path) as file:
        pages = [ImageOps.exif_transpose(page).convert("RGBA") for page in ImageSequence.Iterator(file)]
    return [Image.alpha_composite(Image.new("RGBA", page.size, "white"), page) for page in pages]


def assert_as_shown(path):
    for colour, grey, page in zip(seen(path), seen(path, color=False), shown(path), strict=True):
        assert_allclose(colour * 255, page.convert("RGB"), atol=1)
        assert_allclose(grey[..., 0] * 255, page.convert("L"), atol=1.5)


@pytest.mark.parametrize(
    "file",
    [
        *(f"{mode}.{suffix}" for mode in ("1", "L", "LA", "P", "RGB", "RGBA") for suffix in ("png", "TIF")),
        *("L.jpg", "RGB.JPEG", "CMYK.jpg", "CMYK.tiff", "YCbCr.tif", "RGB.webp", "RGBA.WebP"),
        *("1.bmp", "L.bmp", "P.bmp", "RGB.BMP"),
    ],
)
def test_every_mode_looks_as_it_does_in_a_viewer(file, tmp_path):
    photo = Image.fromarray(np.dstack([RGB, RGB[::-1, :, 0]]))
    (photo if "A" in file else photo.convert("RGB")).convert(file.split(".")[0]).save(tmp_path / file)
    assert_as_shown(tmp_path / file)


@pytest.mark.parametrize(("mode", "transparent"), [("P", 3), ("L", int(RGB[0, 0, 0])), ("RGB", (*RGB[0, 0].tolist(),))])
def test_one_transparent_colour_is_white(mode, transparent, tmp_path):
    Image.fromarray(RGB if mode == "RGB" else RGB[..., 0]).convert(mode).save(
        tmp_path / "a.png", transparency=transparent
    )
    assert_as_shown(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_photos_are_turned_upright(suffix, tmp_path):
    for orientation in range(1, 9):
        exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
        exif[0x0112] = orientation
        Image.fromarray(RGB).save(path, exif=exif, lossless=True)
        upright = Image.fromarray(RGB if suffix != "jpg" else np.asarray(Image.open(path)))
        upright.getexif()[0x0112] = orientation
        assert_allclose(seen(path)[0] * 255, ImageOps.exif_transpose(upright))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_sixteen_bits_of_png_are_kept(channels, tmp_path):
    pixels = DEEP[..., :channels] / 65535
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(DEEP[..., :channels].copy()))
    expected = pixels if channels % 2 else pixels[..., :-1] * pixels[..., -1:] + 1 - pixels[..., -1:]
    assert_allclose(seen(tmp_path / "a.png")[0], np.broadcast_to(expected, (20, 36, 3)))


@pytest.mark.parametrize(
    "options",
    [{}, {"byteorder": ">"}, {"compression": "lzw", "predictor": True}, {"tile": (16, 16)}, {"bigtiff": True}],
    ids=str,
)
def test_sixteen_bits_of_tiff_are_kept(options, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DEEP[..., :3], **options)
    tifffile.imwrite(
        tmp_path / "b.tif", np.moveaxis(DEEP[..., :3], -1, 0), photometric="rgb", planarconfig="separate", **options
    )
    for name in ("a.tif", "b.tif"):
        assert_allclose(seen(tmp_path / name)[0] * 65535, DEEP[..., :3])


def test_other_depths_and_colours_of_tiff(tmp_path):
    def grey(pixels, **options):
        tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
        return seen(tmp_path / "a.tif", color=False)[0][..., 0]

    values = DEEP[..., 0]
    assert_allclose(grey((values / 100 - 7).astype(np.float32)), values / 100 - 7, rtol=1e-6)
    assert_allclose(grey(values, photometric="miniswhite"), 1 - values / 65535, atol=1e-12)
    assert_array_equal(grey(values > 30_000, photometric="miniswhite"), values <= 30_000)
    assert_allclose(grey(values.view(np.int16)), values.view(np.int16) / 32768)
    premultiplied = np.dstack([values // 4, values // 2])
    expected = 1 + (premultiplied[..., 0] / 65535 - premultiplied[..., 1] / 65535)
    assert_allclose(grey(premultiplied, photometric="minisblack", extrasamples=["assocalpha"]), expected)
    Image.fromarray(RGB).save(tmp_path / "jpeg.tif", compression="jpeg")
    assert_as_shown(tmp_path / "jpeg.tif")


@pytest.mark.parametrize("bits", [2, 4])
def test_a_few_bits_reach_white(bits, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[0b1111_0000, 0, 0, 0]], np.uint8)[:, :1].repeat(3, axis=0))
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["BitsPerSample"].overwrite(bits)
        file.pages[0].tags["ImageWidth"].overwrite(8 // bits)
        file.pages[0].tags["ImageDescription"].overwrite("")
    assert_array_equal(seen(tmp_path / "a.tif")[0][0, :, 0], np.repeat([1, 0], 4 // bits))


def test_pages_keep_their_own_sizes_and_palettes_and_a_thumbnail_is_no_page(tmp_path):
    pages = [Image.fromarray(pixels).quantize(16) for pixels in (RGB, 255 - RGB, RGB[:5], RGB)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    assert_as_shown(tmp_path / "a.tif")
    with tifffile.TiffWriter(tmp_path / "b.tif") as file:
        file.write(RGB[::2, ::2], subfiletype=1, metadata=None)
        file.write(RGB, metadata=None)
    assert_allclose(np.array(seen(tmp_path / "b.tif")) * 255, [RGB])


def test_content_decides_among_photo_formats(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg", "png")
    assert_allclose(seen(tmp_path / "a.jpg")[0] * 255, RGB)


@pytest.mark.parametrize("side", [25_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side, tmp_path):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(fc.InputError, match=f"a.png has {side**2:,} pixels, and the limit is 500,000,000"):
        seen(tmp_path / "a.png")


def test_files_from_other_programs():
    if not (folder := Path(os.environ.get("FEATCORE_DATA", "absent")) / "formats").is_dir():
        pytest.skip("set FEATCORE_DATA to a folder whose formats/ holds sample photos")
    for path in (path for path in sorted(folder.iterdir()) if reader_for(str(path))):
        if "16" not in path.name:
            assert_as_shown(path)
            continue
        stored = np.atleast_3d(imagecodecs.imread(path))  # by libpng and libtiff
        assert_allclose(seen(path)[0] * 65535, np.broadcast_to(stored, (*stored.shape[:2], 3)))


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        (b"zTXt", b"XML\0\0" + zlib.compress(b"a" * 2_000_000)),
        (b"iCCP", b"profile\0\0" + zlib.compress(bytes(2_000_000))),
        (b"tEXt", b"exif\0not what it says"),
        (b"pHYs", b"\0"),
    ],
    ids=lambda value: value[:4].decode(),
)
def test_a_png_is_read_whatever_its_metadata(kind, content, tmp_path):
    plain = imagecodecs.png_encode(RGB)
    chunk = struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
    (tmp_path / "a.png").write_bytes(plain[:33] + chunk + plain[33:])
    assert_allclose(seen(tmp_path / "a.png")[0] * 255, RGB)


@pytest.mark.parametrize("length", [8, 20, 35])
def test_a_png_that_ends_in_its_header_is_damaged(length, tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(RGB)[:length])
    with pytest.raises(fc.DamagedFileError, match="ends before its pixels"):
        seen(tmp_path / "a.png")
