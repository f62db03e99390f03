"""Volumes and cubes give the same patches, however they are stored."""

import gc
import weakref

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
import zarr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file

import featcore as fc
import featpipe
from featpipe._config.reading import ReadOptions
from featpipe._data.formats import flat, tiff
from featpipe._data.patches import cut as cutting
from featpipe._data.patches import tiles
from writers import VOLUME_WRITERS, ome, xarray_group

pytestmark = pytest.mark.slow

VOLUME = np.random.default_rng(0).integers(1, 2**16, (19, 37, 45), np.uint16)
CUBE = np.random.default_rng(0).integers(1, 2**16, (5, 9, 20, 22), np.uint16)  # channels first


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    """So that these volumes are read as one larger than memory is."""
    monkeypatch.setattr(tiles, "TILE_BYTES", 2**16)
    monkeypatch.setattr(flat, "_RUN_BYTES", 2**10)
    monkeypatch.setattr(tiff, "_SMALL_PAGE", 2**8)


@pytest.mark.parametrize("name", VOLUME_WRITERS)
def test_a_volume_in_any_format(name, cut, tmp_path):
    VOLUME_WRITERS[name](tmp_path / name, VOLUME)
    rows = cut(tmp_path / name, size=[3, 4, 2], stride=[2, 3, 4])
    windows = sliding_window_view(VOLUME, (3, 4, 2))[::2, ::3, ::4].reshape(-1, 24)
    assert_array_equal(rows, windows.astype(np.float32) / 65535)


def test_random_patches_do_not_show_the_chunks(cut, tmp_path):
    found = []
    for name in ("plain.tif", "v2.zarr", "v5.mat"):
        VOLUME_WRITERS[name](tmp_path / name, VOLUME)
        found.append(cut(tmp_path / name, size=[2, 3, 2], count=20_000))
    assert_array_equal(found[0], found[1])
    assert_array_equal(found[0], found[2])
    positions = featpipe.read_origins(tmp_path / "cut.zarr").positions
    assert len(np.unique(positions, axis=0)) == 20_000
    assert_allclose(found[0] * 65535, sliding_window_view(VOLUME, (2, 3, 2))[*positions.T].reshape(-1, 12), atol=0.01)


def test_channels_are_named_by_the_file_or_by_the_user(cut, tmp_path):
    ome(tmp_path / "ome.zarr", CUBE, "czyx", 3)
    xarray_group(tmp_path / "band.zarr", CUBE, ["band", "time", "y", "x"])
    xarray_group(tmp_path / "other.zarr", CUBE, ["sensor", "time", "y", "x"])
    tifffile.imwrite(tmp_path / "imagej.tif", CUBE.swapaxes(0, 1), imagej=True, metadata={"axes": "ZCYX"})
    tifffile.imwrite(
        tmp_path / "samples.tif", np.moveaxis(CUBE, 0, -1), photometric="minisblack", planarconfig="contig"
    )
    np.save(tmp_path / "first.npy", CUBE)
    scipy.io.savemat(tmp_path / "last.mat", {"cube": np.moveaxis(CUBE, 0, -1)})
    given = {"other.zarr": "sensor", "first.npy": 0, "last.mat": -1}
    expected = sliding_window_view(np.moveaxis(CUBE, 0, -1), (2, 3, 3, 5))[::4, ::4, ::4].reshape(-1, 90)
    for name in ("ome.zarr", "band.zarr", "imagej.tif", "samples.tif", *given):
        rows = cut(tmp_path / name, size=[2, 3, 3], stride=4, channel_axis=given.get(name))
        assert_array_equal(rows, expected.astype(np.float32) / 65535, name)


