"""Denoising, inpainting and features, from files to files."""

import h5py
import imagecodecs
import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms
from skimage import data

import featcore as fc
import featpipe
from featcore._images import tiled_image
from featpipe._commands.images import image_array
from files import snapshot

RANDOM = np.random.default_rng(0)
COLOUR = np.clip(data.astronaut()[60:100, 180:228] + RANDOM.normal(0, 10, (40, 48, 3)), 0, 255).astype(np.uint8)
GREY, ALPHA = COLOUR[..., 1].copy(), np.add.outer(np.arange(40) * 4, np.arange(48) * 2).astype(np.uint8)
VOLUME = np.stack([np.roll(GREY, at, 0) for at in range(7)])
MASK = RANDOM.random(GREY.shape) < 0.7


def write(path, values):
    path.parent.mkdir(exist_ok=True, parents=True)
    if path.suffix == ".zarr":
        zarr.create_array(path, data=values, chunks=(4, 16, 16))
    elif path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, values, compression="zlib")
    else:
        imagecodecs.imwrite(path, values, **{"lossless": True} if path.suffix == ".webp" else {})
    return path


def read(path):
    readers = {".zarr": lambda p: zarr.open_array(p, mode="r")[:], ".npy": np.load, ".tif": tifffile.imread}
    return readers.get(path.suffix, imagecodecs.imread)(path)


@pytest.mark.parametrize(
    ("suffix", "values"),
    [
        (".png", GREY),
        (".png", GREY * np.uint16(200)),
        (".png", COLOUR * np.uint16(200)),
        (".png", np.dstack([COLOUR, ALPHA])),
        (".bmp", COLOUR),
        (".webp", COLOUR),
        (".tif", np.dstack([COLOUR, ALPHA])),
        (".tif", GREY.astype(np.float32)),
        (".tif", VOLUME * np.int16(-3)),
        (".tif", np.stack([COLOUR, COLOUR[::-1]] * 3)),
        (".npy", VOLUME.astype(">f8")),
        (".npy", COLOUR),
        (".npy", np.dstack([COLOUR, ALPHA])),
        (".zarr", VOLUME),
    ],
    ids=lambda each: each if isinstance(each, str) else f"{each.dtype}{each.shape}",
)
def test_a_file_keeps_its_type_and_gets_the_values_of_the_function(suffix, values, tmp_path, monkeypatch):
    monkeypatch.setattr(image_array, "_HELD_BYTES", 0)
    monkeypatch.setattr(tiled_image, "TILE_VALUES", 8192)
    source, target, sigma = write(tmp_path / f"in{suffix}", values), tmp_path / f"out{suffix}", np.ptp(values) / 25
    assert featpipe.denoise(source, target, sigma, "dct")[0]["output"] == str(target)
    assert read(target).dtype.name == values.dtype.name
    assert_array_equal(read(target), fc.denoise(values, sigma, "dct"))
    assert_array_equal(read(source), values)
    assert sorted(tmp_path.iterdir()) == [source, target]


def test_tiffs_of_odd_depths_and_axes(tmp_path):
    def denoised(name, sigma=10):
        featpipe.denoise(tmp_path / name, tmp_path / "out", sigma, "dct")
        with tifffile.TiffFile(tmp_path / "out" / name) as file:
            return file.asarray(), file.pages[0].bitspersample, file.series[0].axes

    Image.fromarray(MASK).save(tmp_path / "bit.tif")
    assert_array_equal(denoised("bit.tif")[0], fc.denoise(MASK * np.uint8(255), 10, "dct"))
    (palette := Image.fromarray(COLOUR).convert("P")).save(tmp_path / "palette.tif")
    assert_array_equal(denoised("palette.tif")[0], fc.denoise(np.asarray(palette.convert("RGB")), 10, "dct"))
    tifffile.imwrite(tmp_path / "twelve.tif", deep := np.minimum(GREY * np.uint16(24), 4095), bitspersample=12)
    values, bits, _ = denoised("twelve.tif", 240)
    assert bits == 12
    assert_array_equal(values, np.minimum(fc.denoise(deep, 240, "dct"), 4095))
    tifffile.imwrite(tmp_path / "cyx.tif", VOLUME[:2], imagej=True, metadata={"axes": "CYX"})
    values, _, axes = denoised("cyx.tif")
    assert axes == "CYX"
    assert_array_equal(values, fc.denoise(VOLUME[:2], 10, "dct", channel_axis=0))


