"""Instruments' files give what their libraries read, in any box and from any store, or are refused."""

import shutil
import sys
from importlib.resources import files

import mrcfile
import netCDF4
import nibabel
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import featcore as fc
import featpipe
from featpipe._commands import suggest
from featpipe._data import find_source, read_box
from featpipe._data.formats import netcdf3, registry
from featpipe._resume.checkpoint_file import load_checkpoint, save_checkpoint
from instruments import INSTRUMENT_WRITERS, VOLUME, headers_in, mrc, netcdf, nifti, series, volumes_in
from stores import web_store

EACH = [pytest.param(name, marks=[pytest.mark.slow] * (name == "a.hea")) for name in INSTRUMENT_WRITERS]


@pytest.mark.parametrize("name", ["anatomical.nii", "functional.nii", "example4d.nii.gz", "example_nifti2.nii.gz"])
def test_nibabels_own_files(name):
    path = files("nibabel") / "tests" / "data" / name
    assert_array_equal(volumes_in(path)[0], np.asarray(nibabel.load(path).dataobj))


@pytest.mark.parametrize(
    ("name", "array"), [("example_1.nc", "rh"), ("example_2.nc", None), ("example_3_maskedvals.nc", None)]
)
def test_scipys_own_netcdf_files(name, array):
    (stored,), _ = headers_in(path := files("scipy.io") / "tests" / "data" / name, array=array)
    with netCDF4.Dataset(path) as file:
        expected = file[stored.inner_name][:].astype(float).filled(np.nan)
    np.testing.assert_allclose(read_box(stored, stored.whole), expected, rtol=1e-6)


@pytest.mark.parametrize("name", EACH)
def test_any_box_also_after_a_checkpoint(name, tmp_path):
    (folder := tmp_path / "scans [1]").mkdir()
    found = headers_in(INSTRUMENT_WRITERS[name](folder / name))
    save_checkpoint(str(tmp_path / "kept.npz"), found)
    (stored,), random = load_checkpoint(str(tmp_path / "kept.npz"))[0], np.random.default_rng(0)
    whole = read_box(found[0][0], stored.whole)
    assert (whole.shape, whole.dtype) == (stored.shape, stored.dtype)
    for _ in range(6):
        box = tuple(slice(*sorted(random.choice(length + 1, 2, replace=False).tolist())) for length in stored.shape)
        assert_array_equal(read_box(stored, box), whole[box], strict=True)


@pytest.mark.slow
def test_from_a_bucket_and_from_a_web_server(tmp_path):
    (folder := tmp_path / "data").mkdir()
    series(folder / "ct", name="IM{}")
    with web_store(tmp_path) as store:
        for name, write in INSTRUMENT_WRITERS.items():
            (expected,) = volumes_in(write(folder / name))
            for url in (f"s3://data/{name}", f"{store.url}/data/{name}"):
                store.fail_with(None)
                assert_array_equal(volumes_in(url)[0], expected)
                store.fail_with((503, "ServiceUnavailable"), after=store.n_requests - 1)
                with pytest.raises(fc.StoreUnavailableError):
                    volumes_in(url, skip_unreadable=True)
        store.fail_with(None)
        assert_array_equal(volumes_in("s3://data/ct")[0], VOLUME)


@pytest.mark.parametrize("name", EACH)
def test_a_damaged_file_is_refused_or_skipped(name, tmp_path):
    path = INSTRUMENT_WRITERS[name](tmp_path / name)
    damaged = path.with_suffix(".dat") if name == "a.hea" else path
    content, random = damaged.read_bytes(), np.random.default_rng(0)
    lengths = [0, 3, 140, 300, *random.integers(0, len(content) - 4, 8), len(content) - 4]
    for file, bad in [*((damaged, content[:n]) for n in lengths), (path, random.bytes(5000)), (path, b"<html>404")]:
        file.write_bytes(bad)
        with pytest.raises(fc.DamagedFileError) as caught:
            volumes_in(path)
        assert caught.value.path == str(path) and "\n" not in str(caught.value)
    assert list(headers_in(path, skip_unreadable=True)[1]) == [str(path)]


@pytest.mark.parametrize("name", ["a.nii.gz", "a.map.gz"])
def test_gzips_checksum_is_compared(name, tmp_path):
    content = bytearray((path := INSTRUMENT_WRITERS[name](tmp_path / name)).read_bytes())
    content[-6] ^= 1
    path.write_bytes(content)
    with pytest.raises(fc.DamagedFileError, match="CRC"):
        volumes_in(path)


