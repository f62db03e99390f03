"""Maps of files, and coding the files that a run took."""

import edfio
import nibabel
import numpy as np
import pytest
import rasterio
import scipy.io
import soundfile
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage import data
from sklearn.metrics import roc_auc_score

import featcore as fc
import featpipe
from oracles import unit
from samples import heartbeats

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)

SPECTRA, SHARES = unit(RANDOM.random((3, 80))).astype("f4"), (RANDOM.random((9, 7, 3)) + 0.2).astype("f4")


def patch_model(*area):
    atoms = unit(RANDOM.normal(size=(5, np.prod(area)))).astype("f4")
    return fc.Model(atoms, fc.OMP(2), settings={"patches": {"shape": list(area), "channels": 1}})


def test_defects_in_a_brick_wall(run, tmp_path):
    brick, r = data.brick(), np.random.default_rng(0)
    Image.fromarray(brick[:256]).save(tmp_path / "good.png")
    faulty, is_defect = brick[256:].copy(), np.zeros((256, 512), bool)
    for y, x in r.integers(10, [230, 480], (8, 2)):
        faulty[y : y + 14, x : x + 14], is_defect[y : y + 14, x : x + 14] = data.grass()[y : y + 14, x : x + 14], True
    Image.fromarray(faulty).save(tmp_path / "faulty.png")
    run(tmp_path / "good.png", patches={"size": 8, "count": 30_000, "remove_mean": True})
    featpipe.maps(tmp_path / "out", tmp_path / "faulty.png", tmp_path / "error.tif", "error")
    assert roc_auc_score(is_defect.ravel(), tifffile.imread(tmp_path / "error.tif").ravel()) > 0.98


def test_a_folder_of_photos(run, photos, client, tmp_path):
    run(photos, patches={"size": 6, "count": 2_000, "remove_mean": True})
    photo = np.asarray(Image.open(photos / "a1.png"))
    for what in ("codes", "error", "reconstruction"):
        assert len(featpipe.maps(tmp_path / "out", photos, tmp_path / what, what, client=client)) == 4
        wanted = fc.maps(photo, tmp_path / "out", what)
        if what == "reconstruction":
            assert_array_equal(Image.open(tmp_path / what / "a1.png"), np.rint(wanted).clip(0, 255))
        else:
            assert_array_equal(tifffile.imread(tmp_path / what / "a1.tif"), wanted)
    with pytest.raises(fc.InputError, match="would be replaced"):
        featpipe.maps(tmp_path / "out", photos, tmp_path / "codes")
    with pytest.raises(fc.InputError, match=r"cannot hold .* float32 as PNG"):
        featpipe.maps(tmp_path / "out", photos / "a1.png", tmp_path / "error.png", "error")


def test_a_geotiff_cube_keeps_its_place_and_not_its_scales(tmp_path):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}
    cube = np.moveaxis(SHARES @ SPECTRA, 2, 0)
    cube[:, 0, 0] = -1
    with rasterio.open(tmp_path / "cube.tif", "w", "GTiff", 7, 9, 80, dtype="float32", nodata=-1, **place) as file:
        file.write(cube)
        file.descriptions = [f"{band} nm" for band in range(80)]
    featpipe.maps(fc.Model(SPECTRA, fc.OMP(3)), tmp_path / "cube.tif", tmp_path / "shares.tif")
    with rasterio.open(tmp_path / "shares.tif") as file:
        assert (file.crs, file.transform, file.nodata, file.descriptions) == (*place.values(), None, (None,) * 3)
        found = np.moveaxis(file.read(), 0, 2).reshape(-1, 3)
    assert np.isnan(found[0]).all()
    assert_allclose(found[1:], SHARES.reshape(-1, 3)[1:], atol=1e-4)


def test_a_matrix_of_pixels_is_folded_as_its_program_would(run, tmp_path):
    cube = SHARES @ SPECTRA
    scipy.io.savemat(tmp_path / "cube.mat", {"Y": cube.reshape(-1, 80, order="F").T, "other": np.ones((70, 70))})
    np.save(tmp_path / "cube.npy", cube.reshape(-1, 80))
    run(tmp_path / "cube.mat", array="Y", rows={"transpose": True}, learner={"n_components": 3})
    wanted = fc.maps(cube, tmp_path / "out")
    for name in ("cube.mat", "cube.npy"):
        featpipe.maps(tmp_path / "out", tmp_path / name, tmp_path / f"{name}.tif", shape=(9, 7))
        assert_allclose(tifffile.imread(tmp_path / f"{name}.tif"), wanted, atol=1e-3)
    featpipe.maps(tmp_path / "out", tmp_path / "cube.mat", tmp_path / "flat.npy")
    assert_allclose(np.load(tmp_path / "flat.npy"), wanted.reshape(-1, 3, order="F"), atol=1e-3)
    with pytest.raises(fc.InputError, match="must have 64 pixels"):
        featpipe.maps(tmp_path / "out", tmp_path / "cube.mat", tmp_path / "wrong.tif", shape=(8, 8))


