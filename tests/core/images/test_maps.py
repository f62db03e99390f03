"""Patches and maps of arrays."""

import dataclasses

import numpy as np
import pytest
import zarr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
from featcore._images import mapping
from featcore._model import ChannelNormalization, ContrastNormalization, Preprocessing
from oracles import unit

RANDOM = np.random.default_rng(0)

KINDS = ("codes", "error", "reconstruction")


def model_for(area, channels=1, n_atoms=7, coder=None):
    atoms = unit(np.random.default_rng(1).normal(size=(n_atoms, np.prod(area) * channels)))
    settings = {"patches": {"shape": [*area, *[channels] * (channels > 1)], "channels": channels}}
    contrast = ContrastNormalization(True, 0.01) if np.prod(area) > 1 else None
    return fc.Model(atoms, coder or fc.OMP(2), settings=settings, preprocessing=Preprocessing(contrast))


def plain_maps(image, model, area):
    """A patch at a time, for an image with its channels last."""
    extent = image.shape[:-1]
    total, errors, counts = np.zeros(image.shape), np.zeros(extent), np.zeros(extent)
    found = np.zeros((*np.subtract(extent, area) + 1, len(model.atoms)))
    for corner in np.ndindex(found.shape[:-1]):
        patch = image[box := tuple(map(slice, corner, np.add(corner, area)))]
        found[corner] = (code := model.encode(patch.reshape(1, -1))).toarray()[0]
        decoded = model.decode(code, like=patch.reshape(1, -1)).reshape(patch.shape)
        total[box] += decoded
        errors[box] += np.square(patch - decoded).mean()
        counts[box] += 1
    codes = np.pad(found, [(side // 2, (side - 1) // 2) for side in area] + [(0, 0)], "edge")
    return {"codes": codes, "error": errors / counts, "reconstruction": total / counts[..., None]}


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [
        ((50,), 8, 3),
        ((50, 2), 8, 1),
        ((13, 17), 4, 3),
        ((13, 17, 3), (4, 5), 2),
        ((7, 8, 9), 3, (1, 2, 3)),
        ((5, 6, 100), (1, 1), 1),
    ],
)
def test_assembling_undoes_extracting(shape, size, stride):
    image = RANDOM.normal(size=shape)
    assert_allclose(fc.assemble_patches(fc.extract_patches(image, size, stride), shape, size, stride), image)


def test_patches_are_in_c_order_with_their_channels_last():
    image = RANDOM.integers(0, 256, (12, 11, 3), np.uint8)
    wanted = sliding_window_view(image, (4, 4, 3)).reshape(-1, 48)
    assert_array_equal(fc.extract_patches(image, 4), wanted)
    assert_array_equal(fc.extract_patches(np.moveaxis(image, 2, 0), 4, channel_axis=0), wanted)
    assert_array_equal(fc.assemble_patches(wanted, (3, 12, 11), 4, channel_axis=0), np.moveaxis(image, 2, 0))


def test_overlaps_are_averaged_and_gaps_are_nan():
    assert_array_equal(fc.assemble_patches([[1, 1], [3, 3]], (3,), 2), [1, 2, 3])
    assert_array_equal(fc.assemble_patches([[1, 1], [3, 3]], (5,), 2, 3), [1, 1, np.nan, 3, 3])


@pytest.mark.parametrize(
    ("extent", "area", "channels"),
    [((40,), (6,), 2), ((11, 9), (4, 3), 1), ((6, 5), (1, 1), 100), ((5, 6, 7), (2, 3, 2), 1)],
)
def test_maps_are_what_a_plain_loop_gives(extent, area, channels):
    image, model = RANDOM.normal(size=(*extent, channels)), model_for(area, channels)
    for what, wanted in plain_maps(image, model, area).items():
        found = fc.maps(image if channels > 1 else image[..., 0], model, what)
        assert_allclose(found, wanted[..., 0] if what == "reconstruction" and channels == 1 else wanted, atol=1e-9)


@pytest.mark.parametrize("what", KINDS)
@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("coder", [fc.OMP(2), fc.Lasso()], ids=str)
def test_tiled_maps_equal_whole_ones(what, stride, coder, monkeypatch):
    image, model = RANDOM.normal(size=(45, 38, 5)), model_for((4, 5), 5, coder=coder)
    whole = fc.maps(image, model, what, stride=stride)
    monkeypatch.setattr(mapping, "_TILE_PIXELS", 64)
    out = zarr.create_array({}, shape=whole.shape, dtype="f8")
    fc.maps(zarr.create_array({}, data=image), model, what, stride=stride, out=out, n_jobs=2)
    assert_allclose(out[:], whole, atol=1e-9)


@pytest.mark.parametrize("axis", [0, 2])
def test_abundances_of_a_cube(axis):
    spectra, shares = unit(RANDOM.random((3, 200))), RANDOM.random((9, 8, 3)) + 0.1
    cube, model = np.moveaxis(shares @ spectra, 2, axis), fc.Model(spectra, fc.OMP(3))
    assert_allclose(fc.maps(cube, model), shares, atol=1e-8)
    assert_allclose(fc.maps(cube, model, atoms=[2, 0]), shares[..., [2, 0]], atol=1e-8)
    assert_allclose(fc.maps(cube, model, "reconstruction"), cube, atol=1e-8)


def test_a_model_from_memory_takes_what_extract_patches_gave():
    for image, size in [(RANDOM.normal(size=(200, 2)), 8), (RANDOM.normal(size=(16, 16)), 4)]:
        model = fc.PCA().fit(fc.extract_patches(image, size))
        assert_allclose(fc.maps(image, model, "reconstruction"), image, atol=1e-8)


def test_integers_are_scaled_for_the_model_and_come_back_in_their_units():
    image, model = RANDOM.integers(0, 256, (12, 12), np.uint8), model_for((4, 4))
    for what, unit_of in zip(KINDS, (1, 255**2, 255), strict=True):
        assert_allclose(fc.maps(image, model, what), fc.maps(image / 255, model, what) * unit_of, atol=1e-8)


def test_missing_values():
    spectra, shares = unit(RANDOM.random((3, 20))), RANDOM.random((5, 6, 3)) + 0.1
    cube = shares @ spectra
    cube[0, 0], cube[1, 1, 4], shares[0, 0] = np.nan, np.nan, np.nan
    assert_allclose(fc.maps(cube, fc.Model(spectra, fc.OMP(3))), shares, atol=1e-8)
    whitened = [fc.Whitening().fit(RANDOM.normal(size=(99, 20))), fc.Model(spectra, fc.OMP(3))]
    assert np.argwhere(np.isnan(fc.maps(cube, whitened, "error"))).tolist() == [[0, 0], [1, 1]]
    assert np.isnan(fc.maps(cube * np.nan, whitened, "reconstruction")).all()


def test_refusals():
    image, model = np.zeros((9, 9)), model_for((4, 4))
    for call, words in [
        (lambda: fc.maps(image, model, "residual"), "what must be one of"),
        (lambda: fc.maps(image, model, atoms=[7]), "from 0 to 6"),
        (lambda: fc.maps(image, model, atoms=[]), "from 0 to 6"),
        (lambda: fc.maps(image, model, "error", atoms=[1]), "no effect"),
        (lambda: fc.maps(image, model, stride=5), "gaps"),
        (lambda: fc.maps(image[:3], model), "a patch is"),
        (lambda: fc.maps(image + np.inf, model), "infinity"),
        (lambda: fc.maps(image, model, "error", out=image), "another array"),
        (lambda: fc.maps(np.zeros((9, 9, 6)), dataclasses.replace(model_for((1, 1), 5)), channel_axis=2), "5 channels"),
        (lambda: fc.extract_patches(image, (10, 2)), "does not fit"),
        (lambda: fc.extract_patches(np.broadcast_to(0.0, (10**5, 10**5)), 64), "GiB"),
        (lambda: fc.assemble_patches(np.zeros((35, 16)), (9, 9), 4), r"must be \(36, 16\)"),
    ]:
        with pytest.raises(fc.InputError, match=words):
            call()


def test_a_channel_whose_mean_is_unknown_is_not_made_up():
    levels = Preprocessing(ChannelNormalization(True, None, 2))
    settings = {"patches": {"shape": [10, 2], "channels": 2}}
    model = fc.Model(unit(RANDOM.normal(size=(4, 20))), fc.OMP(2), settings=settings, preprocessing=levels)
    signal = np.tile([1.0, 3.0], (100, 1))
    wanted, signal[30:70, 1] = signal.copy(), np.nan
    wanted[39:61, 1] = np.nan  # which no window reaches from outside the gap
    assert_allclose(fc.maps(signal, model, "reconstruction"), wanted)


@pytest.mark.parametrize("what", ["codes", "error", "reconstruction"])
def test_a_grey_image_is_coloured_for_a_colour_model(what):
    settings = {"patches": {"shape": [3, 3, 3], "channels": 3}}
    model, grey = fc.Model(unit(RANDOM.normal(size=(5, 27))), fc.OMP(2), settings=settings), RANDOM.random((8, 9))
    assert_allclose(fc.maps(grey, model, what), fc.maps(np.dstack([grey] * 3), model, what))
