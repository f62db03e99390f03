"""What is written back opens in its format's own library, with the restored values and its source's geometry."""

import re
import shutil
from importlib.resources import files
from pathlib import Path

import h5py
import mrcfile
import netCDF4
import nibabel
import numpy as np
import pydicom
import pyedflib
import pytest
import soundfile
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
import featpipe
from featpipe._commands.images import denoising, image_array
from files import snapshot
from instruments import AFFINE, LEADS, VOLUME, WAVES, dicom, edf, mrc, netcdf, nifti, record, series, volumes_in

pytestmark = pytest.mark.slow


def denoised(source, target, sigma=20, **options):
    return featpipe.denoise(source, target, sigma, "dct", **options)[0]["output"]


def expected(values, sigma=20, channel_axis=None, **options):
    return fc.denoise(values, sigma, "dct", channel_axis=channel_axis, **options)


@pytest.mark.parametrize("name", ["anatomical.nii", "functional.nii", "example_nifti2.nii.gz"])
def test_nifti_keeps_its_whole_header_and_its_times_apart(name, tmp_path, monkeypatch):
    monkeypatch.setattr(image_array, "_HELD_BYTES", 0)
    old = nibabel.load(source := files("nibabel") / "tests" / "data" / name)
    new = nibabel.load(denoised(source, tmp_path, 200))
    assert new.header == old.header and new.header.extensions == old.header.extensions
    assert_array_equal(new.affine, old.affine)
    size = [min(5, length) for length in old.shape[:3]] + [1] * (old.ndim - 3)
    values = expected(np.asarray(old.dataobj), 200, patch_size=size)
    assert_allclose(new.get_fdata(), np.clip(values, new.get_fdata().min(), None), atol=old.dataobj.slope / 2)


def test_a_models_patches_lie_in_a_niftis_space(run, tmp_path):
    source = nifti(tmp_path / "a.nii", in_time := np.stack([VOLUME, VOLUME[::-1]], axis=-1))
    run(source, patches={"size": 4})
    found = nibabel.load(featpipe.denoise(source, tmp_path / "b.nii", 20, tmp_path / "out")[0]["output"])
    slices = fc.denoise(in_time.transpose(2, 3, 0, 1), 20, tmp_path / "out", channel_axis=None)
    assert_allclose(found.dataobj, slices.transpose(2, 3, 0, 1), atol=1)
    featpipe.features(tmp_path / "out", source, tmp_path / "f.npz")
    rows = fc.features([in_time.transpose(2, 3, 0, 1)], tmp_path / "out", channel_axis=None)
    assert_allclose(np.load(tmp_path / "f.npz")["features"], rows, atol=1e-6)


def test_a_nifti_is_inpainted_under_a_mask_of_its_name(tmp_path):
    (tmp_path / "masks").mkdir()
    nifti(tmp_path / "masks" / "a.nii", (observed := VOLUME % 5 > 0).astype(np.uint8))
    featpipe.inpaint(nifti(tmp_path / "a.nii.gz"), tmp_path / "b.nii", tmp_path / "masks", "dct")
    assert_array_equal(nibabel.load(tmp_path / "b.nii").dataobj, fc.inpaint(VOLUME, observed, "dct"))


def test_a_mask_whose_axes_run_the_other_way_is_refused(tmp_path):
    cube = VOLUME[:, :6, :6]
    source, observed = mrc(tmp_path / "a.mrc", cube), (cube % 5 > 0).astype(np.uint8)
    with pytest.raises(fc.InputError, match=r"has the axes z, y, x, and its mask .*mask\.nii has x, y, z"):
        featpipe.inpaint(source, tmp_path / "b.mrc", nifti(tmp_path / "mask.nii", observed.T), "dct")
    np.save(tmp_path / "mask.npy", observed.T)
    featpipe.inpaint(nifti(tmp_path / "a.nii", cube.T), tmp_path / "b.nii", tmp_path / "mask.npy", "dct")