@pytest.mark.slow
def test_a_volume_gives_the_patches_that_it_gives_as_npy(cut, tmp_path):
    np.save(tmp_path / "a.npy", VOLUME)
    expected = cut(tmp_path / "a.npy", size=[3, 4, 4])
    for source in [nifti(tmp_path / "a.nii.gz"), mrc(tmp_path / "a.rec"), netcdf(tmp_path / "a.nc")]:
        assert_array_equal(cut(source, size=[3, 4, 4]), expected)
    assert_array_equal(cut(series(tmp_path / "ct"), size=[3, 4, 4]), expected)
    in_time = cut(nifti(tmp_path / "b.nii", np.stack([VOLUME, VOLUME // 2], axis=-1)), size=[3, 4, 4])
    assert_array_equal(in_time[::2], expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.nii.gz", "a.mrc", "a.nc", "a.edf", "a.hea", "ct"])
def test_a_run_of_what_init_prints(name, client, tmp_path):
    (folder := tmp_path / "data").mkdir()
    INSTRUMENT_WRITERS.get(name, lambda path: series(path, name="1.2.{}"))(folder / name)
    (folder / "subjects.csv").write_text("1,2\n3,4\n")
    (tmp_path / "run.toml").write_text(suggest(str(folder)))
    settings = featpipe.Settings.from_file(tmp_path / "run.toml")
    found = featpipe.write_patches(settings, tmp_path / "patches.zarr", client)
    assert found["files"] == 1 and found["rows"] >= 50


def test_scaled_nifti_and_one_that_is_not_real(tmp_path):
    path = nifti(tmp_path / "a.nii", VOLUME / 7 - 50, dtype=np.int16)
    assert nibabel.load(path).dataobj.slope != 1 and headers_in(path)[0][0].white == 1
    assert_array_equal(volumes_in(path)[0], nibabel.load(path).get_fdata())
    with pytest.raises(fc.InputError, match="complex64 values"):
        headers_in(nifti(path, VOLUME.astype(np.complex64)), skip_unreadable=True)


@pytest.mark.parametrize("values", [VOLUME[0], VOLUME.astype(">f4"), np.stack([VOLUME] * 2), VOLUME.astype("f2")])
def test_mrc_of_each_kind_also_without_its_stamp(values, tmp_path):
    assert_array_equal(volumes_in(path := mrc(tmp_path / "a.mrc", values))[0], mrcfile.read(path), strict=True)
    path.write_bytes((content := path.read_bytes())[:208] + bytes(8) + content[216:])
    assert_array_equal(volumes_in(path)[0], values)


def test_imods_bytes_are_unsigned(tmp_path):
    content = bytearray((path := mrc(tmp_path / "a.st", VOLUME.astype(np.int8))).read_bytes())
    for flags, dtype in [(0, np.uint8), (1, np.int8)]:
        content[152:157] = b"IMOD" + bytes([flags])
        path.write_bytes(content)
        assert_array_equal(volumes_in(path)[0], VOLUME.astype(dtype), strict=True)


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("batch_bytes", [1, 600])
def test_netcdf3_is_unpacked_as_netcdf4_does(form, batch_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(netcdf3, "_BATCH_BYTES", batch_bytes)
    values = VOLUME[:, :11, :9]  # so that a record is padded
    path = netcdf(tmp_path / "a.nc", values, form, scale_factor=0.5, add_offset=3.0, _FillValue=values[1, 2, 3])
    with netCDF4.Dataset(path) as file:
        assert_array_equal(volumes_in(path)[0], expected := file["v"][:].filled(np.nan))
    assert np.isnan(expected).any() and headers_in(path)[0][0].axes == ("time", "lat", "lon")


@pytest.mark.parametrize("patches", [True, False])
def test_stray_files_beside_arrays_are_passed_over(patches, tmp_path, caplog):
    np.save(tmp_path / "a.npy", VOLUME[0])
    for name in ("app.js.map", "train.rec", "a.hea", "b.edf"):
        (tmp_path / name).write_text("something else")
    nifti(tmp_path / "mask.nii"), series(tmp_path / "ct", name="{}")
    source = find_source([str(tmp_path)], patches, "")
    assert [file.path for file in source.files] == [str(tmp_path / "a.npy")] and len(source.passed_over) == 11
    assert "also holds WFDB files" in caplog.text
    assert_array_equal(volumes_in(tmp_path / "*.nii")[0], VOLUME)


def test_a_table_stays_the_source_of_rows_beside_a_model_or_a_scan(tmp_path):
    (tmp_path / "a.csv").write_text("1,2\n3,4\n")
    (tmp_path / "model.pt").write_text("something else")
    assert [file.path for file in find_source([str(tmp_path)], False, "").files] == [str(tmp_path / "a.csv")]
    (tmp_path / "model.pt").unlink(), nifti(tmp_path / "scan.nii")
    assert [file.path for file in find_source([str(tmp_path)], True, "").files] == [str(tmp_path / "scan.nii")]


def test_another_packages_reader_comes_first(tmp_path, monkeypatch):
    (info := tmp_path / "maps-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: maps\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[featcore.readers]\nmrc = featpipe._data.formats.flat:NPY\n")
    assert registry.reader_for("a.mrc").name == "MRC"
    monkeypatch.syspath_prepend(tmp_path)
    assert registry.reader_for("a.mrc").name == "npy"


@pytest.mark.parametrize(
    ("name", "library"), [("a.nii", "nibabel"), ("a.dcm", "pydicom"), ("a.edf", "edfio"), ("a.nc", "netCDF4")]
)
def test_a_missing_extra_is_named_and_no_damage(name, library, tmp_path, monkeypatch):
    path = INSTRUMENT_WRITERS[name](tmp_path / name)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(fc.InputError, match=rf"needs {library}.*pip install '\.\[formats\]'"):
        headers_in(path, skip_unreadable=True)


@pytest.mark.parametrize("member", ["ct/IM4.dcm", pytest.param("a.dat", marks=pytest.mark.slow)])
def test_a_change_to_any_member_shows(member, tmp_path):
    source = series(tmp_path / "ct") if "ct" in member else INSTRUMENT_WRITERS["a.hea"](tmp_path / "a.hea")
    found = find_source([str(source)], True, "")
    (state := found.state()).check()
    shutil.move(shutil.copy(tmp_path / member, tmp_path / "copy"), tmp_path / member)
    with pytest.raises(featpipe.SourceChangedError, match=member):
        state.check()
    assert len(found.files) == 1 and found.state().fingerprint != state.fingerprint
