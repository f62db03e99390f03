"""Writing DICOM files with other pixels, as a new series of the same study."""

from typing import Any

import numpy as np

_STALE = (
    "SmallestImagePixelValue",
    "LargestImagePixelValue",
    "SmallestPixelValueInSeries",
    "LargestPixelValueInSeries",
    "ExtendedOffsetTable",
    "ExtendedOffsetTableLengths",
    "IconImageSequence",
    "PixelData",
    "FloatPixelData",
    "DoubleFloatPixelData",
)


class DerivedSeries:
    """Writes files that keep all of their tags but their UIDs, and say what they were made from."""

    def __init__(self) -> None:
        from pydicom import uid

        self._uid = uid.generate_uid()

    def write(self, path: str, dataset: Any, frames: np.ndarray) -> None:
        """Write (frames, rows, columns), with any colours last, uncompressed and under a dataset's tags."""
        import pydicom
        from pydicom import uid

        source = pydicom.Dataset()
        source.ReferencedSOPClassUID = dataset.get("SOPClassUID") or uid.SecondaryCaptureImageStorage
        source.ReferencedSOPInstanceUID = dataset.get("SOPInstanceUID")
        # A new dataset has no encoding of its own, so that of any source can change.
        new = pydicom.Dataset({tag: dataset[tag] for tag in dataset.keys() if tag.group > 2})  # noqa: SIM118
        new.SourceImageSequence, new.SOPClassUID = [source], source.ReferencedSOPClassUID
        new.SeriesInstanceUID, new.SOPInstanceUID = self._uid, uid.generate_uid()
        kinds = dataset.get("ImageType") or ()
        rest = [] if isinstance(kinds, str) else kinds[1:]
        new.ImageType = ["DERIVED", *(rest or ["SECONDARY"])]
        new.DerivationDescription = "Restored with featcore"
        _set_pixels(new, frames)
        new.file_meta = pydicom.FileMetaDataset()
        new.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        new.save_as(path, enforce_file_format=True)


def _set_pixels(dataset: Any, frames: np.ndarray) -> None:
    """pydicom's own way takes no more than 16 bits, and drops the count of a single frame."""
    for key in (*_STALE, *dataset.dir("PaletteColor")):
        dataset.pop(key, None)
    if frames.ndim == 4:
        dataset.PhotometricInterpretation, dataset.SamplesPerPixel, dataset.PlanarConfiguration = "RGB", 3, 0
        dataset.BitsStored, dataset.HighBit = 8 * frames.itemsize, 8 * frames.itemsize - 1
    if dataset.BitsAllocated == 1:
        content = np.packbits(frames, bitorder="little").tobytes()
    else:
        dataset.BitsAllocated = 8 * frames.itemsize
        content = frames.astype(frames.dtype.newbyteorder("<")).tobytes()
    kinds = {"f4": ("FloatPixelData", "OF"), "f8": ("DoubleFloatPixelData", "OD"), "u1": ("PixelData", "OB")}
    dataset.add_new(*kinds.get(frames.dtype.str[1:], ("PixelData", "OW")), content + bytes(len(content) % 2))