@pytest.mark.parametrize("name", ["IM{}.dcm", "1.2.{}"])
def test_a_dicom_series_becomes_a_derived_one(name, tmp_path):
    source = series(tmp_path / "ct", name=name, RescaleSlope=2, RescaleIntercept=-1024)
    denoised(source, tmp_path / "clean")
    assert_allclose(volumes_in(tmp_path / "clean")[0], expected(VOLUME * np.float32(2) - 1024), atol=1)
    pairs = [(pydicom.dcmread(old), pydicom.dcmread(tmp_path / "clean" / old.name)) for old in source.iterdir()]
    for old, new in pairs:
        assert {each.keyword for each in old if new[each.tag] != each} == {
            *("SOPInstanceUID", "SeriesInstanceUID", "PixelData")
        }
        assert new.ImageType[0] == "DERIVED" and new.file_meta.MediaStorageSOPInstanceUID == new.SOPInstanceUID
        assert new.SourceImageSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID
    assert len({new.SeriesInstanceUID for _, new in pairs}) == 1
    assert featpipe.denoise(source, tmp_path / "clean", skip_existing=True) == []


def test_scans_go_from_a_folder_to_a_folder_on_workers(tmp_path, client):
    series(tmp_path / "in" / "ct"), nifti(tmp_path / "in" / "a.nii.gz"), mrc(tmp_path / "in" / "b.rec")
    (tmp_path / "in" / "c.nii").write_bytes(b"")
    with pytest.warns(fc.FeatcoreWarning, match=r"c\.nii is damaged"):
        featpipe.denoise(tmp_path / "in", tmp_path / "out", 20, "dct", client=client, skip_unreadable=True)
    assert_array_equal(volumes_in(tmp_path / "out"), [expected(VOLUME)] * 3)