def test_activity_along_a_recording(run, tmp_path):
    soundfile.write(tmp_path / "beats.wav", signal := heartbeats(3_000) / 8, 8_000, "FLOAT")
    run(tmp_path / "beats.wav", patches={"size": 32, "color": True, "remove_mean": "channels"})
    for what in ("codes", "error", "reconstruction"):
        featpipe.maps(tmp_path / "out", tmp_path / "beats.wav", tmp_path / f"{what}.wav", what)
        found, rate = soundfile.read(tmp_path / f"{what}.wav")
        assert rate == 8_000
        assert_allclose(found, fc.maps(signal, tmp_path / "out", what), atol=1e-6)
    soundfile.write(tmp_path / "fast.wav", signal, 16_000)
    with pytest.raises(fc.InputError, match="learned at 8,000 Hz"):
        featpipe.maps(tmp_path / "out", tmp_path / "fast.wav", tmp_path / "fast.npy")


def test_volumes_keep_their_geometry(tmp_path):
    volume, model, affine = RANDOM.random((8, 9, 10), "f4"), patch_model(3, 3, 3), np.diag([2.0, 3, 4, 1])
    wanted = fc.maps(volume, model)
    nibabel.save(nibabel.Nifti1Image(volume, affine), tmp_path / "scan.nii.gz")
    featpipe.maps(model, tmp_path / "scan.nii.gz", tmp_path / "codes.nii.gz")
    assert_array_equal((found := nibabel.load(tmp_path / "codes.nii.gz")).affine, affine)
    assert_allclose(found.get_fdata(), wanted, atol=1e-6)

    about = {"axes": "ZYX", "spacing": 2.5, "unit": "um", "min": 0, "max": 4_000}
    tifffile.imwrite(tmp_path / "stack.tif", volume, imagej=True, resolution=(4, 4), metadata=about)
    featpipe.maps(model, tmp_path / "stack.tif", tmp_path / "codes.tif")
    with tifffile.TiffFile(tmp_path / "codes.tif") as file:
        assert (
            file.series[0].axes == "ZCYX"
            and file.imagej_metadata["spacing"] == 2.5
            and "max" not in file.imagej_metadata
        )
        assert_allclose(np.moveaxis(file.asarray(), 1, 3), wanted, atol=1e-6)

    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [2.5, 0.5, 0.5]}]}
    ome = {"ome": {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}}
    zarr.create_group(tmp_path / "in.ome.zarr", attributes=ome).create_array(
        "0", data=volume, dimension_names=list("zyx")
    )
    featpipe.maps(model, tmp_path / "in.ome.zarr", tmp_path / "codes.ome.zarr")
    [scales] = (group := zarr.open_group(tmp_path / "codes.ome.zarr")).attrs["ome"]["multiscales"]
    assert [axis["name"] for axis in scales["axes"]] == list("czyx")
    assert scales["datasets"][0]["coordinateTransformations"][0]["scale"] == [1, 2.5, 0.5, 0.5]
    assert_allclose(np.moveaxis(group["0"][:], 0, 3), wanted, atol=1e-6)


@pytest.mark.parametrize("kind", ["photos", "signal", "matlab", "csv"])
def test_encode_takes_the_files_that_the_run_took(kind, run, photos, rows, client, tmp_path):
    np.savez(tmp_path / "ecg.npz", signal=heartbeats(2_000), other=np.ones((40, 40)))
    scipy.io.savemat(tmp_path / "rows.mat", {"Y": rows[:500].T, "other": np.ones((40, 40))})
    (tmp_path / "rows.csv").write_text(
        "a,b,c,name\n" + "".join(f"{a},{b},{c},n{a:.0f}\n" for a, b, c in rows[:500, :3])
    )
    source, keys = {
        "photos": (photos, {"patches": {"size": 6, "count": 900, "remove_mean": True}, "seed": 3}),
        "signal": (
            tmp_path / "ecg.npz",
            {"patches": {"size": [16], "channel_axis": 1, "stride": 3}, "array": "signal"},
        ),
        "matlab": (tmp_path / "rows.mat", {"rows": {"transpose": True}, "array": "Y"}),
        "csv": (tmp_path / "rows.csv", {"rows": {"labels": "name"}}),
    }[kind]
    run(source, **keys)
    wanted = featpipe.read_codes(tmp_path / "out" / "codes.zarr").toarray()
    for entry in (source, source.with_name(f"moved{source.suffix}")):
        featpipe.encode(tmp_path / "out", source.rename(entry), tmp_path / "codes.zarr", client)
        assert_array_equal(featpipe.read_codes(tmp_path / "codes.zarr").toarray(), wanted)


