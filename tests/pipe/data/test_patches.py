"""Which patches are cut, and where each came from."""

import shutil

import numpy as np
import pytest
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import featcore as fc
import featpipe
from featpipe._data.rows.stratified import StratifiedDraw
from featpipe._data.sources.finding import find_source
from files import patches_in

NOISE = np.random.default_rng(0).integers(0, 256, (41, 47, 3), np.uint8)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


@pytest.mark.parametrize(("total", "count"), [(1, 1), (100, 100), (101, 100), (1000, 7), (10**15, 2 * 10**9)])
def test_a_draw_has_no_repeats_and_can_be_entered_anywhere(total, count):
    for seed in range(5):
        draw = StratifiedDraw.of(total, count, seed, "test")
        for draws in (np.arange(min(count, 500)), np.arange(max(count - 500, 0), count)):
            numbers = draw.at(draws)
            assert (np.diff(numbers) > 0).all() and numbers[0] >= 0 and numbers[-1] < total
            assert_array_equal(draw.below(numbers), draws)
            assert_array_equal(draw.below(numbers + 1), draws + 1)
        assert draw.below(np.array([0, total])).tolist() == [0, count]


def test_a_draw_favours_no_column():
    columns = StratifiedDraw.of(64 * 100_000, 100_000, 0, "test").at(np.arange(100_000)) % 64
    assert_allclose(np.bincount(columns), 100_000 / 64, rtol=0.1)


def test_all_patches_of_a_photo_are_each_drawn_once(cut, tmp_path):
    pixels = np.arange(144, dtype=np.uint8).reshape(12, 12)
    rows = cut(save(tmp_path / "a.png", pixels), size=3, count=100)
    assert_allclose(rows * 255, sliding_window_view(pixels, (3, 3)).reshape(100, 9), atol=1e-4)


def test_a_grid_in_colour_is_in_reading_order(cut, tmp_path):
    rows = cut(save(tmp_path / "a.png", NOISE), size=[4, 6], stride=[3, 5], color=True)
    expected = sliding_window_view(NOISE, (4, 6, 3))[::3, ::5].reshape(-1, 72)
    assert_allclose(rows * 255, expected, atol=1e-4)


def test_photos_give_by_their_size_and_each_row_can_be_traced(cut, tmp_path):
    photos = {"a.png": NOISE[:21, :21, 0], "deep/er/b.BMP": NOISE[:, :41, 1], "tiny.png": NOISE[:1, :, 2]}
    for name, pixels in photos.items():
        save(tmp_path / "in" / name, pixels)
    rows = cut(tmp_path / "in", size=2, count=500)
    files, positions = featpipe.read_origins(tmp_path / "cut.zarr")
    assert len({(file, *place) for file, place in zip(files, positions.tolist(), strict=True)}) == 500
    assert np.sum(files == str(tmp_path / "in" / "a.png")) == pytest.approx(100, abs=2)
    for row, file, (y, x) in zip(rows, files, positions, strict=True):
        assert_allclose(
            row * 255, photos[file.removeprefix(f"{tmp_path}/in/")][y : y + 2, x : x + 2].ravel(), atol=1e-4
        )
    assert_array_equal(featpipe.read_origins(tmp_path / "cut.zarr", 98, 103).files, files[98:103])
    assert (cut.found["files"], cut.found["too_small"]) == (2, 1)
    assert not np.array_equal(cut(tmp_path / "in", {"seed": 1}, size=2, count=500), rows)


def test_the_same_photos_in_any_format_give_the_same_rows(cut, tmp_path):
    stack = np.stack([np.roll(NOISE, shift, axis=0) for shift in range(40)])  # more than are read on the driver
    for number, pixels in enumerate(stack):
        save(tmp_path / "png" / f"{number}.png", pixels)
        Image.fromarray(pixels).save(tmp_path / f"part{number}.{['tif', 'bmp', 'webp'][number % 3]}", lossless=True)
    np.save(tmp_path / "stack.npy", stack.astype(np.uint16) * 257)
    for color in (False, True):
        rows = cut(tmp_path / "png", size=5, count=3000, color=color)
        assert_array_equal(cut(tmp_path / "part*", size=5, count=3000, color=color), rows)
        assert_array_equal(cut(tmp_path / "stack.npy", size=[1, 5, 5], channel_axis=-1, count=3000, color=color), rows)


def test_blank_patches_are_dropped_and_the_count_is_still_met(cut, tmp_path):
    pixels = np.full((200, 200, 3), (200, 30, 30), np.uint8)
    pixels[:20, :20] = NOISE[:20, :20]
    photo = save(tmp_path / "a.png", pixels)
    assert len(cut(photo, size=4, count=300, color=True)) == 300
    assert featpipe.read_origins(tmp_path / "cut.zarr").positions.max() == 19
    assert (len(cut(photo, size=4, stride=4)), cut.found["blank"]) == (25, 2475)
    assert len(cut(photo, size=4, stride=4, keep_blank=True)) == 2500
    with pytest.warns(fc.FeatcoreWarning, match="only 400 are not blank"):
        assert len(cut(photo, size=4, count=401)) == 400
    with pytest.raises(fc.InputError, match=r"nothing to learn from: all .* are blank"):
        cut(save(photo, pixels[50:]), size=4)