def test_a_series_that_changes_while_it_is_restored_leaves_no_output(tmp_path, monkeypatch):
    def changing(*arguments):
        dicom(tmp_path / "ct" / "IM4.dcm")
        return restore_tiles(*arguments)

    restore_tiles = denoising.denoise_tiled
    monkeypatch.setattr(denoising, "denoise_tiled", changing)
    with pytest.raises(featpipe.SourceChangedError, match="IM4"):
        denoised(series(tmp_path / "ct"), tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_monochrome1_stays_so_and_within_its_bits(tmp_path):
    pixels = np.where(VOLUME[0] > 400, 4095, VOLUME[0]).astype(np.uint16)
    source = dicom(tmp_path / "a.dcm", pixels, PhotometricInterpretation="MONOCHROME1")
    found = pydicom.dcmread(denoised(source, tmp_path / "b.dcm"))
    assert found.PhotometricInterpretation == "MONOCHROME1"
    assert_array_equal(found.pixel_array, 4095 - np.minimum(expected(4095 - pixels), 4095))


def test_a_dicom_series_as_nifti_lies_where_it_did(tmp_path):
    found = nibabel.load(denoised(series(tmp_path / "ct"), tmp_path / "a.nii.gz"))
    assert_array_equal(found.dataobj, expected(VOLUME).T)
    # Column 4 and row 2 of slice 3, from DICOM's left, back and up to NIfTI's right, front and up.
    place = np.array([-3, 4, 5]) + [4 * 0.75, 0, 0] + 2 * 0.5 * np.array([0, 0.8, 0.6]) + 7.5 * np.array([0, -0.6, 0.8])
    assert_allclose(found.affine @ [4, 2, 3, 1], [*place * [-1, -1, 1], 1], atol=1e-5)
    assert denoised(tmp_path / "ct", tmp_path / "all", suffix=".nii") == str(tmp_path / "all" / "IM0.nii")


def test_a_tilted_gantry_leaves_only_the_affine_that_can_hold_it(tmp_path):
    for at, pixels in enumerate(VOLUME):
        dicom(tmp_path / "tilted" / f"{at}.dcm", pixels, number=at, ImagePositionPatient=[0, 0, 2 * at])
    found = nibabel.load(denoised(tmp_path / "tilted", tmp_path / "a.nii"))
    assert found.get_qform(coded=True) == (None, 0)
    assert_allclose(found.affine[:3, 1:3].T, [[0, -0.4, 0.3], [0, 0, 2]], atol=1e-6)
    found = nibabel.load(denoised(series(tmp_path / "ct"), tmp_path / "b.nii"))
    assert_allclose(found.get_qform(coded=True)[0], found.affine, atol=1e-5)


@pytest.mark.parametrize(("name", "size"), [("a.mrc", None), ("a.map.gz", None), ("a.mrcs", (1, 8, 8))])
def test_mrc_keeps_its_headers(name, size, tmp_path):
    source = mrc(tmp_path / name)
    with mrcfile.open(source) as old, mrcfile.open(denoised(source, tmp_path / "clean")) as new:
        assert_array_equal(new.data, expected(VOLUME, patch_size=size), strict=True)
        assert (new.voxel_size.item(), new.header.origin.item()) == ((1.5, 2, 4), (10, 20, 30))
        assert new.extended_header.tobytes() == old.extended_header.tobytes()
        found = [new.header[key] for key in ("dmin", "dmax", "dmean", "rms")]
        assert_allclose(found, [new.data.min(), new.data.max(), new.data.mean(), new.data.std()], rtol=1e-6)


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_netcdf_keeps_all_but_the_values(form, tmp_path):
    holes = np.where(VOLUME % 7, VOLUME, -1)
    source = netcdf(tmp_path / "a.nc", holes, form, scale_factor=0.5, add_offset=3.0, _FillValue=-1)
    featpipe.inpaint(source, tmp_path / "b.nc", model="dct")
    with netCDF4.Dataset(source) as old, netCDF4.Dataset(tmp_path / "b.nc") as new:
        assert (new.data_model, new.title, new["v"].__dict__) == (form, "a field", old["v"].__dict__)
        assert new["v"].dimensions == old["v"].dimensions and new.dimensions["time"].isunlimited()
        assert_array_equal(new["lat"][:], old["lat"][:])
        filled = fc.inpaint(VOLUME / 2 + 3, holes >= 0, "dct")
        assert_allclose(new["v"][:].filled(np.nan), filled, atol=0.25)


def test_default_names_of_netcdf_and_hdf5(tmp_path):
    assert denoised(netcdf(tmp_path / "a.nc"), tmp_path / "out") == str(tmp_path / "out" / "a.nc")
    with pytest.warns(fc.FeatcoreWarning, match=r"b\.nc\.npy cannot keep the source's coordinates"):
        denoised(netcdf(tmp_path / "b.nc", form="NETCDF4"), tmp_path / "out")
    assert denoised(tmp_path / "b.nc", tmp_path / "out", suffix="nc") == str(tmp_path / "out" / "b.nc")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("scan/raw", data=VOLUME).attrs["element_size_um"] = [3, 1, 1]
    with h5py.File(denoised(tmp_path / "a.h5", tmp_path / "b.h5")) as file:
        assert_array_equal(file["scan/raw"], expected(VOLUME))
        assert_array_equal(file["scan/raw"].attrs["element_size_um"], [3, 1, 1])


@pytest.mark.parametrize("is_absolute", [True, False])
def test_nothing_is_written_through_an_external_link(is_absolute, tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["scan/raw"] = VOLUME
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["raw"] = h5py.ExternalLink(tmp_path / "data.h5" if is_absolute else "data.h5", "scan/raw")
    before = snapshot(tmp_path)
    with pytest.raises(fc.InputError, match="only links to raw in another file"):
        denoised(tmp_path / "a.h5", tmp_path / "b.h5")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["a.edf", "a.bdf"])
def test_edf_keeps_its_header_its_annotations_and_its_other_signals(name, tmp_path):
    source = edf(tmp_path / name, slow=True)
    target = denoised(source, tmp_path / "clean", 5, array="100 Hz")
    with pyedflib.EdfReader(str(source)) as old, pyedflib.EdfReader(target) as new:
        assert new.getSignalHeaders() == old.getSignalHeaders() and new.getHeader() == old.getHeader()
        assert new.readAnnotations()[2].tolist() == ["blink"]
        assert_array_equal(new.readSignal(3), old.readSignal(3))
        before, after = (np.column_stack([file.readSignal(at) for at in range(3)]) for file in (old, new))
    assert_allclose(after, expected(before, 5, 1), atol=0.004)


def test_wfdb_keeps_its_rate_units_names_and_gains(tmp_path):
    import wfdb

    denoised(record(tmp_path / "a.hea"), tmp_path / "b.hea", 5)
    old, new = (wfdb.rdrecord(str(tmp_path / name)) for name in "ab")
    for key in ("fs", "units", "sig_name", "adc_gain", "baseline", "fmt", "comments"):
        assert getattr(new, key) == getattr(old, key)
    assert new.file_name == ["b.dat"] * 3 and tuple(new.sig_name) == LEADS
    assert_allclose(new.p_signal, expected(old.p_signal, 5, 1), atol=0.051)
    (tmp_path / "a.hea").write_text((tmp_path / "a.hea").read_text().replace("Cz", "Fp1").replace(" O2", ""))
    assert wfdb.rdrecord(denoised(tmp_path / "a.hea", tmp_path / "out", 5)[:-4]).sig_name == ["Fp1", "Fp1", None]
    signals = {"e_p_signal": [WAVES[:, 0], WAVES[::2, 1]], "samps_per_frame": [2, 1]}
    denoised(record(tmp_path / "c.hea", names=("II", "ABP"), **signals), tmp_path / "d.hea", 5, array="II")
    assert_array_equal(*(volumes_in(tmp_path / name, array="ABP") for name in ("c.hea", "d.hea")))


def test_wfdb_with_a_negative_gain_and_with_no_length(tmp_path):
    header = (source := record(tmp_path / "a.hea")).read_text()
    source.write_text(header.replace("10.0(3)", "-10.0(3)"))
    (old,), (new,) = volumes_in(source), volumes_in(denoised(source, tmp_path / "b.hea", 5))
    assert_allclose(new, expected(old, 5, 1), atol=0.051)
    source.write_text(header.replace("62.5 600", "62.5 0"))
    with pytest.raises(fc.DamagedFileError, match="describes no samples"):
        volumes_in(source)


@pytest.mark.parametrize(
    ("name", "subtype", "step"),
    [("a.wav", "PCM_16", 2**-15), ("a.wav", "PCM_U8", 2**-7), ("a.wav", "FLOAT", 0), ("a.flac", "PCM_24", 2**-23)],
)
def test_sound_keeps_its_rate_and_its_depth(name, subtype, step, tmp_path):
    soundfile.write(source := tmp_path / name, WAVES[:, :2] / 200, 22_050, subtype)
    about = soundfile.info(target := denoised(source, tmp_path / "clean", 0.03))
    assert (about.samplerate, about.subtype) == (22_050, subtype)
    values = expected(soundfile.read(source, dtype="float32")[0], 0.03, 1)
    assert_allclose(soundfile.read(target)[0], values, atol=step / 2, rtol=0)


STACK = np.stack([VOLUME, VOLUME[::-1]], axis=1).astype(np.uint16)


def test_imagej_keeps_its_axes_and_its_calibration(tmp_path):
    about = {"axes": "ZCYX", "spacing": 2.5, "unit": "um", "finterval": 0.5, "mode": "composite", "Info": "a note"}
    tifffile.imwrite(source := tmp_path / "a.tif", STACK, imagej=True, resolution=(1 / 0.3, 4), metadata=about)
    with tifffile.TiffFile(source) as old, tifffile.TiffFile(denoised(source, tmp_path / "b.tif")) as new:
        assert new.imagej_metadata == old.imagej_metadata and new.series[0].axes == "ZCYX"
        assert new.pages[0].resolution == old.pages[0].resolution
        assert_array_equal(new.asarray(), expected(STACK, channel_axis=1))
    with pytest.warns(fc.FeatcoreWarning, match="the source's time step"):
        found = nibabel.load(denoised(source, tmp_path / "b.nii"))
    assert_allclose(found.header.get_zooms()[:3], [0.3e-3, 0.25e-3, 2.5e-3], rtol=1e-6)


def test_imagejs_colour_tables_and_a_unit_that_is_not_ascii(tmp_path):
    about = {"axes": "ZCYX", "unit": "um", "LUTs": [np.tile(np.arange(256, dtype="u1"), (3, 1))] * 2, "Info": "5 µm"}
    tifffile.imwrite(source := tmp_path / "a.tif", STACK, imagej=True, metadata=about)
    source.write_bytes(source.read_bytes().replace(b"unit=um", b"unit=\xb5m"))
    with tifffile.TiffFile(denoised(source, tmp_path / "b.tif")) as file:
        assert (file.imagej_metadata["unit"], file.imagej_metadata["Info"]) == (r"\u00B5m", "5 µm")
        assert_array_equal(file.imagej_metadata["LUTs"], about["LUTs"])


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}])
def test_channels_where_imagej_and_ome_cannot_have_them(options, tmp_path):
    about = {"axes": "ZYX", "unit": "um", "PhysicalSizeX": 2}
    tifffile.imwrite(source := tmp_path / "a.tif", STACK[:, 0], metadata=about, **options)
    with pytest.warns(fc.FeatcoreWarning, match="pixel size"):
        target = denoised(source, tmp_path / "b.tif", channel_axis=2)
    assert_array_equal(tifffile.imread(target), expected(STACK[:, 0], channel_axis=2))


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}])
@pytest.mark.parametrize("name", ["b.tif", "b.npy"])
@pytest.mark.filterwarnings("ignore:The format of")
def test_a_pixel_size_that_is_no_number_is_no_damage(options, name, tmp_path):
    about = {"axes": "ZYX", "unit": "um", "spacing": 2.5, "PhysicalSizeZ": 2.5}
    tifffile.imwrite(source := tmp_path / "a.tif", STACK[:, 0], metadata=about, **options)
    source.write_bytes(source.read_bytes().replace(b"2.5", b"2,5"))
    assert_array_equal(volumes_in(denoised(source, tmp_path / name))[0], expected(STACK[:, 0]))


