"""The writer of each suffix."""

from featpipe._commands.images.writers.arrays import NpyWriter, OmeZarrWriter, ZarrWriter
from featpipe._commands.images.writers.base import Writer
from featpipe._commands.images.writers.copies import CopyWriter
from featpipe._commands.images.writers.mrc import MrcWriter
from featpipe._commands.images.writers.nifti import NiftiWriter
from featpipe._commands.images.writers.photos import PhotoWriter
from featpipe._commands.images.writers.sound import SoundWriter
from featpipe._commands.images.writers.tiff import TiffWriter

WRITERS: tuple[Writer, ...] = (
    PhotoWriter("PNG", (".png",), {}),
    PhotoWriter("JPEG", (".jpg", ".jpeg", ".jpe", ".jfif"), {"quality": 95, "subsampling": 0}),
    PhotoWriter("WebP", (".webp",), {"lossless": True, "exact": True}),
    PhotoWriter("BMP", (".bmp",), {}),
    TiffWriter(),
    NpyWriter(),
    OmeZarrWriter(),
    ZarrWriter(),
    NiftiWriter(),
    MrcWriter(),
    SoundWriter("WAV"),
    SoundWriter("FLAC"),
    CopyWriter("DICOM", (".dcm", ".dicom", ".ima")),
    CopyWriter("EDF", (".edf",)),
    CopyWriter("BDF", (".bdf",)),
    CopyWriter("WFDB", (".hea",)),
    CopyWriter("NetCDF", (".nc",)),
    CopyWriter("HDF5", (".h5", ".hdf5", ".hdf")),
)


def writer_for(name: str) -> Writer | None:
    return next((writer for writer in WRITERS if name.lower().endswith(writer.suffixes)), None)