def test_erased_pixels_become_opaque_and_grey_has_two_axes(tmp_path):
    source = write(tmp_path / "in.png", np.dstack([COLOUR, 0 * GREY + 255]) * MASK[..., None])
    featpipe.inpaint(source, tmp_path / "out.png", write(tmp_path / "mask.npy", MASK), "dct")
    assert_array_equal(read(tmp_path / "out.png")[..., 3], 255)
    featpipe.denoise([write(tmp_path / "in" / "grey.png", GREY)], tmp_path / "out.npy", 10, "dct")
    assert read(tmp_path / "out.npy").shape == GREY.shape


def test_features_skip_small_images_and_their_own_output(tmp_path, client):
    for name, values in [("a.npy", GREY), ("b.npy", GREY[:3])]:
        write(tmp_path / name, values)
    for _ in range(2):
        with pytest.warns(fc.FeatcoreWarning, match=r"b.npy is \(3, 48\)"):
            shape = featpipe.features(
                MODEL, tmp_path, tmp_path / "f.npz", replace=True, skip_unreadable=True, client=client
            )
        assert shape == (1, 9 * 2 * 16)


def test_a_sound_model_takes_only_sound_of_its_rate(run, tmp_path):
    for rate in (8_000, 16_000):
        soundfile.write(tmp_path / f"{rate}.wav", RANDOM.uniform(-1, 1, 2_000), rate)
    run(tmp_path / "8000.wav", patches={"size": 12})
    assert featpipe.features(tmp_path / "out", tmp_path / "8000.wav", tmp_path / "a.npz") == (1, 3 * 2 * 16)
    with pytest.raises(fc.InputError, match="learned at 8,000 Hz"):
        featpipe.features(tmp_path / "out", tmp_path / "16000.wav", tmp_path / "b.npz")
    with pytest.raises(fc.InputError, match="learned from sound"):
        fc.denoise(GREY, 5, tmp_path / "out")


def test_a_photo_keeps_its_look(tmp_path):
    profile, exif = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(COLOUR)).save(
        tmp_path / "in.jpg", quality=100, subsampling=0, exif=exif, icc_profile=profile
    )
    featpipe.denoise(tmp_path / "in.jpg", tmp_path / "out.jpg", 10, "dct")
    with Image.open(tmp_path / "out.jpg") as photo:
        assert photo.info["icc_profile"] == profile and 274 not in photo.getexif()
        assert np.abs(np.asarray(photo, float) - fc.denoise(COLOUR, 10, "dct")).mean() < 2
    featpipe.denoise(write(tmp_path / "in.png", np.dstack([GREY, ALPHA])), tmp_path / "out.png", 10, "dct")
    assert_array_equal(read(tmp_path / "out.png"), np.dstack([fc.denoise(GREY, 10, "dct"), ALPHA]))


def test_a_folder_goes_through_dask_and_a_second_call_does_only_what_is_new(tmp_path, client):
    source, output = tmp_path / "in", tmp_path / "in" / "clean"
    write(source / "a" / "one.png", GREY)
    write(source / "two.png", COLOUR)
    done = featpipe.denoise(source, output, model="dct", client=client)
    assert [each["output"] for each in done] == [str(output / "a" / "one.png"), str(output / "two.png")]
    assert done[0]["sigma"] == [fc.estimate_sigma(GREY)]
    assert_array_equal(read(output / "a" / "one.png"), fc.denoise(GREY, model="dct"))
    write(source / "three.png", GREY)
    (source / "four.png").write_bytes(b"not a photo")
    with pytest.warns(fc.FeatcoreWarning, match="four.png is damaged"):
        done = featpipe.denoise(source, output, 9, "dct", client=client, skip_existing=True, skip_unreadable=True)
    assert [each["source"] for each in done] == [str(source / "three.png")]


def test_a_format_that_is_not_written_becomes_npy(tmp_path):
    with h5py.File(tmp_path / "two.h5", "w") as file:
        file["values"] = VOLUME
    featpipe.denoise(tmp_path / "two.h5", tmp_path / "arrays", 9, "dct")
    assert_array_equal(np.load(tmp_path / "arrays" / "two.h5.npy"), fc.denoise(VOLUME, 9, "dct"))