def test_ome_tiff_keeps_its_axes_sizes_channels_and_planes(tmp_path):
    sizes = {"PhysicalSizeX": 0.3, "PhysicalSizeY": 0.4, "PhysicalSizeZ": 900.0, "PhysicalSizeZUnit": "nm"}
    about = {"axes": "ZCYX", **sizes, "Channel": {"Name": ["DAPI", "α & β"]}, "Plane": {"PositionZ": [*range(12)]}}
    tifffile.imwrite(source := tmp_path / "a.ome.tif", STACK, metadata=about, compression="zlib")
    with tifffile.TiffFile(source) as old, tifffile.TiffFile(denoised(source, tmp_path / "clean")) as new:
        assert (
            tifffile.xml2dict(new.ome_metadata)["OME"]["Image"] == tifffile.xml2dict(old.ome_metadata)["OME"]["Image"]
        )
        assert_array_equal(new.asarray(), expected(STACK, channel_axis=1))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_ome_zarr_keeps_its_axes_and_its_scale(zarr_format, tmp_path):
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    levels = [
        {"path": name, "coordinateTransformations": [{"type": "scale", "scale": [2.0, size, size]}]}
        for name, size in [("0", 0.5), ("1", 1.0)]
    ]
    about = {"multiscales": [{"axes": axes, "datasets": levels}]}
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=zarr_format)
    group.attrs.update({"ome": about} if zarr_format == 3 else about)
    group.create_array("0", data=VOLUME), group.create_array("1", data=VOLUME[:, ::2, ::2])
    with pytest.warns(fc.FeatcoreWarning, match="cannot keep the source.s pixel size"):
        assert zarr.open_array(denoised(tmp_path / "a.zarr", tmp_path / "b.zarr"), mode="r").shape == VOLUME.shape
    found = zarr.open_group(denoised(tmp_path / "a.zarr", tmp_path / "b.ome.zarr"), mode="r")
    assert found.attrs.get("ome", found.attrs)["multiscales"] == [{"axes": axes, "datasets": levels[:1]}]
    assert_array_equal(found["0"][:], expected(VOLUME))
    with mrcfile.open(denoised(tmp_path / "a.zarr", tmp_path / "b.mrc")) as file:
        assert file.voxel_size.item() == (5e3, 5e3, 2e4)


