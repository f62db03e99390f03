"""Small files of the instruments' formats, each written by the format's own library."""

import numpy as np

from featpipe._config.reading import ReadOptions
from featpipe._data import find_source, headers_of, read_box

_r = np.random.default_rng(0)
VOLUME = (np.indices((6, 12, 10)).sum(axis=0) * 40 + _r.integers(0, 60, (6, 12, 10))).astype(np.int16)
WAVES = 80 * np.sin(np.arange(600)[:, None] / [7, 11, 19]) + _r.normal(0, 5, (600, 3))
LEADS = ("Fp1", "Cz", "O2")
AFFINE = np.array([[0, -1.5, 0, 30], [2, 0, 0, -12], [0, 0, 3, 7], [0, 0, 0, 1]])
TILTED = (1, 0, 0, 0, 0.8, 0.6)  # whose normal is (0, −0.6, 0.8)


def headers_in(*entries, **keys):
    """The arrays that a run would cut, and the files that it would skip."""
    return headers_of(find_source(list(map(str, entries)), True, "").files, ReadOptions(**keys), False)


def volumes_in(*entries, **keys):
    return [read_box(stored, stored.whole) for stored in headers_in(*entries, **keys)[0]]


def nifti(path, values=VOLUME, **options):
    import nibabel

    image = nibabel.Nifti1Image(values, AFFINE, **options)
    image.header.set_xyzt_units("mm", "sec")
    image.header["descrip"] = b"a scan"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"kept"))
    image.to_filename(path)
    return path


def mrc(path, values=VOLUME):
    import mrcfile

    with mrcfile.new(path, values, compression="gzip" if str(path).endswith(".gz") else None) as file:
        file.voxel_size, file.header.origin = (1.5, 2, 4), (10, 20, 30)
        file.set_extended_header(np.frombuffer(b"tilt angles.", "V1"))
    return path


def netcdf(path, values=VOLUME, form="NETCDF3_CLASSIC", unlimited=True, **attributes):
    import netCDF4

    with netCDF4.Dataset(path, "w", format=form) as file:
        file.title = "a field"
        for name, length in zip(("time", "lat", "lon"), values.shape, strict=True):
            file.createDimension(name, None if unlimited and name == "time" else length)
            file.createVariable(name, "i2", (name,))[:] = 5 * np.arange(length)
        file.createVariable("area", "f4", ("lat", "lon"))[:] = 1
        fill = attributes.pop("_FillValue", None)
        variable = file.createVariable("v", values.dtype, ("time", "lat", "lon"), fill_value=fill)
        variable[:] = values
        variable.setncatts({"units": "K", "coordinates": "area", **attributes})
    return path


def dicom(path, pixels=VOLUME[0], height=0.0, series="1.2.3", number=1, **tags):
    import pydicom

    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.Modality, dataset.PatientID = pydicom.uid.CTImageStorage, "CT", "nobody"
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.InstanceNumber = "1.2", series, number
    dataset.ImageOrientationPatient, dataset.PixelSpacing = list(TILTED), [0.5, 0.75]
    dataset.ImagePositionPatient = [-3, round(4 - 0.6 * height, 6), round(5 + 0.8 * height, 6)]
    dataset.set_pixel_data(pixels, "MONOCHROME2", 12)
    dataset.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def series(folder, values=VOLUME, name="IM{}.dcm", **tags):
    """Neither the names nor the instance numbers follow the positions, which are 2.5 mm apart."""
    for number, at in enumerate(np.random.default_rng(1).permutation(len(values)).tolist()):
        dicom(folder / name.format(number), values[at], 2.5 * at, number=100 - at, **tags)
    return folder


def edf(path, values=WAVES, names=LEADS, rate=100, slow=False):
    """With ``slow``, a further signal has a tenth of the rate."""
    import edfio

    is_bdf = str(path).endswith(".bdf")
    signal, file = (edfio.BdfSignal, edfio.Bdf) if is_bdf else (edfio.EdfSignal, edfio.Edf)
    about = {"physical_dimension": "uV", "physical_range": (-200, 200)}
    signals = [signal(each, rate, label=name, **about) for each, name in zip(values.T, names, strict=True)]
    signals += [signal(values[::10, 0], rate / 10, label="Resp", **about)] * slow
    file(signals, annotations=[edfio.EdfAnnotation(1.5, None, "blink")]).write(path)
    return path


def record(path, values=WAVES, names=LEADS, form="212", **options):
    import wfdb

    count = len(names)
    about = {"fmt": [form] * count, "adc_gain": [10.0] * count, "baseline": [3] * count, "comments": ["age 50"]}
    samples = options or {"p_signal": values}
    wfdb.wrsamp(path.stem, 62.5, ["mV"] * count, list(names), write_dir=str(path.parent), **about, **samples)
    return path


INSTRUMENT_WRITERS = {
    "a.nii": nifti,
    "a.nii.gz": nifti,
    "a.mrc": mrc,
    "a.map.gz": mrc,
    "a.nc": netcdf,
    "fixed.nc": lambda path: netcdf(path, form="NETCDF3_64BIT_DATA", unlimited=False),
    "a.dcm": dicom,
    "frames.dcm": lambda path: dicom(path, VOLUME),
    "a.edf": edf,
    "a.bdf": edf,
    "a.hea": record,
}