@pytest.mark.parametrize(
    ("name", "values", "missing"),
    [
        ("mask.png", MASK * np.uint8(255), "black"),
        ("mask.png", MASK.astype(np.uint8), "black"),
        ("mask.png", np.dstack([~MASK * np.uint8(255)] * 3), "white"),
        ("mask.png", np.dstack([0 * GREY, ~MASK * np.uint8(255)]), "black"),  # strokes on a clear layer
        ("mask.png", np.dstack([0 * GREY + 255, ~MASK * np.uint8(255)]), "white"),
        ("mask.png", (~MASK * (1 + GREY % 5)).astype(np.uint8), "white"),  # labels
        ("mask.npy", MASK, "black"),
        ("masks/in.tif", MASK * np.uint16(65535), "black"),
    ],
)
def test_masks_as_people_save_them(name, values, missing, tmp_path):
    write(tmp_path / name, values)
    source, mask = write(tmp_path / "in.png", GREY * MASK), tmp_path / name.split("/")[0]
    done = featpipe.inpaint(source, tmp_path / "out.png", mask, "dct", missing=missing)
    assert done[0]["missing"] == (~MASK).mean()
    assert_array_equal(read(tmp_path / "out.png"), fc.inpaint(GREY, MASK, "dct"))


def test_a_mask_that_keeps_only_the_holes_is_warned_of(tmp_path):
    source, holes = write(tmp_path / "in.png", GREY * MASK), write(tmp_path / "holes.npy", np.uint8(~MASK))
    with pytest.warns(
        fc.FeatcoreWarning, match="in.png: all the values that the mask keeps are equal.*--missing white"
    ):
        featpipe.inpaint(source, tmp_path / "out.png", holes, "dct")


def test_nan_needs_no_mask_and_a_reversed_mask_is_warned_of(tmp_path):
    source = write(tmp_path / "in.tif", np.where(MASK, GREY, np.nan))
    featpipe.inpaint(source, tmp_path / "out.npy", model="dct")
    assert_array_equal(read(tmp_path / "out.npy"), fc.inpaint(GREY * 1.0, MASK, "dct"))
    with pytest.warns(fc.FeatcoreWarning, match="set missing to white"):
        featpipe.inpaint(source, tmp_path / "more.npy", write(tmp_path / "mask.npy", np.eye(40, 48)), "dct")


@pytest.mark.parametrize("suffix", [".parquet", ".npz"])
def test_features_of_files_are_those_of_the_runs_own_codes(suffix, run, photos, tmp_path, client):
    run(photos, patches={"size": 5, "stride": 5, "remove_mean": True}, whitening={})
    shape = featpipe.features(
        tmp_path / "out", photos, tmp_path / f"f{suffix}", grid=1, stride=5, signs="abs", client=client
    )
    found = np.load(tmp_path / "f.npz") if suffix == ".npz" else pq.read_table(tmp_path / "f.parquet").to_pydict()
    assert list(found["file_name"]) == ["a1.png", "a2.PNG", "a10.jpg", "b.jpeg"] and shape == (4, 16)
    codes = featpipe.read_codes(tmp_path / "out" / "codes.zarr").toarray().reshape(4, -1, 16)
    assert_allclose(found["features"], np.abs(codes).max(axis=1), atol=1e-4)


