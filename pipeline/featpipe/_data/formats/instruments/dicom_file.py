"""One DICOM file: its header, and what that says of each of its frames."""

import threading
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from featcore import _files

_MAGIC, _PREAMBLE = b"DICM", 128

_BARE = (b"\x02\0", b"\x08\0", b"\0\x08")
"""A file without a preamble begins with the number of a group of tags."""

_adding = threading.Lock()


class Frame(NamedTuple):
    path: str
    number: int  # within its file
    slope: float
    intercept: float
    position: tuple[float, ...]  # of its first pixel, if the file gives one
    orientation: tuple[float, ...]  # of its rows, and of its columns


def has_magic(path: str) -> bool:
    return _files.read_bytes(path, 0, _PREAMBLE + len(_MAGIC))[_PREAMBLE:] == _MAGIC


def read_dataset(path: str, with_pixels: bool = False) -> Any:
    with _files.open_file(path, 2**20 if with_pixels else 2**15) as file:
        return _parsed(file, with_pixels)


def _parsed(file: IO[bytes], with_pixels: bool) -> Any:
    import pydicom
    from pydicom import uid

    start = file.read(_PREAMBLE + len(_MAGIC))
    if start[_PREAMBLE:] != _MAGIC and not start.startswith(_BARE):
        raise ValueError("it does not begin with a DICOM header")
    file.seek(0)
    dataset = pydicom.dcmread(file, stop_before_pixels=not with_pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit, is_little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
    return dataset


def holds_no_image(dataset: Any) -> bool:
    """Say whether a file is a DICOMDIR, a report, a plan or the like, and not an image that is cut short."""
    from pydicom import uid

    kind = uid.UID(str(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID") or ""))
    is_other = "Modality" in dataset and "Image" not in kind.name and "Rows" not in dataset
    return is_other or kind == uid.MediaStorageDirectoryStorage


def n_frames(dataset: Any) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def frames_of(path: str, dataset: Any) -> list[Frame]:
    frames = []
    for number in range(n_frames(dataset)):
        rescale = describing(dataset, number, "PixelValueTransformationSequence")
        slope, intercept = rescale.get("RescaleSlope"), rescale.get("RescaleIntercept")
        position = describing(dataset, number, "PlanePositionSequence").get("ImagePositionPatient") or ()
        orientation = describing(dataset, number, "PlaneOrientationSequence").get("ImageOrientationPatient") or ()
        place = (tuple(map(float, each)) if position and orientation else () for each in (position, orientation))
        frames.append(Frame(path, number, float(slope or 1), float(intercept or 0), *place))
    return frames


def describing(dataset: Any, number: int, group: str) -> Any:
    """Return what holds a frame's tags of a functional group. An older file has them at its top."""
    own = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[number : number + 1]
    groups = (*own, *(dataset.get("SharedFunctionalGroupsSequence") or ()))
    return next((each.get(group)[0] for each in groups if each.get(group)), dataset)


def stored_frames(path: str, numbers: Sequence[int], is_large: bool) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield a file's header with each of some frames, in grey or in RGB. A large file is not read whole."""
    from pydicom import pixels

    _add_decoders()
    with _files.open_file(path) as file:
        dataset = source = _parsed(file, with_pixels=not is_large)
        if is_large:
            is_plain = dataset.preamble is not None and not dataset.file_meta.TransferSyntaxUID.is_deflated
            file.seek(0)
            source = file if is_plain else _parsed(file, with_pixels=True)
        elif not {"PixelData", "FloatPixelData", "DoubleFloatPixelData"} & set(dataset.dir("PixelData")):
            raise ValueError("it is cut short, or has no pixels")
        for frame in pixels.iter_pixels(source, indices=numbers):
            yield dataset, pixels.apply_color_lut(frame, dataset)[..., :3] if has_palette(dataset) else frame


def has_palette(dataset: Any) -> bool:
    return dataset.PhotometricInterpretation == "PALETTE COLOR"


def _add_decoders() -> None:
    """Let pydicom use imagecodecs for the JPEG variants that Pillow lacks."""
    from pydicom.pixels import get_decoder

    from featpipe._data.formats.instruments import dicom_codecs

    with _adding:
        for syntax in dicom_codecs.DECODER_DEPENDENCIES:
            if "featcore" not in (decoder := get_decoder(syntax)).available_plugins:
                decoder.add_plugin("featcore", (dicom_codecs.__name__, "decode_frame"))
