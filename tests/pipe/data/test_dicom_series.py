"""DICOM files as volumes: which belong together, in what order, and with what values."""

import shutil
from importlib.resources import files

import imagecodecs
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from pydicom.pixels import apply_color_lut, apply_modality_lut

import featcore as fc
from featpipe._data import find_source
from instruments import TILTED, VOLUME, dicom, headers_in, series, volumes_in

OWN = files("pydicom") / "data" / "test_files"


@pytest.mark.parametrize(
    "name",
    ["CT_small", "MR_small_bigendian", "MR_small_RLE", "rtdose", "image_dfl", "SC_rgb_rle_2frame", "examples_palette"],
)
def test_pydicoms_own_files(name):
    dataset = pydicom.dcmread(path := OWN / f"{name}.dcm")
    apply = apply_color_lut if "palette" in name else apply_modality_lut
    assert_array_equal(volumes_in(path)[0], apply(dataset.pixel_array, dataset))


def test_pydicoms_own_series_have_no_suffix():
    slices = sorted(map(pydicom.dcmread, (OWN / "dicomdirtests/98892001/CT5N").iterdir()), key=_height)
    *scouts, volume = volumes_in(OWN / "dicomdirtests/98892001")
    assert_array_equal(volume, [apply_modality_lut(each.pixel_array, each) for each in slices])
    assert [each.shape for each in scouts] == [(16, 16)] * 2


def _height(dataset):
    return dataset.ImagePositionPatient[2]


def test_codecs_that_pillow_lacks(tmp_path):
    assert_array_equal(volumes_in(OWN / "MR_small_jpeg_ls_lossless.dcm"), volumes_in(OWN / "MR_small.dcm"))
    dataset = pydicom.dcmread(path := dicom(tmp_path / "a.dcm", pixels := VOLUME[0].astype(np.uint16)))
    content = imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12)
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
    dataset.PixelData = pydicom.encaps.encapsulate([content])
    dataset.save_as(path)
    assert_array_equal(volumes_in(path)[0], pixels)


@pytest.mark.parametrize("name", ["IM{}.dcm", "IM{}", "1.2.840.{}", "{}.IMA"])
def test_slices_are_ordered_by_position_however_they_are_named(name, tmp_path):
    series(tmp_path, name=name)
    for other in ("dicomdirtests/DICOMDIR", "rtplan.dcm", "test-SR.dcm"):
        shutil.copy(OWN / other, tmp_path)
    (tmp_path / "README").write_text("a scan")
    for entries in ([tmp_path], [tmp_path / "*"], sorted(tmp_path.glob(name.format("*")), reverse=True)):
        assert_array_equal(volumes_in(*entries), [VOLUME], strict=True)
    assert len(find_source([str(tmp_path)], True, "").passed_over) == 4
    with pytest.raises(fc.InputError, match="name the folder"):
        volumes_in(tmp_path / "DICOMDIR")


def test_series_echoes_and_localizers_in_one_folder_are_apart(tmp_path):
    series(tmp_path, name="{}a.dcm"), series(tmp_path, VOLUME[:3] + 1, "{}b.dcm", series="1.2.4")
    series(tmp_path, VOLUME + 2, "{}c.dcm", EchoNumbers=2)
    dicom(tmp_path / "scout.dcm", ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    for found, expected in zip(volumes_in(tmp_path), [VOLUME, VOLUME[:3] + 1, VOLUME + 2, VOLUME[0]], strict=True):
        assert_array_equal(found, expected)


def test_places_that_all_repeat_are_times(tmp_path):
    for number, (time, at) in enumerate(np.ndindex(2, 6)):
        dicom(tmp_path / f"{20 - number}.dcm", VOLUME[at] + time, at, number=number)
    assert_array_equal(volumes_in(tmp_path)[0], [VOLUME, VOLUME + 1])
    assert headers_in(tmp_path)[0][0].axes == ("t", "z", "y", "x")


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda folder: (folder / "3").unlink(), "lacks a slice.*2 and 4 are 4 mm apart, and others 2 mm"),
        (lambda folder: shutil.copy(folder / "3", folder / "33"), "twice in its series: 3 and 33"),
        (lambda folder: dicom(folder / "33", height=6, number=9), "repeated or a missing slice.*3 and 33"),
        (lambda folder: (folder / "5").write_bytes(b""), "5 is damaged"),
        (
            lambda folder: (folder / "3").write_bytes((folder / "3").read_bytes()[:-9]),
            "0 is damaged or unreadable in 3",
        ),
    ],
)
def test_a_slice_that_is_missing_repeated_or_damaged_is_named(harm, message, tmp_path):
    for at in range(6):
        dicom(tmp_path / str(at), VOLUME[at], 2 * at, number=at)
    harm(tmp_path)
    with pytest.raises(fc.DamagedFileError, match=message):
        volumes_in(tmp_path)


def test_only_the_damaged_series_is_skipped(tmp_path):
    series(tmp_path, name="a{}.dcm"), series(tmp_path, name="b{}.dcm", series="1.2.4")
    shutil.copy(tmp_path / "a1.dcm", tmp_path / "a9.dcm")
    found, skipped = headers_in(tmp_path, skip_unreadable=True)
    assert [each.path for each in found] == [str(tmp_path / "b0.dcm")] and list(skipped) == [str(tmp_path / "a0.dcm")]


def test_a_scanner_may_change_its_spacing(tmp_path, caplog):
    for at, height in enumerate([0, 1, 2, 4, 6, 8]):
        dicom(tmp_path / f"{at}.dcm", VOLUME[at], height, number=at)
    assert_array_equal(volumes_in(tmp_path)[0], VOLUME)
    assert "unevenly spaced" in caplog.text and headers_in(tmp_path)[0][0].geometry().affine is None


def test_each_slice_has_its_own_rescale_and_monochrome1_is_inverted(tmp_path):
    for at in range(6):
        dicom(tmp_path / "pet" / f"{at}.dcm", VOLUME[at], at, RescaleSlope=(at + 1) / 10, RescaleIntercept=-at)
    at = np.arange(6)[:, None, None]
    assert_array_equal(volumes_in(tmp_path / "pet")[0], VOLUME * ((at + 1) / 10) - at)
    dicom(tmp_path / "a.dcm", VOLUME[0].astype(np.uint16), PhotometricInterpretation="MONOCHROME1")
    assert_array_equal(volumes_in(tmp_path / "a.dcm")[0], 4095 - VOLUME[0])


def test_an_enhanced_file_describes_each_frame(tmp_path):
    def group(**sequences):
        found = pydicom.Dataset()
        for name, tags in sequences.items():
            setattr(found, name, [item := pydicom.Dataset()])
            item.update(tags)
        return found

    order = [0, 2, 4, 1, 3, 5]
    shared = group(
        PlaneOrientationSequence={"ImageOrientationPatient": list(TILTED)},
        PixelValueTransformationSequence={"RescaleSlope": 2, "RescaleIntercept": -1},
    )
    each = [group(PlanePositionSequence={"ImagePositionPatient": [0, 0, at]}) for at in order]
    tags = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": each}
    assert_array_equal(volumes_in(dicom(tmp_path / "a.dcm", VOLUME[order], **tags))[0], 2 * VOLUME - 1)