def test_sound_is_cut_into_windows(cut, tmp_path):
    samples = np.random.default_rng(0).integers(-(2**15), 2**15, (5000, 2), np.int16)
    for name, subtype in [("a.wav", "PCM_16"), ("b.FLAC", "PCM_24"), ("c.wav", "PCM_32")]:
        soundfile.write(tmp_path / name, samples, 8000, subtype)
    soundfile.write(tmp_path / "d.wav", samples / 32768, 8000, "FLOAT")
    np.save(tmp_path / "e.npy", samples)
    stereo = sliding_window_view(samples / 32768, (64, 2))[::32, 0]
    for file in sorted(tmp_path.glob("?.*")):
        assert_array_equal(cut(file, size=[64], stride=32, channel_axis=-1), stereo.reshape(-1, 128))
    assert_array_equal(cut(tmp_path / "b.FLAC", size=64, stride=32), stereo.mean(axis=2))
    assert cut.found["sample_rate"] == 8000

    soundfile.write(tmp_path / "f.wav", samples, 44_100)
    with pytest.raises(fc.InputError, match=r"rates differ: .*f.wav has 44,100 Hz, and .*a.wav has 8,000 Hz"):
        cut(tmp_path / "*.wav", size=64)
    for file in (tmp_path / "a.wav", tmp_path / "b.FLAC"):
        file.write_bytes(file.read_bytes()[:-3000])
        with pytest.raises(fc.InputError, match=f"{file.name} is (damaged|cut short)"):
            cut(file, size=64)


def test_files_are_found_in_natural_order_and_stray_ones_are_not(photos):
    for folder in ("more", "__MACOSX"):
        (photos / folder).mkdir()
    (photos / "more" / "loop").symlink_to(photos)
    strays = ["README", "Thumbs.db", "_SUCCESS", "labels.csv"]
    for name in ("more/c.png", "more 2.png", "_DSC1.JPG", "._a1.png", ".DS_Store", "__MACOSX/a.png", *strays):
        (photos / name).touch()

    def names(*entries):
        found = find_source([str(photos / entry) for entry in entries], True, "")
        return [file.path.removeprefix(f"{photos}/") for file in found.files], found.passed_over

    found, others = names("", "a1.png")
    assert found == ["_DSC1.JPG", "a1.png", "a2.PNG", "a10.jpg", "b.jpeg", "more/c.png", "more 2.png"]
    assert sorted(others) == [str(photos / name) for name in strays]
    assert names("**/*.png")[0] == ["a1.png", "more/c.png", "more 2.png"]
    assert names("b.*", "m*/c.png")[0] == ["b.jpeg", "more/c.png"]


def test_unreadable_files_stop_the_run_or_are_listed_and_change_nothing(cut, photos, tmp_path):
    clean = cut(photos, count=2000)
    (photos / "a3.png").write_bytes((photos / "a1.png").read_bytes()[:-400])  # its header is whole
    (photos / "a4.jpg").write_bytes((photos / "b.jpeg").read_bytes()[:-400])
    for name in ("a3.png", "a4.jpg"):
        with pytest.raises(fc.InputError, match=f"{name} is damaged or unreadable.*skip_unreadable"):
            cut([photos / "a1.png", photos / name], count=2000)
    (photos / "a5.tif").write_text("not found")
    (photos / "a6.webp").symlink_to("gone")
    with pytest.warns(fc.FeatcoreWarning, match="4 unreadable files were skipped"):
        assert_array_equal(cut(photos, {"skip_unreadable": True}, count=2000), clean)
    assert sorted(entry["file"][-6:-4] for entry in cut.found["skipped"]) == ["6.", "a3", "a4", "a5"]


def test_means_and_contrast_are_stored_in_the_model(run, photos, tmp_path):
    metrics = run(photos, patches={"size": 4, "count": 3000, "remove_mean": True, "normalize_contrast": True})
    model, raw = fc.load(tmp_path / "out"), patches_in(tmp_path / "out" / "patches.zarr")
    variances = raw.astype(np.float64).var(axis=1, keepdims=True)
    expected = (raw - raw.mean(axis=1, keepdims=True)) / np.sqrt(variances + 0.01 * variances.mean())
    assert_allclose(model.preprocess(raw), expected, atol=1e-5)
    codes = featpipe.read_codes(tmp_path / "out" / "codes.zarr")
    assert_allclose(model.encode(raw).toarray(), codes.toarray(), atol=1e-5)
    error = np.mean((model.decode(codes, like=raw) - raw) ** 2)
    assert metrics["held_out"]["explained_variance"] == pytest.approx(1 - error / variances.mean(), abs=0.02)


@pytest.mark.slow
def test_several_runs_share_one_dataset(run, photos, client, tmp_path):
    keys = {"patches": {"size": 4, "count": 3000, "remove_mean": True}, "validation": {"files": 0.25}}
    direct = run(photos, "direct", **keys)
    found = featpipe.write_patches(featpipe.Settings(source=photos, output=photos / "cut", **keys), None, client)
    shared = shutil.move(found["path"], photos / "shared.zarr")
    assert run(photos, "again", **keys)["model"] == direct["model"]
    for patches in (None, keys["patches"]):
        metrics = run(shared, **keys | {"patches": patches})
        assert (metrics["model"], metrics["held_out"]) == (direct["model"], direct["held_out"])
    run(shared, patches={"remove_mean": False})
    assert_array_equal(fc.load(tmp_path / "out").preprocess(patches_in(shared)), patches_in(shared))
    with pytest.raises(fc.InputError, match="was cut with size = 4"):
        run(shared, patches={"size": 8})
    with pytest.raises(fc.InputError, match="holds a model"):
        featpipe.write_patches(featpipe.Settings(source=photos, output=tmp_path / "direct", **keys), None, client)