def test_a_plain_tiff_keeps_its_resolution_when_it_is_turned_upright(tmp_path):
    options = {"resolution": (300, 600), "resolutionunit": "CENTIMETER", "extratags": [(274, "H", 1, 6)]}
    tifffile.imwrite(source := tmp_path / "a.tif", VOLUME[0], **options)
    with tifffile.TiffFile(denoised(source, tmp_path / "b.tif")) as file:
        assert (file.pages[0].resolution, file.pages[0].resolutionunit.name) == ((600, 300), "CENTIMETER")


@pytest.mark.parametrize("transform", [(30, 0, 5e5, 0, -30, 4e6), (30, 4, 5e5, 3, -30, 4e6)])
def test_a_geotiff_keeps_its_place_and_no_value_becomes_missing(transform, tmp_path):
    rasterio = pytest.importorskip("rasterio")
    bands = np.where(VOLUME[:5] > 500, 250, 1).astype(np.uint8)
    about = {"crs": "EPSG:32633", "transform": rasterio.Affine(*transform), "nodata": 0, "compress": "deflate"}
    with rasterio.open(source := tmp_path / "a.tif", "w", "GTiff", 10, 12, 5, dtype="uint8", **about) as file:
        file.write(bands)
        file.set_band_description(2, "grün")
    values = expected(np.moveaxis(bands, 0, -1), 40, 2)
    assert values.min() == 0
    with rasterio.open(source) as old, rasterio.open(denoised(source, tmp_path / "b.tif", 40)) as new:
        assert (new.crs, new.transform, new.nodata, new.descriptions) == (old.crs, old.transform, 0, old.descriptions)
        assert_array_equal(new.read(), np.maximum(np.moveaxis(values, -1, 0), 1))