MODEL = fc.Model(np.eye(16), fc.OMP(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: featpipe.denoise("in/a.png", "in/a.png", skip_existing=True), "its own input"),
        (lambda: featpipe.denoise("in/a.png", "in"), "its own input"),
        (lambda: featpipe.denoise("in", "out.png"), "the output is a folder"),
        (lambda: featpipe.features(MODEL, "old.npz", "old.npz", replace=True), "its own input"),
        (lambda: featpipe.denoise("in/a.png", "link.png"), "its own input"),
        (lambda: featpipe.denoise("in/a.png", "in/deep.png"), "would be replaced"),
        (lambda: featpipe.denoise("in/deep.png", "new/out.jpg"), "cannot hold 40×48×1 values of uint16"),
        (lambda: featpipe.denoise("in/a.png", "out.gif"), "format that is written"),
        (lambda: featpipe.denoise("in", "old.npz"), "is a file"),
        (lambda: featpipe.denoise("nan.npy", "out.npy", 3), r"nan.npy: the image has NaN at \[0, 0\]"),
        (lambda: featpipe.denoise("in", "out", model="nowhere"), "there is no model"),
        (lambda: featpipe.inpaint("in/a.png", "out.png"), "needs a mask"),
        (lambda: featpipe.inpaint("in/a.png", "out.png", "nan.npy"), "is 40×48, and its mask .* is 9×9"),
        (lambda: featpipe.inpaint("nan.npy", "out.npy", "in"), "holds no mask for nan.npy"),
        (lambda: featpipe.features(MODEL, "in", "out.csv"), "must end in"),
        (lambda: featpipe.features(MODEL, "in", "old.npz"), "already exists"),
        (lambda: featpipe.features(MODEL, "nan.npy", "old.npz", replace=True), "nan.npy has NaN"),
    ],
)
def test_a_refusal_changes_no_file(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.png").symlink_to(write(tmp_path / "in" / "a.png", GREY))
    write(tmp_path / "in" / "deep.png", GREY * np.uint16(200))
    write(tmp_path / "nan.npy", np.full((9, 9), np.nan))
    np.savez("old.npz", GREY)
    before = snapshot(tmp_path)
    with pytest.raises(fc.InputError, match=message):
        call()
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("form", ["imagej", "ome"])
def test_slices_that_only_a_default_calls_channels(form, tmp_path):
    volume = np.stack([np.roll(GREY[:16, :16], at, 0) for at in range(9)])
    tifffile.imwrite(source := tmp_path / "a.tif", volume, **{form: True})
    featpipe.denoise(source, tmp_path / "b.tif", 10, "dct")
    assert_array_equal(read(tmp_path / "b.tif"), fc.denoise(volume, 10, "dct"))
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert file.series[0].axes == "ZYX"
    featpipe.inpaint(source, tmp_path / "b.npy", write(tmp_path / "mask.npy", observed := volume > 40), "dct")
    assert_array_equal(read(tmp_path / "b.npy"), fc.inpaint(volume, observed, "dct"))
    for axis, size in [(None, (4, 4, 4)), (0, (4, 4))]:  # a model of nine channels keeps them
        fitted = fc.PatchFeatures(learner=fc.PCA(4), patch_size=size, channel_axis=axis, random_state=0).fit([volume])
        featpipe.features(fitted.model_, source, tmp_path / "a.npz", replace=True)
        assert_array_equal(np.load(tmp_path / "a.npz")["features"], fitted.transform([volume]))


@pytest.mark.parametrize(
    ("options", "given"),
    [
        ({"imagej": True}, 0),
        ({"imagej": True, "metadata": {"mode": "composite", "Ranges": (0.0, 255.0) * 8}}, "auto"),
        ({"ome": True, "metadata": {"axes": "CYX", "Channel": {"Name": list("abcdefgh")}}}, "auto"),
        ({"metadata": {"axes": "CYX"}}, "auto"),
    ],
)
def test_channels_that_are_meant_stay_channels(options, given, tmp_path):
    bands = np.stack([np.roll(GREY[:12, :12], at, 0) for at in range(8)])
    tifffile.imwrite(tmp_path / "a.tif", bands, **options)
    featpipe.denoise(tmp_path / "a.tif", tmp_path / "b.npy", 10, "dct", channel_axis=given, patch_size=4)
    assert_array_equal(read(tmp_path / "b.npy"), fc.denoise(bands, 10, "dct", channel_axis=0, patch_size=4))


@pytest.mark.parametrize("name", ["a.tif", "a.nc"])
def test_integers_that_may_be_missing_are_restored_as_integers(name, tmp_path):
    def marked(values):
        if name == "a.tif":
            tifffile.imwrite(tmp_path / name, values, extratags=[(42113, "s", 0, "65535")])
        else:
            with h5py.File(tmp_path / name, "w") as file:
                file["v"] = values
        return tmp_path / name

    deep = GREY * np.uint16(200)
    featpipe.denoise(marked(deep), tmp_path / "clean.png", 2_000, "dct")
    assert_array_equal(read(tmp_path / "clean.png"), fc.denoise(deep, 2_000, "dct"), strict=True)
    featpipe.inpaint(marked(np.where(MASK, deep, 65535)), tmp_path / "whole.tif", model="dct")
    assert_array_equal(read(tmp_path / "whole.tif"), fc.inpaint(deep, MASK, "dct"), strict=True)
    with pytest.raises(fc.InputError, match="inpaint fills in"):
        featpipe.denoise(tmp_path / name, tmp_path / "noisy.tif", 2_000, "dct")