def test_flat_patches_from_a_volume_need_to_know_its_axes(cut, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", VOLUME)
    np.save(tmp_path / "a.npy", VOLUME)
    assert_array_equal(cut(tmp_path / "a.tif", size=8, count=500), cut(tmp_path / "a.npy", size=[1, 8, 8], count=500))
    with pytest.raises(fc.InputError, match=r"19×37×45 and does not say what its axes are.*\[8, 8, 8\] or \[1, 8, 8\]"):
        cut(tmp_path / "a.npy", size=8)


def test_a_signal_in_an_array_is_cut_into_windows(cut, tmp_path):
    signal = np.random.default_rng(0).normal(size=900).astype(np.float32)
    np.save(tmp_path / "a.npy", signal)
    scipy.io.savemat(tmp_path / "row.mat", {"x": signal, "fs": 8000})
    scipy.io.savemat(tmp_path / "column.mat", {"x": signal[:, None]})
    for name in ("a.npy", "row.mat", "column.mat"):
        assert_array_equal(cut(tmp_path / name, size=30, stride=30), signal.reshape(30, 30))


def test_packed_values_are_unpacked_and_their_marker_is_missing(cut, tmp_path):
    packed = (VOLUME[:2, :4, :4] // 4).astype(np.int16)
    packed[1, 0, 0] = -1
    xarray_group(tmp_path / "a.zarr", packed, ["t", "y", "x"], scale_factor=0.5, add_offset=3, fill_value=-1)
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file.create_dataset("v", data=packed).attrs.update(scale_factor=[0.5], add_offset=[3], _FillValue=[-1])
    for name in ("a.zarr", "a.nc"):
        rows = cut(tmp_path / name, {"mask_nan": True}, size=[1, 4, 4])
        assert_array_equal(rows, np.where(packed < 0, np.nan, packed * 0.5 + 3).reshape(2, 16))
        with pytest.raises(fc.InputError, match=r"has NaN in the patch at \[1, 0, 0\]"):
            cut(tmp_path / name, size=[1, 4, 4])


@pytest.mark.parametrize("name", ["a.h5", "a.mat", "a.npz", "a.safetensors", "a.zarr"])
def test_one_of_several_arrays_must_be_named(name, cut, tmp_path):
    path, arrays = tmp_path / name, {"mask": VOLUME[:9] // 2, "raw": VOLUME}
    if name in ("a.h5", "a.zarr"):
        file = h5py.File(path, "w") if name == "a.h5" else zarr.create_group(path)
        for key, values in arrays.items():
            file[key] = values
        del file
    elif name == "a.mat":
        scipy.io.savemat(path, arrays)
    elif name == "a.npz":
        np.savez(path, **arrays)
    else:
        save_file(arrays, path)
    with pytest.raises(fc.InputError, match=r"several arrays: mask \(9×37×45\), raw \(19×37×45\); .*array = 'raw'"):
        cut(path, size=[2, 2, 2])
    with pytest.raises(fc.InputError, match="no array of numbers named 'row'; it has mask"):
        cut(path, {"array": "row"}, size=[2, 2, 2])
    assert_allclose(cut(path, {"array": "raw"}, size=list(VOLUME.shape)) * 65535, VOLUME.reshape(1, -1), atol=0.01)


@pytest.mark.parametrize("name", [name for name in VOLUME_WRITERS if not name.endswith(".zarr")])
def test_a_cut_file_is_never_a_smaller_volume(name, cut, tmp_path):
    VOLUME_WRITERS[name](path := tmp_path / name, VOLUME)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(fc.InputError, match=f"{name} is (damaged|cut short)"):
        cut(path, size=[2, 2, 2], count=500)


def test_slices_and_bands_that_a_tiff_calls_colours(cut, tmp_path):
    bands = np.moveaxis(VOLUME[:4], 0, -1).astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="rgb", extratags=[(42113, "s", 0, f"{bands[0, 0, 0]}")])
    expected = np.where(bands == bands[0, 0, 0], np.nan, bands).reshape(1, -1)
    assert_array_equal(cut(tmp_path / "a.tif", {"mask_nan": True}, size=[37, 45]), expected)
    tifffile.imwrite(tmp_path / "a.tif", VOLUME[:3], photometric="rgb", planarconfig="separate")
    with pytest.raises(fc.InputError, match="calls its planes the channels of one picture"):
        cut(tmp_path / "a.tif", size=[2, 4, 4])


def test_a_named_plane_is_cut_wherever_its_axes_are(cut, tmp_path):
    xarray_group(tmp_path / "a.zarr", VOLUME, ["lat", "lon", "time"])
    assert_array_equal(cut(tmp_path / "a.zarr", size=4, count=99), cut(tmp_path / "a.zarr", size=[4, 4, 1], count=99))
    xarray_group(tmp_path / "b.zarr", VOLUME, ["time", "lat", "lon"])
    with pytest.raises(fc.InputError, match="another order"):
        cut(tmp_path / "?.zarr", size=[1, 4, 4])


def test_files_on_different_scales_are_reported(cut, tmp_path):
    np.save(tmp_path / "a.npy", VOLUME)
    np.save(tmp_path / "b.npy", VOLUME.astype(np.float32))
    with pytest.warns(fc.FeatcoreWarning, match=r"a.npy are scaled to at most 1, and those of .*b.npy .* reach 6"):
        cut(tmp_path / "*.npy", size=[2, 2, 2], count=500)


def test_a_tile_is_freed_when_its_task_ends(cut, tmp_path, monkeypatch):
    """Large arrays do not make the garbage collector run, so tiles that waited for it would pile up."""
    tiles_read, windows = [], cutting._windows
    monkeypatch.setattr(
        cutting, "_windows", lambda pixels, size: tiles_read.append(weakref.ref(pixels)) or windows(pixels, size)
    )
    np.save(tmp_path / "a.npy", VOLUME)
    gc.disable()
    try:
        cut(tmp_path / "a.npy", size=[2, 2, 2], count=5_000)
        assert len(tiles_read) > 1
        assert all(tile() is None for tile in tiles_read)
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "keys",
    [
        {"rowsperstrip": 5},
        {"tile": (16, 32)},
        {"tile": (16, 16), "planarconfig": "separate"},
        {"rowsperstrip": 7, "planarconfig": "separate"},
        {"tile": (16, 16), "compression": "jpeg"},
        {"rowsperstrip": 16, "compression": "jpeg"},
        {"tile": (2, 16, 16), "volumetric": True},
        {"rowsperstrip": 9, "volumetric": True},
    ],
    ids=str,
)
def test_any_box_of_a_tiff_in_segments(keys, tmp_path):
    colours, planar = np.random.default_rng(0).integers(0, 256, (5, 37, 45, 3), np.uint8), "planarconfig" in keys
    path, keys = tmp_path / "a.tif", {"compression": "zlib", "photometric": "rgb"} | keys
    tifffile.imwrite(path, np.moveaxis(colours, -1, 1) if planar else colours, **keys)
    whole = np.moveaxis(tifffile.imread(path), 1, -1) if planar else tifffile.imread(path)
    (stored,) = tiff.describe(str(path), ReadOptions())
    for box in (stored.whole, np.s_[1:4, 17:33, 15:44, 0:3], np.s_[4:5, 36:37, 3:5, 0:3]):
        assert_array_equal(stored.read(box), whole[box])


def test_a_stack_that_only_a_default_calls_channels_is_slices(cut, tmp_path):
    stack = np.random.default_rng(0).integers(0, 255, (12, 8, 8), np.uint8)
    tifffile.imwrite(file := tmp_path / "a.tif", stack, imagej=True)
    assert_allclose(cut(file, size=8), stack.reshape(12, 64) / 255, atol=1e-6)
    assert cut(file, size=8, channel_axis=0).shape == (1, 12 * 64)