@pytest.mark.parametrize(
    ("write", "source", "target", "lost"),
    [
        (nifti, "a.nii", "b.npy", "pixel size, affine"),
        (mrc, "a.mrc", "b.nii", "origin"),
        (edf, "a.edf", "b.wav", "units, channel names"),
        (dicom, "a.dcm", "b.zarr", "pixel size, affine"),
    ],
)
def test_what_a_format_cannot_keep_is_named(write, source, target, lost, tmp_path):
    with pytest.warns(fc.FeatcoreWarning, match=f"{target} cannot keep the source's {lost}\\. "):
        denoised(write(tmp_path / source), tmp_path / target)


def test_a_niftis_slices_become_a_tiffs_pages(tmp_path):
    with pytest.warns(fc.FeatcoreWarning, match=r"the source's affine\."):
        target = denoised(nifti(tmp_path / "a.nii"), tmp_path / "b.tif")
    with tifffile.TiffFile(target) as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        assert_array_equal(file.asarray(), expected(VOLUME).T)
    assert_allclose([pixels[f"PhysicalSize{axis}"] for axis in "XYZ"], 1000 * np.abs(AFFINE[:3, :3]).sum(axis=0))


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("a.nii", "b.dcm", "only from a source in DICOM"),
        ("a.edf", "b.bdf", r"only from a source in BDF.*name a \.edf"),
        ("a.edf", "b.flac", "cannot hold"),
        ("a.edf", "b.tif", "cannot hold a signal"),
        ("a.npy", "b.nii", "cannot hold 6×12×10 values of bool"),
        ("a.nii", "b.wav", "needs a sample rate"),
        ("a.edf", "a b.hea", "cannot name a WFDB record"),
        ("ct", "b.dcm", "the output is a folder"),
        ("ct", "old", r"IM3\.dcm would be replaced"),
    ],
)
def test_a_refusal_changes_no_file(source, target, message, tmp_path):
    nifti(tmp_path / "a.nii"), edf(tmp_path / "a.edf"), series(tmp_path / "ct"), (tmp_path / "old").mkdir()
    np.save(tmp_path / "a.npy", VOLUME > 300)
    shutil.copy(tmp_path / "ct" / "IM3.dcm", tmp_path / "old")
    before = snapshot(tmp_path)
    with pytest.raises(fc.InputError, match=message):
        denoised(tmp_path / source, tmp_path / target)
    assert snapshot(tmp_path) == before


def test_the_manuals_example_prints_what_it_says(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[3] / "docs/reference/instruments.md").read_text("utf-8")
    code, printed = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", page, re.DOTALL).groups()
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out == printed
