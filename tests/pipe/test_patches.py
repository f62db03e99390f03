import imagecodecs
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from featpipe._patches import PatchRows
from featpipe._photos import intensities, photo_sizes, read_photo
from featpipe._sources import find_photos

RGB = np.random.default_rng(0).integers(0, 256, (10, 14, 3), np.uint8)


def patches(paths, shape, count, seed=0):
    paths = [str(path) for path in paths]
    return PatchRows.plan(dict(zip(paths, photo_sizes(paths), strict=True)), shape, count, "float64", seed)


def seen(path, color=False):
    pixels = read_photo(str(path))
    assert photo_sizes([str(path)]) == [pixels.shape[:2]]
    return intensities(pixels, color, np.dtype(np.float64))


def test_all_patches_of_a_photo_are_each_drawn_once(tmp_path):
    pixels = np.arange(144, dtype=np.uint8).reshape(12, 12)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    rows = patches([tmp_path / "a.png"], (3, 3), 100).read(0, 100)
    assert_allclose(rows[np.argsort(rows[:, 0])] * 255, sliding_window_view(pixels, (3, 3)).reshape(100, 9))


def test_colour_patches_are_height_width_channel(tmp_path):
    Image.fromarray(RGB[:4, :4]).save(tmp_path / "a.png")
    assert_allclose(patches([tmp_path / "a.png"], (4, 4, 3), None).read(0, 1), RGB[:4, :4].reshape(1, -1) / 255)


def test_photos_give_by_their_size_and_rows_do_not_depend_on_how_they_are_read(tmp_path):
    r = np.random.default_rng(0)
    for name, low, side in [("a.png", 0, 21), ("b.png", 128, 41)]:
        Image.fromarray(r.integers(low, low + 128, (side, side), np.uint8)).save(tmp_path / name)
    source = patches(sorted(tmp_path.iterdir()), (2, 2), 500)
    rows = source.read(0, 500)
    assert_array_equal(rows[:, 0] > 0.5, np.arange(500) >= 100)
    assert_array_equal(np.vstack([source.narrowed(a, b).read(a, b) for a, b in [(0, 7), (7, 130), (130, 500)]]), rows)
    assert not np.array_equal(patches(sorted(tmp_path.iterdir()), (2, 2), 500, seed=1).read(0, 500), rows)


@pytest.mark.parametrize("shape", [(6, 7), (6, 7, 3)])
def test_sixteen_bits_are_kept(shape, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 2**16, shape, np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    assert_allclose(seen(tmp_path / "a.png", color=len(shape) == 3) * 65535, pixels)


@pytest.mark.parametrize(
    "file", ["1.png", "L.png", "LA.png", "P.png", "RGB.png", "RGBA.png", "L.jpg", "RGB.jpg", "CMYK.jpg"]
)
def test_every_mode_looks_as_it_does_in_a_viewer(file, tmp_path):
    photo = Image.fromarray(np.dstack([RGB, RGB[::-1, :, 0]]))
    (photo if "A" in file else photo.convert("RGB")).convert(file.split(".")[0]).save(tmp_path / file)
    with Image.open(tmp_path / file) as saved:
        shown = Image.alpha_composite(Image.new("RGBA", saved.size, "white"), saved.convert("RGBA"))
    assert_allclose(seen(tmp_path / file, color=True) * 255, shown.convert("RGB"), atol=1)
    assert_allclose(seen(tmp_path / file) * 255, shown.convert("L"), atol=1.5)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_turned_upright(orientation, suffix, tmp_path):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(RGB).save(path, exif=exif)
    with Image.open(path) as saved:
        assert_allclose(seen(path, color=True) * 255, ImageOps.exif_transpose(saved))


def test_photos_are_found_in_natural_order_and_stray_files_are_not(photos):
    (photos / "more").mkdir()
    (photos / "more" / "loop").symlink_to(photos)
    for name in ("more/c.png", "._a1.png", ".DS_Store", "README"):
        (photos / name).touch()
    found = find_photos([str(photos), str(photos / "a1.png")])
    names = [path.removeprefix(f"{photos}/") for path in found.paths]
    assert names == ["a1.png", "a2.PNG", "a10.jpg", "b.jpeg", "more/c.png"]
    assert found.passed_over == [str(photos / "README")]