def test_prepared_rows_are_still_taken_as_they_are(run, photos, rows, client, tmp_path):
    lines = "".join(f"{a},{b},{c}\n" for a, b, c in rows[:500, :3])
    (tmp_path / "old.csv").write_text(f"a note\nand another\n{lines}")
    (tmp_path / "new.csv").write_text(lines)
    run(tmp_path / "old.csv", csv={"skip_lines": 2})
    featpipe.encode(tmp_path / "out", tmp_path / "new.csv", tmp_path / "codes.zarr", client)
    assert featpipe.read_codes(tmp_path / "codes.zarr").shape[0] == 500
    run(photos, "patches", patches={"size": 6, "count": 900})
    np.save(tmp_path / "narrow.npy", RANDOM.random((50, 35)))
    with pytest.raises(fc.InputError, match="rows of 36 features, and these have 35"):
        featpipe.encode(tmp_path / "patches", tmp_path / "narrow.npy", tmp_path / "codes.zarr", client)


def test_only_sequences_lose_the_positions_that_the_run_skipped(run, rows, client, tmp_path):
    run(rows.reshape(-1, 10, 12), rows={"flatten": True, "skip_positions": [0]})
    for shape, count in [((200, 12), 200), ((20, 10, 12), 180)]:
        np.save(tmp_path / "new.npy", rows[:200].reshape(shape))
        featpipe.encode(tmp_path / "out", tmp_path / "new.npy", tmp_path / "codes.zarr", client)
        assert featpipe.read_codes(tmp_path / "codes.zarr").shape[0] == count


@pytest.mark.parametrize("what", ["codes", "error", "reconstruction"])
def test_maps_of_rounded_sources_are_floats(what, tmp_path):
    soundfile.write(tmp_path / "in.wav", np.sign(RANDOM.normal(size=400)) * 0.9, 8_000, "PCM_16")
    featpipe.maps(model := patch_model(16), tmp_path / "in.wav", tmp_path / "out.wav", what)
    wanted = fc.maps(soundfile.read(tmp_path / "in.wav")[0], model, what)
    assert_allclose(soundfile.read(tmp_path / "out.wav")[0], wanted, 1e-6, 1e-7)
    if what != "reconstruction":
        with pytest.raises(fc.InputError, match=r"as FLAC; name a \.wav"):
            featpipe.maps(model, tmp_path / "in.wav", tmp_path / "out.flac", what)

    packed = nibabel.Nifti1Image(RANDOM.random((6, 7, 8), "f4") + 5, np.eye(4), dtype=np.int16)
    nibabel.save(packed, tmp_path / "in.nii")
    featpipe.maps(model := patch_model(3, 3, 3), tmp_path / "in.nii", tmp_path / "out.nii", what)
    wanted = fc.maps(nibabel.load(tmp_path / "in.nii").get_fdata(), model, what)
    assert_allclose(nibabel.load(tmp_path / "out.nii").get_fdata(), wanted, 1e-4, 1e-4)


def test_masked_and_skipped_positions_are_not_mapped(run, rows, tmp_path):
    hidden, mask = rows[:2_000].reshape(-1, 10, 12), np.arange(10) >= RANDOM.integers(0, 5, (200, 1))
    np.savez(tmp_path / "acts.npz", hidden=hidden, mask=mask)
    run(tmp_path / "acts.npz", array="hidden", rows={"flatten": True, "mask": "mask", "skip_positions": [0]})
    np.savez(tmp_path / "new.npz", hidden=np.where(mask[..., None], hidden, np.inf), mask=mask)
    featpipe.maps(tmp_path / "out", tmp_path / "new.npz", tmp_path / "error.npy", "error")
    whole = fc.maps(hidden, tmp_path / "out", "error")
    assert_allclose(np.load(tmp_path / "error.npy"), np.where(mask.cumsum(axis=1) > 1, whole, np.nan), 1e-4)
    np.savez(tmp_path / "bare.npz", hidden=hidden)
    with pytest.warns(fc.FeatcoreWarning, match="mask 'mask' cannot be used"):
        featpipe.maps(tmp_path / "out", tmp_path / "bare.npz", tmp_path / "bare.npy", "error")
    assert_allclose(np.load(tmp_path / "bare.npy"), np.where(np.arange(10) > 0, whole, np.nan), 1e-4)


def test_refusals_name_their_cause(tmp_path):
    for name, unit_name in (("mv", "mV"), ("uv", "uV")):
        signals = [edfio.EdfSignal(RANDOM.random(200), 100, label=lead, physical_dimension=unit_name) for lead in "AB"]
        edfio.Edf(signals).write(tmp_path / f"{name}.edf")
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    patches = {"shape": [4, 2], "channels": 2, "sample_rate": 100, "channel_names": ["A (mV)", "B (mV)"]}
    model = fc.Model(np.eye(8), fc.OMP(1), settings={"patches": patches})
    for source, output, words in [
        ("mv.edf", "map.csv", "must be in a format that is written: PNG, "),
        ("uv.edf", "map.npy", r"the units of .* it has A \(uV\), B \(uV\), not A \(mV\), B \(mV\); convert"),
        ("rows.csv", "map.npy", "code its rows with featcore encode"),
    ]:
        with pytest.raises(fc.InputError, match=words):
            featpipe.maps(model, tmp_path / source, tmp_path / output)
